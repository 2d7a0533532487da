"""Checking that a user's reverse rule is linear in its cotangents, which forward mode needs.

The transpose of any other rule is a number that means nothing, and is often zero.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto

from pullback.autodiff.reverse import pulled_back
from pullback.autodiff.trace import Trace
from pullback.core.dispatch import compose
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.primitive import Linearity
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.base import Composite, Pointwise

is_required = ContextVar("is_required", default=False)


class _Degree(Enum):
    """How a value depends on the cotangents."""

    ZERO = auto()
    CONSTANT = auto()
    LINEAR = auto()
    OTHER = auto()


@contextmanager
def required(flag: bool = True) -> Iterator[None]:
    """A block whose reverse sweeps will be transposed, or will not."""
    token = is_required.set(flag)
    try:
        yield
    finally:
        is_required.reset(token)


def is_linear(trace: Trace) -> bool:
    """Whether a traced function is linear in its inputs.

    Operations that declare no `linearity` are judged by their own reverse rules: the
    gradient of a linear function does not depend on the point at which it is taken.
    """
    graph, count = trace.graph(), len(trace.inputs)
    needs = [at < count for at in range(len(graph.inputs))]
    degrees = _degrees(graph, [_Degree.LINEAR if need else _Degree.CONSTANT for need in needs])
    if not set(degrees[: len(trace.outputs)]) <= {_Degree.ZERO, _Degree.LINEAR}:
        return False

    def gradient(*given: Tensor) -> list[Tensor]:
        return pulled_back(graph.replay, given[: len(needs)], needs, given[len(needs) :])

    with required(False):
        second = Trace("jvp", gradient, [node.spec for node in (*graph.inputs, *graph.outputs)])
    return second.used.isdisjoint(second.inputs[:count])


def _degrees(graph: Graph, inputs: Sequence[_Degree]) -> list[_Degree]:
    return graph.walk(inputs, _of_results, _of_constant)


def _of_constant(node: Node) -> _Degree:
    return _Degree.CONSTANT if node.data.any() else _Degree.ZERO


def _of_results(op: Op, operands: list[_Degree]) -> list[_Degree]:
    call = op.call
    if _Degree.LINEAR in operands and not op.passes_gradients:
        return [_Degree.OTHER] * len(call.results)
    if isinstance(call.primitive, Composite) and call.primitive.linearity is None:
        trace = Trace("jvp", lambda *inputs: compose(call, inputs), call.operands)
        return _degrees(trace.graph(), operands + [_Degree.CONSTANT] * len(trace.free))
    if call.primitive.name == "custom_vjp":  # Its own rule speaks for it, however it is computed.
        operands = operands[call.params["counts"].of_inputs]
    degree = _combined(op, operands)
    is_linear = degree is _Degree.LINEAR
    return [
        _Degree.OTHER if is_linear and spec.dtype not in INEXACT else degree
        for spec in call.results
    ]


def _combined(op: Op, operands: list[_Degree]) -> _Degree:
    primitive = op.call.primitive
    if _Degree.OTHER in operands:
        return _Degree.OTHER
    count = operands.count(_Degree.LINEAR)
    if primitive.linearity is Linearity.JOINT:
        pairs = zip(operands, op.call.operands, strict=True)
        terms = {degree for degree, spec in pairs if spec.dtype in INEXACT} - {_Degree.ZERO}
        if len(terms) > 1:
            return _Degree.OTHER
        is_zero = not terms and (_Degree.CONSTANT not in operands or _has_floats(op))
        return _Degree.ZERO if is_zero else _Degree.LINEAR if count else _Degree.CONSTANT
    if primitive.linearity is Linearity.EACH:
        if _Degree.ZERO in operands:
            return _Degree.ZERO
        return (_Degree.CONSTANT, _Degree.LINEAR, _Degree.OTHER)[count]
    if not count:
        return _Degree.CONSTANT
    is_scaling = primitive.linearity is Linearity.FIRST and operands[1] is not _Degree.LINEAR
    return _Degree.OTHER if isinstance(primitive, Pointwise) and not is_scaling else _Degree.LINEAR


def _has_floats(op: Op) -> bool:
    return any(spec.dtype in INEXACT for spec in op.call.operands)
