"""The primitive that runs a body many times, and recording a function as one."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from pullback.autodiff.batching import (
    Mapped,
    Role,
    Staged,
    element_spec,
    map_graph,
    roles_after,
    with_roles,
)
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace, reached
from pullback.core.calls import Call
from pullback.core.control import Body, Length, Loop, Looping
from pullback.core.dispatch import apply_many
from pullback.core.handles import spec_of
from pullback.core.modes import modes
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import working
from pullback.ops.shapes.movement import filled
from pullback.ops.shapes.reshaping import swapaxes
from pullback.transforms.body import drive, pinned, planned

StepFunction = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]
"""From the carry and a slice of each sequence, to the new carry followed by the step's outputs."""


class LoopPrimitive(Looping, Staged):
    def twin(self, xp: Any, *arrays: Any, loop: Loop) -> Any:
        return drive(xp, loop, arrays)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        return planned(call, partial(self.twin, call.backend.xp, **call.params))

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        """A loop in the other direction, which carries the cotangents and sums the fixed ones'."""
        loop: Loop = step.params["loop"]
        needs = loop.settled(step.needs, lambda flags: reached(loop.body, flags))
        is_carried, is_sliced, is_fixed = loop.parts(needs)
        carry, sequences, fixed = loop.parts(step.operands)
        is_seeded = [g is not None for g in gs[loop.carried :]]
        moving, sliced = sum(is_carried), sum(is_sliced)

        def backward(running: Sequence[Tensor], slices: Sequence[Tensor]) -> list[Tensor]:
            before, current, seeds = loop.parts(slices)
            cotangents = scattered(is_carried, running[:moving]) + scattered(is_seeded, seeds)
            found = pulled_back(loop.body.replay, [*before, *current, *fixed], needs, cotangents)
            pairs = zip(running[moving:], found[moving + sliced :], strict=True)
            totals = [total + gradient for total, gradient in pairs]
            return [*found[:moving], *totals, *found[moving : moving + sliced]]

        last = compress(zip(carry, gs, strict=False), is_carried)
        start = [filled(spec_of(x), 0) if g is None else g for x, g in last]
        summed = [spec_of(x) for x in compress(fixed, is_fixed)]
        start += [filled(spec.like(dtype=working(spec.dtype)), 0) for spec in summed]
        seeds = [g for g in gs[loop.carried :] if g is not None]
        saved = [*_carries_before_each_step(loop, step), *sequences, *seeds]
        results = run_loop(backward, start, saved, loop.length, not loop.reverse)
        ordered = [*results[:moving], *results[len(start) :], *results[moving : len(start)]]
        return scattered(needs, ordered)

    def map(self, size: int, operands: Sequence[Mapped], *, loop: Loop) -> list[Mapped]:
        given = [operand.role for operand in operands]
        roles = loop.settled(given, lambda roles: roles_after(loop.body, size, roles))
        carry, sequences, fixed = loop.parts(operands)
        carry_roles, slice_roles, _ = loop.parts(roles)
        result_roles = carry_roles + roles_after(loop.body, size, roles)[loop.carried :]

        def mapped(running: Sequence[Tensor], slices: Sequence[Tensor]) -> list[Tensor]:
            inputs = [*with_roles(running, carry_roles), *with_roles(slices, slice_roles), *fixed]
            pairs = zip(map_graph(loop.body, size, inputs), result_roles, strict=True)
            return [result.in_role(role, size) for result, role in pairs]

        start = [x.in_role(role, size) for x, role in zip(carry, carry_roles, strict=True)]
        by_step = [_exchanged(sequence).tensor for sequence in sequences]
        tensors = run_loop(mapped, start, by_step, loop.length, loop.reverse)
        results = with_roles(tensors, result_roles)
        return [*results[: loop.carried], *map(_exchanged, results[loop.carried :])]


LOOP = LoopPrimitive("loop")


def _exchanged(stack: Mapped) -> Mapped:
    """The batch axis and the axis of steps in the other order."""
    tensor, role = stack
    return Mapped(swapaxes(tensor, 0, 1), role) if role is Role.BATCHED else stack


def _carries_before_each_step(loop: Loop, step: Step) -> list[Tensor]:
    """They were kept if a gradient was foreseen. Otherwise the loop runs again."""
    stacked = {node: at for at, node in enumerate(loop.body.outputs) if at >= loop.carried}
    kept = [step.results[stacked[x]] for x in loop.body.inputs[: loop.carried] if x in stacked]
    if len(kept) == loop.carried:
        return kept
    carry, sequences, fixed = loop.parts(step.operands)

    def forward(running: Sequence[Tensor], slices: Sequence[Tensor]) -> list[Tensor]:
        return [*loop.body.replay([*running, *slices, *fixed])[: loop.carried], *running]

    return run_loop(forward, carry, sequences, loop.length, loop.reverse)[loop.carried :]


def trace_step(function: StepFunction, carry: Sequence[Spec], sequences: Sequence[Tensor]) -> Trace:
    count, specs = len(carry), [*carry, *map(element_spec, sequences)]
    return Trace("scan", lambda *inputs: function(inputs[:count], inputs[count:]), specs)


def run_loop(
    function: StepFunction,
    carry: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: Length,
    reverse: bool,
) -> list[Tensor]:
    """The last carry, and then each output of `function` stacked over the steps."""
    trace = trace_step(function, [spec_of(x) for x in carry], sequences)
    return run_trace(trace, carry, sequences, length, reverse)


def run_trace(
    trace: Trace,
    carry: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: Length,
    reverse: bool,
) -> list[Tensor]:
    """`run_loop`, given the `trace_step`. The outer tensors that it writes are carried too."""
    count = len(carry)
    is_read = [node in trace.used for node in trace.inputs[count:]]
    carried = [*trace.inputs[:count], *(each.input for each in trace.written)]
    inputs = [*carried, *compress(trace.inputs[count:], is_read), *(x.input for x in trace.read)]
    outputs = [*trace.outputs[:count], *trace.finals, *trace.outputs[count:]]
    operands = [*carry, *(each.outer for each in trace.written), *compress(sequences, is_read)]
    operands += [each.outer for each in trace.read]
    if not outputs:
        return []
    if (after := [node.spec for node in trace.outputs[:count]]) != list(map(spec_of, carry)):
        raise TypeError(f"scan: the carry must keep its shapes and dtypes, but it became {after}")
    is_taped = modes.grad_enabled and not modes.in_reverse
    histories = carried if is_taped and any(x.requires_grad for x in operands) else []
    loop = Loop(Body(inputs, outputs + histories), len(carried), sum(is_read), length, reverse)
    results = apply_many(LOOP, *pinned(operands), loop=loop)
    stacks, finals = results[len(carried) : len(outputs)], results[count : len(carried)]
    return trace.finish([*results[:count], *stacks, *finals])
