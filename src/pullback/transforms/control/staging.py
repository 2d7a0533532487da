"""Recording functions of flat lists of tensors as loops and branches."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

from pullback.autodiff.trace import Trace, own_handle, write_back
from pullback.core.control import Body, Length, Loop
from pullback.core.dispatch import apply_many
from pullback.core.handles import spec_of
from pullback.core.modes import switched
from pullback.core.node import Node
from pullback.core.spec import Spec, StackSpec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import int64
from pullback.ops.shapes.movement import expanded, filled
from pullback.ops.shapes.stacks import zeros
from pullback.ops.values.conversion import cast, moved
from pullback.transforms.control.graphs import behind, computed
from pullback.transforms.control.independent import all_at_once
from pullback.transforms.control.invariants import Invariants
from pullback.transforms.control.line_products import with_whole_products
from pullback.transforms.control.primitives import BRANCH, LOOP
from pullback.transforms.control.projections import Projections
from pullback.transforms.control.updates import with_short_writes

StepFunction = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]
"""From the carry and a row of each sequence, to the new carry followed by the step's outputs."""

Branch = Callable[[], Sequence[Tensor]]

FLAG, STEPS = 0, 1
"""A while loop carries first whether to go on, and then how many steps it has taken."""


class Schedule(NamedTuple):
    """How a loop runs. `steps` is the count of a counted loop."""

    length: Length
    steps: Tensor | None = None
    reverse: bool = False
    checkpoints: int = 0

    @classmethod
    def of(cls, loop: Loop, operands: Sequence[Tensor]) -> "Schedule":
        count = operands[-1] if loop.length == "counted" else None
        return cls(loop.length, count, loop.reverse, loop.checkpoints)


def integer(value: int, like: Tensor) -> Tensor:
    """An int64 scalar on the device of `like`."""
    return filled(Spec((), int64, like.device), value)


def row_spec(sequence: Tensor) -> Spec:
    spec = spec_of(sequence)
    return spec.row if isinstance(spec, StackSpec) else spec.like(spec.shape[1:])


def trace_step(
    name: str, function: StepFunction, carry: Sequence[Tensor], sequences: Sequence[Tensor]
) -> Trace:
    count, specs = len(carry), [*map(spec_of, carry), *map(row_spec, sequences)]
    return Trace(name, lambda *inputs: function(inputs[:count], inputs[count:]), specs)


def run_loop(
    function: StepFunction, carry: Sequence[Tensor], sequences: Sequence[Tensor], schedule: Schedule
) -> list[Tensor]:
    """The last carry, and then each output of `function` stacked over the steps."""
    return run_trace(trace_step("loop", function, carry, sequences), carry, sequences, schedule)


def run_while(
    goes_on: Callable[[Sequence[Tensor]], Tensor],
    function: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    carry: Sequence[Tensor],
    checkpoints: int = 0,
) -> list[Tensor]:
    """The first carry that `goes_on` is false of."""

    def step(running: Sequence[Tensor], _: Sequence[Tensor]) -> list[Tensor]:
        new = function(running[2:])
        return [goes_on(new), running[STEPS] + 1, *new]

    flag = goes_on(carry)
    schedule = Schedule("while", checkpoints=checkpoints)
    return run_loop(step, [flag, integer(0, flag), *carry], [], schedule)[2:]


def run_trace(
    trace: Trace, carry: Sequence[Tensor], sequences: Sequence[Tensor], schedule: Schedule
) -> list[Tensor]:
    """`run_loop`, given the `trace_step`. The outer tensors that it writes are carried too."""
    count, written = len(carry), trace.written
    inputs = [*trace.inputs[:count], *(each.input for each in written), *trace.inputs[count:]]
    body = Body(
        [*inputs, *(each.input for each in trace.read)],
        [*trace.outputs[:count], *trace.finals, *trace.outputs[count:]],
    )
    carried = count + len(written)
    loop = Loop(with_short_writes(body), carried, len(sequences), schedule.length)
    operands = [*carry, *(x.outer for x in written), *sequences, *(x.outer for x in trace.read)]
    results = all_at_once(loop, operands, schedule.steps)
    if results is None:
        results = _with_projections(with_whole_products(loop), operands, schedule)
    return trace.finish([*results[:count], *results[carried:], *results[count:carried]])


