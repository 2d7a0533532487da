"""The step for a loop in a region."""

from collections.abc import Collection, Mapping, Sequence

from pullback.compiler.regions import blocks, indexing, promotion, stacks
from pullback.compiler.regions.draft import MOST_INSTRUCTIONS, Array, Draft, Held
from pullback.compiler.updates import counters, updated_inputs
from pullback.core.control import Loop
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import bool_, int64
from pullback.ir.failures import Unsupported
from pullback.ir.region import Block
from pullback.ir.sweep import ZERO

_MOST_REWRITTEN = 16
"""Registers hold a carry of up to this size even if it is written by index."""

_USUAL_TURNS = 256
"""A guess at the length of a loop that does not say."""

_MOST_UNROLLED = 400
"""An inner loop whose steps have no more instructions than this in all is written out."""

_MOST_BRIEF_TURNS = 256
"""An inner loop with no more steps than this looks for Ctrl-C only after its last."""

_ENDLESS = 1 << 62


def in_memory(draft: Draft, loop: Loop) -> list[int]:
    """The positions of the carried values that stay in memory."""
    body = blocks.plain(loop.body)
    updated = {at for at, to in updated_inputs(body) if at == to}
    return [
        at
        for at, node in enumerate(body.inputs[: loop.carried])
        if not draft.fits(node.spec) or (at in updated and node.spec.size > _MOST_REWRITTEN)
    ]


def add(
    draft: Draft,
    translate: blocks.Translate,
    loop: Loop,
    operands: Sequence[Held],
    free: Collection[Array | None],
    wishes: Mapping[int, Held] | None = None,
) -> list[Held]:
    """The results of a loop, and then the number of steps that it took.

    The region's own loop has no `wishes`.
    """
    body, count = blocks.plain(loop.body), loop.carried
    is_plain = loop.length != "while" and not draft.has_lanes
    writes = promotion.fixed_writes(loop, body, in_memory(draft, loop)) if is_plain else {}
    if not writes or loop.length == 0:
        return _add(draft, translate, loop, operands, free, wishes)
    known, operands = dict(zip(body.inputs, operands, strict=False)), list(operands)
    steps = operands[-1] if loop.length == "counted" else None
    elements = []
    for at, write in writes.items():
        operands[at] = blocks.writable(draft, operands[at], free)
        indices = [_if_it_runs(draft, known[node], steps) for node in write.operands[2:]]
        elements.append(indexing.gathered(draft, write.operands[1].spec, operands[at], indices))
    free = {*free, *(operands[at].array for at in writes)}
    wishes = wishes and {at + len(writes): wish for at, wish in wishes.items() if at >= count}
    operands[count:count] = elements
    loop = promotion.promoted(loop, body, [*writes.values()])
    results = _add(draft, translate, loop, operands, free, wishes)
    return results[:count] + results[count + len(writes) :]


def _if_it_runs(draft: Draft, index: Held, steps: Held | None) -> Held:
    """An index, or 0 if a loop takes no step, and so must raise nothing."""
    if steps is None:
        return index
    (zero,) = draft.add("literal", [], number=0, dtype=index.spec.dtype)
    (runs,) = draft.add("map", [draft.integer(ZERO), draft.tensor(steps)], name="less", dtype=bool_)
    operands = [runs, draft.tensor(index), zero]
    return draft.computed(index.spec, "map", operands, name="where", dtype=index.spec.dtype)


def _add(
    draft: Draft,
    translate: blocks.Translate,
    loop: Loop,
    operands: Sequence[Held],
    free: Collection[Array | None],
    wishes: Mapping[int, Held] | None,
) -> list[Held]:
    body, (carry, sequences, fixed) = blocks.plain(loop.body), loop.parts(operands)
    number = loop.body.inputs[0].spec if loop.body.inputs else loop.body.outputs[0].spec
    number = number.like((), int64)
    if len(operands) > len(body.inputs):
        most = draft.tensor(operands[-1])
    else:
        most = draft.size(loop.length if isinstance(loop.length, int) else _ENDLESS, number)
    stored = in_memory(draft, loop)
    moving = [at for at in range(loop.carried) if at not in stored]
    carry = [blocks.writable(draft, x, free) if at in stored else x for at, x in enumerate(carry)]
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
        inputs = blocks.with_tensors(draft, carry, dict(zip(moving, numbers, strict=True)))
        for source, node in zip(sequences, body.inputs[len(carry) :], strict=False):
            inputs.append(_read_row(draft, source, row, node.spec, is_outermost=wishes is None))
        inputs += [blocks.inner(draft, value) for value in fixed]
        homes = [_row(draft, stack, row, x) for stack, x in zip(made, row_specs, strict=True)]
        outputs = translate(draft, body, inputs, {carry[at].array for at in stored}, homes)
        ends = [draft.tensor(outputs[at]) for at in moving]
        blocks.deliver(draft, [(carry[at], outputs[at]) for at in stored])
    draft.turns = turns
    copies = _copies(draft, loop, draft.instructions - before) if wishes is not None else 0
    is_brief = draft.integers.greatest(draft.integers.form(most)) <= _MOST_BRIEF_TURNS
    draft.charge(20)
    block = Block((row, *numbers), tuple(steps), tuple(ends))
    *lasts, taken = draft.add(
        "loop", [most, *starts], len(moving) + 1, (block,),
        specs=blocks.specs_of([carry[at] for at in moving]), is_while=loop.length == "while",
        reverse=loop.reverse, copies=copies, is_brief=is_brief and wishes is not None,
    )  # fmt: skip
    results = blocks.with_tensors(draft, carry, dict(zip(moving, lasts, strict=True)))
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
