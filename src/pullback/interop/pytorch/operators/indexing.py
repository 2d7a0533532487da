"""Operators that read and write where tensors say."""

from collections.abc import Sequence
from typing import Any

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.shapes import along
from pullback.interop.pytorch.operators.table import rule
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.values.conversion import cast

Indices = Sequence[Tensor | None]


def _from_the_front(index: Tensor, size: int) -> Tensor:
    """`index`, with negative entries sent out of range. They would count from the end."""
    return pb.where(index < 0, size, cast(index, pb.int64))


def _key(indices: Indices) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _flat_positions(x: Tensor) -> Tensor:
    return pb.arange(x.size, device=x.device).reshape(x.shape)


@rule("embedding")
def embedding(
    table: Tensor, ids: Tensor, padding_id: int, scales_gradient: bool, is_sparse: bool = False
) -> Tensor:
    if scales_gradient:
        raise NotImplementedError("an embedding with scale_grad_by_freq is not supported")
    rows = table[_from_the_front(ids, table.shape[0])]
    return rows if padding_id < 0 else pb.where((ids == padding_id)[..., None], rows.detach(), rows)


@rule("index.Tensor _unsafe_index.Tensor")
def index(x: Tensor, indices: Indices) -> Tensor:
    return x[_key(indices)]


@rule("index_select")
def index_select(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return x[along(x, axis, _from_the_front(index.reshape(-1), x.shape[axis]))]


@rule("index_put _unsafe_index_put")
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulates: bool) -> Tensor:
    first, values = indices[0], cast(values, x.dtype)
    if len(indices) == 1 and first is not None and first.dtype is pb.bool and not values.ndim:
        mask = first.reshape(first.shape + (1,) * (x.ndim - first.ndim))
        return pb.where(mask, x + values if accumulates else values, x)
    if not accumulates:
        result = x.copy()
        result[_key(indices)] = values
        return result
    tensors = [each for each in indices if each is not None and each.dtype is not pb.bool]
    if len(tensors) == len(indices):
        key, target = pb.broadcast_arrays(*tensors), x
    else:
        key, target = (_flat_positions(x)[_key(indices)],), x.reshape(-1)
    values = pb.broadcast_to(values, key[0].shape + target.shape[len(key) :])
    return apply(SCATTER, target, values, *key, mode="add").reshape(x.shape)


def _coordinates(x: Tensor, axis: int, index: Tensor) -> list[Tensor]:
    """For each element of `index`, its own position, but with its value along `axis`."""
    key = [
        pb.arange(size, device=x.device).reshape((size,) + (1,) * (index.ndim - 1 - at))
        for at, size in enumerate(index.shape)
    ]
    key[axis] = _from_the_front(index, x.shape[axis])
    return [pb.broadcast_to(each, index.shape) for each in key]


def _like_index(values: Any, x: Tensor, index: Tensor) -> Tensor:
    """The part of `values` that a scatter uses."""
    if isinstance(values, Tensor):
        return values[tuple(slice(size) for size in index.shape)]
    return pb.full(index.shape, values, x.dtype, device=x.device)


@rule("gather")
def gather(x: Tensor, axis: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return apply(GATHER, x, *_coordinates(x, axis, index))


@rule("scatter.src scatter.value")
def scatter(x: Tensor, axis: int, index: Tensor, values: Any, mode: str = "set") -> Tensor:
    key = _coordinates(x, axis, index)
    return apply(SCATTER, x, _like_index(values, x, index), *key, mode=mode)


@rule("scatter_add")
def scatter_add(x: Tensor, axis: int, index: Tensor, values: Any) -> Tensor:
    return scatter(x, axis, index, values, "add")


@rule("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, axis: int, index: Tensor, values: Tensor, reduce: str, include_self: bool
) -> Tensor:
    counts = scatter_add(pb.zeros_like(x, pb.int64), axis, index, 1)
    if reduce in ("sum", "mean"):
        total = scatter_add(x if include_self else pb.where(counts > 0, 0, x), axis, index, values)
        if reduce == "sum":
            return total
        divisor = cast(pb.maximum(counts + int(include_self), 1), x.dtype)
        return total / divisor if pb.isdtype(x.dtype, "real floating") else total // divisor
    if reduce not in ("amax", "amin"):
        raise NotImplementedError(f"scatter_reduce with reduce={reduce!r} is not supported")
    places = gather(_flat_positions(x), axis, index).reshape(-1)
    candidates = _like_index(values, x, index).reshape(-1)
    if include_self:
        places = pb.concat([places, _flat_positions(x).reshape(-1)])
        candidates = pb.concat([candidates, x.reshape(-1)])
    if reduce == "amax":
        best = pb.segment_max(candidates, places, x.size)
    else:
        flip = pb.negative if pb.isdtype(x.dtype, "real floating") else pb.bitwise_invert
        best = flip(pb.segment_max(flip(candidates), places, x.size))
    return best.reshape(x.shape) if include_self else pb.where(counts > 0, best.reshape(x.shape), x)


@rule("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = pb.broadcast_arrays(x, mask)
    taken = pb.cumulative_sum(cast(mask.reshape(-1), pb.int64)).reshape(x.shape)
    padded = pb.concat([pb.zeros(1, x.dtype, device=x.device), source.reshape(-1)])
    return pb.where(mask, padded[taken], x)


@rule("nonzero")
def nonzero(x: Tensor) -> Tensor:
    return pb.stack(pb.nonzero(x), 1)


@rule("repeat_interleave.Tensor")
def repeated_positions(counts: Tensor, output_size: int | None) -> Tensor:
    if output_size is None:
        return pb.repeat(pb.arange(counts.shape[0], device=counts.device), counts)
    places = pb.arange(output_size, device=counts.device)
    return pb.searchsorted(pb.cumulative_sum(counts), places, "right")


@rule("bucketize.Tensor")
def bucketize(x: Tensor, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return pb.searchsorted(boundaries, x, "right" if right else "left")
