"""The random states that loops carry under `vmap`.

The elements of a batch usually share one state, and take different blocks of each draw. If a step
holds a while loop that draws, the state after it would depend on the slowest element. So there each
element gets a state of its own, and can run from start to end without the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pullback.autodiff.batching import Mapped, Role, Staged
from pullback.autodiff.trace import Trace
from pullback.core.control import Branching, Loop, Looping, bodies_of, calls_within
from pullback.core.dispatch import apply
from pullback.core.graph import Graph
from pullback.core.modes import modes
from pullback.core.node import Node, Op, leaves_behind, ops_behind
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import uint64
from pullback.ops.shapes.slicing import stack
from pullback.ops.values.conversion import cast, detach
from pullback.random.philox import PHILOX


def random_states(body: Graph) -> dict[int, int]:
    """The outputs that advance a state which the body draws from, and that input for each."""

    def inputs_behind(nodes: Sequence[Node]) -> set[Node]:
        leaves = leaves_behind(nodes, ops_behind(nodes))
        return {x for x in leaves if x.data is None and x.spec == x.spec.like((2,), uint64)}

    drawing = [op for op in body.ops if any(x.primitive.draws for x in calls_within([op.call]))]
    drawn = inputs_behind([x for op in drawing for x in op.operands if x.spec.dtype is uint64])
    found = {}
    for at, node in enumerate(body.outputs):
        if any(node.spec == x.spec for x in drawn) and (states := drawn & inputs_behind([node])):
            found[at] = min(map(body.inputs.index, states))
    return found


def _draws_in_a_while_loop(body: Graph) -> bool:
    return any(
        each.primitive.draws
        for call in calls_within([op.call for op in body.ops])
        if isinstance(call.primitive, Looping) and call.params["loop"].length == "while"
        for each in calls_within([call])
    )


class _Marker(Staged):
    """Gives its last operand, a state. Only `vmap` makes more of it."""

    holds_function = False

    def infer(self, *states: Spec) -> Spec:
        if any(state != state.like((2,), uint64) for state in states):
            raise TypeError(f"{self.name}: a state is two uint64 numbers, got {states}")
        return states[-1]

    def composition(self, *states: Tensor) -> Tensor:
        return states[-1]


class Fork(_Marker):
    def map(self, size: int, operands: Sequence[Mapped]) -> list[Mapped]:
        """One draw gives each element a seed, and a number of draws to count on from."""
        ((state, role),) = operands
        if role is not Role.STATE:
            return list(operands)
        words = cast(apply(PHILOX, state, blocks=(size,)), uint64)
        own = stack([words[:, 0] << 32 | words[:, 1], words[:, 2] << 30 | words[:, 3]], axis=1)
        return [Mapped(own, Role.BATCHED)]


class Join(_Marker):
    def map(self, size: int, operands: Sequence[Mapped]) -> list[Mapped]:
        """A shared state moves past the one draw that forked it."""
        (before, role), after = operands
        return [Mapped(stack([before[0], before[1] + 1]), role) if role is Role.STATE else after]


FORK, JOIN = Fork("fork_state"), Join("join_states")


@contextmanager
def own_states(step: Trace) -> Iterator[None]:
    """Marks the states that a loop of this `step` must split, should it come under `vmap`.

    The marks stand outside the loop, so a loop that repeats its draws for a gradient, whatever its
    form, starts from the same states.
    """
    states: list[Tensor] = []
    if modes.recording is not None and step.written and _draws_in_a_while_loop(step.graph()):
        drawn = random_states(step.graph())
        states = [x.outer for at, x in enumerate(step.written, len(step.outputs)) if at in drawn]
    befores = [detach(state) for state in states]
    for state in states:
        state.set(apply(FORK, state))
    yield
    for state, before in zip(states, befores, strict=True):
        state.set(apply(JOIN, before, state))


def draws_from_own(loop: Loop, are_own: Sequence[bool]) -> bool:
    """Whether every draw, at every step, is from a state that comes of operands that `are_own`."""
    found: list[bool] = []

    def through_loop(loop: Loop, flags: Sequence[bool]) -> list[bool]:
        flags = list(flags[: len(loop.body.inputs)])
        while True:
            outputs = through(loop.body, flags)
            kept = [x and y for x, y in zip(flags[: loop.carried], outputs, strict=False)]
            if kept == flags[: loop.carried]:
                return kept + outputs[loop.carried :]
            flags[: loop.carried] = kept

    def on_op(op: Op, flags: list[bool]) -> list[bool]:
        call, primitive = op.call, op.call.primitive
        if primitive.draws:
            found.append(any(flags))
        if not bodies_of(call):
            return [any(flags)] * len(call.results)
        if isinstance(primitive, Looping):
            return through_loop(call.params["loop"], flags)
        inputs = flags[1:] if isinstance(primitive, Branching) else flags
        outputs = [through(body, inputs) for body in bodies_of(call)]
        return list(map(all, zip(*outputs, strict=True)))

    def through(body: Graph, flags: Sequence[bool]) -> list[bool]:
        return body.walk(flags, on_op, lambda _: False)

    through_loop(loop, are_own)
    return all(found)
