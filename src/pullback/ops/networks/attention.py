"""Scaled dot-product attention.

`pullback.ir.attention` describes the primitives' layouts.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

from pullback import random
from pullback.core.arrays import literal
from pullback.core.dispatch import apply, apply_many
from pullback.core.handles import spec_of
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, bool_, working
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.logic import where
from pullback.ops.elementwise.transcendental import exp
from pullback.ops.networks.fused import Fused, real_floats, widened
from pullback.ops.networks.softmax import row_sum
from pullback.ops.operands import as_tensor, common_shape
from pullback.ops.products.matmul import product
from pullback.ops.promotion import autocast_operands
from pullback.ops.reductions import basic
from pullback.ops.shapes.movement import TRANSPOSE, expanded, filled, reshaped
from pullback.ops.shapes.slicing import stack
from pullback.ops.values.conversion import cast, detach
from pullback.ops.values.creation import positions


def _swapped(x: Tensor) -> Tensor:
    """From heads before time to time before heads, or back."""
    return apply(TRANSPOSE, x, order=(0, 2, 1, 3))


def _by_time(spec: Spec, width: int) -> Spec:
    batch, heads, time, _ = spec.shape
    return spec.like((batch, time, heads, width))


def _weights(
    q: Tensor, k: Tensor, *bias: Tensor, causal: bool, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights of the keys, and the two statistics of each query."""
    queries, keys = q.shape[2], k.shape[2]
    scores = product(widened(q), widened(k).mT) * scale
    if bias:
        scores = where(bias[0] == -inf, -inf, scores + bias[0])
    if causal:
        last_seen = positions(queries, q.device)[:, None] + (keys - queries)
        scores = where(positions(keys, q.device) <= last_seen, scores, -inf)
    if keys:
        peak = basic.max(detach(scores), -1, keepdims=True)
        peak = where(peak == -inf, 0, peak)
    else:
        peak = filled(spec_of(scores).like((*q.shape[:3], 1)), 0)
    exponentials = exp(scores - peak)
    total = row_sum(exponentials)
    reciprocal = where(total == 0, 0, 1 / total)
    return exponentials * reciprocal, peak, reciprocal


def _score_gradient(g: Tensor, v: Tensor, weights: Tensor) -> Tensor:
    inner = product(_swapped(widened(g)), widened(v).mT)
    return chain(inner - row_sum(chain(inner, weights)), weights)


class Attention(Fused):
    """The output and the statistics. Nothing is differentiated through the statistics."""

    kernel = "attention.forward"

    def infer(
        self, q: Spec, k: Spec, v: Spec, *bias: Spec, causal: bool, scale: float
    ) -> list[Spec]:
        self.check_floats(q, k, v)
        is_whole = {spec.ndim for spec in (q, k, v, *bias)} == {4}
        if not is_whole or k.shape != (*q.shape[:2], v.shape[2], q.shape[3]):
            raise ValueError(f"attention: the keys {k} do not fit the queries {q} and values {v}")
        scores = q.like((*q.shape[:3], k.shape[2]), working(q.dtype))
        if v.shape[:2] != q.shape[:2]:
            raise ValueError(f"attention: the values {v} do not fit the queries {q}")
        if bias and (bias[0].dtype is not scores.dtype or not _fits(bias[0].shape, scores.shape)):
            raise ValueError(f"attention: the bias {bias[0]} does not fit the scores {scores}")
        return [_by_time(q, v.shape[3]), scores.like((2, *q.shape[:3]))]

    def composition(
        self, q: Tensor, k: Tensor, v: Tensor, *bias: Tensor, **params: Any
    ) -> list[Tensor]:
        weights, *statistics = _weights(q, k, *bias, **params)
        output = cast(_swapped(product(weights, widened(v))), q.dtype)
        return [output, stack([detach(column)[..., 0] for column in statistics])]

    def reverse(self, step: Step, g: Sequence[Tensor | None]) -> list[Tensor | None]:
        if g[0] is None:
            return [None] * len(step.needs)
        q, k, v, *bias = step.operands
        saved = map(detach, step.results)
        found = apply_many(ATTENTION_BACKWARD, g[0], *saved, q, k, v, *bias, **step.params)
        gradients: list[Tensor | None] = [*map(_swapped, found), *[None] * len(bias)]
        if bias and step.needs[3]:
            gradients[3] = _score_gradient(g[0], v, _weights(q, k, *bias, **step.params)[0])
        return gradients


class AttentionBackward(Fused):
    """The gradients of the queries, keys and values.

    The output and the statistics only save the kernel work. The composition finds them again, so
    that its own derivatives are complete.
    """

    kernel = "attention.backward"
    takes_spaced_rows = True

    def infer(
        self, g: Spec, output: Spec, statistics: Spec, *operands: Spec, **params: Any
    ) -> list[Spec]:
        if g != output or [output, statistics] != ATTENTION.infer(*operands, **params):
            raise ValueError(f"{self.name}: {[g, output, statistics]} do not fit {list(operands)}")
        return [_by_time(spec, spec.shape[3]) for spec in operands[:3]]

    def composition(
        self, g: Tensor, output: Tensor, statistics: Tensor, *operands: Tensor, **params: Any
    ) -> list[Tensor]:
        q, k, v, *bias = operands
        weights = _weights(q, k, *bias, **params)[0]
        changes = _score_gradient(g, v, weights) * params["scale"]
        gradients = (
            product(changes, widened(k)),
            product(changes.mT, widened(q)),
            product(weights.mT, _swapped(widened(g))),
        )
        return [cast(_swapped(gradient), q.dtype) for gradient in gradients]


