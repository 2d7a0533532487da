"""The operators that only the backward graphs of `torch.compile` hold.

Each is the gradient of a forward rule. A plan drops the forward work that it does not need.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators import images, indexing, networks, reductions, shapes
from pullback.interop.pytorch.operators.table import rule
from pullback.ops.values.conversion import cast


def _pulled_back(function: Callable[..., Tensor], g: Tensor, *operands: Tensor) -> Any:
    result, pull_back = pb.vjp(function, *operands)
    return pull_back(cast(g, result.dtype))


@rule("convolution_backward")
def convolution(g: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *options: Any) -> list[Any]:
    *geometry, wanted = options
    found = _pulled_back(lambda x, w: images.convolution(x, w, None, *geometry), g, x, weight)
    gradients = [*found, g.sum((0, *range(2, g.ndim)))]
    return [each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    output: Tensor,
    statistics: Tensor,
    dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> Any:
    options = attn_mask, dropout, is_causal, scale
    return _pulled_back(lambda q, k, v: networks.attention(q, k, v, *options), g, q, k, v)


@rule("embedding_dense_backward")
def embedding(g: Tensor, ids: Tensor, rows: int, padding_id: int, scales_gradient: bool) -> Any:
    table = pb.zeros((rows, g.shape[-1]), g.dtype, device=g.device)
    options = ids, padding_id, scales_gradient
    return _pulled_back(lambda table: indexing.embedding(table, *options), g, table)[0]


@rule("masked_scatter_backward")
def masked_scatter(g: Tensor, mask: Tensor, shape: Sequence[int]) -> Any:
    source = pb.zeros(shape, g.dtype, device=g.device)
    return _pulled_back(lambda source: indexing.masked_scatter(g, mask, source), g, source)[0]


@rule("_cdist_backward")
def distances(g: Tensor, x: Tensor, y: Tensor, order: float, result: Tensor) -> Any:
    x = pb.broadcast_to(x, g.shape[:-2] + x.shape[-2:])
    return _pulled_back(lambda x: reductions.distances(x, y, order, None), g, x)[0]


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sample(g: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    return _pulled_back(lambda x, grid: images.grid_sample(x, grid, *options[:3]), g, x, grid)


@rule("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_pad(g: Tensor, x: Tensor, widths: Sequence[int]) -> Any:
    return _pulled_back(lambda x: shapes.pad(x, widths, "replicate"), g, x)[0]


def max_pool(rank: int, g: Tensor, x: Tensor, *options: Any) -> Any:
    """The last option is the winners' indices, which the kernel finds again."""
    return _pulled_back(lambda x: images.max_pool(rank, x, *options[:-1]), g, x)[0]


def avg_pool(rank: int, g: Tensor, x: Tensor, *options: Sequence[int]) -> Any:
    pool: Callable[..., Tensor] = images.avg_pool
    return _pulled_back(lambda x: pool(rank, x, *options), g, x)[0]


def adaptive_avg_pool(rank: int, g: Tensor, x: Tensor) -> Any:
    return _pulled_back(lambda x: images.adaptive_avg_pool(rank, x, g.shape[-rank:]), g, x)[0]


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices_backward")(partial(max_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(avg_pool, _rank))
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(adaptive_avg_pool, _rank))
