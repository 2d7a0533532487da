"""The register tile: a few rows by a few vectors of a product, summed without leaving registers.

Each step along the depth loads one row of the right operand as vectors, and multiplies it by one
broadcast element for each row of the left. So the left operand may have any strides, and only the
right one needs contiguous rows. Rows past the end repeat the last row, which needs no branch.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pullback.backends.cpu.kernels.strided import clamped
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.dtypes import DType, int32, uint8, uint32

PAIR = uint32
"""As an operand's dtype: two bfloat16, which are neighbours along the depth."""


class Tile(NamedTuple):
    rows: int
    vectors: int
    steps: int = 1
    """How many steps along the depth one turn of the loop takes. More run faster and compile
    slower: each load then strides further, and so the processor prefetches further ahead."""


class Panels(NamedTuple):
    """Where an operand's elements are. A panel is one tile's rows (left) or columns (right)."""

    across: int
    """The stride between the rows or columns of a panel."""
    along: int
    """The stride along the depth."""
    between: int
    """The stride from one panel to the next."""


class Sums:
    """A tile's accumulators, starting from zero."""

    def __init__(self, k: Builder, tile: Tile, dtype: DType, lanes: int) -> None:
        self._k, self._lanes, self._steps = k, lanes, tile.steps
        self._width = tile.vectors * lanes
        self._spans = [Span(first, lanes) for first in range(0, self._width, lanes)]
        zero = k.constant(0, dtype, lanes)
        self.rows = [[k.variable(zero) for _ in self._spans] for _ in range(tile.rows)]

    def add_products(
        self, left: Sequence[Pointer], left_step: Value | int, right: Pointer,
        right_step: Value | int, depth: Value, skipped_bytes: Value | int = 0, *,
        columns: Value | None = None, after_step: Callable[[int, Pointer], None] | None = None,
    ) -> None:  # fmt: skip
        """Adds `left[row][p * left_step] * right[p * right_step + column]` for `p < depth`.

        The left rows start `skipped_bytes` further on. If `columns` is given, the right rows end
        there, within the last vector. `after_step` gets a step's place in its turn, and its row.
        """
        k, spans = self._k, self._spans
        if columns is not None:
            spans = ending_at(k, columns, len(spans), self._lanes)
        # Addresses advance in bytes, so that a step takes two additions and nothing else.
        offset, address = k.variable(skipped_bytes), k.variable(right.address())
        left_bytes = left_step * left[0].dtype.itemsize
        right_bytes = right_step * right.dtype.itemsize
        remaining = k.variable(k.larger(depth, 0))
        add = k.add_pair_products if right.dtype == PAIR else k.fma
        for step in k.unrolled_while(lambda: remaining.value != 0, self._steps):
            line = k.pointer(address.value, right.dtype)
            vectors = [line[span] for span in spans]
            for source, sums in zip(left, self.rows, strict=True):
                place = (source.cast(uint8) + offset.value).cast(source.dtype)
                factor = k.splat(place[0], self._lanes)
                for vector, total in zip(vectors, sums, strict=True):
                    total.value = add(factor, vector, total.value)
            if after_step is not None:
                after_step(step, line)
            offset.value = k.opaque(offset.value + left_bytes)
            address.value = k.opaque(address.value + right_bytes)
            remaining.value = k.opaque(remaining.value - 1)

    def store(
        self, out: Pointer, stride: Value, rows: Value, columns: Value, accumulate: Value,
        skip: Value | int = 0,
    ) -> None:  # fmt: skip
        """Writes the sums, or adds them to what is there, up to `rows` by `columns` of them.

        If there are fewer columns than the tile's, they begin at its `skip`-th. The sums of rows
        past the end must repeat the last row's.
        """
        k = self._k
        lines = [out + (at * stride - skip) for at in clamped(k, len(self.rows), rows)]
        if k.target.name == "avx512":  # Its masks cost next to nothing.
            self._write(lines, self._masked(columns, skip), accumulate)
            return
        for is_whole in k.either(columns >= self._width):
            self._write(lines, self._spans if is_whole else self._masked(columns, skip), accumulate)

    def _masked(self, columns: Value, skip: Value | int) -> list[Span]:
        k, lanes = self._k, self._lanes
        numbers = k.vector(range(lanes), int32) - k.index(skip).to(int32)
        count = k.smaller(columns, self._width).to(uint32)
        return [
            Span(first, lanes, (numbers + first).bits_as(uint32) < count)
            for first in range(0, self._width, lanes)
        ]

    def _write(self, lines: Sequence[Pointer], spans: Sequence[Span], accumulate: Value) -> None:
        places = [
            (line, span, total)
            for line, sums in zip(lines, self.rows, strict=True)
            for span, total in zip(spans, sums, strict=True)
        ]
        with self._k.when(accumulate):
            for line, span, total in places:
                total.value += line[span]
        for line, span, total in places:
            line[span] = total.value


def ending_at(k: Builder, columns: Value, vectors: int, lanes: int) -> list[Span]:
    """The vectors of a row whose last column lies in the last of them."""
    last = (vectors - 1) * lanes
    whole = [Span(first, lanes) for first in range(0, last, lanes)]
    return [*whole, Span(last, lanes, k.first_lanes(columns - last, lanes))]


def lanes_to_hold(columns: int, lanes: int) -> int:
    """A short vector if that holds all columns: a masked one touches every line under it."""
    return min(lanes, max(1 << (columns - 1).bit_length(), 4))


def panels_across(
    k: Builder, right: Pointer, between: Value, columns: Value, width: int, is_padded: Value
) -> Iterator[tuple[Value, Pointer, Value]]:
    """Loops over the right panels: the first column, its address, and how far it moved back."""
    offset = k.variable(0)
    for column in k.plain_range(0, columns, width):
        back = k.select(is_padded != 0, 0, k.larger(column + width - columns, 0))
        yield column, right + (offset.value - back), back
        offset.value = k.opaque(offset.value + between)
