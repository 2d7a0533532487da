"""The transforms that users call. Each cuts or pads its operand, and applies one primitive.

`norm` says which direction divides by the length, `"backward"` or `"forward"`, or is `"ortho"`.
"""

from collections.abc import Sequence
from typing import Literal

from pullback.core.dispatch import apply
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.fft.primitives import FFT, IFFT, IRFFT, OPPOSITE, RFFT, Fourier
from pullback.ir.dtypes import COMPLEX, complex_of, working
from pullback.ops.elementwise.arithmetic import conj
from pullback.ops.operands import as_axes, as_ints, as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.shapes.slicing import narrow
from pullback.ops.shapes.tiling import pad
from pullback.ops.values.conversion import astype, cast

Norm = Literal["backward", "ortho", "forward"] | None
Sizes = Sequence[int] | None


def _scaling(name: str, norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE:
        raise ValueError(f"{name}: norm must be one of {list(OPPOSITE)}, got {norm!r}")
    return norm or "backward"


def _transform(
    name: str, primitive: Fourier, x: TensorLike, s: Sizes | int, axes: Axes, norm: str | None
) -> Tensor:
    x, scaling = as_tensor(x), _scaling(name, norm)
    if primitive is RFFT and x.dtype in COMPLEX:
        raise TypeError(
            f"{name}: needs real numbers, got {x.dtype}. Use fft, or take the real part"
        )
    dtype = working(inexact(x.dtype))
    x = cast(x, dtype if primitive is RFFT else complex_of(dtype))
    given = None if s is None else as_ints(name, "the length", s)
    axes = as_axes(name, range(-len(given), 0) if axes is None and given else axes, x.ndim)
    if not axes:
        if primitive in (RFFT, IRFFT):
            raise ValueError(f"{name}: needs at least one axis to transform")
        return astype(x, x.dtype)
    sizes = [x.shape[axis] for axis in axes]
    if given is not None:
        if len(given) != len(axes):
            raise ValueError(f"{name}: needs one length for each of axes {axes}, got {s}")
        keeps = not isinstance(s, int)
        sizes = [own if keeps and n == -1 else n for own, n in zip(sizes, given, strict=True)]
    elif primitive is IRFFT:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if any(size < 1 for size in sizes):
        raise ValueError(f"{name}: lengths must be at least 1, got {sizes} for shape {x.shape}")
    for axis, size in zip(axes, sizes, strict=True):
        x = _resized(x, axis, size // 2 + 1 if primitive is IRFFT and axis == axes[-1] else size)
    return apply(primitive, x, sizes=tuple(sizes), axes=axes, norm=scaling)


def _resized(x: Tensor, axis: int, size: int) -> Tensor:
    if size > x.shape[axis]:
        return pad(x, [(0, size - x.shape[axis] if at == axis else 0) for at in range(x.ndim)])
    return x if size == x.shape[axis] else narrow(x, axis, 0, size)


def fft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform along one axis, which is first cut or padded to `n`.

    >>> pb.fft.fft(pb.tensor([3.0, 1.0]))
    tensor([4.+0.j, 2.+0.j])
    """
    return _transform("fft", FFT, x, n, axis, norm)


def ifft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`.

    >>> pb.fft.ifft(pb.tensor([4.0, 2.0]))
    tensor([3.+0.j, 1.+0.j])
    """
    return _transform("ifft", IFFT, x, n, axis, norm)


def rfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The `n // 2 + 1` frequencies of a real signal that are not negative.

    >>> pb.fft.rfft(pb.ones(6)).shape
    (4,)
    """
    return _transform("rfft", RFFT, x, n, axis, norm)


def irfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfft`: a real signal of length `n`, which is even unless it is given.

    >>> pb.fft.irfft(pb.tensor([4.0, 2.0]))
    tensor([3., 1.])
    """
    return _transform("irfft", IRFFT, x, n, axis, norm)


def fftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The transform along some axes, or all, which are first cut or padded to `s`.

    >>> pb.fft.fftn(pb.ones((4, 6)))[0, 0]
    tensor(24.+0.j)
    """
    return _transform("fftn", FFT, x, s, axes, norm)


def ifftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`.

    >>> pb.fft.ifftn(pb.ones((4, 6)))[0, 0]
    tensor(1.+0.j)
    """
    return _transform("ifftn", IFFT, x, s, axes, norm)


def rfftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fftn` of a real signal, with half of the frequencies along the last of `axes`.

    >>> pb.fft.rfftn(pb.ones((4, 6))).shape
    (4, 4)
    """
    return _transform("rfftn", RFFT, x, s, axes, norm)


def irfftn(x: TensorLike, /, s: Sizes = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`.

    >>> pb.fft.irfftn(pb.ones((4, 6))).shape
    (4, 10)
    """
    return _transform("irfftn", IRFFT, x, s, axes, norm)


def fft2(
    x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`fftn` along the last two axes.

    >>> pb.fft.fft2(pb.ones((4, 6)))[0, 0]
    tensor(24.+0.j)
    """
    return _transform("fft2", FFT, x, s, axes, norm)


def ifft2(
    x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """The inverse of `fft2`.

    >>> pb.fft.ifft2(pb.ones((4, 6)))[0, 0]
    tensor(1.+0.j)
    """
    return _transform("ifft2", IFFT, x, s, axes, norm)


def rfft2(
    x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`rfftn` along the last two axes.

    >>> pb.fft.rfft2(pb.ones((4, 6))).shape
    (4, 4)
    """
    return _transform("rfft2", RFFT, x, s, axes, norm)


def irfft2(
    x: TensorLike, /, s: Sizes = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfft2`.

    >>> pb.fft.irfft2(pb.ones((4, 6))).shape
    (4, 10)
    """
    return _transform("irfft2", IRFFT, x, s, axes, norm)


def hfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a Hermitian signal, of which `x` is the first half.

    >>> pb.fft.hfft(pb.tensor([3.0, 1.0]))
    tensor([4., 2.])
    """
    return _transform("hfft", IRFFT, conj(x), n, axis, OPPOSITE[_scaling("hfft", norm)])


def ihfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `hfft`.

    >>> pb.fft.ihfft(pb.tensor([4.0, 2.0])).real
    tensor([3., 1.])
    """
    return conj(_transform("ihfft", RFFT, x, n, axis, OPPOSITE[_scaling("ihfft", norm)]))
