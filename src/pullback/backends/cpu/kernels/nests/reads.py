"""The tests and the reads of one vector in a pass over a row.

A *whole* vector lies inside the row, and no test changes within it. Any other is at a *border*.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pullback.backends.cpu.kernels.nests.places import (
    MOST_INTERLEAVED,
    Cursor,
    Row,
    from_lanes,
    gated,
    select,
    shuffled,
    splat,
)
from pullback.backends.cpu.kernels.strided import Carried, zero
from pullback.codegen.language import Pointer, Span, Value
from pullback.codegen.recipes import Count, Read
from pullback.ir.dtypes import int32, int64

_MOST_JUMPS = 2
"""Each test that moves a read doubles its masked loads at a border. With more, lanes are read."""


class Reads:
    """Those among the registers `needed`."""

    def __init__(self, row: Row, needed: Iterable[int]) -> None:
        self.k, self.row, self.lanes = row.k, row, row.style.lanes
        self.tests: dict[int, Cursor] = {}
        self.adjacent: dict[int, dict[int, Read]] = defaultdict(dict)
        """By place and register, the reads that are one load for a whole vector."""
        self.scattered: dict[int, dict[int, Read]] = defaultdict(dict)
        """Likewise, those that go lane by lane. An index comes before the place it leads to."""
        self.registers = set[int]()
        for at in needed:
            value = row.recipe.values[at]
            if isinstance(value, Count) and value.is_test:
                self.tests[at] = row.cursors[value.place]
            elif isinstance(value, Read):
                cursor = row.cursors[value.place]
                is_near = any(map(cursor.has_step, range(-1, MOST_INTERLEAVED + 1)))
                is_adjacent = is_near and self.tests.keys() >= set(cursor.needs)
                (self.adjacent if is_adjacent else self.scattered)[value.place][at] = value
            else:
                continue
            self.registers.add(at)
        self._limit = self.k.variable(row.first)
        self._outcomes = {at: self.k.variable(row.first < 0) for at in self.tests}

    def look_ahead(self, column: Value, last: Value) -> tuple[dict[int, Value], Value]:
        """The outcome of each test at `column`, and the first column where one changes."""
        k, limit, outcomes = self.k, last, dict[int, Value]()
        for at, test in self.tests.items():
            cursor = test.knowing(outcomes)
            number, step = cursor.at(column), k.index(cursor.step)
            outcomes[at] = number < 0
            distance = k.select(outcomes[at], -1 - number, number)
            if not isinstance(cursor.step, int):
                distance = distance // k.larger(step, -step)
            changes = k.select(outcomes[at], step > 0, step < 0)
            limit = k.select(changes, k.smaller(limit, column + distance + 1), limit)
        return outcomes, limit

    def whole(self, column: Value, lanes: int, tests: Mapping[int, Value]) -> dict[int, Any]:
        """The adjacent reads of a whole vector, given the outcomes of the tests."""
        k, found = self.k, dict[int, Any]()
        for place, reads in self.adjacent.items():
            cursor = self.row.cursors[place].knowing(tests)
            assert isinstance(cursor.step, int)
            offsets = [lane * cursor.step for lane in range(lanes)]
            deltas = [read.delta for read in reads.values()]
            lowest, highest = min(offsets) + min(deltas), max(offsets) + max(deltas)
            address = gated(k, cursor, cursor.at(column), self.row.zeros)
            if not cursor.step:
                found |= {at: splat(k, address[read.delta], lanes) for at, read in reads.items()}
                continue
            run = (address + lowest).load(highest - lowest + 1)
            for at, read in reads.items():
                found[at] = shuffled(k, run, [each + read.delta - lowest for each in offsets])
        return found

    def border(self, column: Value, last: Value) -> dict[int, Any]:
        """The tests and the adjacent reads of any vector."""
        k, lanes, found = self.k, self.lanes, dict[int, Any]()
        columns = k.smaller(k.vector(range(lanes), int64) + column, last - 1)
        for at, test in self.tests.items():
            found[at] = k.splat(test.knowing(found).at(columns) < 0, lanes)
        within, others = k.first_lanes(k.smaller(last - column, lanes), lanes), {}
        for place, reads in self.adjacent.items():
            cursor = self.row.cursors[place]
            if cursor.has_step(1) and len(cursor.pending) <= _MOST_JUMPS:
                gate = cursor._replace(pending=()).knowing(found).gate
                span = Span(column, lanes, within if gate is None else within & gate)
                jumps = [(found[test], distance) for test, distance in cursor.pending]
                for at, read in reads.items():
                    found[at] = self._across(jumps, cursor.start + read.delta, span)
            else:
                others[place] = reads
        self.lane_by_lane(others, column, last, found)
        return found

    def _across(self, jumps: Sequence[tuple[Value, Value]], start: Pointer, span: Span) -> Any:
        """A vector whose lanes lie a distance further wherever its test holds, as in a roll."""
        if not jumps:
            return start[span]
        (test, distance), *others = jumps
        assert span.mask is not None
        far = self._across(others, start + distance, Span(span.start, span.lanes, span.mask & test))
        near = self._across(others, start, Span(span.start, span.lanes, span.mask & ~test))
        return select(self.k, test, far, near)

    def either(self, column: Value, last: Value) -> dict[int, Any]:
        """`border`, by way of `whole` where it can. Columns must come in rising order."""
        k, lanes, limit = self.k, self.lanes, last
        # LLVM packs a mask that crosses blocks, so tests cross as integers.
        signs = int32 if 4 * lanes == k.target.vector_bytes else int64
        found = {at: Carried(k, k.constant(0, signs, lanes)) for at in self.tests}
        for reads in self.adjacent.values():
            found |= {at: Carried(k, zero(k, read.dtype, lanes)) for at, read in reads.items()}
        if self.tests:
            with k.when(column + lanes > self._limit.value):
                outcomes, self._limit.value = self.look_ahead(column, last)
                for at, outcome in outcomes.items():
                    self._outcomes[at].value = outcome
            limit = self._limit.value
        for is_whole in k.either(column <= limit - lanes) if found else ():
            if is_whole:
                tests = {at: outcome.value for at, outcome in self._outcomes.items()}
                own = tests | self.whole(column, lanes, tests)
            else:
                own = self.border(column, last)
            for at, variable in found.items():
                variable.value = -own[at].to(signs) if at in self.tests else own[at]
        return {at: x.value < 0 if at in self.tests else x.value for at, x in found.items()}

    def lane_by_lane(
        self, places: Mapping[int, Mapping[int, Read]], column: Value, last: Value,
        vectors: dict[int, Any],
    ) -> None:  # fmt: skip
        """Adds these reads to `vectors`. Lanes past the end repeat the last, so they are safe."""
        k = self.k
        columns: Sequence[Value] = ()
        for place, reads in places.items():
            cursor, addresses = self.row.cursors[place], []
            columns = columns or [k.smaller(column + lane, last - 1) for lane in range(self.lanes)]
            for lane, at in enumerate(columns):
                own = cursor.knowing({x: k.lane(vectors[x], lane) for x in cursor.needs})
                addresses.append(gated(k, own, own.at(at), self.row.zeros))
            for register, read in reads.items():
                vectors[register] = from_lanes(k, (address[read.delta] for address in addresses))
