"""Reverse mode through a loop: it stacks residuals, and a second loop reads them backwards."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from itertools import islice

from pullback.core.control import Loop, calls_within
from pullback.core.dispatch import apply_many
from pullback.core.modes import modes, switched
from pullback.core.node import Node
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
from pullback.transforms.control.reversal import Reversal, bytes_to_save
from pullback.transforms.control.staging import STEPS, Schedule, run_loop
from pullback.transforms.control.undo import Writes


class _Residuals:
    """What the gradient of a loop reads that the loop does not stack yet: `missing`.

    `undone` has the carries that are restored from an undo log, with their writes and that log.
    """

    def __init__(self, loop: Loop, flow: Flow) -> None:
        self._loop = loop
        self.reversal = reversal = Reversal(loop.body, flow.needs, flow.is_seeded, flow.has_total)
        reversal.add_extras([x for writes in self._writes().values() for x in writes.overwritten()])
        self.undone: dict[int, tuple[Writes, list[Node]]] = {}
        self.missing, extras = self._missing(self.undone), iter(reversal.extras)
        for at, writes in self._writes().items():
            undone = self.undone | {at: (writes, list(islice(extras, len(writes.updates))))}
            if _cost(missing := self._missing(undone)) < _cost(self.missing):
                self.undone, self.missing = undone, missing

    @cached_property
    def saving(self) -> Loop:
        """The loop, stacking what is missing too."""
        return self._loop._replace(body=self.reversal.forward(self.missing))

    def _writes(self) -> dict[int, Writes]:
        pairs = zip(self.reversal.inputs[: self._loop.carried], self.reversal.outputs, strict=False)
        found = {at: Writes.between(*pair) for at, pair in enumerate(pairs)}
        return {at: writes for at, writes in found.items() if writes and writes.updates}

    def _missing(self, undone: dict[int, tuple[Writes, list[Node]]]) -> list[Node]:
        reversal, count = self.reversal, self._loop.carried
        free = {*reversal.inputs[count:], *reversal.outputs[count:]}
        # Undoing a write takes its indices and its log, which must not come from what is undone.
        logs = [node for writes, log in undone.values() for node in (*log, *writes.indices())]
        first = reversal.saved_for(logs, free)
        versions = [node for writes, _ in undone.values() for node in writes.versions]
        return first + reversal.residuals({*free, *first, *versions})


_remembered = lru_cache(32)(switched(recording=None)(_Residuals))


def _residuals(loop: Loop, flow: Flow) -> _Residuals:
    """An eager program meets one loop again and again. A user's rule may have changed, though."""
    calls = calls_within([op.call for op in loop.body.ops])
    is_plain = modes.observer is None and all(call.primitive.is_remembered for call in calls)
    return (_remembered if is_plain else _Residuals)(loop, flow)


def _cost(nodes: Sequence[Node]) -> int:
    return sum(bytes_to_save(node.spec) for node in nodes)


def with_residuals(loop: Loop, needs: Sequence[bool]) -> Loop:
    """`loop`, stacking all that its gradient will read."""
    if loop.checkpoints:
        return logged_loop(loop)
    if modes.expects_reverse:
        flow = Flow(loop, needs, [node.spec.dtype in INEXACT for node in loop.body.outputs])
        # A rule that fails must do so when a gradient is asked of it, which may be never.
        with suppress(Exception):
            return _residuals(loop, flow).saving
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
    residuals, results = _residuals(loop, flow), step.results
    reversal, undone = residuals.reversal, residuals.undone
    if residuals.missing:  # The gradient was not foreseen, so the loop runs again.
        with switched(expects_reverse=False):
            results = apply_many(LOOP, *step.operands, loop=residuals.saving)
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
        running, tables = running[: len(start)], running[len(start) :]
        known = dict(zip(row_nodes, rows, strict=True)) | dict(zip(fixed_nodes, fixed, strict=True))
        known |= zip(reversal.cotangents, running[: flow.carried], strict=False)
        known |= zip(reversal.totals, flow.given_totals(running), strict=True)
        pairs = zip(undone.values(), tables, strict=True)
        restored = [writes.undone(table, log, known) for (writes, log), table in pairs]
        nodes = [node for terms, _ in sums for node in terms]
        nodes += [node for _, each in products for node in (each.left, each.right)]
        values = iter(reversal.backward(nodes, known))
        gradients = [
            reduce(add, islice(values, len(terms))) if terms else zeros(node.spec)
            for (terms, _), node in zip(sums, reversal.gradients, strict=True)
        ]
        factors = [row for _, each in products for row in each.rows(next(values), next(values))]
        outputs = flow.advanced(running, gradients)
        return [*outputs[: len(start)], *restored, *outputs[len(start) :], *factors]

    stacks = [*sequences, *results[loop.carried :], *seeds]
    found = run_loop(backward, [*start, *(results[at] for at in undone)], stacks, schedule)
    totals, rest = found[: len(start)], iter(found[len(start) + len(undone) :])
    by_rows = list(islice(rest, flow.sliced))
    for at, each in products:
        totals[at - flow.sliced] = totals[at - flow.sliced] + each.summed(next(rest), next(rest))
    return totals + by_rows