def _with_projections(loop: Loop, operands: Sequence[Tensor], schedule: Schedule) -> list[Tensor]:
    """Runs a loop, but multiplies its sequences by weights before it."""
    is_long = isinstance(loop.length, int) and loop.length > 1 and not schedule.checkpoints
    carry, sequences, fixed = loop.parts(operands)
    are_tensors = sequences and not any(isinstance(spec_of(x), StackSpec) for x in sequences)
    if not (is_long and are_tensors and (projections := Projections(loop)).found):
        return _without_invariants(loop, operands, schedule)

    def step(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        return projections.step([*running, *rows[: loop.sliced], *fixed], rows[loop.sliced :])

    return run_loop(step, carry, sequences + projections.ahead(sequences, fixed), schedule)


def _without_invariants(loop: Loop, operands: Sequence[Tensor], schedule: Schedule) -> list[Tensor]:
    """Runs a loop, but does before it whatever is the same at every step."""
    body = loop.body
    known = dict(zip(body.inputs, operands, strict=True))
    carry, rows, fixed = loop.parts(body.inputs)
    ends, outputs = body.outputs[: loop.carried], body.outputs[loop.carried :]
    changes = [new is not old for old, new in zip(carry, ends, strict=True)]
    if loop.length == "while":
        changes[FLAG] = True
    fixed += [node for node, is_changed in zip(carry, changes, strict=True) if not is_changed]
    invariants = Invariants(body, fixed)

    def is_stacked(node: Node) -> bool:
        if isinstance(loop.stacked(node.spec), StackSpec) or not loop.length:
            return True
        return node not in rows and not invariants.includes(node)

    def is_given(node: Node) -> bool:
        return node in known or (loop.length != 0 and invariants.is_worth_moving(node))

    stacked = list(dict.fromkeys(filter(is_stacked, outputs)))
    kept = [*compress(ends, changes), *stacked]
    read = behind(kept, is_given)[1]
    hoisted = [node for node in read if node not in known]
    known |= _ahead(hoisted, known, invariants, _runs(schedule, operands))

    carry, rows_read = list(compress(carry, changes)), [node for node in rows if node in read]
    varying = {*carry, *rows}
    inputs = [*carry, *rows_read, *(node for node in read if node not in varying)]
    results: list[Tensor] = []
    if kept:
        body = _from(inputs, kept) if hoisted else Body(inputs, kept)
        lean = Loop(body, len(carry), len(rows_read), loop.length, *schedule[2:])
        count = [] if schedule.steps is None else [schedule.steps]
        results = apply_many(LOOP, *(known[node] for node in inputs), *count, loop=lean)

    last = known | dict(zip(carry, results, strict=False))
    stacks = {node: known[node] for node in rows} | dict(
        zip(stacked, results[len(carry) :], strict=True)
    )

    def stack_of(node: Node) -> Tensor:
        if node in stacks:
            return stacks[node]
        return expanded(computed([node], known)[0], loop.stacked(node.spec).shape)

    return [*(last[node] for node in loop.body.inputs[: loop.carried]), *map(stack_of, outputs)]


def _from(inputs: Sequence[Node], outputs: Sequence[Node]) -> Body:
    """The part of a body that leads from some of its values to others."""
    trace = Trace(
        "loop",
        switched(grad_enabled=True, in_reverse=False)(
            lambda *given: computed(outputs, dict(zip(inputs, given, strict=True)))
        ),
        [node.spec for node in inputs],
    )
    return Body(trace.inputs, trace.outputs)


def _runs(schedule: Schedule, operands: Sequence[Tensor]) -> Callable[[], Tensor] | None:
    """A function that says whether a loop takes any step, unless that is certain."""
    count = schedule.steps
    if count is not None:
        return lambda: count > 0
    return (lambda: operands[FLAG]) if schedule.length == "while" else None


def _ahead(
    nodes: Sequence[Node],
    known: dict[Node, Tensor],
    invariants: Invariants,
    runs: Callable[[], Tensor] | None,
) -> dict[Node, Tensor]:
    """The values of invariants. Those that may fail are computed only if the loop runs."""
    guarded = [node for node in nodes if runs and invariants.may_fail(node)]
    plain = [node for node in nodes if node not in guarded]
    found = dict(zip(plain, computed(plain, known), strict=True))
    if runs and guarded:
        branches: list[Branch] = [
            lambda: [zeros(x.spec) for x in guarded],
            partial(computed, guarded, known | found),
        ]
        found |= zip(guarded, choose(cast(runs(), int64), branches), strict=True)
    return found


def choose(index: Tensor, branches: Sequence[Branch]) -> list[Tensor]:
    """The results of the function that an int64 picks. Only that one's writes are made."""
    return choose_trace(index, [Trace("branch", branch) for branch in branches])


def choose_trace(index: Tensor, traces: Sequence[Trace]) -> list[Tensor]:
    """`choose`, given the traces of the functions."""
    operands = {id(outer): outer for trace in traces for outer in trace.captured}
    keeps_history: dict[int, bool] = {}
    for trace in traces:
        for (outer, _), is_kept in zip(trace.written, trace.keeps_history(), strict=True):
            keeps_history[id(outer)] = is_kept or keeps_history.get(id(outer), False)

    def body_of(trace: Trace) -> Body:
        inputs = {key: Node(spec_of(outer)) for key, outer in operands.items()}
        inputs |= {id(outer): node for outer, node in trace.free}
        pairs = zip(trace.written, trace.finals, strict=True)
        finals = inputs | {id(each.outer): final for each, final in pairs}
        return Body([*inputs.values()], [*trace.outputs, *(finals[key] for key in keeps_history)])

    bodies, count = tuple(with_short_writes(body_of(x)) for x in traces), len(traces[0].outputs)
    if not bodies[0].outputs:
        return []
    tensors = list(operands.values())
    index = moved(index, tensors[0].device) if tensors else index
    results = apply_many(BRANCH, index, *tensors, bodies=bodies)
    outputs = [own_handle(result) for result in results[:count]]
    write_back([operands[key] for key in keeps_history], results[count:], [*keeps_history.values()])
    return outputs
