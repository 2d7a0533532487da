"""Putting the reads of a table before the write that replaces it, which can then be in place."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from pullback.compiler.updates import updated_operands
from pullback.core.control import has_effects
from pullback.core.graph import Graph
from pullback.core.node import Node, Op

_FEWEST_ELEMENTS = 17
"""A smaller table is copied in registers."""


@lru_cache(256)
def reads_first(graph: Graph) -> Graph:
    """The same function. Ops with effects keep their order, and so does whatever needs them."""
    order = _Order(graph).ops
    if order == graph.ops:
        return graph
    made: dict[Op | None, list[Node]] = {}

    def renamed(node: Node) -> Node:
        return made[node.op][node.index] if node.op else node

    for op in order:
        operands = tuple(map(renamed, op.operands))
        made[op] = Op(op.call, operands, op.passes_gradients, op.in_reverse, op.site).results()
    return Graph(graph.inputs, list(map(renamed, graph.outputs)))


class _Order:
    """A depth-first order. Sets of ops are the bits of an integer."""

    def __init__(self, graph: Graph) -> None:
        self._bits = {op: 1 << at for at, op in enumerate(graph.ops)}
        self._behind: dict[Op, int] = {}
        self._readers: dict[tuple[Op | Node, int], list[Op]] = defaultdict(list)
        for op in graph.ops:
            self._behind[op] = self._bits[op]
            for node in op.operands:
                self._behind[op] |= self._behind[node.op] if node.op else 0
                self._readers[node.op or node, node.index].append(op)
        # Nothing moves ahead that needs one of these: the effects to come, and the ops under way.
        self._barred = sum(bit for op, bit in self._bits.items() if has_effects(op.call))
        self._done = 0
        self.ops: list[Op] = []
        for op in graph.ops:
            self._add(op)

    def _add(self, first: Op) -> None:
        waiting = [] if self._done & self._bits[first] else [(first, self._before(first))]
        while waiting:
            op, earlier = waiting[-1]
            if (other := next(earlier, None)) is None:
                self.ops.append(waiting.pop()[0])
                self._done |= self._bits[op]
                self._barred &= ~self._bits[op]
            elif not self._done & self._bits[other]:
                waiting.append((other, self._before(other)))

    def _before(self, op: Op) -> Iterator[Op]:
        self._barred |= self._bits[op]
        yield from sorted((x.op for x in op.operands if x.op), key=self._bits.__getitem__)
        for table in (op.operands[at] for at in updated_operands(op)):
            if table.spec.size >= _FEWEST_ELEMENTS:
                readers = self._readers[table.op or table, table.index]
                yield from (x for x in readers if not self._behind[x] & self._barred)
