"""Questions about the graph of a body, and computing parts of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter

from pullback.core.calls import Call
from pullback.core.control import Body, Branching, Looping
from pullback.core.graph import Graph, run_op
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor, constant
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.indexing.windows import PADDED, WINDOW
from pullback.ops.shapes.movement import TRANSPOSE, Movement
from pullback.ops.shapes.writes import IndexedWrite


def behind(nodes: Iterable[Node], stops: Callable[[Node], bool]) -> tuple[list[Op], list[Node]]:
    """The ops that compute `nodes`, in order, from the nodes that `stops` picks; and those."""
    ops: set[Op] = set()
    border: dict[Node, None] = {}
    waiting = list(nodes)[::-1]
    while waiting:
        node = waiting.pop()
        if stops(node):
            border[node] = None
        elif node.op is not None and node.op not in ops:
            ops.add(node.op)
            waiting += node.op.operands[::-1]
    return sorted(ops, key=attrgetter("order")), list(border)


class Values:
    """Values of a body, computed from those that are `known`. No op runs twice."""

    def __init__(self, known: Mapping[Node, Tensor]) -> None:
        self.known = dict(known)
        self._results: dict[Op, list[Tensor]] = {}

    def of(self, node: Node) -> Tensor:
        return self.of_all([node])[0]

    def of_all(self, nodes: Sequence[Node]) -> list[Tensor]:
        for op in behind(nodes, lambda node: node in self.known or node.op in self._results)[0]:
            self._results[op] = run_op(op, list(map(self._at_hand, op.operands)))
        return list(map(self._at_hand, nodes))

    def _at_hand(self, node: Node) -> Tensor:
        if node in self.known:
            return self.known[node]
        assert node.op is not None or node.data is not None, "an input is not known"
        return constant(node) if node.op is None else self._results[node.op][node.index]


def computed(nodes: Sequence[Node], known: Mapping[Node, Tensor]) -> list[Tensor]:
    """Some values of a body, from others that are known."""
    return Values(known).of_all(nodes)


def padded_ops(graph: Graph) -> set[Op | None]:
    """The ops whose results may be mostly padding, and so are cheaper to compute than to keep."""
    found: set[Op | None] = set()
    for op in graph.ops:
        primitive, params = op.call.primitive, op.call.params
        is_source = primitive is PADDED or (primitive is WINDOW and "span" in params["moves"])
        operands = op.operands[:1] if isinstance(primitive, IndexedWrite) else op.operands
        is_plain = isinstance(primitive, Pointwise | Movement)
        if is_source or (is_plain and any(node.op in found for node in operands)):
            found.add(op)
    return found


def written_input(body: Body, output: int) -> int | None:
    """The position of the input that an output is, but for some elements that were written."""
    node = body.outputs[output]
    order = unchanged = list(range(node.spec.ndim))
    while node.op is not None:
        source = _written_operand(node.op.call, node.index)
        if source is None:
            return None
        if node.op.call.primitive is TRANSPOSE:
            order = [node.op.call.params["order"][axis] for axis in order]
        node = node.op.operands[source]
    return body.inputs.index(node) if order == unchanged and node in body.inputs else None


def _written_operand(call: Call, result: int) -> int | None:
    primitive = call.primitive
    if isinstance(primitive, IndexedWrite) or primitive is TRANSPOSE or primitive.is_identity:
        return 0
    if isinstance(primitive, Looping):
        loop = call.params["loop"]
        return (
            result if result < loop.carried and written_input(loop.body, result) == result else None
        )
    if isinstance(primitive, Branching):
        source = written_by_all(call.params["bodies"], result)
        return None if source is None else source + 1
    return None


def written_by_all(bodies: Sequence[Body], output: int) -> int | None:
    """`written_input`, if it is the same in each body."""
    sources = {written_input(body, output) for body in bodies}
    return sources.pop() if len(sources) == 1 else None
