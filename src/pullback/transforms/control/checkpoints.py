"""The gradient of a loop that keeps only a few carries: Griewank's binomial checkpointing.

With `c` carries and each step taken at most `r` more times, C(c + r, r) steps can be reversed. The
schedule is computed as the backward loop runs, so the number of steps need not be known before.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pullback.autodiff.batching import Mapped, Role, Staged
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.core.control import Loop
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.spec import Spec, StackSpec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import minimum
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.shapes.stacks import READ_ROW, batch_spec, zeros
from pullback.ops.values.conversion import cast
from pullback.transforms.control.flow import Flow
from pullback.transforms.control.logs import log_among, recalled
from pullback.transforms.control.staging import Schedule, choose, integer, run_loop, run_while


class Longest(Staged):
    """A number of steps, or in a batch the largest, so that all elements share one schedule."""

    def infer(self, count: Spec) -> Spec:
        return count

    def composition(self, count: Tensor) -> Tensor:
        return count

    def map(self, size: int, operands: Sequence[Mapped]) -> list[Mapped]:
        count, role = operands[0]
        if role is Role.BATCHED:
            count = count.max() if size else integer(0, count)
        return [Mapped(apply(self, count), Role.SHARED)]


LONGEST = Longest("longest")


def _stride(steps: Tensor, room: Tensor) -> Tensor:
    """How far ahead to keep the next carry, with `steps` to reverse and `room` for so many."""

    def wider(state: Sequence[Tensor]) -> list[Tensor]:
        repeats, reach, _ = state
        return [repeats + 1, reach * (room + repeats + 1) // (repeats + 1), reach]

    start = [integer(value, steps) for value in (0, 1, 1)]
    repeats, _, reach = run_while(lambda state: state[1] < steps, wider, start)
    # Now `reach` is C(room + repeats - 1, room), which one repeat fewer would have covered.
    return minimum(reach, steps - reach * room // (room + repeats - 1))


def _row(sequence: Tensor, at: Tensor) -> Tensor:
    return apply(READ_ROW if isinstance(spec_of(sequence), StackSpec) else GATHER, sequence, at)


def _stored(slots: Sequence[Tensor], at: Tensor, values: Sequence[Tensor]) -> list[Tensor]:
    return [apply(SCATTER, *pair, at, mode="set") for pair in zip(slots, values, strict=True)]


class _Steps:
    """The steps of the forward loop, each of which can be taken again by its number."""

    def __init__(self, step: Step, count: Tensor | None) -> None:
        self.loop: Loop = step.params["loop"]
        self.first, self._sequences, self._fixed = self.loop.parts(step.operands)
        self._log = log_among(self.loop.body, step.results)
        self._own_count = count
        length: Any = self.loop.length
        self.count = integer(length, step.results[0]) if count is None else apply(LONGEST, count)

    def _position(self, at: Tensor) -> Tensor:
        return self.count - 1 - at if self.loop.reverse else at

    def inputs(self, at: Tensor, carry: Sequence[Tensor]) -> list[Tensor]:
        return [*carry, *(_row(x, self._position(at)) for x in self._sequences), *self._fixed]

    def outputs(self, at: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        return recalled(self.loop.body, [_row(x, self._position(at)) for x in self._log], inputs)

    def if_taken(self, at: Tensor, function: Any, otherwise: Sequence[Tensor]) -> list[Tensor]:
        """`function()`, unless this element of a batch has no step `at`."""
        if self._own_count is None:
            return list(function())
        is_taken = self._position(at) < self._own_count
        return choose(cast(is_taken, int64), [lambda: otherwise, function])

    def advanced(self, running: Sequence[Tensor], _: Sequence[Tensor]) -> list[Tensor]:
        """From a step's number and its carry, to the next."""
        at, *carry = running

        def new() -> list[Tensor]:
            return self.outputs(at, self.inputs(at, carry))[: len(carry)]

        return [at + 1, *self.if_taken(at, new, carry)]


def checkpointed_gradients(
    step: Step, flow: Flow, start: list[Tensor], seeds: list[Tensor], schedule: Schedule
) -> list[Tensor]:
    """The results of the backward loop, as `flow` lays them out.

    That loop also carries the number of the step to undo, and the slots: a pile of carries, each
    with the number of its step. The last slot is for the step that is undone next.
    """
    steps = _Steps(step, schedule.steps)
    room, zero = steps.loop.checkpoints, integer(0, steps.count)

    def deeper(target: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        top, *slots = state
        kept = [_row(slot, top) for slot in slots]
        stride = _stride(target + 1 - kept[0], room - top)
        reached = run_loop(steps.advanced, kept, [], Schedule("counted", stride))
        return [top + 1, *_stored(slots, top + 1, reached)]

    def backward(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        sums, (at, *state) = running[: len(start)], running[len(start) :]
        top, *slots = run_while(lambda now: _row(now[1], now[0]) < at, partial(deeper, at), state)

        def undone() -> list[Tensor]:
            inputs = steps.inputs(at, [_row(slot, top) for slot in slots[1:]])
            cotangents = scattered(flow.is_seeded, [*sums[: flow.carried], *rows])
            totals = scattered(flow.has_total, flow.given_totals(sums))
            found = pulled_back(partial(steps.outputs, at), inputs, flow.needs, cotangents, totals)
            return flow.advanced(sums, found)

        outputs = steps.if_taken(at, undone, sums)
        return [*outputs[: len(start)], at - 1, top - 1, *slots, *outputs[len(start) :]]

    first = [zero, *steps.first]
    slots = _stored([zeros(batch_spec(spec_of(x), room + 1)) for x in first], zero, first)
    count = None if schedule.steps is None else steps.count
    schedule = schedule._replace(steps=count, checkpoints=room)
    state = [steps.count - 1, zero, *slots]
    results = run_loop(backward, [*start, *state], seeds, schedule)
    return [*results[: len(start)], *results[len(start) + len(state) :]]
