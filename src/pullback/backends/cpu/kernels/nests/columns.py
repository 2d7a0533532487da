"""One pass over a row of a nest, a vector at a time.

The arithmetic is emitted once, and only the reads and writes around it have a form for borders.
Short passes gain from a second copy: a reduction that takes wide vectors, or a stencil's interior.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pullback.backends.cpu.kernels.nests.places import Row, from_lanes, shuffled, splat
from pullback.backends.cpu.kernels.nests.reads import Reads
from pullback.backends.cpu.kernels.nests.schedule import WIDE
from pullback.backends.cpu.kernels.nests.writes import Writes
from pullback.backends.cpu.kernels.reduce_kinds import Accumulator, Reducer
from pullback.backends.cpu.kernels.strided import Carried, prefetch_ahead, whole_or_masked
from pullback.backends.tiles import MOST_ADDITIONS
from pullback.codegen import formulas
from pullback.codegen.formulas.casts import cast
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.recipes import Check, Count
from pullback.ir.dtypes import COMPLEX, SIGNED, float64, int64, uint64, widest
from pullback.ir.formula import Instruction
from pullback.ir.nest import Fold, behind

_MOST_WIDENED, _PREFETCHED_FROM, _MOST_REPEATED = 6, 12, 40
"""The work for which a pass takes wide vectors, asks for its arrays early, or is emitted twice."""


def check_index(k: Builder, index: Value, size: Value, mask: Value | None = None) -> Value:
    """`index` counted from the start of its axis. The kernel fails if it is out of range."""
    wide = index.to(int64)
    if index.dtype in SIGNED:
        wide = k.select(wide < 0, wide + size, wide)
    is_bad = wide.bits_as(uint64) >= size.bits_as(uint64)
    with k.when(k.any(is_bad if mask is None else is_bad & mask)):
        k.leave(1)
    return wide


class Pass:
    """Computes `folds`, makes `writes`, and leaves registers for later passes in `saved`."""

    def __init__(
        self, row: Row, folds: Sequence[int], writes: Sequence[int], saved: Mapping[int, Pointer]
    ) -> None:
        self.k, self.row, self.saved, self.lanes = row.k, row, saved, row.style.lanes
        self.writes, values = Writes(row, folds, writes), row.recipe.values
        roots = [*self.writes.roots, *saved]
        needed = behind(values, roots, {*row.scalars, *row.kept})
        self.reads = Reads(row, needed)
        self.computed = {at: values[at] for at in needed if at not in self.reads.registers}
        operands = (x for at in needed for x in values[at].operands)
        self.given = sorted({*roots, *operands}.difference(needed))
        names = [value.name for value in self.computed.values() if isinstance(value, Instruction)]
        self.work = sum(map(formulas.instruction_cost, names)) + len(self.writes.totals)
        is_plain = len(names) == len(self.computed) and not (
            self.reads.tests
            or self.reads.scattered
            or self.writes.scattered
            or self.writes.interleaved
            or self.writes.spaced
        )
        is_cheap_reduction = is_plain and bool(self.writes.totals) and self.work <= _MOST_WIDENED
        self.is_wide = row.style.has_long_rows and is_cheap_reduction
        self._running = {
            at: _Running(self.k, value)
            for at, value in self.computed.items()
            if isinstance(value, Fold)
        }

    def emit(self) -> None:
        k, row, totals = self.k, self.row, self.writes.accumulators(self.lanes)
        if row.style.is_blocked and totals:
            length = MOST_ADDITIONS * self.lanes * (WIDE if self.is_wide else 1)
            for first in k.range(row.first, row.last, length):
                block = self.writes.accumulators(self.lanes)
                self._loops(first, k.smaller(first + length, row.last), block)
                self.writes.merge(totals, block)
        else:
            self._loops(row.first, row.last, totals)
        self.writes.conclude(totals)

    def _uniform(self, lanes: int) -> dict[int, Any]:
        scalars = self.row.scalars
        return {at: splat(self.k, scalars[at], lanes) for at in self.given if at in scalars}

    def _loops(self, first: Value, last: Value, totals: list[Accumulator]) -> None:
        k, lanes = self.k, self.lanes
        if self.is_wide:
            wide = lanes * WIDE
            rest = last - ((last - first) & (wide - 1))
            several, uniform = self.writes.accumulators(wide), self._uniform(wide)
            for column in k.plain_range(first, rest, wide):
                vectors = uniform | self.reads.whole(column, wide, {})
                self._compute(vectors, column, last, wide)
                self.writes.take(vectors, Span(column, wide), last, several)
            self.writes.merge(totals, several)
            first = rest
        if self.reads.tests and self.work <= _MOST_REPEATED:
            self._loops_between_borders(first, last, totals)
            return
        uniform = self._uniform(lanes)
        for column in k.plain_range(first, last, lanes):
            if self.work >= _PREFETCHED_FROM:
                self._prefetch(column)
            self._finish(uniform | self.reads.either(column, last), column, last, totals)

    def _loops_between_borders(self, first: Value, last: Value, totals: list[Accumulator]) -> None:
        """The interior is a loop with no branch."""
        k, lanes, reached = self.k, self.lanes, self.k.variable(first)
        uniform = self._uniform(lanes)
        with k.repeat_while(lambda: reached.value < last):
            start = reached.value
            tests, limit = self.reads.look_ahead(start, last)
            stop = reached.value = start + ((limit - start) & -lanes)
            masks = uniform | {at: k.splat(test, lanes) for at, test in tests.items()}
            for column in k.plain_range(start, stop, lanes):
                self._finish(masks | self.reads.whole(column, lanes, tests), column, None, totals)
            with k.when(stop < limit):
                self._finish(uniform | self.reads.border(stop, last), stop, last, totals)
                reached.value = stop + lanes

    def _prefetch(self, column: Value) -> None:
        places = list(self.reads.adjacent)
        if not self.row.style.streams:
            places += [write.place for write in self.writes.adjacent.values()]
        for at in places:
            place = self.row.recipe.places[at]
            if place.step == 1 and not place.terms:
                prefetch_ahead(self.row.cursors[at].start + column)

    def _finish(
        self, vectors: dict[int, Any], column: Value, last: Value | None, totals: list[Accumulator]
    ) -> None:
        """All but the adjacent reads of one vector. Without `last` it is known to be whole."""
        k, lanes, writes = self.k, self.lanes, self.writes
        end = column + lanes if last is None else last
        self.reads.lane_by_lane(self.reads.scattered, column, end, vectors)
        self._compute(vectors, column, end, lanes)
        if last is None:
            writes.take(vectors, Span(column, lanes), end, totals)
        elif writes.adjacent or writes.interleaved or writes.spaced or totals:
            for span in whole_or_masked(k, column, last, lanes):
                writes.take(vectors, span, end, totals)
        writes.lane_by_lane(writes.scattered, vectors, column, end)

    def _compute(self, vectors: dict[int, Any], column: Value, last: Value, lanes: int) -> None:
        k, row, span = self.k, self.row, Span(column, lanes)
        vectors |= {at: row.kept[at][span] for at in self.given if at in row.kept}
        waiting: dict[int, Instruction] = {}
        for at, value in self.computed.items():
            if isinstance(value, Instruction):
                waiting[at] = value
                continue
            formulas.run(k, waiting, vectors)
            waiting = {}
            if isinstance(value, Count):
                columns = k.vector(range(lanes), int64) + column
                vectors[at] = k.splat(row.cursors[value.place].knowing(vectors).at(columns), lanes)
            elif isinstance(value, Check):
                mask = k.first_lanes(k.smaller(last - column, lanes), lanes)
                size = row.cursors[value.place].start
                vectors[at] = check_index(k, vectors[value.operands[0]], size, mask)
            else:
                vectors[at] = self._running[at].advance(vectors[value.operands[0]], lanes)
        formulas.run(k, waiting, vectors)
        for at, room in self.saved.items():
            room[span] = vectors[at]


class _Running:
    """A running sum or product, kept in double precision."""

    def __init__(self, k: Builder, fold: Fold) -> None:
        self.k, self.dtype, self.reducer = k, fold.dtype, Reducer(fold.kind, widest(fold.dtype))
        self.carry = Carried(k, self.reducer.neutral(k))

    def advance(self, vector: Any, lanes: int) -> Any:
        """The totals up to each lane of the next vector."""
        wide = cast(self.k, vector, self.reducer.dtype)
        # Another order rounds differently, which shows unless the result has digits to spare.
        may_regroup = self.reducer.kind == "sum" and self.dtype not in (float64, *COMPLEX)
        totals = self._by_doubling(wide, lanes) if may_regroup else self._in_order(wide, lanes)
        return cast(self.k, totals, self.dtype)

    def _in_order(self, vector: Any, lanes: int) -> Any:
        k, total, totals = self.k, self.carry.value, []
        for lane in range(lanes):
            total = self.reducer.combine(k, total, shuffled(k, vector, [lane]))
            totals.append(total)
        self.carry.value = total
        return from_lanes(k, totals)

    def _by_doubling(self, vector: Any, lanes: int) -> Any:
        """In each round, the upper half of every run of lanes gains the total of the lower half."""
        k, half = self.k, 1
        nothing = k.splat(self.reducer.neutral(k), lanes)
        while half < lanes:
            picks = [(lane & -half) - 1 if lane & half else lanes for lane in range(lanes)]
            vector, half = (
                self.reducer.combine(k, k.shuffle(vector, nothing, picks), vector),
                2 * half,
            )
        before = self.carry.value
        self.carry.value = self.reducer.combine(k, before, k.lane(vector, lanes - 1))
        return self.reducer.combine(k, k.splat(before, lanes), vector)
