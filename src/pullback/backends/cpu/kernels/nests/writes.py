"""What a pass over a row does with each vector: it reduces it, or it stores it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pullback.backends.cpu.kernels.nests.places import (
    LANE_BYTES,
    MOST_INTERLEAVED,
    Row,
    put,
    shuffled,
)
from pullback.backends.cpu.kernels.reduce_kinds import Accumulator, Reducer
from pullback.codegen.language import Span, Value
from pullback.codegen.recipes import Write
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.dtypes import COMPLEX, int32, working
from pullback.ir.nest import Fold


class _Total(NamedTuple):
    """A reduction of register `value` along the row: for a fold's register, or else for a write."""

    reducer: Reducer
    value: int
    register: int | None
    write: int | None


class Writes:
    """The folds in the registers `folds`, and the writes with these numbers."""

    def __init__(self, row: Row, folds: Iterable[int], writes: Iterable[int]) -> None:
        self.k, self.row, self.totals = row.k, row, list[_Total]()
        for at in folds:
            fold = row.recipe.values[at]
            assert isinstance(fold, Fold)
            self.totals.append(_Total(Reducer(fold.kind, fold.dtype), fold.operands[0], at, None))
        self.roots = [total.value for total in self.totals]
        """The registers that all of it takes."""
        self.adjacent: dict[int, Write] = {}
        apart: dict[int, dict[int, Write]] = defaultdict(dict)
        for at in writes:
            write = row.recipe.writes[at]
            cursor = row.cursors[write.place]
            self.roots += [write.value, *cursor.needs]
            if write.combine and cursor.has_step(0) and not cursor.needs:
                reducer = Reducer(write.combine, working(write.dtype))
                self.totals.append(_Total(reducer, write.value, None, at))
            elif cursor.has_step(1) and not cursor.needs:
                self.adjacent[at] = write
            else:
                apart[write.place][at] = write
        self.interleaved = [own for place, own in apart.items() if self._fill_run(place, own)]
        """The writes of an unrolled axis that together fill a run of memory."""
        self.spaced: dict[int, Write] = {}
        """Those of every other element, which are made under a mask."""
        self.scattered: dict[int, Write] = {}
        for place, own in apart.items():
            if own not in self.interleaved:
                cursor = row.cursors[place]
                is_spaced = cursor.has_step(2) and not cursor.needs
                (self.spaced if is_spaced else self.scattered).update(own)

    def _fill_run(self, place: int, writes: Mapping[int, Write]) -> bool:
        cursor, count = self.row.cursors[place], len(writes)
        is_plain = not any(each.combine or each.dtype in COMPLEX for each in writes.values())
        is_run = [each.delta for each in writes.values()] == list(range(count))
        return (
            is_plain
            and is_run
            and count <= MOST_INTERLEAVED
            and cursor.has_step(count)
            and not cursor.needs
        )

    def accumulators(self, lanes: int) -> list[Accumulator]:
        k = self.k
        return [Accumulator(k, each.reducer, each.reducer.empty(k, lanes)) for each in self.totals]

    def merge(self, totals: Sequence[Accumulator], parts: Sequence[Accumulator]) -> None:
        for (reducer, *_), total, part in zip(self.totals, totals, parts, strict=True):
            total.take(reducer.fold(self.k, part.state, self.row.style.lanes))

    def conclude(self, totals: Sequence[Accumulator]) -> None:
        """At the end of the row."""
        k, row = self.k, self.row
        for (reducer, _, register, number), total in zip(self.totals, totals, strict=True):
            (result,) = reducer.fold(k, total.state)
            if register is not None:
                row.scalars[register] = result
            elif number is not None:
                write, is_first = row.recipe.writes[number], row.is_first[number]
                put(k, write, row.cursors[write.place].start, Span(0, 1), result, is_first)

    def take(
        self, vectors: Mapping[int, Any], span: Span, last: Value, totals: Sequence[Accumulator]
    ) -> None:
        """All but the scattered writes."""
        k, row = self.k, self.row
        for (reducer, value, *_), total in zip(self.totals, totals, strict=True):
            total.take(reducer.of(k, vectors[value], row.first, span.mask))
        for at, write in self.adjacent.items():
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
        column = k.index(span.start)
        for at, write in self.spaced.items():
            self._put_spaced(at, write, vectors[write.value], span)
        if span.mask is not None:
            tail = {at: write for own in self.interleaved for at, write in own.items()}
            self.lane_by_lane(tail, vectors, column, last)
            return
        for own in self.interleaved:
            first, count = next(iter(own.values())), len(own)
            parts = [vectors[write.value] for write in own.values()]
            joined = k.join([*parts, *parts][: 2 if count == 2 else 4])
            picks = [
                part * span.lanes + lane for lane in range(span.lanes) for part in range(count)
            ]
            row.cursors[first.place].at(column).store(k.shuffle(joined, joined, picks), len(picks))

    def _put_spaced(self, number: int, write: Write, vector: Any, span: Span) -> None:
        k, row, lanes = self.k, self.row, 2 * span.lanes
        doubled = [lane // 2 for lane in range(lanes)]
        mask = k.vector(range(lanes), int32) & 1 == 0
        if span.mask is not None:
            mask &= shuffled(k, span.mask, doubled)
        address = row.cursors[write.place].at(k.index(span.start))
        spread = shuffled(k, vector, doubled)
        put(k, write, address, Span(0, lanes, mask), spread, row.is_first[number])

    def lane_by_lane(
        self, writes: Mapping[int, Write], vectors: Mapping[int, Any], column: Value, last: Value
    ) -> None:
        """Makes these writes one lane after the other, which is the order that a scatter keeps."""
        if not writes:
            return
        k, row, lanes, slots = self.k, self.row, self.row.style.lanes, {}
        for write in writes.values():
            for at in (write.value, *row.cursors[write.place].needs):
                if at not in slots:
                    dtype = working(row.recipe.values[at].dtype)
                    slots[at] = (k.workspace + LANE_BYTES * (at + 1)).cast(dtype)
                    slots[at].store(vectors[at], lanes)
        for lane in k.plain_range(k.smaller(last - column, lanes)):
            scalars = {at: slot[lane] for at, slot in slots.items()}
            addresses = {
                place: row.cursors[place].knowing(scalars).at(column + lane)
                for place in dict.fromkeys(write.place for write in writes.values())
            }
            for at, write in writes.items():
                value = scalars[write.value]
                put(k, write, addresses[write.place], Span(0, 1), value, row.is_first[at])
