"""One pass over a row of a nest, a vector at a time.

The loop's arithmetic is emitted once. Only its reads and writes have two forms: one for a whole
vector within which no test changes, which is branch-free, and one for the borders and the tail.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pullback.backends.cpu.kernels.nests.places import (
    Cursor,
    from_lanes,
    gated,
    put,
    read_lanes,
    shuffled,
    splat,
)
from pullback.backends.cpu.kernels.nests.schedule import WIDE, Style
from pullback.backends.cpu.kernels.reduce_kinds import Accumulator, Reducer
from pullback.backends.cpu.kernels.strided import Carried, prefetch_ahead, whole_or_masked, zero
from pullback.backends.tiles import MOST_ADDITIONS
from pullback.codegen import formulas
from pullback.codegen.formulas.casts import cast
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.recipes import Check, Count, Read, Recipe
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.dtypes import SIGNED, int32, int64, uint64, widest, working
from pullback.ir.formula import Instruction
from pullback.ir.nest import Fold, behind

LANE_BYTES = 256
"""The workspace starts with this much for each register, for taking its vector apart."""

_CHEAP, _PREFETCHED_FROM, _MOST_REPEATED = 6, 12, 40
"""The work for which a pass takes wide vectors, asks for its arrays early, or is emitted twice."""


class Row(NamedTuple):
    """The row at hand, from column `first` to `last`."""

    k: Builder
    recipe: Recipe
    style: Style
    zeros: Pointer | None
    first: Value
    last: Value
    cursors: list[Cursor]
    scalars: dict[int, Any]
    """The registers that are the same all along it."""
    kept: dict[int, Pointer]
    """Where earlier passes left registers."""
    is_first: Sequence[Value | None]
    """For each write that combines rows, whether this is its first in the tile."""


def check_index(k: Builder, index: Value, size: Value, mask: Value | None = None) -> Value:
    """`index` counted from the start of its axis. The kernel fails if it is out of range."""
    wide = index.to(int64)
    if index.dtype in SIGNED:
        wide = k.select(wide < 0, wide + size, wide)
    is_bad = wide.bits_as(uint64) >= size.bits_as(uint64)
    with k.when(k.any(is_bad if mask is None else is_bad & mask)):
        k.leave(1)
    return wide


class _Total(NamedTuple):
    """A reduction of the row: of register `value`, for a fold's register or else for a write."""

    reducer: Reducer
    value: int
    register: int | None
    write: int | None


