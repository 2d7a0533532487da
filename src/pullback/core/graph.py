"""A recorded function, and running it again through `apply`."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from pullback.core.dispatch import dispatch
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op, Variable, ops_behind
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

T = TypeVar("T")


def as_recorded(op: Op) -> switched:
    """The modes in which to do again what `op` did. Its casts are already in the graph."""
    return switched(
        grad_enabled=modes.grad_enabled and op.passes_gradients,
        in_reverse=modes.in_reverse or op.in_reverse,
        site=op.site,
        autocast=None,
    )


def run_op(op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
    """Does what `op` did, to other operands."""
    with as_recorded(op):
        return dispatch(op.call.primitive, operands, op.call.params)


class Graph:
    """The ops that lead from `inputs` to `outputs`. Any other node without an op is a constant.

    A graph is hashable by identity, so it can be a primitive's param.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs, self.outputs, self.ops = list(inputs), list(outputs), ops_behind(outputs)

    def __str__(self) -> str:
        """A line for each op, with the graphs that it holds indented below it."""
        numbers = count()

        def named(spec: Spec) -> tuple[str, str]:
            name = f"v{next(numbers)}"
            return name, f"{name}: {spec}"

        def on_op(op: Op, operands: list[str]) -> list[str]:
            results, params = [named(spec) for spec in op.call.results], op.call.params
            held = [graph for value in params.values() for graph in _graphs_in(value)]
            plain = [f"{key}={value}" for key, value in params.items() if not _graphs_in(value)]
            call = f"{op.call.primitive}({', '.join([*operands, *plain])})"
            lines.append(f"  {', '.join(declared for _, declared in results)} = {call}")
            lines.extend(f"    {line}" for graph in held for line in str(graph).splitlines())
            return [name for name, _ in results]

        inputs = [named(node.spec) for node in self.inputs]
        lines = [f"graph({', '.join(declared for _, declared in inputs)}):"]
        outputs = self.walk([name for name, _ in inputs], on_op, _describe_leaf)
        return "\n".join([*lines, f"  return {', '.join(outputs)}"])

    def walk(
        self,
        arguments: Sequence[T],
        on_op: Callable[[Op, list[T]], Sequence[T]],
        on_constant: Callable[[Node], T],
    ) -> list[T]:
        """Computes something for every value, in order, and drops each after its last use."""
        values: dict[Any, Sequence[T]] = {
            node: [argument] for node, argument in zip(self.inputs, arguments, strict=True)
        }
        last_use: dict[Op | None, Op | None] = {
            operand.op: op for op in self.ops for operand in op.operands
        }
        last_use.update({node.op: None for node in self.outputs})

        def value_of(node: Node) -> T:
            if node.op is not None:
                return values[node.op][node.index]
            if node not in values:
                values[node] = [on_constant(node)]
            return values[node][0]

        for op in self.ops:
            values[op] = on_op(op, [value_of(operand) for operand in op.operands])
            for operand in op.operands:
                if last_use[operand.op] is op:
                    values.pop(operand.op, None)
        return [value_of(node) for node in self.outputs]

    @property
    def is_sized(self) -> bool:
        """Whether it depends on symbols."""
        return any(x.spec.is_sized for x in self.inputs) or any(op.call.is_sized for op in self.ops)

    def substituted(self, substitute: "Substitution") -> "Graph":
        """The same ops for other sizes. Each is checked again."""
        calls = [op.call for op in self.ops]
        inputs = substitute(self.inputs)
        if inputs is self.inputs and substitute(calls) is calls:
            return self

        def on_op(op: Op, operands: list[Node]) -> list[Node]:
            call = substitute(op.call)
            if call.primitive.is_constant and not call.is_sized:
                return [Node(call.results[0], call.twin([]))]
            return Op(call, tuple(operands), op.passes_gradients, op.in_reverse, op.site).results()

        return type(self)(inputs, self.walk(inputs, on_op, substitute))

    def replay(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The outputs for these inputs: computed, recorded and linked like any other operations."""
        return self.walk(arguments, run_op, constant)


def _graphs_in(param: Any) -> list[Graph]:
    if isinstance(param, tuple):
        return [graph for item in param for graph in _graphs_in(item)]
    return [param] if isinstance(param, Graph) else []


def _describe_leaf(node: Node) -> str:
    if isinstance(node, Variable):
        return repr(node.name)
    if node.data is None or node.spec.ndim:
        return f"<{node.spec}>"
    return str(node.spec.device.backend.to_host(node.data))