ATTENTION = Attention("attention")
ATTENTION_BACKWARD = AttentionBackward("attention_backward")


def _fits(shape: Shape, whole: Shape) -> bool:
    """Whether `shape` broadcasts to `whole`."""
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(size in (1, wanted) for size, wanted in pairs)


def _with_four_axes(x: Tensor) -> Tensor:
    return reshaped(x, (1,) * (4 - x.ndim) + x.shape)


def _is_grouped(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether each head of the keys and values serves several heads of the queries."""
    return q.ndim == 4 and 0 < k.shape[1] == v.shape[1] < q.shape[1] and not q.shape[1] % k.shape[1]


def _for_each_head(x: Tensor, leading: Shape) -> Tensor:
    """`x` with four axes, broadcast to the batch and the heads. Shared heads are repeated."""
    rows = x.shape[-2:]
    if x.ndim == 4 and x.shape[1] not in (1, leading[1]):
        groups = (leading[0], x.shape[1], leading[1] // x.shape[1])
        return reshaped(expanded(x[:, :, None], groups + rows), leading + rows)
    return _with_four_axes(expanded(x, leading + rows))


def _in_groups(x: Tensor, groups: int) -> Tensor:
    """From `[batch, heads, 1, width]` to `[batch, groups, heads / groups, width]`."""
    batch, heads, _, width = x.shape
    return x if heads == 1 else reshaped(x, (batch, groups, heads // groups, width))


def _leading_shape(q: Tensor, k: Tensor, v: Tensor) -> Shape:
    """The batch and the heads that the operands broadcast to."""
    if not (2 <= q.ndim == k.ndim == v.ndim <= 4):
        problem = "needs [batch, heads, time, width], or all without the same leading axes"
    elif q.shape[-1] != k.shape[-1]:
        problem = "queries and keys must have one width"
    elif k.shape[-2] != v.shape[-2]:
        problem = "keys and values must have one length in time"
    elif q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        return q.shape[:-2]
    elif _is_grouped(q, k, v):
        return (*common_shape("attention", [x.shape[:1] for x in (q, k, v)]), q.shape[1])
    else:
        return common_shape("attention", [x.shape[:-2] for x in (q, k, v)])
    raise ValueError(f"attention: {problem}, got q {q.shape}, k {k.shape} and v {v.shape}")


def _bias(mask: Tensor, scores: Spec) -> Tensor:
    if not _fits(mask.shape, scores.shape):
        raise ValueError(
            f"attention: the mask must broadcast to [batch, heads, queries, keys] {scores.shape}, "
            f"got {mask.shape}. A padding mask [batch, keys] needs mask[:, None, None, :]"
        )
    if mask.dtype is bool_:
        return _with_four_axes(where(mask, literal(0, scores.dtype, scores.device), -inf))
    if mask.dtype not in FLOAT:
        raise TypeError(
            f"attention: the mask must be bool, to allow, or float, to be added, got {mask.dtype}. "
            "For ones and zeros, use mask != 0"
        )
    return _with_four_axes(cast(mask, scores.dtype))


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    *,
    causal: bool = False,
    mask: TensorLike | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v` on `[batch, heads, time, width]`, without storing the scores.

    The batch and the heads broadcast, and `scale` is `1 / sqrt(width)` by default. `causal` aligns
    the last query with the last key, as a key-value cache needs. A boolean `mask` is True where
    attention is allowed, and a float one is added to the scores. A query that sees no key gives
    zeros. Keys and values may have fewer heads, each of which serves a group of neighbouring heads
    of the queries. `dropout` is the chance that a weight is zeroed. Only it, higher derivatives
    and the gradient of a mask take memory for all the scores.

    >>> values = pb.tensor([[[[2.0], [4.0]]]])
    >>> pb.nn.attention(pb.ones((1, 1, 2, 8)), pb.ones((1, 1, 2, 8)), values, causal=True).flatten()
    tensor([2., 3.])
    """
    q, k, v = autocast_operands(*real_floats("attention", q, k, v))
    if not 0 <= dropout <= 1:
        raise ValueError(f"attention: dropout is a probability from 0 to 1, got {dropout}")
    leading, queries = _leading_shape(q, k, v), q.shape[-2]
    shape, bias = (*leading, queries, v.shape[-1]), []
    if mask is not None:
        scores = Spec((*leading, queries, k.shape[-2]), working(q.dtype), q.device)
        bias.append(_bias(as_tensor(mask, q.device), scores))
    if _is_grouped(q, k, v) and queries == 1:
        # A group's heads become the queries of one head, so that a cache is read once, in place.
        q, *bias = (_in_groups(x, k.shape[1]) for x in (q, *bias))
        leading, causal = (leading[0], k.shape[1]), False
    if not q.shape[:2] == k.shape[:2] == v.shape[:2] == leading or q.ndim != 4:
        q, k, v = (_for_each_head(x, leading) for x in (q, k, v))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    if dropout:
        weights = _weights(q, k, *bias, causal=causal, scale=scale)[0]
        is_kept = random.bernoulli(1 - dropout, weights.shape, device=q.device)
        weights = where(is_kept, weights / (1 - dropout) if dropout < 1 else weights, 0)
        return reshaped(cast(product(weights, widened(v)), q.dtype), shape)
    output, _ = apply_many(ATTENTION, q, k, v, *bias, causal=bool(causal), scale=scale)
    return reshaped(_swapped(output), shape)
