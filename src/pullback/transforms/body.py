"""A graph as a primitive's param: the body of a loop, a branch, or a checkpointed function."""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.backends import settings
from pullback.compiler.plan import compiled_graph
from pullback.core.arrays import pin_size
from pullback.core.graph import Graph
from pullback.core.handles import array_of, node_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, resolve, wrap

ArrayFunction = Callable[[list[Any]], Sequence[Any]]


class Body(Graph):
    """A copy of a graph that equals any other that does the same.

    So a function that is recorded on every call is planned once. Its constants must be scalars.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        own_inputs = [Node(node.spec) for node in inputs]  # These may be large constants.
        numbers = {node: at for at, node in enumerate(own_inputs)}
        steps: list[Any] = [tuple(node.spec for node in inputs)]

        def numbered(nodes: list[Node]) -> list[Node]:
            numbers.update({node: at for at, node in enumerate(nodes, len(numbers))})
            return nodes

        def on_constant(node: Node) -> Node:
            steps.append((node.spec, node.spec.device.backend.to_host(node.data).tobytes()))
            return numbered([node])[0]

        def on_op(op: Op, operands: list[Node]) -> list[Node]:
            call, details = op.call, (op.passes_gradients, op.in_reverse, op.site)
            sources = tuple(numbers[operand] for operand in operands)
            steps.append((call.primitive, *call.params.items(), sources, details))
            return numbered(Op(call, tuple(operands), *details).results())

        own_outputs = Graph(inputs, outputs).walk(own_inputs, on_op, on_constant)
        super().__init__(own_inputs, own_outputs)
        self._key = (*steps, tuple(numbers[node] for node in own_outputs))
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Body) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"<{len(self.ops)} operations>"

    def check(self, name: str, specs: Sequence[Spec]) -> list[Spec]:
        """The outputs' specs, given that the inputs have these."""
        recorded = [node.spec for node in self.inputs]
        if list(specs) != recorded:
            raise ValueError(f"{name}: was recorded for {recorded}, got {list(specs)}")
        return [node.spec for node in self.outputs]

    def on_arrays(self) -> ArrayFunction:
        """The body as a function of arrays, for twins."""
        if plans_are_on():
            return compiled_graph(self)
        return self._interpreted

    def _interpreted(self, arrays: list[Any]) -> list[Any]:
        with switched(recording=None):
            pairs = zip(self.inputs, arrays, strict=True)
            results = self.replay([wrap(Node(node.spec, array)) for node, array in pairs])
        return [array_of(result) for result in results]


def plans_are_on() -> bool:
    """False if bodies must run one operation at a time, to be watched or to use the twins."""
    return modes.observer is None and settings.kernels != "twin"


def pinned(operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """`operands`. A body holds for one size of each, so `compile` may not vary a pattern's."""
    for operand in operands:
        if operand.ndim == 1 and node_of(resolve(operand)).op is None:
            pin_size(operand)
    return operands
