"""Loops and branches as data, which the transforms make and the compiler lowers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import bool_, int64

T = TypeVar("T")

Length = int | Literal["counted", "while"]


class Body(Graph):
    """A copy of a graph that equals any other that does the same.

    So a function that is recorded on every call is planned once. Its constants must be scalars.
    It has one node for each distinct value, so its nodes can be compared by identity.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        own_inputs = [Node(node.spec) for node in inputs]  # These may be large constants.
        numbers = {node: at for at, node in enumerate(own_inputs)}
        steps: list[Any] = [tuple(node.spec for node in inputs)]
        made: dict[Any, list[Node]] = {}

        def added(key: Any, nodes: list[Node], *details: Any) -> list[Node]:
            numbers.update({node: at for at, node in enumerate(nodes, len(numbers))})
            steps.append((key, details))
            made[key] = nodes
            return nodes

        def on_constant(node: Node) -> Node:
            key = (node.spec, node.spec.device.backend.to_host(node.data).tobytes())
            return (made.get(key) or added(key, [node]))[0]

        def on_op(op: Op, operands: list[Node]) -> list[Node]:
            call, sources = op.call, tuple(numbers[operand] for operand in operands)
            stops_gradient = call.is_differentiable and not op.passes_gradients
            if call.primitive.is_identity and not stops_gradient:
                return operands
            key = (call.primitive, *call.params.items(), sources, stops_gradient)
            if key in made and can_be_shared(call):
                return made[key]
            copy = Op(call, tuple(operands), op.passes_gradients, op.in_reverse, op.site)
            return added(key, copy.results(), op.in_reverse, op.site)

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

    def extended(self, outputs: Sequence[Node]) -> "Body":
        """The same, with these as further outputs."""
        return Body(self.inputs, [*self.outputs, *outputs]) if outputs else self

    def check(self, name: str, specs: Sequence[Spec]) -> list[Spec]:
        """The outputs' specs, given that the inputs have these."""
        recorded = [node.spec for node in self.inputs]
        if list(specs) != recorded:
            raise ValueError(f"{name}: was recorded for {recorded}, got {list(specs)}")
        return [node.spec for node in self.outputs]


class Loop(NamedTuple):
    """A body's inputs are `carried` values, then a row of each of `sliced` sequences, then fixed
    values. Its outputs are the new carry, and then the rows that the loop stacks.

    A `"counted"` loop takes its number of steps from one more operand, the last. A `"while"` loop
    goes on while its first carried value is true. Both read and make stacks, not tensors.
    """

    body: Body
    carried: int
    sliced: int
    length: Length
    reverse: bool = False
    checkpoints: int = 0
    """How many carries the gradient may keep, or 0 for any number. It changes no value."""

    def parts(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The carry, the sequences and the fixed operands."""
        items, fixed = list(operands[: len(self.body.inputs)]), self.carried + self.sliced
        return items[: self.carried], items[self.carried : fixed], items[fixed:]

    def settled(self, flags: Sequence[T], after: Callable[[list[T]], Sequence[T]]) -> list[T]:
        """A flag for each input, raised for the carry until one more step raises none."""
        current: list[Any] = list(flags[: len(self.body.inputs)])
        while True:
            pairs: Any = zip(current[: self.carried], after(current), strict=False)
            raised = list(map(max, pairs))
            if raised == current[: self.carried]:
                return current
            current[: self.carried] = raised

    def stacked(self, row: Spec) -> Spec:
        """The spec of a sequence with one such row for each step."""
        if isinstance(self.length, str) or isinstance(row, StackSpec):
            return StackSpec(row)
        return row.like((self.length, *row.shape))


class Looping(Primitive):
    """Runs the body of its param `loop`. The results are the last carry and the stacked rows."""

    def infer(self, *specs: Spec, loop: Loop) -> list[Spec]:
        carry, rows, fixed = loop.parts([node.spec for node in loop.body.inputs])
        outputs = [node.spec for node in loop.body.outputs]
        expected = [*carry, *map(loop.stacked, rows), *fixed]
        if loop.length == "counted":
            expected.append(outputs[0].like((), int64))
        elif loop.length == "while":
            if loop.reverse or carry[:1] != [outputs[0].like((), bool_)]:
                raise ValueError("loop: a while loop runs forwards, and carries its flag first")
        elif not isinstance(loop.length, int) or loop.length < 0:
            raise ValueError(f"loop: cannot take {loop.length!r} steps")
        if list(specs) != expected:
            raise ValueError(f"loop: was recorded for {expected}, got {list(specs)}")
        if outputs[: loop.carried] != carry:
            raise TypeError(f"loop: its carry {carry} becomes {outputs[: loop.carried]}")
        return [*carry, *map(loop.stacked, outputs[loop.carried :])]


class Branching(Primitive):
    """Runs the one of `bodies` that its first operand picks, or the last if that picks none."""

    def infer(self, index: Spec, *specs: Spec, bodies: tuple[Body, ...]) -> list[Spec]:
        first, *others = (body.check(self.name, specs) for body in bodies)
        if index is not index.like((), int64):
            raise TypeError(f"branch: needs one int64 as its index, got {index}")
        if any(other != first for other in others):
            raise TypeError(f"branch: its bodies differ in their results: {[first, *others]}")
        return first


class Vectorizing(Primitive):
    """Runs its param `body` for each element of a batch. It has a result for each of the body's."""


def bodies_of(call: Call) -> tuple[Body, ...]:
    """The graphs that a call holds."""
    params = call.params
    if not call.primitive.holds_function:
        return ()
    if "loop" in params:
        return (params["loop"].body,)
    return (params["body"],) if "body" in params else tuple(params.get("bodies", ()))


def calls_within(calls: Sequence[Call]) -> Iterator[Call]:
    """These calls, and those in the graphs that they hold, at any depth."""
    for call in calls:
        yield call
        for body in bodies_of(call):
            yield from calls_within([op.call for op in body.ops])


def has_effects(call: Call) -> bool:
    """Whether a call must happen just where it stands, by its own nature or by what it holds."""
    if not call.primitive.holds_function:
        return call.primitive.has_effects
    return any(each.primitive.has_effects for each in calls_within([call]))


def can_be_shared(call: Call) -> bool:
    """Whether a call may stand for another with the same operands."""
    return not has_effects(call) or all(
        each.primitive.is_pure or not each.primitive.has_effects for each in calls_within([call])
    )
