"""Immutable values: arrays that exist, and symbolic ones that say how to compute them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pullback.core.errors import Site
from pullback.core.spec import Spec

if TYPE_CHECKING:
    from pullback.core.calls import Call
    from pullback.ir.substitution import Substitution

_clock = count()


class Node:
    """A value. It holds `data`, or is result `index` of `op`, or else is an input of a graph."""

    __slots__ = ("data", "index", "op", "spec")

    def __init__(self, spec: Spec, data: Any = None, op: Op | None = None, index: int = 0) -> None:
        self.spec, self.data, self.op, self.index = spec, data, op, index

    def substituted(self, substitute: Substitution) -> Node:
        """For a node without an op. A graph substitutes the others."""
        spec = substitute(self.spec)
        return self if spec is self.spec else Node(spec, self.data)


class Variable(Node):
    """A named input of expressions. `value` is the concrete node that it stands for now."""

    __slots__ = ("name", "value")

    def __init__(self, name: str, value: Node) -> None:
        super().__init__(value.spec)
        self.name, self.value = name, value

    def substituted(self, substitute: Substitution) -> Node:
        if not self.spec.is_sized:
            return self
        variable = Variable(self.name, self.value)
        variable.spec = substitute(self.spec)
        return variable


class Op:
    """One use of a primitive in a graph.

    An op does not hold its results, which would be a cycle. So several nodes may stand for one
    result, and graphs are walked by `(node.op, node.index)`.
    """

    __slots__ = ("call", "in_reverse", "operands", "order", "passes_gradients", "site")

    def __init__(
        self,
        call: Call,
        operands: tuple[Node, ...],
        passes_gradients: bool = True,
        in_reverse: bool = False,
        site: Site | None = None,
    ) -> None:
        self.call, self.operands = call, operands
        self.order: float = next(_clock)
        self.passes_gradients, self.in_reverse, self.site = passes_gradients, in_reverse, site

    def results(self) -> list[Node]:
        return [Node(spec, None, self, index) for index, spec in enumerate(self.call.results)]


def ops_behind(nodes: Iterable[Node]) -> list[Op]:
    """The ops that `nodes` depend on, in the order that they were made."""
    found: set[Op] = set()
    waiting = list(nodes)
    while waiting:
        op = waiting.pop().op
        if op is not None and op not in found:
            found.add(op)
            waiting += op.operands
    return sorted(found, key=attrgetter("order"))


def leaves_behind(nodes: Iterable[Node], ops: Iterable[Op]) -> list[Node]:
    """The constants, variables and inputs that `nodes` depend on, given the `ops` behind them."""
    used = (*(operand for op in ops for operand in op.operands), *nodes)
    return list(dict.fromkeys(node for node in used if node.op is None))
