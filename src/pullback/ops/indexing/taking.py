"""Picking elements by index, and adding them up by index."""

from pullback.core.dispatch import apply
from pullback.core.handles import array_of, spec_of
from pullback.core.tensor import Tensor, TensorLike, resolve
from pullback.ir.dtypes import INTEGER, SIGNED, int64
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.operands import as_axis, as_shape, as_tensor, common_shape
from pullback.ops.shapes.movement import expanded, filled, reshaped
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


def as_indices(name: str, indices: TensorLike, x: Tensor) -> Tensor:
    """`indices` as an integer tensor, on the device of `x` unless they have one."""
    found = as_tensor(indices, x.device)
    if isinstance(indices, list | tuple) and not found.size:
        return cast(found, int64)
    if found.dtype not in INTEGER:
        raise TypeError(f"{name}: needs integers, got {found.dtype}. Use astype(pb.int64)")
    return found


def along_axis(name: str, x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """`x` and `axis` counted from the front. With None, `x` is flattened."""
    x = as_tensor(x)
    return (reshaped(x, (x.size,)), 0) if axis is None else (x, as_axis(name, axis, x.ndim))


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """The slices at `indices` along an axis, or the elements there of the flattened tensor.

    >>> pb.take(pb.tensor([10, 20, 30]), [2, 0])
    tensor([30, 10])
    """
    x, axis = along_axis("take", x, axis)
    return x[(*[slice(None)] * axis, as_indices("take", indices, x))]


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int | None = -1) -> Tensor:
    """From each line of `x` along `axis`, the elements that the same line of `indices` names.

    >>> pb.take_along_axis(pb.tensor([[1, 2], [3, 4]]), [[1], [0]]).tolist()
    [[2], [3]]
    """
    name = "take_along_axis"
    x, axis = along_axis(name, x, axis)
    indices = as_indices(name, indices, x)
    if indices.ndim != x.ndim:
        raise ValueError(f"{name}: needs equally many axes, got {x.shape} and {indices.shape}")
    lines = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    shape = common_shape(name, [lines, indices.shape])
    key = [
        reshaped(positions(size, x.device), (size, *[1] * (x.ndim - 1 - at)))
        for at, size in enumerate(lines)
    ]
    key[axis] = indices
    return apply(GATHER, x, *(expanded(index, shape) for index in key))


def segment_sum(data: TensorLike, ids: TensorLike, num_segments: int) -> Tensor:
    """Row `i` is the sum of the rows of `data` whose id is `i`. The ids may come in any order.

    >>> pb.segment_sum(pb.tensor([1.0, 2.0, 4.0]), [2, 0, 2], 3)
    tensor([2., 0., 5.])
    """
    data = as_tensor(data)
    ids, (count,) = as_indices("segment_sum", ids, data), as_shape("segment_sum", num_segments)
    if ids.shape != data.shape[: ids.ndim]:
        raise ValueError(f"segment_sum: needs an id for each row of {data.shape}, got {ids.shape}")
    if ids.dtype in SIGNED and ids.size:
        # A scatter would count a negative id from the end.
        if array_of(resolve(ids)) is None:
            ids = where(ids < 0, count, cast(ids, int64))
        elif (least := int(ids.min())) < 0:
            raise IndexError(f"segment_sum: ids cannot be negative, got {least}")
    zeros = filled(spec_of(data).like((count, *data.shape[ids.ndim :])), 0)
    return apply(SCATTER, zeros, data, ids, mode="add")
