"""From a graph to a region. Whatever does not fit one raises `Unsupported`.

A tensor that is written by index stays in memory, and is written in place if nothing reads its old
value afterwards. A loop is first tried with all that it computes in registers. If that fails, and
it indexes its tensors or writes slices, it is tried with sweeps.
"""

from collections.abc import Collection, Mapping, Sequence

from pullback.compiler.regions import (
    blocks,
    branches,
    indexing,
    large,
    loops,
    operations,
    stacks,
    windows,
)
from pullback.compiler.regions.draft import Array, Draft, Held, Region
from pullback.compiler.regions.scopes import Key, Scope, key_of
from pullback.compiler.regions.sweeping import SweepingDraft
from pullback.core.calls import Call
from pullback.core.control import Branching, Loop, Looping, calls_within
from pullback.core.graph import Graph
from pullback.core.node import Op
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import int64
from pullback.ir.failures import Unsupported
from pullback.ir.sweep import Affine
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.indexing.windows import PADDED, WINDOW, WRITE_WINDOW
from pullback.ops.shapes.slicing import WRITE_SLICE
from pullback.ops.values.conversion import Identity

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
        calls = list(calls_within([op.call for op in loop.body.ops]))
        if not any(map(_is_indexing, calls)):
            raise
    has_windows = any(call.primitive in blocks.WINDOWS for call in calls)
    return _of_loop(SweepingDraft(has_windows=has_windows), loop, specs, constants)


def _is_indexing(call: Call) -> bool:
    is_by_scalars = call.primitive in (GATHER, SCATTER) and not call.operands[-1].ndim
    return is_by_scalars or call.primitive in (*blocks.WINDOWS, WRITE_SLICE)


def _of_loop(draft: Draft, loop: Loop, specs: Sequence[Spec], constants: Constants) -> Region:
    pauses = loop.length == "while" and len(loop.body.outputs) > loop.carried
    inputs = _operands(draft, [*specs, specs[0].like((), int64)] if pauses else specs)
    for at, number in constants:
        # A loop that pauses starts again from the carry that it had reached.
        if not (pauses and at < loop.carried):
            draft.integers.define(draft.tensor(inputs[at]), Affine(number))
    results = loops.add(draft, _translate, loop, inputs, _large(draft, inputs))
    return _finished(draft, results if pauses else results[:-1])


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
        free = scope.claim(op, operands, loops.in_memory(draft, loop))
        return loops.add(draft, _translate, loop, operands, free, wishes)[:-1]
    if isinstance(primitive, Branching):
        bodies = call.params["bodies"]
        free = scope.claim(op, operands, [at + 1 for at in branches.written_by_some(bodies)])
        return branches.add(draft, _translate, bodies, operands, free)
    if isinstance(primitive, Identity):
        return operands
    is_in_memory = bool(operands) and not draft.fits(operands[0].spec)
    if primitive in (SCATTER, WRITE_WINDOW) or (primitive is WRITE_SLICE and is_in_memory):
        free = scope.claim(op, operands, [0], [1] if isinstance(draft, SweepingDraft) else [])
        target = blocks.writable(draft, operands[0], free)
        _write(draft, op, target, operands[1], operands[2:])
        return [blocks.after_writing(draft, target)]
    if primitive is WINDOW:
        return [windows.read(draft, call, operands[0], operands[1:])]
    if primitive.name == "searchsorted":
        return [indexing.searched(draft, call, *operands)]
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
    if op.call.primitive is WRITE_WINDOW:
        windows.write(draft, op, target, values, indices)
    elif not isinstance(draft, SweepingDraft) or all(
        map(draft.is_in_registers, [values, *indices])
    ):
        indexing.write(draft, op, target, values, indices)
    elif indices and indices[0].spec.ndim:
        windows.scatter(draft, op, target, values, indices)
    else:
        windows.write(draft, op, target, values, indices)
