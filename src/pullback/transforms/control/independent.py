"""A loop whose steps do not depend on each other, as operations on whole slices.

That is so if every carry is a counter, or is never read, or is a table which each step reads and
writes at an index of its own along one axis. That index becomes a slice, and the rest of the body
is batched. A nest of such loops dissolves from the inside out, into operations on whole arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.autodiff.batching import Mapped, Role, map_call
from pullback.compiler.updates import counters
from pullback.core.control import Loop, has_effects
from pullback.core.dispatch import apply
from pullback.core.graph import as_recorded
from pullback.core.handles import node_of
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import StackSpec
from pullback.core.tensor import Tensor, constant, resolve
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import ADD, MULTIPLY, NEGATIVE, SUBTRACT
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.indexing.windows import (
    PADDED,
    WINDOW,
    WRITE_WINDOW,
    Place,
    by_axis,
    place_of,
)
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.shapes.writes import IndexedWrite
from pullback.ops.values.creation import positions

_FEWEST_STEPS = 8

_MOST_ELEMENTS, _MOST_GROWTH = 1 << 16, 4
"""A value for all steps may have this many elements, or this many times those of an operand."""


class _Line(NamedTuple):
    """An integer that is `first` at the first step, and grows by `step` at each."""

    first: int
    step: int


class _Own(NamedTuple):
    """The slice of an axis that the steps of a loop take, one element each."""

    axis: int
    first: int
    step: int


class _Dependent(Exception):
    """The steps depend on each other, or might, or are better left apart."""


def all_at_once(loop: Loop, operands: Sequence[Tensor]) -> list[Tensor] | None:
    """The results of a loop, if its steps are independent."""
    is_plain = not loop.sliced and len(loop.body.outputs) == loop.carried
    if not (is_plain and isinstance(loop.length, int) and loop.length >= _FEWEST_STEPS):
        return None
    try:
        steps = _Steps(loop, loop.length, operands)
    except _Dependent:
        return None
    return steps.run(operands)


def _constant(node: Node) -> int | None:
    is_known = node.data is not None and node.spec is node.spec.like((), int64)
    return int(node.spec.device.backend.to_host(node.data)) if is_known else None


def _can_be_batched(primitive: Primitive, varies: Sequence[bool]) -> bool:
    """Whether an op on the values of all steps is no slower than on each in turn."""
    if isinstance(primitive, IndexedWrite) or primitive.holds_function:
        return False
    if primitive in (WINDOW, PADDED):
        return not any(varies[1:])
    return primitive.has_batch or primitive.has_composition


class _Steps:
    def __init__(self, loop: Loop, count: int, operands: Sequence[Tensor]) -> None:
        body = self._body = loop.body
        self._count, self._counters = count, counters(body, loop.carried)
        self._lines: dict[Node | Op | None, _Line] = {}
        self._varying: set[Node | Op | None] = {body.inputs[at] for at in self._counters}
        for at, step in self._counters.items():
            if (first := _constant(node_of(resolve(operands[at])))) is not None:
                self._lines[body.inputs[at]] = _Line(first, step)
        self._tables: dict[Node | Op | None, int] = {}
        """Which carry each version of a table belongs to."""
        read = {*body.outputs, *(node for op in body.ops for node in op.operands)}
        unread = [at for at in range(loop.carried) if body.inputs[at] not in read]
        for at in set(range(loop.carried)).difference(self._counters, unread):
            self._find_versions(at)
        if any((body.outputs[at].op or body.outputs[at]) in self._tables for at in unread):
            raise _Dependent
        self._own: dict[Op, _Own] = {}
        self._taken: dict[int, _Own] = {}
        self._most = max(_MOST_ELEMENTS, _MOST_GROWTH * max(x.spec.size for x in body.inputs))
        for op in body.ops:
            self._visit(op)

    def _find_versions(self, at: int) -> None:
        first, node = self._body.inputs[at], self._body.outputs[at]
        while node.op and isinstance(node.op.call.primitive, IndexedWrite):
            self._tables[node.op], node = at, node.op.operands[0]
            self._tables[first] = at
        if node is not first:
            raise _Dependent

    def _visit(self, op: Op) -> None:
        call, primitive = op.call, op.call.primitive
        tables = [self._tables.get(node.op or node) for node in op.operands]
        varies = [(node.op or node) in self._varying for node in op.operands]
        if has_effects(call) or any(table is not None for table in tables[1:]):
            raise _Dependent
        if not any(varies) and not any(table is not None for table in tables):
            return
        is_stray = isinstance(primitive, IndexedWrite) and op not in self._tables
        own = None if varies[0] or is_stray else self._own_slice(op)
        if tables[0] is not None:
            if own is None or self._taken.setdefault(tables[0], own) != own:
                raise _Dependent
        elif own is None and not _can_be_batched(primitive, varies):
            raise _Dependent
        if own is not None:
            self._own[op] = own
        if op not in self._tables:
            self._varying.add(op)
            if any(
                isinstance(x, StackSpec) or x.size * self._count > self._most for x in call.results
            ):
                raise _Dependent
            self._note_line(op)

    def _line(self, node: Node) -> _Line | None:
        number = _constant(node)
        return self._lines.get(node.op or node) if number is None else _Line(number, 0)

    def _note_line(self, op: Op) -> None:
        primitive, x, y = op.call.primitive, self._line(op.operands[0]), self._line(op.operands[-1])
        if x is None or y is None:
            return
        if primitive in (ADD, SUBTRACT):
            sign = 1 if primitive is ADD else -1
            self._lines[op] = _Line(x.first + sign * y.first, x.step + sign * y.step)
        elif primitive is NEGATIVE:
            self._lines[op] = _Line(-x.first, -x.step)
        elif primitive is MULTIPLY and not (x.step and y.step):
            self._lines[op] = _Line(x.first * y.first, x.step * y.first + y.step * x.first)

    def _own_slice(self, op: Op) -> _Own | None:
        """What a read or a write takes over all steps, if one index moves, and stays in range."""
        if op.call.primitive not in (GATHER, SCATTER, WINDOW, WRITE_WINDOW):
            return None
        scalars = op.operands[1 + isinstance(op.call.primitive, IndexedWrite) :]
        if scalars[0].spec.ndim:
            return None
        moving = [
            (axis, move, nodes)
            for axis, move, nodes in by_axis(place_of(op.call).moves, scalars)
            if any((node.op or node) in self._varying for node in nodes)
        ]
        if len(moving) != 1 or moving[0][1] != "index":
            return None
        axis, _, (index,) = moving[0]
        line, size = self._line(index), op.call.operands[0].shape[axis]
        if line is None or not line.step:
            return None
        low, high = sorted([line.first, line.first + (self._count - 1) * line.step])
        is_inside = (low >= 0 and high < size) or (-size <= low and high < 0)
        return _Own(axis, line.first % size, line.step) if is_inside else None

    def run(self, operands: Sequence[Tensor]) -> list[Tensor]:
        inputs = [Mapped(operand, Role.SHARED) for operand in operands]
        for at, step in self._counters.items():
            turns = positions(self._count, operands[at].device)
            inputs[at] = Mapped(operands[at] + turns * step, Role.BATCHED)

        def on_op(op: Op, given: list[Mapped]) -> list[Mapped]:
            with as_recorded(op):
                return self._of_all_steps(op, given)

        outputs = self._body.walk(inputs, on_op, lambda x: Mapped(constant(x), Role.SHARED))
        return [x[-1] if role is Role.BATCHED else x for x, role in outputs]

    def _of_all_steps(self, op: Op, given: list[Mapped]) -> list[Mapped]:
        call, count = op.call, self._count
        if op in self._own:
            return [self._at_own_slice(op, given)]
        if call.primitive not in (PADDED, WINDOW) or given[0].role is Role.SHARED:
            return map_call(call, count, given)
        x, *scalars = (each.tensor for each in given)
        if call.primitive is PADDED:
            result = apply(PADDED, x, *scalars, axis=call.params["axis"] + 1)
        else:
            bounds, moves = place_of(call)
            result = Place(((0, count, 1), *bounds), ("none", *moves)).read(x, scalars)
        return [Mapped(result, Role.BATCHED)]

    def _at_own_slice(self, op: Op, given: list[Mapped]) -> Mapped:
        (axis, first, step), count = self._own[op], self._count
        bounds, moves = list(place_of(op.call).bounds), list(place_of(op.call).moves)
        bounds[axis], moves[axis] = (first, count, step), "none"
        place, is_write = Place(tuple(bounds), tuple(moves)), op in self._tables
        scalars = [x for x, role in given[1 + is_write :] if role is Role.SHARED]
        if not is_write:
            part = moveaxis(place.read(given[0].tensor, scalars), axis, 0)
            return Mapped(reshaped(part, (count, *op.call.results[0].shape)), Role.BATCHED)
        rest = [size for at, (_, size, _) in enumerate(bounds) if at != axis]
        values = moveaxis(reshaped(given[1].in_role(Role.BATCHED, count), (count, *rest)), 0, axis)
        written = place.write(given[0].tensor, values, scalars, op.call.params["mode"])
        return Mapped(written, Role.SHARED)
