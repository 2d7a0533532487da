"""Embeddings that are pooled over bags of ids, and their gradients for `torch.compile`."""

from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.indexing import embedding
from pullback.interop.pytorch.operators.table import rule
from pullback.ops.networks.fused import widened
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast

_SUM, _MEAN, _MAX = range(3)


def _bags(ids: Tensor, offsets: Tensor, count: int, padding_id: int) -> Tensor:
    """The bag of each id. Padding, and what follows the last bag, go to one more: `count`."""
    starts, length = cast(offsets, pb.int64), ids.shape[0]
    earlier = pb.concat([starts[:1] * 0, starts[:-1]])
    is_in_order = (starts[:1] == 0).all() & ((earlier <= starts) & (starts <= length)).all()
    message = "embedding_bag: offsets must rise from 0 to at most the number of ids"
    starts = checked(starts, is_in_order, message)
    bags = pb.cumulative_sum(pb.segment_sum(pb.ones_like(starts), starts, length + 1))[:-1] - 1
    return pb.where((ids == padding_id) | (bags < 0), count, bags)


def _first_peaks(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """For each bag and column: the first row with its maximum, or one past the last row."""
    rows, length = rows.detach(), rows.shape[0]
    is_peak = (rows == pb.segment_max(rows, bags, count + 1)[bags]) | pb.isnan(rows)
    to_the_end = length - pb.arange(length, device=rows.device)[:, None]
    farthest = pb.segment_max(pb.where(is_peak, to_the_end, 0), bags, count + 1)[:count]
    return length - pb.maximum(farthest, 0)


def _picked(rows: Tensor, places: Tensor) -> Tensor:
    """For each column, the entries at its `places`. One past the last row is 0."""
    return pb.take_along_axis(pb.pad(rows, [(0, 1), (0, 0)]), places, 0)


@rule("embedding_bag _embedding_bag _embedding_bag_forward_only")
def pooled(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding_id: int = -1,
) -> tuple[Tensor, ...]:
    """The result, and for its gradient: each id's bag, each bag's size, and the maxima's ids."""
    count = offsets.shape[0] - has_last_offset
    bags = _bags(ids, offsets, count, padding_id)
    sizes = pb.segment_sum(pb.ones_like(bags), bags, count + 1)[:count]
    rows = widened(embedding(table, ids, -1, scales_gradient))
    if mode == _MAX:
        places = _first_peaks(rows, bags, count)
        return _picked(rows, places), bags, sizes, pb.pad(ids, [(0, 1)])[places]
    rows = rows if weights is None else rows * weights[:, None]
    total = pb.segment_sum(rows, bags, count + 1)[:count]
    return total if mode == _SUM else _per_id(total, sizes), bags, sizes, sizes


def _per_id(x: Tensor, sizes: Tensor) -> Tensor:
    return x / cast(pb.maximum(sizes, 1), x.dtype)[:, None]


@rule("embedding_bag.padding_idx")
def with_padding(table: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """Here no padding is None, and a negative id counts from the end."""
    *others, padding_id = arguments
    if padding_id is not None:
        others.append(padding_id % table.shape[0])
    return pooled(table, *others)


def _for_each_id(g: Tensor, bags: Tensor) -> Tensor:
    return pb.pad(widened(g), [(0, 1), (0, 0)])[bags]


@rule("_embedding_bag_backward")
def table_gradient(
    g: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    peak_ids: Tensor,
    height: int,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding_id: int,
) -> Tensor:
    if is_sparse:
        raise NotImplementedError("the sparse gradient of an embedding bag is not supported")
    if mode == _MAX:
        width = g.shape[1]
        places = cast(peak_ids, pb.int64) * width + pb.arange(width, device=g.device)
        shares = pb.where(sizes[:, None] > 0, widened(g), 0)
        return pb.segment_sum(shares, places, height * width).reshape(height, width)
    rows = _for_each_id(_per_id(widened(g), sizes) if mode == _MEAN else g, bags)
    return pb.segment_sum(rows if weights is None else rows * weights[:, None], ids, height)


@rule("_embedding_bag_per_sample_weights_backward")
def weights_gradient(
    g: Tensor, table: Tensor, ids: Tensor, offsets: Tensor, bags: Tensor, mode: int, padding_id: int
) -> Tensor:
    return (_for_each_id(g, bags) * table[ids]).sum(1)
