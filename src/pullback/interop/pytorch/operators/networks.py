"""Products, attention, norms and losses, which have kernels of their own."""

from collections.abc import Sequence
from typing import Any

import pullback as pb
from pullback import nn
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.table import rule
from pullback.ir.dtypes import working
from pullback.ops.values.conversion import cast

_REDUCTIONS = ("none", "mean", "sum")

rule("matmul mm bmm mv dot")(pb.matmul)
rule("linear")(nn.linear)
rule("einsum")(lambda equation, operands, path: pb.einsum(equation, *operands))
rule("rms_norm")(nn.rms_norm)


@rule("addmm baddbmm addmv")
def add_product(x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product + (x if beta == 1 else x * beta) if beta else product


@rule("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's causal mask aligns the first query with the first key, and ours the last ones."""
    queries, keys = q.shape[-2], k.shape[-2]
    if is_causal and queries != keys:
        sees = pb.tril(pb.ones((queries, keys), pb.bool, device=q.device))
        mask, is_causal = sees if mask is None else pb.where(sees, mask, -pb.inf), False
    options: dict[str, Any] = {"causal": is_causal, "scale": scale, "dropout": dropout}
    if q.ndim == k.ndim == v.ndim == 4:
        return nn.attention(q, k, v, mask=mask, **options)
    if enable_gqa:
        k, v = (pb.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    leading = pb.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])

    def stacked(x: Tensor) -> Tensor:
        return pb.broadcast_to(x, leading + x.shape[-2:]).reshape(-1, *x.shape[-2:])

    mask = None if mask is None else stacked(mask)
    output = nn.attention(stacked(q), stacked(k), stacked(v), mask=mask, **options)
    return output.reshape(leading + output.shape[-2:])


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention_with_statistics(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    """Only the operator's own gradient takes the statistics, and our rule for that ignores them."""
    output = attention(q, k, v, attn_mask, dropout, is_causal, scale)
    return output, pb.zeros_like(output[..., 0])


@rule("layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, *_: Any
) -> Tensor:
    return nn.layer_norm(x, shape, weight, bias, eps)


def moments(x: Tensor, axes: tuple[int, ...], eps: float) -> tuple[Tensor, Tensor]:
    """The mean and the reciprocal of the deviation, with the axes kept."""
    x = cast(x, working(x.dtype))
    return x.mean(axes, keepdims=True), 1 / pb.sqrt(pb.var(x, axes, keepdims=True) + eps)


@rule("native_layer_norm")
def layer_norm_with_statistics(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    statistics = moments(x, tuple(range(-len(shape), 0)), eps)
    return nn.layer_norm(x, shape, weight, bias, eps), *statistics


def _classes_last(x: Tensor) -> Tensor:
    return pb.moveaxis(x, 1, -1) if x.ndim > 2 else x


@rule("cross_entropy_loss")
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    return nn.cross_entropy(
        _classes_last(logits),
        _classes_last(target) if target.ndim == logits.ndim else target,
        weight,
        ignore_index=ignore_index,
        reduction=_REDUCTIONS[reduction],
        label_smoothing=smoothing,
    )


@rule("binary_cross_entropy_with_logits")
def logistic_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Tensor:
    return nn.binary_cross_entropy_with_logits(
        x, target, weight, reduction=_REDUCTIONS[reduction], pos_weight=pos_weight
    )


@rule("mse_loss")
def squared_error(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return nn.mse_loss(x, target, _REDUCTIONS[reduction])


rule("broadcast_tensors")(lambda tensors: pb.broadcast_arrays(*tensors))
