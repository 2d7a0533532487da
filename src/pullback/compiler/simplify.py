"""Rebuilding a graph with constants folded, repeats shared and identities applied.

Every identity here holds for NaN and infinity too. Those that can change the sign of a zero, or a
complex infinity, are used on gradients alone. Only `powers` may change a last bit.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import frexp, inf
from typing import Any

from pullback.compiler import powers
from pullback.compiler.pruning import pruned
from pullback.core.arrays import literal
from pullback.core.calls import Call, bind
from pullback.core.control import can_be_shared
from pullback.core.dispatch import compose
from pullback.core.graph import Graph
from pullback.core.handles import node_of
from pullback.core.modes import switched
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import StackSpec
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import COMPLEX, FLOAT
from pullback.ops.elementwise.arithmetic import (
    ADD,
    CHAIN,
    CHAIN_DIVIDE,
    DIVIDE,
    FLOOR_DIVIDE,
    MULTIPLY,
    NEGATIVE,
    POW,
    REMAINDER,
    SQUARE,
    SUBTRACT,
)
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.elementwise.logic import BITWISE_AND, RIGHT_SHIFT
from pullback.ops.shapes.movement import BROADCAST, COPY, RESHAPE, TRANSPOSE
from pullback.ops.values.conversion import CAST, IDENTITY

_MOST_FOLDED = 64
"""An operation on constants is done ahead only if its result has at most this many elements."""


def simplified(graph: Graph, inlines: Callable[[Call], bool]) -> Graph:
    """A graph for a plan. Calls that `inlines` picks are replaced by their compositions."""
    return pruned(Graph(graph.inputs, _Simplifier(inlines, None).rebuild(graph, graph.inputs)))


def tidied(nodes: Sequence[Node], since: float) -> list[Node]:
    """Derivatives for people to read and derive again. Ops older than `since` stay as they are."""
    return _Simplifier(lambda call: False, since).rebuild(Graph([], nodes), [])


class _Simplifier:
    """Makes one node for each distinct value, so that nodes can be compared by identity."""

    def __init__(self, inlines: Callable[[Call], bool], since: float | None) -> None:
        self._inlines, self._since, self._is_final = inlines, since or 0, since is None
        self._made: dict[tuple[Any, ...], list[Node]] = {}
        self._scalars: dict[tuple[Any, ...], Node] = {}
        self._numbers: dict[Node, Any] = {}
        self._compositions: dict[Hashable, Graph] = {}
        self._origin: Op | None = None

    def rebuild(self, graph: Graph, inputs: Sequence[Node]) -> list[Node]:
        def on_op(op: Op, operands: list[Node]) -> list[Node]:
            if op.order < self._since:
                return op.results()
            self._origin = op
            return self._call(op.call, operands)

        return graph.walk(inputs, on_op, self._constant)

    def _constant(self, node: Node) -> Node:
        data, spec = node.data, node.spec
        if data is None or not spec.size:
            return node
        if not spec.ndim:
            number = spec.device.backend.to_host(data)
            node = self._scalars.setdefault((spec, number.tobytes()), node)
            self._numbers[node] = number.item()
            return node
        if 0 not in data.strides or spec.size == 1:
            return node
        distinct = data[tuple(slice(None if stride else 1) for stride in data.strides)]
        distinct = distinct.reshape(()) if distinct.size == 1 else distinct.copy()
        source = self._constant(Node(spec.like(distinct.shape), distinct))
        return self._apply(BROADCAST, source, shape=spec.shape)

    def _apply(self, primitive: Primitive, *operands: Node, **params: Any) -> Node:
        call = bind(primitive, [operand.spec for operand in operands], params)
        return self._call(call, list(operands))[0]

    def _call(self, call: Call, operands: list[Node]) -> list[Node]:
        origin, primitive = self._origin, call.primitive
        passes = self._is_final or origin is None or origin.passes_gradients
        key = (primitive, passes, *operands, *call.params.items())
        if key in self._made and can_be_shared(call):
            return self._made[key]
        if self._inlines(call):
            results = self._applied(call, partial(compose, call), operands)
        elif _is_foldable(call, operands):
            computed = call.twin([operand.data for operand in operands])
            arrays = zip(call.results, [computed] if call.is_single else computed, strict=True)
            results = [self._constant(Node(*pair)) for pair in arrays]
        elif passes and call.is_single and (shorter := self._rewritten(call, operands)):
            results = [shorter]
        else:
            in_reverse, site = (origin.in_reverse, origin.site) if origin else (False, None)
            results = Op(call, tuple(operands), passes, in_reverse, site).results()
        self._made[key] = results
        return results

    def _applied(
        self,
        key: Hashable,
        function: Callable[[list[Tensor]], Sequence[Tensor]],
        operands: list[Node],
    ) -> list[Node]:
        """The results of a function of tensors, which is traced once for each `key`."""
        if key not in self._compositions:
            inputs = [Node(operand.spec) for operand in operands]
            with switched(recording=None, observer=None, autocast=None):
                results = function([wrap(node) for node in inputs])
            self._compositions[key] = Graph(inputs, [node_of(result) for result in results])
        return self._compositions[key].walk(
            operands, lambda op, nodes: self._call(op.call, nodes), self._constant
        )

    def _made_by(self, node: Node, primitive: Primitive) -> Op | None:
        op = node.op
        is_ours = op is not None and op.order >= self._since and op.passes_gradients
        return op if op is not None and is_ours and op.call.primitive is primitive else None

    def _rewritten(self, call: Call, operands: list[Node]) -> Node | None:
        primitive, result = call.primitive, call.results[0]
        if primitive is TRANSPOSE:
            return self._transposed(operands[0], call.params["order"])
        if primitive in (IDENTITY, RESHAPE, BROADCAST, CAST) and operands[0].spec == result:
            return operands[0]
        if primitive is COPY and self._is_final:  # Only a view's copy can be quicker to read.
            source = operands[0].op
            return None if source and source.call.primitive.is_view else operands[0]
        if primitive in (RESHAPE, BROADCAST) and (inner := self._made_by(operands[0], primitive)):
            return self._apply(primitive, inner.operands[0], **call.params)
        if primitive is RESHAPE and (inner := self._made_by(operands[0], BROADCAST)):
            is_uniform = not inner.operands[0].spec.ndim
            return self._apply(BROADCAST, inner.operands[0], **call.params) if is_uniform else None
        if not isinstance(primitive, Pointwise):
            return None
        # Work is done before a broadcast, where there is less of it.
        sources = [(op.operands[0] if (op := self._made_by(x, BROADCAST)) else x) for x in operands]
        if sources != operands:
            narrow = self._apply(primitive, *sources, **call.params)
            return self._apply(BROADCAST, narrow, shape=result.shape)
        shorter = self._by_algebra(primitive, *operands) if len(operands) <= 2 else None
        return shorter and self._apply(BROADCAST, shorter, shape=result.shape)

    def _transposed(self, x: Node, order: tuple[int, ...]) -> Node | None:
        if list(order) == sorted(order):
            return x
        if inner := self._made_by(x, TRANSPOSE):
            both = tuple(inner.call.params["order"][axis] for axis in order)
            return self._apply(TRANSPOSE, inner.operands[0], order=both)
        return None

    def _number(self, value: float, like: Node) -> Node:
        return self._constant(node_of(literal(value, like.spec.dtype, like.spec.device)))

    def _by_algebra(self, primitive: Primitive, x: Node, y: Node | None = None) -> Node | None:
        if y is None:
            inner = self._made_by(x, NEGATIVE) if primitive is NEGATIVE else None
            return inner.operands[0] if inner else None
        is_gradient = self._origin is not None and self._origin.in_reverse
        first, second = self._numbers.get(x), self._numbers.get(y)
        if (
            primitive is POW
            and self._is_final
            and second
            and powers.is_product(second, x.spec.dtype)
        ):
            return x if second == 1 else self._power(x, second.real)
        if x.spec.dtype in COMPLEX and not is_gradient:
            return None
        if primitive is CHAIN and first is not None:
            return x if first == 0 else self._apply(MULTIPLY, x, y)
        if primitive is CHAIN_DIVIDE and (first is not None or 0 < abs(second or 0) < inf):
            return x if first == 0 else self._apply(DIVIDE, x, y)
        if primitive in (MULTIPLY, CHAIN, DIVIDE, POW) and second == 1:
            return x
        if primitive in (MULTIPLY, CHAIN) and second == -1:
            return self._apply(NEGATIVE, x)
        if primitive is MULTIPLY and first in (1, -1):
            return y if first == 1 else self._apply(NEGATIVE, y)
        if primitive is POW and second == 0:
            return self._number(1, x)
        if primitive is ADD and (inner := self._made_by(y, NEGATIVE)):
            return self._apply(SUBTRACT, x, inner.operands[0])
        if is_gradient and primitive is ADD and 0 in (first, second):
            return y if first == 0 else x
        if primitive is CHAIN and 0 < abs(second or 0) < inf:
            return self._apply(MULTIPLY, y, x)
        if not self._is_final:
            return self._for_reading(primitive, x, y)
        is_by_power_of_two = type(second) is int and second > 0 and second.bit_count() == 1
        if primitive is REMAINDER and is_by_power_of_two:
            return self._apply(BITWISE_AND, x, self._number(self._numbers[y] - 1, x))
        if primitive is FLOOR_DIVIDE and is_by_power_of_two:
            return self._apply(RIGHT_SHIFT, x, self._number(self._numbers[y].bit_length() - 1, x))
        reciprocal = self._exact_reciprocal(y) if primitive is DIVIDE else None
        return reciprocal and self._apply(MULTIPLY, x, reciprocal)

    def _power(self, x: Node, exponent: float) -> Node:
        key = x.spec, exponent
        return self._applied(key, lambda bases: [powers.by_products(bases[0], exponent)], [x])[0]

    def _exact_reciprocal(self, node: Node) -> Node | None:
        """That of a power of two, if its dtype holds it. Multiplying by it rounds like dividing."""
        number = self._numbers.get(node, 0)
        if node.spec.dtype not in FLOAT or abs(frexp(number)[0]) != 0.5:
            return None
        reciprocal = self._number(1 / number, node)
        return reciprocal if self._numbers[reciprocal] * number == 1 else None

    def _for_reading(self, primitive: Primitive, x: Node, y: Node) -> Node | None:
        """Rules that may round differently, but make a derivative shorter."""
        if primitive is ADD and x is y:
            return self._apply(MULTIPLY, self._number(2, x), x)
        if primitive is POW and self._numbers.get(y) == 2:
            return self._apply(SQUARE, x)
        inner = self._made_by(y, MULTIPLY) if primitive is MULTIPLY and x in self._numbers else None
        if inner and inner.operands[0] in self._numbers:
            factor = self._apply(MULTIPLY, x, inner.operands[0])
            if 0 < abs(self._numbers[factor]) < float("inf"):
                return self._apply(MULTIPLY, factor, inner.operands[1])
        return None


def _is_foldable(call: Call, operands: Sequence[Node]) -> bool:
    primitive = call.primitive
    return (
        primitive.has_twin
        and primitive is not BROADCAST
        and not primitive.has_effects
        and not primitive.holds_function
        and not call.is_sized
        and all(operand.data is not None for operand in operands)
        and all(
            spec.size <= _MOST_FOLDED and not isinstance(spec, StackSpec) for spec in call.results
        )
    )
