"""What NumPy's Fourier transforms take, and CuPy's do not."""

import numpy as np

from tests.backends.cuda.emulation.machine import Fault


def check(function, a, s=None, axes=None, norm=None):
    name = function.__name__
    if not name.endswith(("fft", "fft2", "fftn")):
        return
    if name.endswith("fft"):
        axes, s = (-1 if axes is None else axes,), s and (s,)
    elif axes is None:
        axes = tuple(range(-2 if name.endswith("2") else -a.ndim, 0))
    if a.size == 0 and len(axes) > 1:
        raise ValueError("Invalid number of FFT data points (0) specified.")
    if name.startswith("irfft") and a.size:
        _check_hermitian(a, s[-1] if s else 2 * (a.shape[axes[-1]] - 1), axes)


def _check_hermitian(spectrum, length, axes):
    """The planes of a half spectrum that are their own mirror images must be symmetric."""
    *others, last = axes
    planes = np.take(spectrum, [0] if length % 2 else [0, length // 2], last)
    mirrored = planes.conj()
    for axis in others:
        mirrored = np.roll(np.flip(mirrored, axis), 1, axis)
    rounding = 100 * np.finfo(spectrum.dtype).eps * np.abs(spectrum).max()
    if (np.abs(planes - mirrored) > rounding).any():
        raise Fault("cuFFT's result is undefined for a spectrum that is not Hermitian")