class Pass:
    """Computes `folds`, makes `writes`, and leaves registers for later passes in `saved`."""

    def __init__(
        self, row: Row, folds: Sequence[int], writes: Sequence[int], saved: Mapping[int, Pointer]
    ) -> None:
        self.k, self.row, self.saved, self.lanes = row.k, row, saved, row.style.lanes
        self.values: Sequence[Any] = row.recipe.values
        self.totals = []
        for at in folds:
            fold = row.recipe.values[at]
            assert isinstance(fold, Fold)
            self.totals.append(_Total(Reducer(fold.kind, fold.dtype), fold.operands[0], at, None))
        self.vector_writes, self.lane_writes = list[int](), list[int]()
        roots = [total.value for total in self.totals] + list(saved)
        for at in writes:
            write = row.recipe.writes[at]
            cursor = row.cursors[write.place]
            roots += [write.value, *cursor.needs]
            if write.combine and cursor.has_step(0) and not cursor.needs:
                reducer = Reducer(write.combine, working(write.dtype))
                self.totals.append(_Total(reducer, write.value, None, at))
            elif cursor.has_step(1) and not cursor.needs:
                self.vector_writes.append(at)
            else:
                self.lane_writes.append(at)
        self._sort(roots)

    def _sort(self, roots: Sequence[int]) -> None:
        """Finds the registers to compute for each vector, by how they come about."""
        row, values = self.row, self.values
        needed = behind(values, roots, {*row.scalars, *row.kept})
        self.inputs = sorted(
            {*roots, *(x for at in needed for x in values[at].operands)}.difference(needed)
        )
        self.tests = [at for at in needed if isinstance(values[at], Count) and values[at].is_test]
        reads = [at for at in needed if isinstance(values[at], Read)]
        self.adjacent = [at for at in reads if self._is_adjacent(row.cursors[values[at].place])]
        self.scattered = [at for at in reads if at not in self.adjacent]
        self.others = [at for at in needed if at not in reads and at not in self.tests]
        self.is_plain = not (self.tests or self.scattered or self.lane_writes) and all(
            isinstance(values[at], Instruction) for at in self.others
        )
        names = (values[at].name for at in self.others if isinstance(values[at], Instruction))
        self.work = sum(map(formulas.instruction_cost, names)) + len(self.totals)

    def _is_adjacent(self, cursor: Cursor) -> bool:
        """Whether a vector's elements lie together wherever no test changes."""
        return set(cursor.needs) <= set(self.tests) and any(map(cursor.has_step, (-1, 0, 1)))

    def emit(self) -> None:
        k, row = self.k, self.row
        totals = self._accumulators(self.lanes)
        self._limit = k.variable(row.first)
        self._outcomes = {at: k.variable(row.first < 0) for at in self.tests}
        self._carries = {}
        for at in self.others:
            if isinstance(self.values[at], Fold):
                reducer = Reducer(self.values[at].kind, widest(self.values[at].dtype))
                self._carries[at] = reducer, Carried(k, reducer.neutral(k))
        is_wide = row.style.has_long_rows and self.totals and self.is_plain and self.work <= _CHEAP
        if row.style.is_blocked and self.totals:
            length = MOST_ADDITIONS * self.lanes * (WIDE if is_wide else 1)
            for first in k.range(row.first, row.last, length):
                block = self._accumulators(self.lanes)
                self._loops(first, k.smaller(first + length, row.last), block, bool(is_wide))
                for total, part in zip(totals, block, strict=True):
                    total.take(part.state)
        else:
            self._loops(row.first, row.last, totals, bool(is_wide))
        for (reducer, _, register, number), total in zip(self.totals, totals, strict=True):
            (result,) = reducer.fold(k, total.state)
            if register is not None:
                row.scalars[register] = result
            elif number is not None:
                write, is_first = row.recipe.writes[number], row.is_first[number]
                put(k, write, row.cursors[write.place].start, Span(0, 1), result, is_first)

    def _accumulators(self, lanes: int) -> list[Accumulator]:
        return [
            Accumulator(self.k, each.reducer, each.reducer.empty(self.k, lanes))
            for each in self.totals
        ]

    def _uniform(self, lanes: int) -> dict[int, Any]:
        scalars = self.row.scalars
        return {at: splat(self.k, scalars[at], lanes) for at in self.inputs if at in scalars}

    def _loops(self, first: Value, last: Value, totals: list[Accumulator], is_wide: bool) -> None:
        k, lanes = self.k, self.lanes
        if is_wide:
            wide = lanes * WIDE
            rest = last - ((last - first) & (wide - 1))
            several, uniform = self._accumulators(wide), self._uniform(wide)
            for column in k.plain_range(first, rest, wide):
                vectors = uniform | self._read_whole(column, wide, {})
                self._compute(vectors, column, last, wide)
                self._write_vectors(vectors, Span(column, wide), several)
            for (reducer, *_), total, part in zip(self.totals, totals, several, strict=True):
                total.take(reducer.fold(k, part.state, lanes))
            first = rest
        uniform = self._uniform(lanes)
        if self.tests and self.work <= _MOST_REPEATED:
            self._loops_between_borders(first, last, uniform, totals)
            return
        for column in k.plain_range(first, last, lanes):
            if self.work >= _PREFETCHED_FROM:
                self._prefetch(column)
            self._finish(uniform | self._read(column, last), column, last, totals)

    def _loops_between_borders(
        self, first: Value, last: Value, uniform: dict[int, Any], totals: list[Accumulator]
    ) -> None:
        """A short stencil is emitted twice, so that its interior is a loop with no branch."""
        k, lanes, at = self.k, self.lanes, self.k.variable(first)
        with k.repeat_while(lambda: at.value < last):
            start = at.value
            tests, limit = self._look_ahead(start, last)
            stop = start + ((limit - start) & -lanes)
            masks = uniform | {at: k.splat(test, lanes) for at, test in tests.items()}
            for column in k.plain_range(start, stop, lanes):
                vectors = masks | self._read_whole(column, lanes, tests)
                self._finish(vectors, column, None, totals)
            at.value = stop
            with k.when(stop < limit):
                border = self._read_border(stop, last, self._test_lanes(stop, last))
                self._finish(uniform | border, stop, last, totals)
                at.value = stop + lanes

    def _finish(
        self, vectors: dict[int, Any], column: Value, last: Value | None, totals: list[Accumulator]
    ) -> None:
        """All but the adjacent reads of one vector. Without `last` it is known to be whole."""
        k, lanes = self.k, self.lanes
        end = column + lanes if last is None else last
        self._read_scattered(self.scattered, column, end, vectors)
        self._compute(vectors, column, end, lanes)
        if self.vector_writes or totals:
            spans = (
                [Span(column, lanes)] if last is None else whole_or_masked(k, column, last, lanes)
            )
            for span in spans:
                self._write_vectors(vectors, span, totals)
        if self.lane_writes:
            self._write_lanes(vectors, column, end)

    def _prefetch(self, column: Value) -> None:
        places = [self.values[at].place for at in self.adjacent]
        if not self.row.style.streams:
            places += [self.row.recipe.writes[at].place for at in self.vector_writes]
        for place in places:
            recipe, start = self.row.recipe.places[place], self.row.cursors[place].start
            if recipe.step == 1 and not recipe.terms:
                prefetch_ahead(start + column)

    def _columns(self, column: Value, last: Value) -> list[Value]:
        """The column of each lane. Lanes past the end repeat the last, and so read no further."""
        k, final = self.k, last - 1
        return [column, *(k.smaller(column + lane, final) for lane in range(1, self.lanes))]

    def _read(self, column: Value, last: Value) -> dict[int, Any]:
        """The tests and the reads of one vector."""
        k, lanes, values = self.k, self.lanes, self.values
        # LLVM packs a mask that crosses blocks, so tests cross as integers.
        signs = int32 if 4 * lanes == k.target.vector_bytes else int64
        found = {at: Carried(k, k.constant(0, signs, lanes)) for at in self.tests}
        found |= {at: Carried(k, zero(k, values[at].dtype, lanes)) for at in self.adjacent}
        limit = last
        if self.tests:
            with k.when(column + lanes > self._limit.value):
                outcomes, self._limit.value = self._look_ahead(column, last)
                for at, outcome in outcomes.items():
                    self._outcomes[at].value = outcome
            limit = self._limit.value
        for is_inside in k.either(column + lanes <= limit) if found else ():
            if is_inside:
                tests = {at: outcome.value for at, outcome in self._outcomes.items()}
                own = self._read_whole(column, lanes, tests)
            else:
                tests = self._test_lanes(column, last)
                own = self._read_border(column, last, tests)
            for at, variable in found.items():
                variable.value = -tests[at].to(signs) if at in tests else own[at]
        return {at: x.value < 0 if at in self.tests else x.value for at, x in found.items()}

    def _look_ahead(self, column: Value, last: Value) -> tuple[dict[int, Value], Value]:
        """The outcome of each test at `column`, and the first column where one changes."""
        k, limit, outcomes = self.k, last, dict[int, Value]()
        for at in self.tests:
            cursor = self.row.cursors[self.values[at].place].knowing(outcomes)
            number, step = cursor.at(column), k.index(cursor.step)
            outcomes[at] = number < 0
            distance = k.select(outcomes[at], -1 - number, number)
            if not isinstance(cursor.step, int):
                distance = distance // k.larger(step, -step)
            changes = k.select(outcomes[at], step > 0, step < 0)
            limit = k.select(changes, k.smaller(limit, column + distance + 1), limit)
        return outcomes, limit

    def _test_lanes(self, column: Value, last: Value) -> dict[int, Value]:
        k, tests = self.k, dict[int, Value]()
        columns = k.smaller(k.vector(range(self.lanes), int64) + column, last - 1)
        for at in self.tests:
            tests[at] = self.row.cursors[self.values[at].place].knowing(tests).at(columns) < 0
        return {at: k.splat(test, self.lanes) for at, test in tests.items()}

    def _read_whole(self, column: Value, lanes: int, tests: Mapping[int, Value]) -> dict[int, Any]:
        k, found = self.k, {}
        for at in self.adjacent:
            read = self.values[at]
            cursor = self.row.cursors[read.place].knowing(tests)
            lowest = cursor.at(column) + (1 - lanes if cursor.has_step(-1) else 0)
            address = gated(k, cursor, lowest, self.row.zeros) + read.delta
            if cursor.has_step(0):
                found[at] = splat(k, address.load(), lanes)
            else:
                found[at] = shuffled(k, address.load(lanes), range(lanes)[:: cursor.step])
        return found

    def _read_border(self, column: Value, last: Value, tests: dict[int, Value]) -> dict[int, Any]:
        k, found = self.k, dict[int, Any](tests)
        within = k.first_lanes(k.smaller(last - column, self.lanes), self.lanes)
        for at in self.adjacent:
            read = self.values[at]
            cursor = self.row.cursors[read.place]
            if cursor.has_step(1) and not cursor.pending:
                gate = cursor.knowing(tests).gate
                mask = within if gate is None else within & gate
                found[at] = (cursor.start + read.delta)[Span(column, self.lanes, mask)]
        self._read_scattered([at for at in self.adjacent if at not in found], column, last, found)
        return found

    def _read_scattered(
        self, registers: Iterable[int], column: Value, last: Value, vectors: dict[int, Any]
    ) -> None:
        """Adds to `vectors`. An index is read before the place that it leads to."""
        by_place = defaultdict(list)
        for at in registers:
            by_place[self.values[at].place].append(at)
        columns = self._columns(column, last) if by_place else []
        for place, own in by_place.items():
            reads, cursor = [self.values[at] for at in own], self.row.cursors[place]
            found = read_lanes(self.k, cursor, reads, columns, vectors, self.row.zeros)
            vectors.update(zip(own, found, strict=True))

    def _compute(self, vectors: dict[int, Any], column: Value, last: Value, lanes: int) -> None:
        k, row, span = self.k, self.row, Span(column, lanes)
        vectors |= {at: row.kept[at][span] for at in self.inputs if at in row.kept}
        waiting: dict[int, Instruction] = {}
        for at in self.others:
            value = self.values[at]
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
                vectors[at] = check_index(
                    k, vectors[value.operands[0]], row.cursors[value.place].start, mask
                )
            else:
                vectors[at] = self._run_along(at, vectors[value.operands[0]])
        formulas.run(k, waiting, vectors)
        for at, room in self.saved.items():
            room[span] = vectors[at]

    def _run_along(self, register: int, vector: Any) -> Any:
        """A running fold goes lane by lane in double precision: in order, it never steps back."""
        k, (reducer, carry) = self.k, self._carries[register]
        wide, total, lanes = cast(k, vector, reducer.dtype), carry.value, []
        for lane in range(self.lanes):
            total = reducer.combine(k, total, shuffled(k, wide, [lane]))
            lanes.append(total)
        carry.value = total
        return cast(k, from_lanes(k, lanes), self.values[register].dtype)

    def _write_vectors(
        self, vectors: Mapping[int, Any], span: Span, totals: list[Accumulator]
    ) -> None:
        k, row = self.k, self.row
        for (reducer, value, *_), total in zip(self.totals, totals, strict=True):
            total.take(reducer.of(k, vectors[value], row.first, span.mask))
        for at in self.vector_writes:
            write = row.recipe.writes[at]
            start, vector = row.cursors[write.place].start, vectors[write.value]
            if not row.style.streams or span.mask is not None:
                put(k, write, start, span, vector, row.is_first[at])
                continue
            address = start + span.start + write.delta
            for is_aligned in k.either(address.address() & (LINE_BYTES - 1) == 0):
                if is_aligned:
                    address.stream(vector)
                else:
                    address.store(vector, span.lanes)

    def _write_lanes(self, vectors: Mapping[int, Any], column: Value, last: Value) -> None:
        """Writes one lane after the other, which is the order that a scatter promises."""
        k, row = self.k, self.row
        writes = {at: row.recipe.writes[at] for at in self.lane_writes}
        needed = {
            x for each in writes.values() for x in (each.value, *row.cursors[each.place].needs)
        }
        slots = {}
        for at in sorted(needed):
            slots[at] = (k.workspace + LANE_BYTES * (at + 1)).cast(working(self.values[at].dtype))
            slots[at].store(vectors[at], self.lanes)
        for lane in k.plain_range(k.smaller(last - column, self.lanes)):
            scalars = {at: slot[lane] for at, slot in slots.items()}
            addresses = {
                place: row.cursors[place].knowing(scalars).at(column + lane)
                for place in dict.fromkeys(each.place for each in writes.values())
            }
            for at, write in writes.items():
                put(
                    k,
                    write,
                    addresses[write.place],
                    Span(0, 1),
                    scalars[write.value],
                    row.is_first[at],
                )
