"""Reverse mode through a loop: it stacks residuals, and a second loop reads them backwards."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice

from pullback.core.control import Loop
from pullback.core.dispatch import apply_many
from pullback.core.modes import modes, switched
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.arithmetic import add
from pullback.ops.shapes.stacks import zeros
from pullback.transforms.control.checkpoints import checkpointed_gradients
from pullback.transforms.control.flow import Flow
from pullback.transforms.control.logs import logged_loop
from pullback.transforms.control.primitives import LOOP
from pullback.transforms.control.products import separated
from pullback.transforms.control.residuals import residuals_of
from pullback.transforms.control.staging import STEPS, Schedule, integer, run_loop
from pullback.transforms.control.undo import note_restored


def with_residuals(loop: Loop, needs: Sequence[bool]) -> Loop:
    """`loop`, stacking all that its gradient will read."""
    if loop.checkpoints:
        return logged_loop(loop)
    if modes.expects_reverse:
        flow = Flow(loop, needs, [node.spec.dtype in INEXACT for node in loop.body.outputs])
        # A rule that fails must do so when a gradient is asked of it, which may be never.
        with suppress(Exception):
            if not (residuals := residuals_of(loop, flow)).reversal.constants:
                return residuals.saving
    return loop


def loop_gradients(step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
    loop: Loop = step.params["loop"]
    flow = Flow(loop, step.needs, [g is not None for g in gs])
    if not any(flow.needs):
        return [None] * len(step.needs)
    count = (
        step.results[STEPS] if loop.length == "while" else Schedule.of(loop, step.operands).steps
    )
    schedule = Schedule(loop.length if count is None else "counted", count, not loop.reverse)
    backward = checkpointed_gradients if loop.checkpoints else _stored_gradients
    results = backward(step, flow, flow.start(step, gs), flow.seeds(gs), schedule)
    return flow.in_order(results, len(step.needs))


def _stored_gradients(
    step: Step, flow: Flow, start: list[Tensor], seeds: list[Tensor], schedule: Schedule
) -> list[Tensor]:
    """The results of the backward loop, as `flow` lays them out."""
    loop: Loop = step.params["loop"]
    residuals, results = residuals_of(loop, flow), step.results
    reversal, undone, counters = residuals.reversal, residuals.undone, residuals.counters
    if residuals.missing:  # The gradient was not foreseen, so the loop runs again.
        with switched(expects_reverse=False):
            operands, given = list(step.operands), len(loop.body.inputs)
            operands[given:given] = reversal.constants.values()
            results = apply_many(LOOP, *operands, loop=residuals.saving)
    _, sequences, fixed = loop.parts(step.operands)
    _, row_nodes, fixed_nodes = loop.parts(reversal.inputs)
    row_nodes += [*reversal.outputs[loop.carried :], *residuals.missing]
    row_nodes += reversal.cotangents[flow.carried :]
    sums = [
        separated(node)
        if at >= flow.carried + flow.sliced and schedule.steps is None
        else ([node], [])
        for at, node in enumerate(reversal.gradients)
    ]
    products = [(at, each) for at, (_, found) in enumerate(sums) for each in found]

    def backward(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        running, rewound = running[: len(start)], running[len(start) :]
        known = dict(zip(row_nodes, rows, strict=True)) | dict(zip(fixed_nodes, fixed, strict=True))
        known |= zip(reversal.cotangents, running[: flow.carried], strict=False)
        known |= zip(reversal.totals, flow.given_totals(running), strict=True)
        known |= zip((reversal.outputs[at] for at in undone), rewound, strict=False)
        for (at, by), counter in zip(counters.items(), rewound[len(undone) :], strict=True):
            known[reversal.inputs[at]] = counter + integer(-by, counter)
        values = reversal.values(known)
        for change in residuals.changes:
            values.known[change.before] = change.undone(values.of)
        restored = [values.of(reversal.inputs[at]) for at in (*undone, *counters)]
        nodes = [node for terms, _ in sums for node in terms]
        nodes += [node for _, each in products for node in (each.left, each.right)]
        found = iter(reversal.backward(nodes, values))
        gradients = [
            reduce(add, islice(found, len(terms))) if terms else zeros(node.spec)
            for (terms, _), node in zip(sums, reversal.gradients, strict=True)
        ]
        factors = [row for _, each in products for row in each.rows(next(found), next(found))]
        outputs = flow.advanced(running, gradients)
        return [*outputs[: len(start)], *restored, *outputs[len(start) :], *factors]

    stacks = [*sequences, *results[loop.carried :], *seeds]
    count = loop.length if schedule.steps is None else schedule.steps
    # A counter's end is computed from its start, so that the compiler can tell its range.
    ends = [
        step.operands[at] + integer(by, step.operands[at]) * count for at, by in counters.items()
    ]
    carry = [*start, *(results[at] for at in undone), *ends]
    found = run_loop(backward, carry, stacks, schedule)
    totals, rest = found[: len(start)], iter(found[len(carry) :])
    for at, restored in zip(undone, found[len(start) :], strict=False):
        note_restored(results[at], restored)
    by_rows = list(islice(rest, flow.sliced))
    for at, each in products:
        totals[at - flow.sliced] = totals[at - flow.sliced] + each.summed(next(rest), next(rest))
    return totals + by_rows
