"""The frequencies that a transform's results belong to, and putting them in rising order."""

from pullback.core.devices import DeviceLike, device_or_cpu
from pullback.core.dtypes import DTypeLike, dtype_or_default
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import float64
from pullback.ops.operands import as_axes, as_shape, as_tensor
from pullback.ops.shapes.tiling import roll
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


def _length(name: str, n: int) -> int:
    (length,) = as_shape(name, [n])
    if not length:
        raise ValueError(f"{name}: the length must be at least 1, got 0")
    return length


def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart.

    >>> pb.fft.fftfreq(4)
    tensor([ 0.  ,  0.25, -0.5 , -0.25])
    """
    n = _length("fftfreq", n)
    cycles = (positions(n, device_or_cpu(device)) + n // 2) % n - n // 2
    return cast(cast(cycles, float64) / (n * d), dtype_or_default(dtype))


def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart.

    >>> pb.fft.rfftfreq(4)
    tensor([0.  , 0.25, 0.5 ])
    """
    cycles = positions(_length("rfftfreq", n) // 2 + 1, device_or_cpu(device))
    return cast(cast(cycles, float64) / (n * d), dtype_or_default(dtype))


def _rolled_by_half(name: str, x: TensorLike, axes: Axes, direction: int) -> Tensor:
    x = as_tensor(x)
    axes = as_axes(name, axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


def fftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """A spectrum with frequency 0 moved to the middle, along some axes or all.

    >>> pb.fft.fftshift(pb.tensor([0, 1, -1]))
    tensor([-1,  0,  1])
    """
    return _rolled_by_half("fftshift", x, axes, 1)


def ifftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`.

    >>> pb.fft.ifftshift(pb.tensor([-1, 0, 1]))
    tensor([ 0,  1, -1])
    """
    return _rolled_by_half("ifftshift", x, axes, -1)
