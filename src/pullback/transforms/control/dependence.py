"""Whether the steps of a loop are independent, and worth taking all at once.

They are if every carry is a counter, or is never read, or is a table which each step reads and
writes at an index of its own along one axis.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.compiler.updates import counters
from pullback.core.control import Loop, has_effects
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import StackSpec
from pullback.ir.sizes import ceil_div
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.indexing.windows import PADDED, WINDOW, WRITE_WINDOW, by_axis, place_of
from pullback.ops.shapes.writes import IndexedWrite
from pullback.transforms.control.invariants import is_harmless
from pullback.transforms.control.progressions import Progression, Progressions

_FEWEST_STEPS = 8

_MOST_PADDED_STEPS = 1 << 13
"""Outside a region, padding is computed too, however few steps the loop takes."""

_MOST_ELEMENTS, _MOST_GROWTH = 1 << 16, 4
"""A value for all steps may have this many elements, or this many times those of an operand."""


class Dependent(Exception):
    """The steps depend on each other, or might, or are better left apart."""


class Own(NamedTuple):
    """The index that each step of a loop has to itself along an axis."""

    axis: int
    indices: Progression


def _can_be_batched(primitive: Primitive, varies: Sequence[bool]) -> bool:
    """Whether an op on the values of all steps is no slower than on each in turn."""
    if isinstance(primitive, IndexedWrite) or primitive.holds_function:
        return False
    if primitive in (WINDOW, PADDED):
        return not any(varies[1:])
    return primitive.has_batch or primitive.has_composition


class Steps:
    """Raises `Dependent` unless the steps of a loop, whose operands are `starts`, are independent.

    `own` has the reads and writes that take a slice over all steps. There are `count` steps, or at
    most so many if the loop `is_counted`. Then the rest are padding, which must do no harm.
    """

    def __init__(self, loop: Loop, starts: Sequence[Node]) -> None:
        body, self._length = loop.body, loop.length
        self.is_counted, self.counters = loop.length == "counted", counters(body, loop.carried)
        if loop.sliced or len(body.outputs) > loop.carried or loop.length == "while":
            raise Dependent
        self._progressions = Progressions()
        self._varying: set[Node | Op] = {body.inputs[at] for at in self.counters}
        for at, step in self.counters.items():
            self._progressions.note_counter(body.inputs[at], starts[at], step)
        self._tables: dict[Node | Op, int] = {}
        """Which carry each version of a table belongs to."""
        read = {*body.outputs, *(node for op in body.ops for node in op.operands)}
        unread = [at for at in range(loop.carried) if body.inputs[at] not in read]
        for at in set(range(loop.carried)).difference(self.counters, unread):
            self._find_versions(at, body.inputs[at], body.outputs[at])
        if any((body.outputs[at].op or body.outputs[at]) in self._tables for at in unread):
            raise Dependent
        self.tables = set(self._tables.values())
        self.own: dict[Op, Own] = {}
        self._taken: dict[int, Own] = {}
        for op in body.ops:
            self._visit(op)
        self.count = loop.length if isinstance(loop.length, int) else self._most_steps()
        most = max(_MOST_ELEMENTS, _MOST_GROWTH * max(x.spec.size for x in body.inputs))
        specs = [x for op in body.ops if op in self._varying for x in op.call.results]
        if any(isinstance(x, StackSpec) or x.size * self.count > most for x in specs):
            raise Dependent
        if self.count < _FEWEST_STEPS:
            raise Dependent

    def _most_steps(self) -> int:
        """One more would leave some axis."""
        counts = [
            ceil_div(op.call.operands[0].shape[axis] - index.least_first, index.step)
            for op, (axis, index) in self.own.items()
        ]
        if not counts or min(counts) > _MOST_PADDED_STEPS:
            raise Dependent
        return min(counts)

    def _find_versions(self, at: int, first: Node, node: Node) -> None:
        while node.op and isinstance(node.op.call.primitive, IndexedWrite):
            self._tables[node.op], node = at, node.op.operands[0]
            self._tables[first] = at
        if node is not first:
            raise Dependent

    def _visit(self, op: Op) -> None:
        primitive = op.call.primitive
        tables = [self._tables.get(node.op or node) for node in op.operands]
        varies = [(node.op or node) in self._varying for node in op.operands]
        if has_effects(op.call) or any(table is not None for table in tables[1:]):
            raise Dependent
        if not any(varies) and not any(table is not None for table in tables):
            self._progressions.note_invariant(op)
            is_read = primitive in (GATHER, WINDOW) and _can_be_made_safe(op)
            if self.is_counted and not (is_harmless(op) or is_read):
                raise Dependent
            return
        is_stray = isinstance(primitive, IndexedWrite) and op not in self._tables
        own = None if varies[0] or is_stray else self._own_index(op)
        if tables[0] is not None and (own is None or self._taken.setdefault(tables[0], own) != own):
            raise Dependent
        if own is not None:
            self.own[op] = own
        elif not _can_be_batched(primitive, varies) or (self.is_counted and not is_harmless(op)):
            raise Dependent
        if op not in self._tables:
            self._varying.add(op)
            self._progressions.note(op)

    def _own_index(self, op: Op) -> Own | None:
        """What a read or a write takes over all steps, if one index moves and does not wrap."""
        if op.call.primitive not in (GATHER, SCATTER, WINDOW, WRITE_WINDOW):
            return None
        scalars = op.operands[1 + isinstance(op.call.primitive, IndexedWrite) :]
        if scalars[0].spec.ndim or (self.is_counted and not _can_be_made_safe(op)):
            return None
        moving = [
            (axis, move, nodes)
            for axis, move, nodes in by_axis(place_of(op.call).moves, scalars)
            if any((node.op or node) in self._varying for node in nodes)
        ]
        if len(moving) != 1 or moving[0][1] != "index":
            return None
        axis, _, (node,) = moving[0]
        index, size = self._progressions.of(node), op.call.operands[0].shape[axis]
        if index is None or not index.step:
            return None
        if not isinstance(self._length, int):
            return Own(axis, index) if index.step > 0 and index.least_first >= 0 else None
        low, high = sorted([index.first, index.first + (self._length - 1) * index.step])
        is_inside = (low >= 0 and high < size) or (-size <= low and high < 0)
        if index.base or not is_inside:
            return None
        return Own(axis, index._replace(first=index.first % size))


def _can_be_made_safe(op: Op) -> bool:
    """Whether a read or a write cannot fail once its indices are all 0."""
    return bool(op.call.operands[0].size) and "start" not in op.call.params.get("moves", ())
