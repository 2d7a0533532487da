"""Attention with its projections."""

import math

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, bool_
from pullback.nn.dense import Linear, linear
from pullback.nn.init import xavier_uniform_, zeros_
from pullback.nn.module import Module, Parameter
from pullback.nn.regularization import dropout
from pullback.nn.undrawn import placeholder
from pullback.ops.networks.attention import attention
from pullback.ops.networks.softmax import softmax
from pullback.ops.operands import as_tensor


def _additive(name: str, mask: Tensor, like: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    mask = as_tensor(mask, like.device)
    if mask.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"MultiheadAttention: needs {name} of shape {wanted}, got {mask.shape}")
    if mask.dtype is not bool_ and mask.dtype not in FLOAT:
        raise TypeError(f"MultiheadAttention: {name} is bool or float, got {mask.dtype}")
    return (pb.where(mask, -math.inf, 0.0) if mask.dtype is bool_ else mask).astype(like.dtype)


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    """All of the weights that `attention` never stores."""
    scores = pb.matmul(q * q.shape[-1] ** -0.5, k, transpose_b=True)
    scores = scores if mask is None else scores + mask
    if is_causal:
        queries, keys = (pb.arange(-size, 0, device=q.device) for size in scores.shape[-2:])
        scores = pb.where(keys <= queries[:, None], scores, -math.inf)
    is_shut = (scores == -math.inf).all(-1, keepdims=True)
    return pb.where(is_shut, 0, softmax(pb.where(is_shut, 0, scores)))


class MultiheadAttention(Module):
    """PyTorch's layer, with its weights and its masks: True marks what may *not* be attended to.

    It returns the output and the weights. With `need_weights=False`, and no dropout in training,
    it runs the fused `attention` kernel, whose memory is linear in the length.

    >>> layer, x = pb.nn.MultiheadAttention(8, 2, batch_first=True), pb.ones((3, 5, 8))
    >>> layer(x, x, x, is_causal=True, need_weights=False)[0].shape
    (3, 5, 8)
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {num_heads} heads do not divide {embed_dim}")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first

        def zeros(*shape: int) -> Tensor:
            return pb.zeros(shape, dtype, device=device)

        def weight(*shape: int) -> Parameter:
            return Parameter.holding(xavier_uniform_(placeholder(shape, dtype, device)))

        self.in_proj_weight: Parameter | None = None
        if {kdim, vdim} <= {None, embed_dim}:
            self.in_proj_weight = weight(3 * embed_dim, embed_dim)
        else:
            self.q_proj_weight = weight(embed_dim, embed_dim)
            self.k_proj_weight = weight(embed_dim, kdim or embed_dim)
            self.v_proj_weight = weight(embed_dim, vdim or embed_dim)
        self.in_proj_bias = Parameter(zeros(3 * embed_dim)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            zeros_(self.out_proj.bias)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        joined, bias = self.in_proj_weight, self.in_proj_bias
        weights: list[Tensor]
        if joined is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return list(pb.split(linear(query, joined, bias), 3, axis=-1))
        else:
            weights = list(pb.split(joined, 3))
        biases = [None] * 3 if bias is None else pb.split(bias, 3)
        return list(map(linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """`[batch, heads, time, width]`."""
        x = x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)
        width = self.embed_dim // self.num_heads
        return x.reshape(*x.shape[:2], self.num_heads, width).swapaxes(1, 2)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Inputs are `[time, batch, width]`, `[batch, time, width]` or `[time, width]`."""
        if {query.ndim, key.ndim, value.ndim} not in ({2}, {3}):
            raise ValueError(
                "MultiheadAttention: needs inputs that all have 3 axes, or all 2, got "
                f"{query.shape}, {key.shape} and {value.shape}"
            )
        q, k, v = map(self._heads, self._project(query, key, value))
        (batch, heads, queries, _), keys, is_batched = q.shape, k.shape[2], query.ndim == 3
        mask = None
        if attn_mask is not None:
            each = (queries, keys)
            mask = _additive("attn_mask", attn_mask, q, each, (batch * heads, *each))
            mask = mask if mask.ndim == 2 else mask.reshape(batch, heads, *each)
        if key_padding_mask is not None:
            shape = (batch, keys) if is_batched else (keys,)
            padding = _additive("key_padding_mask", key_padding_mask, q, shape)
            mask = padding.reshape(batch, 1, 1, keys) + (0 if mask is None else mask)

        weights = None
        if need_weights or (self.training and self.dropout):
            weights = dropout(_weights(q, k, mask, is_causal), self.dropout, self.training)
        mixed = attention(q, k, v, causal=is_causal, mask=mask) if weights is None else weights @ v
        output = self.out_proj(mixed.swapaxes(1, 2).reshape(batch, queries, self.embed_dim))
        if not is_batched:
            output = output[0]
        elif not self.batch_first:
            output = output.swapaxes(0, 1)
        if weights is None or not need_weights:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if is_batched else weights[0]
