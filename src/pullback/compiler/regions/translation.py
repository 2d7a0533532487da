"""From a graph to a region. Whatever does not fit one raises `Unsupported`.

A tensor that is written by index stays in memory, and is written in place if nothing reads its old
value afterwards. A small one is copied otherwise.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from pullback.compiler.regions import indexing, is_small, operations
from pullback.compiler.regions.draft import Array, Draft, Held, Region
from pullback.compiler.simplify import simplified
from pullback.compiler.updates import updated_inputs
from pullback.core.control import Body, Branching, Loop, Looping
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.spec import Spec
from pullback.ir.dtypes import int64
from pullback.ir.program import Unsupported
from pullback.ir.region import Block
from pullback.ir.views import Shape
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.shapes.slicing import WRITE_SLICE
from pullback.ops.values.conversion import Identity

_MOST_REWRITTEN = 16
"""Registers hold a carry of up to this size even if it is written by index."""

_USUAL_TURNS = 256
"""A guess at the length of a loop that does not say."""

_ENDLESS = 1 << 62


def of_graph(graph: Graph) -> Region:
    """A simplified graph as a region. Each small output has an array of its own."""
    draft = Draft()
    inputs = _operands(draft, [node.spec for node in graph.inputs])
    return _finished(draft, _translate(draft, graph, inputs, _large(inputs)))


def of_loop(loop: Loop, specs: Sequence[Spec]) -> Region:
    """A loop as a region. It alone may read and make stacks.

    A while loop that makes stacks takes one more operand, the most steps that they have room for,
    and gives one more output, the steps that it took.
    """
    draft = Draft()
    pauses = loop.length == "while" and len(loop.body.outputs) > loop.carried
    inputs = _operands(draft, [*specs, specs[0].like((), int64)] if pauses else specs)
    results = _loop(draft, loop, inputs, _large(inputs))
    return _finished(draft, results if pauses else results[:-1])


@lru_cache(256)
def plain(body: Body) -> Graph:
    """A body in which every primitive with a composition is written out."""
    return simplified(body, lambda call: call.primitive.has_composition)


def _operands(draft: Draft, specs: Sequence[Spec]) -> list[Held]:
    return [draft.whole(Array(spec, operand=at)) for at, spec in enumerate(specs)]


def _large(inputs: Sequence[Held]) -> set[Array | None]:
    return {value.array for value in inputs if not is_small(value.spec)}


def _finished(draft: Draft, outputs: Sequence[Held]) -> Region:
    stored: dict[Array | None, Held] = {}
    for value in outputs:
        array = value.array
        is_own = array and value.is_whole and array.is_written and array not in stored
        value = value if is_own else draft.copy(value)
        stored[value.array] = value
    return draft.finish(list(stored.values()))


def _translate(
    draft: Draft, graph: Graph, inputs: Sequence[Held], spare: Collection[Array | None]
) -> list[Held]:
    """The outputs of `graph`. It may write over its inputs in the arrays that are `spare`."""
    last_read = {(x.op or x, x.index): at for at, op in enumerate(graph.ops) for x in op.operands}
    last_read |= {(node.op or node, node.index): len(graph.ops) for node in graph.outputs}
    needed_until: dict[Array | None, int] = {}
    kept = set(draft.arrays).difference(spare)
    positions = {op: at for at, op in enumerate(graph.ops)}

    def note(value: Held, source: Op | Node, index: int) -> None:
        last = last_read.get((source, index), -1)
        needed_until[value.array] = max(needed_until.get(value.array, -1), last)

    def on_op(op: Op, operands: list[Held]) -> list[Held]:
        arrays = [value.array for value in operands]
        free: set[Array | None] = {
            array
            for array in arrays
            if array and array.data is None and array not in kept and arrays.count(array) == 1
            if needed_until[array] <= positions[op]
        }
        results = _call(draft, op, operands, free)
        for at, value in enumerate(results):
            note(value, op, at)
        return results

    for node, value in zip(graph.inputs, inputs, strict=True):
        note(value, node, node.index)
    return graph.walk(inputs, on_op, draft.constant)


def _call(draft: Draft, op: Op, operands: list[Held], free: set[Array | None]) -> list[Held]:
    call, primitive = op.call, op.call.primitive
    if not call.results or not all(spec.size for spec in (*call.operands, *call.results)):
        raise Unsupported("a region holds no empty tensor, and no stack but its own loop's")
    if isinstance(primitive, Looping):
        return _loop(draft, call.params["loop"], operands, free)[:-1]
    if isinstance(primitive, Branching):
        return _branch(draft, call.params["bodies"], operands, free)
    if isinstance(primitive, Identity):
        return operands
    if primitive is GATHER:
        return [indexing.gathered(draft, call.results[0], operands[0], operands[1:])]
    is_in_memory = bool(operands) and not is_small(operands[0].spec)
    if primitive is SCATTER or (primitive is WRITE_SLICE and is_in_memory):
        target = _writable(draft, operands[0], free)
        indexing.write(draft, op, target, operands[1], operands[2:])
        return [_after_writing(draft, target)]
    if primitive.is_view and is_in_memory:
        return indexing.viewed(draft, call, operands[0])
    return operations.translate(draft, op, operands)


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


def _loop(
    draft: Draft, loop: Loop, operands: Sequence[Held], free: Collection[Array | None]
) -> list[Held]:
    """The results of a loop, and then the number of steps that it took."""
    body, (carry, sequences, fixed) = plain(loop.body), loop.parts(operands)
    number = loop.body.inputs[0].spec if loop.body.inputs else loop.body.outputs[0].spec
    number = number.like((), int64)
    if len(operands) > len(body.inputs):
        most = draft.tensor(operands[-1])
    else:
        most = draft.size(loop.length if isinstance(loop.length, int) else _ENDLESS, number)
    updated = {at for at, to in updated_inputs(body) if at == to < loop.carried}
    stored = [at for at in sorted(updated) if carry[at].spec.size > _MOST_REWRITTEN]
    moving = [at for at in range(loop.carried) if at not in stored]
    carry = [_writable(draft, x, free) if at in stored else x for at, x in enumerate(carry)]
    starts = [draft.tensor(carry[at]) for at in moving]
    row_specs = [node.spec for node in body.outputs[loop.carried :]]
    stacks = [draft.whole(Array(loop.stacked(row), is_written=True)) for row in row_specs]
    places = list(map(draft.place, sequences))
    turns = draft.turns
    draft.turns *= loop.length if isinstance(loop.length, int) else _USUAL_TURNS
    with draft.inside([]) as steps:
        row, *numbers = draft.numbers(1 + len(moving))
        inputs = _with_tensors(draft, carry, dict(zip(moving, numbers, strict=True)))
        for source, place, node in zip(sequences, places, body.inputs[len(carry) :], strict=False):
            (at,) = draft.add("row", [place, row])
            inputs.append(indexing.part(draft, source, node.spec, at, source.strides[1:]))
        outputs = _translate(draft, body, [*inputs, *fixed], {carry[at].array for at in stored})
        for stack, value in zip(stacks, outputs[loop.carried :], strict=True):
            draft.store(draft.add("row", [draft.place(stack), row])[0], value)
        ends = [draft.tensor(outputs[at]) for at in moving]
        displaced = [at for at in stored if not _lies_at(outputs[at], carry[at])]
        for at in displaced:  # All are loaded before any is stored.
            draft.tensor(outputs[at])
        for at in displaced:
            draft.store(carry[at].place, outputs[at])
    draft.turns = turns
    draft.charge(20)
    block = Block((row, *numbers), tuple(steps), tuple(ends))
    *lasts, taken = draft.add(
        "loop", [most, *starts], len(moving) + 1, (block,),
        specs=_specs([carry[at] for at in moving]), is_while=loop.length == "while",
        reverse=loop.reverse,
    )  # fmt: skip
    results = _with_tensors(draft, carry, dict(zip(moving, lasts, strict=True)))
    return [*results, *stacks, draft.in_registers(number, taken)]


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
            translated.append((steps, _translate(draft, plain(body), inputs, free)))
    firsts = translated[0][1]
    moving = [
        at
        for at, first in enumerate(firsts)
        if not all(_lies_at(outputs[at], first) for _, outputs in translated)
    ]
    blocks = []
    for steps, outputs in translated:
        ends = tuple(draft.tensor(outputs[at]) for at in moving)
        blocks.append(Block((), tuple(steps), ends))
    draft.charge(8 * len(bodies))
    specs = _specs([firsts[at] for at in moving])
    numbers = draft.add("branch", [index], len(moving), tuple(blocks), specs=specs)
    return _with_tensors(draft, firsts, dict(zip(moving, numbers, strict=True)))
