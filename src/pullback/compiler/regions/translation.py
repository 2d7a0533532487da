"""From a graph to a region. Whatever does not fit one raises `Unsupported`.

A tensor that is written by index stays in memory, and is written in place if nothing reads its old
value afterwards. A loop is first tried with all that it computes in registers. If that fails, and
it indexes its tensors, it is tried with sweeps.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from pullback.compiler.ordering import reads_first
from pullback.compiler.regions import indexing, large, operations, stacks, windows
from pullback.compiler.regions.draft import MOST_INSTRUCTIONS, Array, Draft, Held, Region
from pullback.compiler.regions.scopes import Key, Scope, key_of
from pullback.compiler.regions.sweeping import SweepingDraft
from pullback.compiler.simplify import simplified
from pullback.compiler.updates import counters, updated_inputs
from pullback.core.calls import Call
from pullback.core.control import Body, Branching, Loop, Looping, calls_within
from pullback.core.graph import Graph
from pullback.core.node import Op
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import int64
from pullback.ir.program import Unsupported
from pullback.ir.region import Block
from pullback.ir.sweep import Affine
from pullback.ir.views import Shape
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.indexing.windows import PADDED, WINDOW, WRITE_WINDOW
from pullback.ops.shapes.slicing import WRITE_SLICE
from pullback.ops.values.conversion import Identity

_MOST_REWRITTEN = 16
"""Registers hold a carry of up to this size even if it is written by index."""

_USUAL_TURNS = 256
"""A guess at the length of a loop that does not say."""

_MOST_UNROLLED = 400
"""An inner loop whose steps have no more instructions than this in all is written out."""

_MOST_BRIEF_TURNS = 256
"""An inner loop with no more steps than this looks for Ctrl-C only after its last."""

_ENDLESS = 1 << 62

_WINDOWS = (WINDOW, WRITE_WINDOW, PADDED)

Constants = tuple[tuple[int, int], ...]
"""The position and the value of the int64 operands that are known. They are still passed."""


def of_graph(graph: Graph) -> Region:
    """A simplified graph as a region. Each small output has an array of its own."""
    draft = Draft(has_lanes=True)
    inputs = _operands(draft, [node.spec for node in graph.inputs])
    return _finished(draft, _translate(draft, graph, inputs, _large(draft, inputs)))


def of_loop(loop: Loop, specs: Sequence[Spec], constants: Constants = ()) -> Region:
    """A loop as a region. It alone may read and make stacks.

    A while loop that makes stacks takes one more operand, the most steps that they have room for,
    and gives one more output, the steps that it took.
    """
    rows = [node.spec for node in loop.body.outputs[loop.carried :]]
    if not isinstance(loop.length, int) and any(isinstance(row, StackSpec) for row in rows):
        raise Unsupported("the room for a stack of stacks is set aside for a known length")
    try:
        return _of_loop(Draft(), loop, specs, constants)
    except Unsupported:
        if not any(map(_is_indexing, calls_within([op.call for op in loop.body.ops]))):
            raise
    return _of_loop(SweepingDraft(), loop, specs, constants)


def _is_indexing(call: Call) -> bool:
    is_by_scalars = call.primitive in (GATHER, SCATTER) and not call.operands[-1].ndim
    return is_by_scalars or call.primitive in _WINDOWS


def _of_loop(draft: Draft, loop: Loop, specs: Sequence[Spec], constants: Constants) -> Region:
    pauses = loop.length == "while" and len(loop.body.outputs) > loop.carried
    inputs = _operands(draft, [*specs, specs[0].like((), int64)] if pauses else specs)
    for at, number in constants:
        # A loop that pauses starts again from the carry that it had reached.
        if not (pauses and at < loop.carried):
            draft.integers.define(draft.tensor(inputs[at]), Affine(number))
    results = _loop(draft, loop, inputs, _large(draft, inputs))
    return _finished(draft, results if pauses else results[:-1])


@lru_cache(256)
def plain(body: Body) -> Graph:
    """A body in which every primitive with a composition, but a window, is written out."""
    return reads_first(
        simplified(body, lambda x: x.primitive.has_composition and x.primitive not in _WINDOWS)
    )


def _operands(draft: Draft, specs: Sequence[Spec]) -> list[Held]:
    return [draft.whole(Array(spec, operand=at)) for at, spec in enumerate(specs)]


def _large(draft: Draft, inputs: Sequence[Held]) -> set[Array | None]:
    return {value.array for value in inputs if not draft.fits(value.spec)}


def _finished(draft: Draft, outputs: Sequence[Held]) -> Region:
    stored: dict[Array | None, Held] = {}
    for value in outputs:
        array = value.array
        is_own = array and value.is_whole and array.is_written and array not in stored
        value = value if is_own else draft.copy(value)
        stored[value.array] = value
    return draft.finish(list(stored.values()))


def _translate(
    draft: Draft,
    graph: Graph,
    inputs: Sequence[Held],
    spare: Collection[Array | None],
    homes: Sequence[Held] = (),
) -> list[Held]:
    """The outputs of `graph`, but for the last ones, which are stored in `homes`.

    It may write over its inputs in the arrays that are `spare`.
    """
    scope, count = Scope(draft, graph, spare, len(homes)), len(graph.outputs) - len(homes)
    homes_of: dict[Key, list[Held]] = {}
    for node, home in zip(graph.outputs[count:], homes, strict=True):
        homes_of.setdefault(key_of(node), []).append(home)

    def made(value: Held, key: Key) -> Held:
        if scope.readers(key) + (key in homes_of) > 1:
            draft.prepare_to_share(value)
        for home in homes_of.pop(key, ()):
            if isinstance(home, stacks.Slot):
                stacks.deliver(home, value)
            else:
                draft.assign(home, value)
        scope.note(value, key)
        return value

    def on_op(op: Op, operands: list[Held]) -> list[Held]:
        wishes = {
            at: homes_of[op, at][0] for at in range(len(op.call.results)) if (op, at) in homes_of
        }
        results = _call(draft, op, operands, scope, wishes)
        return [made(value, (op, at)) for at, value in enumerate(results)]

    inputs = [made(value, key_of(node)) for node, value in zip(graph.inputs, inputs, strict=True)]
    return graph.walk(inputs, on_op, lambda x: made(draft.constant(x), key_of(x)))[:count]


def _call(
    draft: Draft, op: Op, operands: list[Held], scope: Scope, wishes: Mapping[int, Held]
) -> list[Held]:
    """The results of `op`. It may compute some straight into their places in `wishes`."""
    call, primitive = op.call, op.call.primitive
    specs = [*call.operands, *call.results]
    if isinstance(primitive, Looping) and call.params["loop"].length == "counted":
        specs = [spec.row if isinstance(spec, StackSpec) else spec for spec in specs]
    if not call.results or not all(spec.size for spec in specs):
        raise Unsupported("a region holds no empty tensor, and only counted loops have stacks")
    if isinstance(primitive, Looping):
        loop = call.params["loop"]
        free = scope.claim(op, operands, _in_memory(draft, loop))
        return _loop(draft, loop, operands, free, wishes)[:-1]
    if isinstance(primitive, Branching):
        bodies = call.params["bodies"]
        free = scope.claim(op, operands, [at + 1 for at in _written_by_some(bodies)])
        return _branch(draft, bodies, operands, free)
    if isinstance(primitive, Identity):
        return operands
    is_in_memory = bool(operands) and not draft.fits(operands[0].spec)
    if primitive in (SCATTER, WRITE_WINDOW) or (primitive is WRITE_SLICE and is_in_memory):
        free = scope.claim(op, operands, [0], [1] if isinstance(draft, SweepingDraft) else [])
        target = _writable(draft, operands[0], free)
        _write(draft, op, target, operands[1], operands[2:])
        return [_after_writing(draft, target)]
    if primitive is WINDOW:
        return [windows.read(draft, call, operands[0], operands[1:])]
    if primitive is PADDED:
        return [windows.pad(draft, call, *operands)]
    if isinstance(draft, SweepingDraft):
        if (results := _swept(draft, call, operands)) is not None:
            return results
    elif primitive.is_view and is_in_memory:
        return indexing.viewed(draft, call, operands[0])
    if primitive is GATHER:
        return [indexing.gathered(draft, call.results[0], operands[0], operands[1:])]
    return operations.translate(draft, op, operands)


def _swept(draft: SweepingDraft, call: Call, operands: Sequence[Held]) -> list[Held] | None:
    """The results of a call, or None if it is done in registers."""
    if call.primitive is GATHER and not call.operands[1].ndim:
        return [windows.read(draft, call, operands[0], operands[1:])]
    computed = operands[call.primitive is GATHER :]
    if all(map(draft.is_in_registers, computed)) and all(map(draft.fits, call.results)):
        return None
    if call.primitive is GATHER:
        return [windows.gathered(draft, call.results[0], operands[0], operands[1:])]
    return large.translate(draft, call, operands)


def _write(draft: Draft, op: Op, target: Held, values: Held, indices: Sequence[Held]) -> None:
    sweeps = isinstance(draft, SweepingDraft) and not all(
        map(draft.is_in_registers, [values, *indices])
    )
    if op.call.primitive is WRITE_WINDOW or (sweeps and not (indices and indices[0].spec.ndim)):
        windows.write(draft, op, target, values, indices)
    elif isinstance(draft, SweepingDraft) and sweeps:
        windows.scatter(draft, op, target, values, indices)
    else:
        indexing.write(draft, op, target, values, indices)


def _writable(draft: Draft, value: Held, free: Collection[Array | None]) -> Held:
    if value.array is None or not value.is_whole or value.array not in free:
        return draft.copy(value)
    value.array.is_written = True
    return value


def _after_writing(draft: Draft, value: Held) -> Held:
    """What the same place holds now."""
    return replace(value, steps=draft.steps, tensor=None)


def _specs(values: Sequence[Held]) -> tuple[tuple[Shape, object], ...]:
    return tuple((value.spec.shape, value.spec.dtype) for value in values)


def _in_memory(draft: Draft, loop: Loop) -> list[int]:
    """The positions of the carried values that stay in memory."""
    body = plain(loop.body)
    updated = {at for at, to in updated_inputs(body) if at == to}
    return [
        at
        for at, node in enumerate(body.inputs[: loop.carried])
        if not draft.fits(node.spec) or (at in updated and node.spec.size > _MOST_REWRITTEN)
    ]


def _written_by_some(bodies: Sequence[Body]) -> list[int]:
    graphs = list(map(plain, bodies))
    changed = {
        at for x in graphs for at, to in updated_inputs(x) if x.outputs[to] is not x.inputs[at]
    }
    return sorted(changed)


def _inner(draft: Draft, value: Held) -> Held:
    """A value for a block inside the one that made it, which may compute it and move it about."""
    is_loaded_ahead = value.term is None and draft.fits(value.spec)
    return value if is_loaded_ahead else replace(value, steps=draft.steps)


def _loop(
    draft: Draft,
    loop: Loop,
    operands: Sequence[Held],
    free: Collection[Array | None],
    wishes: Mapping[int, Held] | None = None,
) -> list[Held]:
    """The results of a loop, and then the number of steps that it took.

    The region's own loop has no `wishes`.
    """
    body, (carry, sequences, fixed) = plain(loop.body), loop.parts(operands)
    number = loop.body.inputs[0].spec if loop.body.inputs else loop.body.outputs[0].spec
    number = number.like((), int64)
    if len(operands) > len(body.inputs):
        most = draft.tensor(operands[-1])
    else:
        most = draft.size(loop.length if isinstance(loop.length, int) else _ENDLESS, number)
    stored = _in_memory(draft, loop)
    moving = [at for at in range(loop.carried) if at not in stored]
    carry = [_writable(draft, x, free) if at in stored else x for at, x in enumerate(carry)]
    starts = [draft.tensor(carry[at]) for at in moving]
    row_specs = [node.spec for node in body.outputs[loop.carried :]]
    made = [
        _new_rows(draft, loop.stacked(row), most, wishes, at)
        for at, row in enumerate(row_specs, loop.carried)
    ]
    for value in (*sequences, *made):
        draft.place(value)
    for value in fixed:
        draft.prepare_to_repeat(value)
    turns, before = draft.turns, draft.instructions
    draft.turns *= loop.length if isinstance(loop.length, int) else _USUAL_TURNS
    with draft.inside([]) as steps:
        row, *numbers = draft.numbers(1 + len(moving))
        if not draft.has_lanes:
            form = draft.integers.form
            for at, step in counters(body, loop.carried).items():
                counter, start = numbers[moving.index(at)], starts[moving.index(at)]
                draft.integers.note_counter(counter, form(start), step, form(most))
        inputs = _with_tensors(draft, carry, dict(zip(moving, numbers, strict=True)))
        for source, node in zip(sequences, body.inputs[len(carry) :], strict=False):
            inputs.append(_read_row(draft, source, row, node.spec, is_outermost=wishes is None))
        inputs += [_inner(draft, value) for value in fixed]
        homes = [_row(draft, stack, row, x) for stack, x in zip(made, row_specs, strict=True)]
        outputs = _translate(draft, body, inputs, {carry[at].array for at in stored}, homes)
        ends = [draft.tensor(outputs[at]) for at in moving]
        _deliver(draft, [(carry[at], outputs[at]) for at in stored])
    draft.turns = turns
    copies = _copies(draft, loop, draft.instructions - before) if wishes is not None else 0
    is_brief = draft.integers.greatest(draft.integers.form(most)) <= _MOST_BRIEF_TURNS
    draft.charge(20)
    block = Block((row, *numbers), tuple(steps), tuple(ends))
    *lasts, taken = draft.add(
        "loop", [most, *starts], len(moving) + 1, (block,),
        specs=_specs([carry[at] for at in moving]), is_while=loop.length == "while",
        reverse=loop.reverse, copies=copies, is_brief=is_brief and wishes is not None,
    )  # fmt: skip
    results = _with_tensors(draft, carry, dict(zip(moving, lasts, strict=True)))
    return [*results, *made, draft.in_registers(number, taken)]


def _copies(draft: Draft, loop: Loop, length: int) -> int:
    """How often to write out a body of this length in place of its loop, which may be never."""
    if draft.has_lanes or not isinstance(loop.length, int) or not loop.length:
        return 0
    if loop.length * length > _MOST_UNROLLED or 2 * draft.instructions > MOST_INSTRUCTIONS:
        return 0
    draft.charge((loop.length - 1) * length)
    return loop.length


def _new_rows(
    draft: Draft, spec: Spec, count: int, wishes: Mapping[int, Held] | None, at: int
) -> Held:
    """Where a loop stacks the rows of its result `at`."""
    wish = wishes.get(at) if wishes else None
    if isinstance(spec, StackSpec) and wishes is not None:
        return stacks.new(draft, spec.row, count, wish)
    return wish if wish and wish.term is not None else draft.whole(Array(spec, is_written=True))


def _row(draft: Draft, sequence: Held, turn: int, spec: Spec) -> Held:
    if isinstance(spec, StackSpec):
        return stacks.slot(draft, sequence, turn, spec)
    return draft.row(sequence, turn, spec)


def _read_row(draft: Draft, sequence: Held, turn: int, spec: Spec, *, is_outermost: bool) -> Held:
    if isinstance(sequence, stacks.InnerStack):
        return stacks.row_of(draft, sequence, turn, spec)
    if isinstance(sequence.spec, StackSpec) and not is_outermost:
        raise Unsupported("only the stacks of the region's own loop are made long enough")
    row = _row(draft, sequence, turn, spec)
    if isinstance(row, stacks.Slot):
        return stacks.opened(draft, row)
    return draft.in_registers(spec, draft.tensor(row)) if draft.fits(spec) else row


def _deliver(draft: Draft, pairs: Sequence[tuple[Held, Held]]) -> None:
    """Stores values in their homes, as if all were read before any is stored."""
    waiting = [(home, value) for home, value in pairs if not _lies_at(value, home)]
    written: set[Array | None] = set()
    for at, (home, value) in enumerate(waiting):
        if draft.fits(value.spec):
            draft.tensor(value)
        elif written & draft.arrays_of(value):
            waiting[at] = home, draft.copy(value)
        written.add(home.array)
    for home, value in waiting:
        draft.assign(home, value)


def _lies_at(value: Held, home: Held) -> bool:
    return value.is_whole and value.array is home.array


def _with_tensors(draft: Draft, values: Sequence[Held], tensors: dict[int, int]) -> list[Held]:
    """New values like `values`: in these `tensors`, or else in the same places."""
    return [
        draft.in_registers(value.spec, tensors[at])
        if at in tensors
        else _after_writing(draft, value)
        for at, value in enumerate(values)
    ]


def _branch(
    draft: Draft, bodies: Sequence[Body], operands: Sequence[Held], free: Collection[Array | None]
) -> list[Held]:
    index, inputs = draft.tensor(operands[0]), operands[1:]
    translated = []
    for body in bodies:
        with draft.inside([]) as steps:
            own = [_inner(draft, value) for value in inputs]
            translated.append((steps, _translate(draft, plain(body), own, free)))
    choices = list(zip(*(outputs for _, outputs in translated), strict=True))
    results = _homes(draft, choices, free)
    moving = [at for at in range(len(choices)) if at not in results]
    blocks = []
    for steps, outputs in translated:
        with draft.inside(steps):
            ends = tuple(draft.tensor(outputs[at]) for at in moving)
            _deliver(draft, [(home, outputs[at]) for at, home in results.items()])
        blocks.append(Block((), tuple(steps), ends))
    draft.charge(8 * len(bodies))
    values = [results.get(at, each[0]) for at, each in enumerate(choices)]
    specs = _specs([values[at] for at in moving])
    numbers = draft.add("branch", [index], len(moving), tuple(blocks), specs=specs)
    return _with_tensors(draft, values, dict(zip(moving, numbers, strict=True)))


def _homes(
    draft: Draft, choices: Sequence[Sequence[Held]], free: Collection[Array | None]
) -> dict[int, Held]:
    """Where the results of a branch that stay in memory lie, given each body's values for them."""
    homes = {at: x[0] for at, x in enumerate(choices) if all(_lies_at(each, x[0]) for each in x)}
    for at, values in enumerate(choices):
        if at not in homes and not draft.fits(values[0].spec):
            taken = {home.array for home in homes.values()}
            spare = (x for x in values if x.is_whole and x.array in free and x.array not in taken)
            homes[at] = next(spare, None) or draft.whole(Array(values[0].spec))
            _writable(draft, homes[at], [homes[at].array])
    return homes
