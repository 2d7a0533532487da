"""The inner loops of the products with a dense matrix: one sweep over a pattern's entries.

Each entry (i, j) fetches row j of the dense matrix, and that fetch is what takes the time. So one
sweep can use the row twice: to add it, scaled by the entry's value, to row i of a product, and to
take its dot product with row i of another matrix. Those are the two gradients of a product.

Columns are taken a *panel* at a time, as many as let row i stay in registers. Complex numbers stay
interleaved: the products with a value's two parts are summed apart, and meet once for each row.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from pullback.backends.cpu.kernels.sparse.shares import Part, clamped
from pullback.codegen.language import Builder, Pointer, Span, Value, Variable
from pullback.codegen.targets import LINE_BYTES, Target
from pullback.ir.dtypes import COMPLEX, DType, real_part, working

Matrix: TypeAlias = tuple[Pointer, Value]
"""The first element, and the distance between rows. Each row is contiguous."""

_ENTRIES_PER_SEGMENT = 1024
"""A longer row is summed a segment at a time, to keep the rounding error from growing with it."""


class Layout(NamedTuple):
    """What a sweep is specialised on. Widths count real numbers: two for a complex one."""

    panel: int
    """The width of the whole panels, or 0 if there are none."""
    rest: int
    """The width of the narrower panel at the end, or 0."""
    ahead: int
    """How many entries ahead to prefetch, or 0."""
    is_packed: bool = False
    """Whether the dense rows are `rest` apart, a power of two, so that a shift finds each."""


def reals_in(dtype: DType) -> int:
    return 2 if dtype in COMPLEX else 1


def panel_width(target: Target, dtype: DType) -> int:
    return target.registers // (4 * reals_in(dtype)) * target.lanes(dtype)


def _mask(k: Builder, count: int, lanes: int) -> Value | None:
    return k.first_lanes(count, lanes) if count < lanes else None


class _Panel:
    """The same few columns of each dense matrix, as vectors of real numbers."""

    def __init__(self, k: Builder, dtype: DType, first: Value, width: int) -> None:
        self.k, self.first, self.width, self.reals = k, first, width, reals_in(dtype)
        self.lanes = lanes = min(k.target.lanes(dtype), 1 << (width - 1).bit_length())
        self.zero = k.constant(0, real_part(working(dtype)), lanes)
        self.spans = [Span(at, lanes, _mask(k, width - at, lanes)) for at in range(0, width, lanes)]
        self.ways = 2 if len(self.spans) * self.reals == 1 else 1
        """How many sums the entries take turns in: a lone one would wait for each addition."""

    def start_of(self, matrix: Matrix, row: Value) -> Pointer:
        array, stride = matrix
        return (array + row * stride).cast(real_part(array.dtype)) + self.first

    def load(self, matrix: Matrix, row: Value) -> list[Value]:
        k, start = self.k, self.start_of(matrix, row)
        # A masked load fetches every cache line under it, so the last is no wider than it must be.
        rest = self.width - self.lanes * (len(self.spans) - 1)
        lanes = 1 << (rest - 1).bit_length()
        last = start[Span(self.width - rest, lanes, _mask(k, rest, lanes))]
        padding = k.constant(0, last.dtype, lanes)
        widened = k.shuffle(last, padding, [min(lane, lanes) for lane in range(self.lanes)])
        return [*(start[span] for span in self.spans[:-1]), widened]

    def prefetch(self, matrix: Matrix, row: Value) -> None:
        start = self.start_of(matrix, row)
        per_line = LINE_BYTES // start.dtype.itemsize
        may_straddle = self.width % per_line and per_line % self.width
        for at in [*range(0, self.width, per_line), *[self.width - 1] * bool(may_straddle)]:
            (start + at).prefetch()

    def zeros(self) -> list[Variable]:
        return [self.k.variable(self.zero) for _ in self.spans]

    def times_i(self, pairs: Value) -> Value:
        picks = [lane - 1 if lane % 2 else self.lanes + lane + 1 for lane in range(self.lanes)]
        return self.k.shuffle(pairs, -pairs, picks)


class _Sums:
    """Row i of a product: the sum of the fetched rows, each times its entry's value."""

    def __init__(self, panel: _Panel, values: Pointer) -> None:
        self._panel, self._values = panel, values.cast(real_part(values.dtype))
        self._totals = panel.zeros()

    def segments(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        panel = self._panel
        for first in panel.k.range(start, stop, _ENTRIES_PER_SEGMENT):
            self._by_way = [[panel.zeros() for _ in range(panel.reals)] for _ in range(panel.ways)]
            yield first, panel.k.smaller(first + _ENTRIES_PER_SEGMENT, stop)
            for by_part in self._by_way:
                for total, real, *imaginary in zip(self._totals, *by_part, strict=True):
                    total.value += sum((panel.times_i(x.value) for x in imaginary), real.value)

    def include(self, entry: Value, way: int, fetched: list[Value]) -> None:
        k = self._panel.k
        for part, sums in enumerate(self._by_way[way]):
            factor = k.splat(self._values[entry * self._panel.reals + part], self._panel.lanes)
            for total, vector in zip(sums, fetched, strict=True):
                total.value = k.fma(factor, vector, total.value)

    def store(self, matrix: Matrix, row: Value) -> None:
        start = self._panel.start_of(matrix, row)
        for span, total in zip(self._panel.spans, self._totals, strict=True):
            start[span] = total.value


class _Dots:
    """For each entry, the conjugate of row i of `own` times the fetched row."""

    def __init__(self, panel: _Panel, own: list[Value], dots: Pointer, *, adds: bool) -> None:
        self._panel, self._dots, self._adds = panel, dots.cast(real_part(dots.dtype)), adds
        self._factors = [own]
        if panel.reals == 2:
            self._factors.append([panel.times_i(vector) for vector in own])

    def include(self, entry: Value, way: int, fetched: list[Value]) -> None:
        panel, k = self._panel, self._panel.k
        total, *imaginary = (self._lane_products(factors, fetched) for factors in self._factors)
        if imaginary:
            # Real parts go to the even lanes and imaginary ones to the odd, to be folded together.
            evens = [lane - 1 + panel.lanes if lane % 2 else lane for lane in range(panel.lanes)]
            odds = [pick + 1 for pick in evens]
            total = k.shuffle(total, imaginary[0], evens) + k.shuffle(total, imaginary[0], odds)
        while (half := total.lanes // 2) >= panel.reals:
            low, high = (k.shuffle(total, total, range(at, at + half)) for at in (0, half))
            total = low + high
        place = Span(entry * panel.reals, panel.reals)
        if self._adds:
            total += k.select(panel.first > 0, self._dots[place], 0)
        self._dots[place] = total

    def _lane_products(self, factors: list[Value], fetched: list[Value]) -> Value:
        total = factors[0] * fetched[0]
        for factor, vector in zip(factors[1:], fetched[1:], strict=True):
            total = self._panel.k.fma(factor, vector, total)
        return total


def sweep(
    k: Builder,
    out: Pointer | None,
    part: Part,
    pattern: tuple[Pointer, Pointer, Value, Value],
    dense: Matrix,
    width: Value,
    values: Pointer | None,
    sampled: tuple[Matrix, Pointer] | None,
    *,
    layout: Layout,
) -> None:
    """Writes a part's rows of the product to `out` if there are `values`, and its dot products if
    there is `sampled`: the other matrix, and where they go."""
    indptr, indices, highest_entry, highest_column = pattern
    if layout.is_packed:
        width = k.index(layout.rest // reals_in(dense[0].dtype))
        dense = dense[0], width
    for panel in _panels(k, dense[0].dtype, width, layout):
        for row, start, stop in part.rows(k, indptr):
            sums = None if values is None else _Sums(panel, values)
            uses: list[_Sums | _Dots] = [] if sums is None else [sums]
            if sampled is not None:
                own, dots = sampled
                uses.append(_Dots(panel, panel.load(own, row), dots, adds=layout.panel > 0))
            for segment in [(start, stop)] if sums is None else sums.segments(start, stop):
                for way, entry in _entries(k, *segment, panel.ways):
                    if layout.ahead:
                        later = indices[k.smaller(entry + layout.ahead, highest_entry)]
                        panel.prefetch(dense, k.index(later))
                    fetched = panel.load(dense, clamped(k, indices[entry], highest_column))
                    for use in uses:
                        use.include(entry, way, fetched)
            if sums is not None and out is not None:
                sums.store((out, width), row - part.first_row)


def _entries(k: Builder, start: Value, stop: Value, ways: int) -> Iterator[tuple[int, Value]]:
    entry = k.variable(start)
    for way in k.unrolled_while(lambda: entry.value < stop, ways):
        yield way, entry.value
        entry.value = k.opaque(entry.value + 1)


def _panels(k: Builder, dtype: DType, width: Value, layout: Layout) -> Iterator[_Panel]:
    whole = width * reals_in(dtype) - layout.rest if layout.panel else k.index(0)
    if layout.panel:
        for first in k.range(0, whole, layout.panel):
            yield _Panel(k, dtype, first, layout.panel)
    if layout.rest:
        yield _Panel(k, dtype, whole, layout.rest)
