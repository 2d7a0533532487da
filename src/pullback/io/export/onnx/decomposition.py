"""Rewriting a graph with only the operations that ONNX has.

This runs while a case is recorded, so that any guard which it adds is part of that case.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import pullback as pb
from pullback.core.calls import Call, bind
from pullback.core.control import Body
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.spec import StackSpec
from pullback.core.tensor import Tensor
from pullback.io.export.onnx.operators import OPERATORS
from pullback.io.export.tables import TABLES, through
from pullback.ir.dtypes import COMPLEX
from pullback.ir.substitution import pinned
from pullback.ops.networks.fused import widened
from pullback.ops.values.conversion import cast

_ATTRIBUTES = ("window", "stride", "dilation", "groups", "eps")
"""The params that ONNX must know before it runs."""


def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for the rounding of `1 + x` (Goldberg, 1991)."""
    rounded = 1 + x
    correction = pb.where(abs(x) < 0.5, x / (rounded - 1), 1)
    return pb.where(rounded == 1, x, pb.log(rounded) * correction)


def _expm1(x: Tensor) -> Tensor:
    rounded = pb.exp(x)
    correction = pb.where(abs(x) < 0.5, x / pb.log(rounded), 1)
    return pb.where(rounded == 1, x, (rounded - 1) * correction)


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    larger, smaller = pb.maximum(abs(x), abs(y)), pb.minimum(abs(x), abs(y))
    return larger * pb.sqrt(1 + pb.where(smaller == larger, 1, smaller / larger) ** 2)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = pb.where(y == 0, 0, pb.atan(pb.where(abs(y) == abs(x), 1, abs(y / x))))
    return pb.copysign(pb.where(pb.signbit(x), math.pi - angle, angle), y)


def _searchsorted(ordered: Tensor, values: Tensor, *, side: str) -> Tensor:
    compare = pb.less if side == "left" else pb.less_equal
    return compare(ordered[..., None, :], values[..., None]).sum(-1)


def _attention(q: Tensor, k: Tensor, v: Tensor, *bias: Tensor, causal: bool, scale: float) -> Any:
    """The output, through a softmax that runtimes have a kernel for."""
    scores = widened(q) @ widened(k).mT * scale
    scores = scores + bias[0] if bias else scores
    if causal:
        queries, keys = (pb.arange(size, device=q.device) - size for size in scores.shape[2:])
        scores = pb.where(keys <= queries[:, None], scores, -math.inf)
    weights = pb.nn.softmax(scores)
    if bias or (causal and q.shape[2] > k.shape[2]):
        weights = pb.where(scores.max(-1, keepdims=True) == -math.inf, 0, weights)
    return cast(weights @ widened(v), q.dtype).swapaxes(1, 2)


def _in_working_precision(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: cast(function(*map(widened, operands)), operands[0].dtype)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "atan2": _atan2,
    "copysign": lambda x, y: pb.where(pb.signbit(y), -abs(x), abs(x)),
    "expm1": _expm1,
    "hypot": _hypot,
    "log10": lambda x: pb.log(x) / math.log(10),
    "log1p": _log1p,
    "log2": lambda x: pb.log(x) / math.log(2),
    "silu": lambda x: x * pb.sigmoid(x),
    "trunc": lambda x: pb.where(x < 0, pb.ceil(x), pb.floor(x)),
}
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    **{name: _in_working_precision(formula) for name, formula in _FORMULAS.items()},
    **TABLES,
    "chain": lambda g, derivative: pb.where(g == 0, 0, g * derivative),
    "chain_divide": lambda g, divisor: pb.where(g == 0, 0, g / divisor),
    "searchsorted": _searchsorted,
    "signbit": lambda x: (x < 0) | (1 / x < 0),
}


def _rewritten(graph: Graph, inputs: list[Node], missing: set[str]) -> list[Node]:
    """The outputs of `graph` for these inputs. What ONNX cannot do is added to `missing`."""

    def inlined(function: Callable[..., Any], call: Call, operands: list[Node]) -> list[Node]:
        inner, constants = through(function, call)
        return _rewritten(inner, operands + constants, missing)

    def on_op(op: Op, operands: list[Node]) -> list[Node]:
        call, name, specs = op.call, op.call.primitive.name, (*op.call.operands, *op.call.results)
        if any(spec.dtype in COMPLEX for spec in specs):
            missing.add("complex numbers")
        elif any(isinstance(spec, StackSpec) for spec in specs):
            missing.add("the gradient of a loop whose length is not known")
        elif name == "attention":  # Only its gradient, which is inlined too, takes the statistics.
            statistics = inlined(call.primitive.composition, call, operands)[1]
            return [*inlined(_attention, call, operands), statistics]
        elif name in _DECOMPOSITIONS:
            return inlined(_DECOMPOSITIONS[name], call, operands)
        elif name in ("loop", "branch"):
            call = bind(call.primitive, call.operands, _with_bodies(call, partial(_body, missing)))
        elif name in OPERATORS and not (name == "max_pool" and len(operands) > 1):
            pinned([call.params.get(key) for key in _ATTRIBUTES])
            pinned([step for _, _, step in call.params.get("bounds", ())])
        elif call.primitive.has_composition:
            return inlined(call.primitive.composition, call, operands)
        else:
            missing.add(name)
        return Op(call, tuple(operands)).results()

    return graph.walk(inputs, on_op, lambda constant: constant)


def _body(missing: set[str], graph: Graph) -> Body:
    return Body(graph.inputs, _rewritten(graph, graph.inputs, missing))


def _with_bodies(call: Call, change: Callable[[Graph], Body]) -> dict[str, Any]:
    if "loop" in call.params:
        return {"loop": call.params["loop"]._replace(body=change(call.params["loop"].body))}
    return {"bodies": tuple(map(change, call.params["bodies"]))}


def decomposed(graph: Graph) -> Graph:
    """The same function, or an error that lists all in it that ONNX cannot do."""
    missing: set[str] = set()
    outputs = _rewritten(graph, graph.inputs, missing)
    if missing:
        raise NotImplementedError(
            f"export: ONNX has no counterpart of: {', '.join(sorted(missing))}. "
            "A path with another ending gets our own format"
        )
    return Graph(graph.inputs, outputs)
