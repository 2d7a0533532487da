"""Combining rows by index, in other ways than `segment_sum`."""

from math import inf, prod
from typing import Any

import numpy as np

from pullback.backends import Backend
from pullback.core.devices import CPU
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, HALF, INTEGER, REAL, int64, working
from pullback.ir.failures import Unsupported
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


class ScatterMax(Primitive):
    """The matrix `x`, with each row raised to the rows of `values` whose id names it."""

    kernel = "indexing.scatter"

    def infer(self, x: Spec, values: Spec, ids: Spec) -> Spec:
        if x.ndim != 2 or ids.ndim != 1 or x.dtype not in REAL or x.dtype in HALF:
            raise ValueError(f"{self.name}: cannot raise {x} at {ids}")
        return SCATTER.infer(x, values, ids, mode="set")

    def composition(self, x: Tensor, values: Tensor, ids: Tensor) -> Tensor:
        """Writes each column in rising order, so that its largest value, or a NaN, comes last."""
        order = argsort(values.T)
        columns = expanded(positions(x.shape[1], x.device)[:, None], order.shape)
        rising = take_along_axis(values.T, order)
        return maximum(x, apply(SCATTER, x, rising, ids[order], columns, mode="set"))

    def launch(self, backend: Backend, *arguments: Any, **params: Any) -> None:
        if backend is not CPU.backend:
            raise Unsupported("a GPU has no atomic maximum of floats")
        super().launch(backend, *arguments, mode="max")


SCATTER_MAX = ScatterMax("scatter_max")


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
    wide, row = working(data.dtype), data.shape[ids.ndim :]
    rows = reshaped(cast(detach(data), wide), (ids.size, prod(row)))
    least = -inf if data.dtype in FLOAT else np.iinfo(data.dtype).min
    start = filled(spec_of(rows).like((count, prod(row))), least)
    peaks = apply(SCATTER_MAX, start, rows, reshaped(ids, (ids.size,)))
    peaks = cast(reshaped(peaks, (count, *row)), data.dtype)
    if data.dtype in INTEGER:
        return peaks
    # Zeros that carry the gradient to the rows which hold each peak.
    theirs = peaks[ids]
    is_peak = (data == theirs) & isfinite(theirs)
    zeros = segment_sum(where(is_peak, cast(theirs - data, wide), 0), ids, count)
    ties = segment_sum(cast(is_peak, wide), ids, count)
    return peaks - cast(zeros / maximum(ties, 1), data.dtype)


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
