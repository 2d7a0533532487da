"""Pooling of channels-last images to a given size."""

from collections.abc import Sequence
from typing import TypeAlias

import pullback as pb
from pullback.core.devices import Device
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import working
from pullback.ir.views import Shape
from pullback.nn.convolution import Windowed
from pullback.ops.networks.pooling import max_pool
from pullback.ops.networks.windows import count_axes, per_axis
from pullback.ops.operands import as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions

OutputSize: TypeAlias = int | Sequence[int | None]


def _output_space(name: str, image: Shape, output_size: OutputSize) -> Shape:
    count, space = count_axes(name, image), image[1:-1]
    if any(length < 1 for length in space):
        raise ValueError(f"{name}: needs an image with cells, got shape {image}")
    if not isinstance(output_size, Sequence):
        return per_axis(name, "output_size", output_size, count)
    if len(output_size) != count:
        raise ValueError(f"{name}: output_size must be one integer or {count}, got {output_size}")
    sizes = [old if new is None else new for old, new in zip(space, output_size, strict=True)]
    return per_axis(name, "output_size", sizes, count)


def _windows(old: int, new: int, device: Device) -> tuple[Tensor, Tensor]:
    """The cells of each window, `[new, width]`, and which count: a short one repeats its last."""
    outputs = positions(new, device)[:, None]
    first, last = outputs * old // new, ((outputs + 1) * old - 1) // new
    cells = first + positions((old + new - 2) // new + 1, device)
    return pb.minimum(cells, last), cells <= last


def adaptive_avg_pool(x: TensorLike, output_size: OutputSize) -> Tensor:
    """The means of windows that cut `x`, `[batch, *space, channels]`, into `output_size` cells.

    Windows overlap where a size does not divide. None leaves an axis as it is.

    >>> pb.nn.adaptive_avg_pool(pb.tensor([1.0, 3.0, 7.0]).reshape(1, 3, 1), 2).flatten()
    tensor([2., 5.])
    """
    x = as_tensor(x)
    sizes, dtype = _output_space("adaptive_avg_pool", x.shape, output_size), inexact(x.dtype)
    y = cast(x, working(dtype))
    if all(size == 1 for size in sizes):
        return cast(y.mean(tuple(range(1, x.ndim - 1)), keepdims=True), dtype)
    for axis, new in enumerate(sizes, 1):
        old = x.shape[axis]
        if old % new == 0:
            y = y.reshape(*y.shape[:axis], new, old // new, *y.shape[axis + 1 :]).mean(axis + 1)
        else:
            cells, counts = _windows(old, new, x.device)
            counts = counts.reshape(*counts.shape, *[1] * (x.ndim - 1 - axis))
            sums = pb.where(counts, pb.take(y, cells, axis), 0).sum(axis + 1)
            y = sums / counts.sum(1, dtype=sums.dtype)
    return cast(y, dtype)


def adaptive_max_pool(x: TensorLike, output_size: OutputSize) -> Tensor:
    """The largest value in each of the windows of `adaptive_avg_pool`.

    >>> pb.nn.adaptive_max_pool(pb.tensor([1.0, 3.0, 7.0]).reshape(1, 3, 1), 2).flatten()
    tensor([3., 7.])
    """
    x = as_tensor(x)
    sizes = _output_space("adaptive_max_pool", x.shape, output_size)
    for axis, new in enumerate(sizes, 1):
        if x.shape[axis] % new:  # Overlapping windows are laid side by side.
            x = pb.take(x, _windows(x.shape[axis], new, x.device)[0].flatten(), axis)
    return max_pool(x, [old // new for old, new in zip(x.shape[1:-1], sizes, strict=True)])


class _AdaptivePool(Windowed):
    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size


class _AdaptiveAverage(_AdaptivePool):
    def forward(self, x: TensorLike) -> Tensor:
        return adaptive_avg_pool(self._checked(x), self.output_size)


class _AdaptiveMax(_AdaptivePool):
    def forward(self, x: TensorLike) -> Tensor:
        return adaptive_max_pool(self._checked(x), self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAverage):
    """`adaptive_avg_pool` of `[batch, length, channels]`.

    >>> pb.nn.AdaptiveAvgPool1d(2)(pb.ones((1, 7, 3))).shape
    (1, 2, 3)
    """

    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAverage):
    """`adaptive_avg_pool` of `[batch, height, width, channels]`.

    >>> pb.nn.AdaptiveAvgPool2d(2)(pb.ones((1, 7, 7, 3))).shape
    (1, 2, 2, 3)
    """

    _axes = 2


class AdaptiveAvgPool3d(_AdaptiveAverage):
    """`adaptive_avg_pool` of `[batch, depth, height, width, channels]`.

    >>> pb.nn.AdaptiveAvgPool3d(2)(pb.ones((1, 7, 7, 7, 3))).shape
    (1, 2, 2, 2, 3)
    """

    _axes = 3


class AdaptiveMaxPool1d(_AdaptiveMax):
    """`adaptive_max_pool` of `[batch, length, channels]`.

    >>> pb.nn.AdaptiveMaxPool1d(2)(pb.ones((1, 7, 3))).shape
    (1, 2, 3)
    """

    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMax):
    """`adaptive_max_pool` of `[batch, height, width, channels]`.

    >>> pb.nn.AdaptiveMaxPool2d(2)(pb.ones((1, 7, 7, 3))).shape
    (1, 2, 2, 3)
    """

    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMax):
    """`adaptive_max_pool` of `[batch, depth, height, width, channels]`.

    >>> pb.nn.AdaptiveMaxPool3d(2)(pb.ones((1, 7, 7, 7, 3))).shape
    (1, 2, 2, 2, 3)
    """

    _axes = 3
