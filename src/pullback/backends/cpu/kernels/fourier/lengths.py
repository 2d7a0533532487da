"""A transform of any length along the last axis, from those that the driver runs."""

from math import isqrt

import numpy as np

from pullback.backends.cpu.kernels.fourier import driver
from pullback.backends.cpu.kernels.fourier.butterflies import radices, roots
from pullback.backends.cpu.kernels.fourier.schedules import Chirp, positions
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import COMPLEX
from pullback.ir.views import View

_SHORTEST_SPLIT = 512
"""From this length on, signals that are too few to fill the lanes are split until they do."""


def transform(
    program: CpuProgram, goal: View, source: View, is_inverse: bool, scale: float = 1.0
) -> None:
    """The views may be the same. If the signal is real, the other view is half of its spectrum."""
    signal = goal if is_inverse else source
    length, is_real = signal.shape[-1], signal.dtype not in COMPLEX
    fills_lanes = 2 * (signal.size // length) >= program.target.lanes(signal.dtype)
    longest = driver.LONGEST if fills_lanes else _SHORTEST_SPLIT - 1
    if positions(length, is_real) <= longest:
        driver.launch(program, goal, source, is_inverse, scale)
    elif is_real and is_inverse:
        _real_signal(program, goal, source, scale)
    elif is_real:
        _half_spectrum(program, goal, source, scale)
    elif radices(length) is not None:
        _in_four_steps(program, goal, source, is_inverse, scale)
    else:
        _as_convolution(program, goal, source, is_inverse, scale)


def _part(view: View, first: int, count: int, step: int = 1) -> View:
    return view.slice((*((0, size, 1) for size in view.shape[:-1]), (first, count, step)))


def _half_spectrum(program: CpuProgram, goal: View, signal: View, scale: float) -> None:
    whole = program.contiguous(signal, goal.dtype)
    transform(program, whole, whole, False, scale)
    program.copy(goal, _part(whole, 0, goal.shape[-1]))
    _drop_imaginary_parts(program, goal, signal)


def _drop_imaginary_parts(program: CpuProgram, half: View, signal: View) -> None:
    """Makes real those frequencies that are their own mirror images."""
    length = signal.shape[-1]
    own = _part(half, 0, 2 - length % 2, length // 2)
    parts = own.reinterpret(signal.dtype).restride(own.shape, [2 * at for at in own.strides], 1)
    program.copy(parts, program.constant(np.zeros((), signal.dtype)))


def _real_signal(program: CpuProgram, goal: View, half: View, scale: float) -> None:
    whole, known = program.scratch(goal.shape, half.dtype), half.shape[-1]
    rest = goal.shape[-1] - known
    program.copy(_part(whole, 0, known), half)
    _drop_imaginary_parts(program, whole, goal)
    program.single([_part(whole, known, rest)], _part(half, rest, rest, -1), name="conj")
    transform(program, whole, whole, True, scale)
    program.single([goal], whole, name="real")


def _as_matrices(view: View, rows: int) -> View:
    columns, step = view.shape[-1] // rows, view.strides[-1]
    shape, strides = (*view.shape[:-1], rows, columns), (*view.strides[:-1], columns * step, step)
    return view.restride(shape, strides)


def _in_four_steps(
    program: CpuProgram, goal: View, source: View, is_inverse: bool, scale: float
) -> None:
    """Sees a signal as a matrix: transforms its columns, turns each entry, and then its rows."""
    length = source.shape[-1]
    rows = next(size for size in range(isqrt(length), 0, -1) if length % size == 0)
    columns, matrices = length // rows, _as_matrices(source, rows)
    partial = program.scratch(matrices.shape, source.dtype)
    transform(program, partial.swapped(), matrices.swapped(), is_inverse)
    turns = roots(np.outer(np.arange(rows), np.arange(columns)), length)
    twiddles = program.constant((turns.conj() if is_inverse else turns).astype(source.dtype))
    program.single([partial], partial, twiddles, name="multiply")
    transform(program, _as_matrices(goal, columns).swapped(), partial, is_inverse, scale)


def _as_convolution(
    program: CpuProgram, goal: View, source: View, is_inverse: bool, scale: float
) -> None:
    (*batch, length), dtype = source.shape, source.dtype
    turns, response = (program.constant(x.astype(dtype)) for x in Chirp.of(length, is_inverse))
    work, padded = program.scratch((*batch, response.size), dtype), response.size
    program.single([_part(work, 0, length)], source, turns, name="multiply")
    program.copy(_part(work, length, padded - length), program.constant(np.zeros((), dtype)))
    transform(program, work, work, False)
    program.single([work], work, response, name="multiply")
    transform(program, work, work, True, scale)
    program.single([goal], _part(work, 0, length), turns, name="multiply")
