"""The nest that stores one value, with every value that is not stored inlined into it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import TypeAlias

from pullback.compiler.elements import Memory, Reader
from pullback.compiler.groups import Group
from pullback.compiler.indices import CutLoop, Index, Indices, fixed
from pullback.compiler.usage import unrolled_axes
from pullback.core.node import Node, Op
from pullback.ir.nest import Checked, Fold, Nest, Store
from pullback.ir.views import Buffer, Shape, View, row_major

MOST_VALUES = 640
"""Compile time grows faster than a kernel's length, so no nest is unrolled or fused beyond this."""

Writer: TypeAlias = Callable[[Reader, list[Indices]], None]
"""Adds the stores for one turn of the loops: for each of the unrolled elements at these indices."""


class Statements:
    """Makes nests that read `memory`."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._unrolled: set[Buffer] = set()
        """What unrolled nests write. Its readers unroll too, so that they can join those."""

    def is_unrolled(self, target: View) -> bool:
        return target.buffer in self._unrolled

    def assign(
        self, target: View, node: Node, *, combine: str | None = None, updates: bool = False
    ) -> Group:
        """Stores `node` in `target`, which has its shape. With `combine` it may repeat elements."""

        def write(reader: Reader, points: list[Indices]) -> None:
            meeting = defaultdict(list)
            for point in points:
                meeting[reader.address(target, point)[0]].append(reader.element(node, point))
            for view, values in meeting.items():
                is_reduced = combine is not None and not updates
                value = (
                    reader.combined(combine or "", view.dtype, values) if is_reduced else values[0]
                )
                reader.nest.stores.append(Store(view, value, (), combine, updates))

        return self._build(target.shape, write)

    def scatter(self, target: View, op: Op) -> Group:
        """Does a scatter in `target`, which holds its first operand."""
        values, *indices = op.operands[1:]
        combine = "sum" if op.call.params["mode"] == "add" else None

        def write(reader: Reader, points: list[Indices]) -> None:
            for point in points:
                view, terms = reader.address(target, reader.looked_up(op, indices, point, ()))
                value = reader.nest.cast(reader.element(values, point), target.dtype)
                reader.nest.stores.append(Store(view, value, terms, combine, updates=True))

        # Unrolling would change which of two writes to one place is the last.
        return self._build(values.spec.shape, write, may_unroll=combine is not None)

    def undo_log(self, target: View, op: Op, log: View) -> tuple[Group, Group]:
        """The nests that copy to `log` what a scatter overwrites in `target`, and back."""

        def save(reader: Reader, points: list[Indices]) -> None:
            old = reader.load(target, reader.looked_up(op, op.operands[2:], points[0], ()))
            reader.nest.stores.append(Store(reader.address(log, points[0])[0], old))

        def restore(reader: Reader, points: list[Indices]) -> None:
            view, terms = reader.address(
                target, reader.looked_up(op, op.operands[2:], points[0], ())
            )
            reader.nest.stores.append(Store(view, reader.load(log, points[0]), terms, updates=True))

        return self._loops(log.shape, 0, save), self._loops(log.shape, 0, restore)

    def check(self, target: View, node: Node, size: int) -> Group:
        """Stores `node` as indices into an axis of `size`, or fails."""

        def write(reader: Reader, points: list[Indices]) -> None:
            index = reader.nest.add(Checked((reader.element(node, points[0]),), size))
            reader.nest.stores.append(Store(reader.address(target, points[0])[0], index))

        return self._loops(target.shape, 0, write)

    def scan(self, target: View, node: Node, kind: str, axis: int) -> Group:
        """Stores the running sum or product of `node` along `axis`."""
        length = target.shape[axis]

        def write(reader: Reader, points: list[Indices]) -> None:
            *others, along = points[0]
            point = (*others[:axis], along, *others[axis:])
            if reader.loops[-1] != length:  # Only a stored operand can be read along a whole row.
                value = reader.load(self._memory.view(node), point)
            else:
                value = reader.element(node, point)
            value = reader.nest.add(Fold(kind, target.dtype, (value,), is_running=True))
            reader.nest.stores.append(Store(reader.address(target, point)[0], value))

        shape = (*target.shape[:axis], *target.shape[axis + 1 :], length)
        group = self._loops(shape, 0, write)
        is_whole = group.nest is not None and group.nest.shape[-1] == length
        return group if is_whole else self._loops(shape, 0, write)

    def _build(self, shape: Shape, write: Writer, *, may_unroll: bool = True) -> Group:
        """The nest with short last axes unrolled, unless they merge into long rows as they are."""
        group = self._loops(shape, 0, write)
        count = unrolled_axes(shape) if may_unroll else 0
        if not count or group.nest is None:
            return group
        has_long_rows = group.nest.shape[-1] > prod(shape[-count:])
        if has_long_rows and self._unrolled.isdisjoint(view.buffer for view in group.reads):
            return group
        unrolled = self._loops(shape, count, write)
        if unrolled.nest is None or len(unrolled.nest.values) > MOST_VALUES:
            return group
        self._unrolled.update(unrolled.writes)
        return unrolled

    def _loops(self, shape: Shape, unrolled: int, write: Writer) -> Group:
        """A loop for each axis but the last `unrolled`, or several where a reshape needs them."""
        rolled = len(shape) - unrolled
        cuts: list[Shape] = [(size,) if size > 1 else () for size in shape[:rolled]]
        while True:
            loops = tuple([size for sizes in cuts for size in sizes]) or (1,)
            choices = [[index] for index in _counters(cuts, loops)]
            choices += [[fixed(at, loops) for at in range(size)] for size in shape[rolled:]]
            reader = Reader(self._memory, Nest(loops))
            try:
                write(reader, list(product(*choices)))
            except CutLoop as cut:
                cuts = _with_cut(cuts, cut)
            else:
                return Group(list(reader.ops), reader.nest.compacted())


def _counters(cuts: Sequence[Shape], loops: Shape) -> list[Index]:
    """The index along each axis, given the sizes of the loops that walk it."""
    indices, before = [], 0
    for sizes in cuts:
        after = len(loops) - before - len(sizes)
        indices.append(Index(0, (0,) * before + row_major(sizes) + (0,) * after))
        before += len(sizes)
    return indices


def _with_cut(cuts: Sequence[Shape], cut: CutLoop) -> list[Shape]:
    found, at = [], cut.loop
    for sizes in cuts:
        is_here = 0 <= at < len(sizes)
        found.append(
            (*sizes[:at], sizes[at] // cut.size, cut.size, *sizes[at + 1 :]) if is_here else sizes
        )
        at -= len(sizes)
    return found
