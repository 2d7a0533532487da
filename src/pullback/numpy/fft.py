"""`numpy.fft`, on tensors: `pb.fft` with NumPy's keywords."""

from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import in_float64, numpy_function

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Transform = Callable[..., Tensor]


def _along_one(ours: Transform) -> Transform:
    def transform(
        a: Any, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> Tensor:
        return ours(a, n, axis, norm or "backward")

    transform.__name__ = transform.__qualname__ = ours.__name__
    return numpy_function(transform)


def _along_many(ours: Transform, usual: tuple[int, ...] | None) -> Transform:
    def transform(
        a: Any, s: Any = None, axes: Any = usual, norm: Any = None, out: Any = None
    ) -> Tensor:
        return ours(a, s, axes, norm or "backward")

    transform.__name__ = transform.__qualname__ = ours.__name__
    return numpy_function(transform)


fft = _along_one(pb.fft.fft)
ifft = _along_one(pb.fft.ifft)
rfft = _along_one(pb.fft.rfft)
irfft = _along_one(pb.fft.irfft)
hfft = _along_one(pb.fft.hfft)
ihfft = _along_one(pb.fft.ihfft)
fft2 = _along_many(pb.fft.fft2, (-2, -1))
ifft2 = _along_many(pb.fft.ifft2, (-2, -1))
rfft2 = _along_many(pb.fft.rfft2, (-2, -1))
irfft2 = _along_many(pb.fft.irfft2, (-2, -1))
fftn = _along_many(pb.fft.fftn, None)
ifftn = _along_many(pb.fft.ifftn, None)
rfftn = _along_many(pb.fft.rfftn, None)
irfftn = _along_many(pb.fft.irfftn, None)


@numpy_function
def fftshift(x: Any, axes: Any = None) -> Tensor:
    return pb.fft.fftshift(x, axes)


@numpy_function
def ifftshift(x: Any, axes: Any = None) -> Tensor:
    return pb.fft.ifftshift(x, axes)


@in_float64
def fftfreq(n: int, d: Any = 1.0, device: Any = None) -> Tensor:
    return pb.fft.fftfreq(n, d, device=device)


@in_float64
def rfftfreq(n: int, d: Any = 1.0, device: Any = None) -> Tensor:
    return pb.fft.rfftfreq(n, d, device=device)
