"""The pass that gathers runs of operations on small tensors, and makes each one region.

One group is open at a time. An operation that does not fit goes ahead of the group, unless it reads
one of the group's values, which closes the group.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pullback.backends import Backend
from pullback.compiler.regions import launches, launching, translation
from pullback.compiler.regions.draft import MOST_INSTRUCTIONS, Region
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.views import View

_MOST_IN_ALL = 2 * MOST_INSTRUCTIONS
"""Once a graph's regions have this many instructions, the rest is left to shared kernels."""


class Gathered(Primitive):
    """One region, as an operation."""

    kernel = "region.launch"
    is_remembered = False

    def __init__(self, region: Region, graph: Graph) -> None:
        super().__init__(f"{len(graph.ops)} operations in registers", register=False)
        self._region, self._specs = region, [node.spec for node in graph.outputs]

    def infer(self, *specs: Spec) -> list[Spec]:
        return self._specs

    def launch(
        self, backend: Backend, program: Program, results: Sequence[View], *operands: View, **_: Any
    ) -> None:
        launching.launch_plain(program, self._region, results, operands)


@lru_cache(1024)
def _instructions(call: Call) -> int | None:
    """The length of a call's steps, or None if a region cannot do it."""
    inputs = [Node(spec) for spec in call.operands]
    try:
        region = translation.of_graph(Graph(inputs, Op(call, tuple(inputs)).results()))
    except Unsupported:
        return None
    if any(array.is_written and array.operand is not None for array in region.arrays):
        return None
    return region.computing


class Grouping:
    def __init__(self, graph: Graph, fewest: int) -> None:
        self._graph, self._fewest, self._budget = graph, fewest, _MOST_IN_ALL
        self._new: dict[tuple[Op | None, int], Node] = {}
        self._open: dict[Op | None, int] = {}
        """The ops of the open group, in order, and the instructions of each."""
        self._readers: dict[tuple[Op | None, int], list[Op | None]] = defaultdict(list)
        for op in graph.ops:
            for node in op.operands:
                self._readers[node.op, node.index].append(op)
        for node in graph.outputs:
            self._readers[node.op, node.index].append(None)

    def run(self, small: set[Op]) -> Graph:
        length = 0
        for op in self._graph.ops:
            reads_group = any(node.op in self._open for node in op.operands)
            is_free = op.call.primitive.is_view and not reads_group
            own = _instructions(op.call) if op in small and not is_free else None
            # Loading the operands and storing the results take the other half.
            if reads_group if own is None else length + own > MOST_INSTRUCTIONS // 2:
                self._close()
                length = 0
            if own is None:
                self._keep(op)
            else:
                self._open[op], length = own, length + own
        self._close()
        return Graph(self._graph.inputs, list(map(self._renamed, self._graph.outputs)))

    def _renamed(self, node: Node) -> Node:
        return self._new.get((node.op, node.index), node)

    def _keep(self, op: Op) -> None:
        self._new.update(
            ((op, x.index), x) for x in _like(op, op.call, map(self._renamed, op.operands))
        )

    def _close(self) -> None:
        ops = [op for op in self._open if op]
        is_worth_it = self._budget > 0 and sum(launches(op.call) for op in ops) >= self._fewest
        if not (is_worth_it and self._replace(ops)):
            for op in ops:
                self._keep(op)
        self._open = {}

    def _replace(self, ops: Sequence[Op]) -> bool:
        inputs: dict[Node, Node] = {}
        inner: dict[tuple[Op | None, int], Node] = {}

        def inside(node: Node) -> Node:
            if node.op in self._open:
                return inner[node.op, node.index]
            if node.data is not None:
                return node
            return inputs.setdefault(self._renamed(node), Node(node.spec))

        for op in ops:
            inner.update(((op, x.index), x) for x in _like(op, op.call, map(inside, op.operands)))
        wanted = [key for key in inner if not all(x in self._open for x in self._readers[key])]
        graph = Graph(list(inputs.values()), [inner[key] for key in wanted])
        try:
            region = translation.of_graph(graph)
        except Unsupported:
            return False
        self._budget -= region.instructions
        call = Call(Gathered(region, graph), tuple(node.spec for node in inputs), {})
        self._new.update(zip(wanted, _like(ops[-1], call, inputs), strict=True))
        return True


def _like(op: Op, call: Call, operands: Any) -> list[Node]:
    """The results of a new op, which stands where `op` did in the user's program."""
    return Op(call, tuple(operands), op.passes_gradients, op.in_reverse, op.site).results()
