"""Reshaping, transposing and broadcasting. The results share memory with their operands."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any
from warnings import warn

from pullback.core.dispatch import apply, as_view_of, dispatch
from pullback.core.handles import spec_of
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.views import Shape
from pullback.ops.operands import (
    ShapeLike,
    as_axes,
    as_axis,
    as_ints,
    as_shape,
    as_tensor,
    as_tensors,
    common_shape,
)
from pullback.ops.shapes.movement import (
    BROADCAST,
    COPY,
    RESHAPE,
    TRANSPOSE,
    swap_last_axes,
    viewable,
)


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1, for whatever is left.

    Tensors are values, so only memory can tell whether a copy was made.

    >>> pb.reshape(pb.arange(6), (2, -1)).shape
    (2, 3)
    """
    x, sizes = as_tensor(x), as_ints("reshape", "the shape", shape)
    if sizes.count(-1) == 1 and (rest := -prod(sizes)) > 0 and x.size % rest == 0:
        at = sizes.index(-1)
        sizes = (*sizes[:at], x.size // rest, *sizes[at + 1 :])
    if copy:
        return apply(RESHAPE, apply(COPY, x), shape=sizes)
    return as_view_of(x, apply(RESHAPE, viewable(x, sizes), shape=sizes))


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """The axes in another order.

    >>> pb.permute_dims(pb.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = as_tensor(x)
    return as_view_of(x, apply(TRANSPOSE, x, order=as_axes("permute_dims", axes, x.ndim)))


def reversed_axes(x: Tensor) -> Tensor:
    return as_view_of(x, dispatch(TRANSPOSE, (x,), {"order": _reversal(spec_of(x).ndim)})[0])


@cache
def _reversal(ndim: int) -> Shape:
    return tuple(reversed(range(ndim)))


def swapaxes(x: TensorLike, /, first: int, second: int) -> Tensor:
    """Two axes exchanged.

    >>> pb.swapaxes(pb.ones((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    x = as_tensor(x)
    order = list(range(x.ndim))
    first, second = as_axis("swapaxes", first, x.ndim), as_axis("swapaxes", second, x.ndim)
    order[first], order[second] = second, first
    return as_view_of(x, apply(TRANSPOSE, x, order=tuple(order)))


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """The last two axes exchanged.

    >>> pb.matrix_transpose(pb.ones((5, 2, 3))).shape
    (5, 3, 2)
    """
    x = as_tensor(x)
    if spec_of(x).ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 axes, got shape {x.shape}")
    return as_view_of(x, swap_last_axes(x))


def moveaxis(x: TensorLike, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """Some axes moved to new places, and the others left in their order.

    >>> pb.moveaxis(pb.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor(x)
    moved, places = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: needs one place for each axis, got {source} and {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: TensorLike, /, axis: ShapeLike = 0) -> Tensor:
    """New axes of size 1, at these places in the result.

    >>> pb.expand_dims(pb.ones(3), axis=-1).shape
    (3, 1)
    """
    x = as_tensor(x)
    ndim = x.ndim + len(as_ints("expand_dims", "the axis", axis))
    new, sizes = as_axes("expand_dims", axis, ndim), iter(x.shape)
    return reshape(x, [1 if at in new else next(sizes) for at in range(ndim)])


def flatten(x: Tensor, first: int, last: int) -> Tensor:
    shape = x.shape or (1,)
    first, last = (as_axis("flatten", axis, len(shape)) for axis in (first, last))
    if first > last:
        raise ValueError(f"flatten: the first axis {first} comes after the last axis {last}")
    return reshape(x, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


def transpose(x: Tensor, axes: tuple[Any, ...]) -> Tensor:
    """`x.transpose(*axes)`, which is NumPy's and not PyTorch's."""
    if x.ndim == 2 and axes in ((0, 1), (-2, -1)):
        warn(
            f"transpose{axes} keeps the axes in their order, as in NumPy. To exchange them, "
            f"use x.T or x.swapaxes{axes}",
            stacklevel=3,
        )
    return permute_dims(x, axes[0] if len(axes) == 1 else axes)


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Axes of size 1 removed: those given, or all of them.

    >>> pb.squeeze(pb.ones((1, 3, 1)), 0).shape
    (3, 1)
    """
    x = as_tensor(x)
    axes = as_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[at] != 1 for at in axes):
        raise ValueError(f"squeeze: axis {axis} must have size 1, got shape {x.shape}")
    return reshape(x, [size for at, size in enumerate(x.shape) if size != 1 or at not in axes])


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """`x` repeated along new leading axes and along its axes of size 1.

    >>> pb.broadcast_to(pb.ones(3), (2, 3)).shape
    (2, 3)
    """
    x = as_tensor(x)
    return as_view_of(x, apply(BROADCAST, x, shape=as_shape("broadcast_to", shape)))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that all of these broadcast to.

    >>> pb.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    return common_shape("broadcast_shapes", [as_shape("broadcast_shapes", each) for each in shapes])


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """The tensors, all broadcast to one shape.

    >>> [x.shape for x in pb.broadcast_arrays(pb.ones((2, 1)), pb.ones(3))]
    [(2, 3), (2, 3)]
    """
    tensors = as_tensors(*arrays)
    shape = common_shape("broadcast_arrays", [tensor.shape for tensor in tensors])
    return tuple(broadcast_to(tensor, shape) for tensor in tensors)


def extend(x: TensorLike, /, sizes: ShapeLike, axis: int = 0) -> Tensor:
    """`x` repeated along new axes of these `sizes`, which are inserted before `axis`.

    A negative axis counts as in `expand_dims`, so -1 puts them last.

    >>> pb.extend(pb.ones((2, 3)), [4, 5], axis=1).shape
    (2, 4, 5, 3)
    """
    x, new = as_tensor(x), as_shape("extend", sizes)
    at = as_axis("extend", axis, x.ndim + 1)
    before, after = x.shape[:at], x.shape[at:]
    return broadcast_to(reshape(x, before + (1,) * len(new) + after), before + new + after)
