"""Recording a function for a transform: its graph, and what it reads and writes outside."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

from pullback.core.dispatch import apply
from pullback.core.graph import Graph
from pullback.core.handles import history_of, node_of, set_history, set_node
from pullback.core.modes import switched
from pullback.core.node import Node, Op, Variable, leaves_behind, ops_behind
from pullback.core.recording import Recording
from pullback.core.spec import Spec
from pullback.core.tensor import UNREAD, Tensor, constant, resolve, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ops.indexing.assignment import set_value
from pullback.ops.values.conversion import IDENTITY


class Free(NamedTuple):
    """A tensor that a function uses without being given it, and the node that stands for it."""

    outer: Tensor
    input: Node


class Trace:
    """`function`, run once on symbolic tensors of these specs. It changes nothing outside.

    `written` are the outer tensors that it gave new values, which are `finals`. `read` are the
    others that it needs, arrays included, so that only plain numbers remain as constants.
    """

    def __init__(
        self, name: str, function: Callable[..., Sequence[Tensor]], specs: Sequence[Spec] = ()
    ) -> None:
        self.inputs = [Node(spec) for spec in specs]
        # Its links are thrown away. Those that count are made when its graph is replayed.
        with Recording(name) as recording, switched(expects_reverse=False):
            results = function(*map(wrap, self.inputs))
            self.outputs = [node_of(recording.resolve(result)) for result in results]
        captures = recording.captures.values()
        if any(capture.shadow._grad is not UNREAD for capture in captures):
            raise RuntimeError(
                f"{name}: the function sets the .grad of a tensor from outside it. "
                "Use pb.grad inside it and return the gradient, or call backward outside it"
            )
        self.written = [Free(each.outer, each.input) for each in captures if each.is_written]
        self.finals = [node_of(each.shadow) for each in captures if each.is_written]
        ends = [*self.outputs, *self.finals]
        leaves = leaves_behind(ends, ops_behind(ends))
        self.used = set(leaves)
        self.read = [
            Free(each.outer, each.input)
            for each in captures
            if each.input in self.used and not each.is_written
        ]
        self.read += [
            Free(constant(node), node)
            for node in leaves
            if node.data is not None and (node.spec.ndim or node in recording.arrays)
        ]

    @property
    def free(self) -> list[Free]:
        return [*self.written, *self.read]

    @property
    def captured(self) -> list[Tensor]:
        return [each.outer for each in self.free]

    def graph(self) -> Graph:
        """From the inputs and then the `captured` tensors, to the outputs and then the `finals`."""
        inputs = [*self.inputs, *(each.input for each in self.free)]
        return Graph(inputs, [*self.outputs, *self.finals])

    def finish(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Makes the writes, given the results of `graph()`, and returns the outputs among them."""
        count = len(self.outputs)
        outputs = [own_handle(result) for result in results[:count]]
        write_back([each.outer for each in self.written], results[count:], self.keeps_history())
        return outputs

    def keeps_history(self) -> list[bool]:
        """For each write, whether it was differentiable, as `+=` is and `set` is not."""
        if not self.finals:
            return []
        graph = Graph(self.graph().inputs, self.finals)
        return reached(graph, [True] * len(graph.inputs))


def own_handle(x: Tensor) -> Tensor:
    """A new handle on the value and the history of `x`, which is safe to write to."""
    return apply(IDENTITY, x)


def write_back(
    handles: Sequence[Tensor], values: Sequence[Tensor], keeps_history: Sequence[bool]
) -> None:
    fresh = [own_handle(value) for value in values]  # A value may be one of the handles.
    for handle, value, is_kept in zip(map(resolve, handles), fresh, keeps_history, strict=True):
        if is_kept and not isinstance(node_of(handle), Variable):
            set_node(handle, node_of(value))
            set_history(handle, history_of(value))
        else:
            set_value(handle, value)


def reached(graph: Graph, flags: Sequence[bool]) -> list[bool]:
    """Which outputs have a gradient with respect to the flagged inputs."""

    def on_op(op: Op, operands: list[bool]) -> list[bool]:
        passes = op.passes_gradients and any(operands)
        return [passes and spec.dtype in INEXACT for spec in op.call.results]

    return graph.walk(flags, on_op, lambda node: False)


def reaching(graph: Graph, flags: Sequence[bool]) -> list[bool]:
    """Which inputs the flagged outputs have a gradient with respect to."""
    found: set[Node] = set()
    seen: set[Op] = set()
    waiting = list(compress(graph.outputs, flags))
    while waiting:
        node = waiting.pop()
        if node.spec.dtype not in INEXACT:
            continue
        found.add(node)
        if node.op is not None and node.op.passes_gradients and node.op not in seen:
            seen.add(node.op)
            waiting += node.op.operands
    return [node in found for node in graph.inputs]
