"""Combining rows by index, in other ways than `segment_sum`."""

from math import inf, prod

import numpy as np

from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, INTEGER, int64, working
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.elementwise.logic import isfinite, where
from pullback.ops.indexing.gather import SCATTER
from pullback.ops.indexing.sorting import argsort
from pullback.ops.indexing.taking import as_indices, segment_sum, take_along_axis
from pullback.ops.operands import as_axis, as_shape, as_tensor
from pullback.ops.promotion import inexact, promote
from pullback.ops.shapes.movement import expanded, filled, reshaped
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast, detach
from pullback.ops.values.creation import positions


def _within(name: str, ids: TensorLike, count: int, data: Tensor) -> Tensor:
    ids = cast(as_indices(name, ids, data), int64)
    message = f"{name}: an index is negative or out of range"
    return checked(ids, (ids >= 0) & (ids < count), message, IndexError)


def _segments(name: str, data: Tensor, ids: TensorLike, num_segments: int) -> tuple[Tensor, int]:
    (count,) = as_shape(name, num_segments)
    ids = _within(name, ids, count, data)
    if ids.shape != data.shape[: ids.ndim]:
        raise ValueError(f"{name}: needs an id for each row of {data.shape}, got {ids.shape}")
    return ids, count


def segment_mean(data: TensorLike, ids: TensorLike, num_segments: int) -> Tensor:
    """Row `i` is the mean of the rows of `data` whose id is `i`, or 0 if there are none.

    >>> pb.segment_mean(pb.tensor([1.0, 2.0, 4.0]), [2, 0, 2], 3)
    tensor([2. , 0. , 2.5])
    """
    data = as_tensor(data)
    ids, count = _segments("segment_mean", data, ids, num_segments)
    dtype = inexact(data.dtype)
    sums = segment_sum(cast(data, working(dtype)), ids, count)
    sizes = maximum(segment_sum(filled(spec_of(ids), 1), ids, count), 1)
    return cast(sums / cast(reshaped(sizes, (count, *[1] * (sums.ndim - 1))), sums.dtype), dtype)


def segment_max(data: TensorLike, ids: TensorLike, num_segments: int) -> Tensor:
    """Row `i` is the maximum of the rows of `data` whose id is `i`. Ties share the gradient.

    A segment without rows gets `-inf`, or the least integer.

    >>> pb.segment_max(pb.tensor([1.0, 2.0, 4.0]), [2, 0, 2], 3)
    tensor([  2., -inf,   4.])
    """
    data = as_tensor(data)
    if data.dtype not in FLOAT and data.dtype not in INTEGER:
        raise TypeError(f"segment_max: needs real numbers, got {data.dtype}")
    ids, count = _segments("segment_max", data, ids, num_segments)
    peaks = _peaks(detach(data), ids, count)
    if data.dtype in INTEGER:
        return peaks
    # Zeros that carry the gradient to the rows which hold each peak.
    wide, theirs = working(data.dtype), peaks[ids]
    is_peak = (data == theirs) & isfinite(theirs)
    zeros = segment_sum(where(is_peak, cast(theirs - data, wide), 0), ids, count)
    ties = segment_sum(cast(is_peak, wide), ids, count)
    return peaks - cast(zeros / maximum(ties, 1), data.dtype)


def _peaks(data: Tensor, ids: Tensor, count: int) -> Tensor:
    """Writes each column in rising order, so that the largest value, or a NaN, is written last."""
    row = data.shape[ids.ndim :]
    columns = reshaped(data, (ids.size, prod(row))).T
    order = argsort(columns)
    least = -inf if data.dtype in FLOAT else np.iinfo(data.dtype).min
    start = filled(spec_of(data).like((count, prod(row))), least)
    places = ids.flatten()[order], expanded(positions(prod(row), data.device)[:, None], order.shape)
    peaks = apply(SCATTER, start, take_along_axis(columns, order), *places, mode="set")
    return reshaped(peaks, (count, *row))


def index_add(
    x: TensorLike, axis: int, index: TensorLike, source: TensorLike, *, alpha: TensorLike = 1
) -> Tensor:
    """`x`, with slice `i` of `alpha * source` added to its slice `index[i]` along an axis.

    An index that is repeated gets all of its slices, unlike in `x[index] += source`.

    >>> pb.index_add(pb.ones(3), 0, [2, 0, 2], [1.0, 2.0, 4.0])
    tensor([3., 1., 6.])
    """
    if not (isinstance(alpha, int) and alpha == 1):
        source = as_tensor(source) * alpha
    x, source = promote(x, source)
    axis = as_axis("index_add", axis, x.ndim)
    index = _within("index_add", index, x.shape[axis], x)
    if index.ndim != 1 or source.shape != (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]):
        raise ValueError(
            f"index_add: needs a vector of indices, and a slice of {x.shape} along axis {axis} for "
            f"each, got shapes {index.shape} and {source.shape}"
        )
    x, source = moveaxis(x, axis, 0), moveaxis(source, axis, 0)
    return moveaxis(apply(SCATTER, x, source, index, mode="add"), 0, axis)
