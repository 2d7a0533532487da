"""The loops of a kernel that reduces each row of a matrix, and then goes over the row again.

Rows are taken a block at a time, few enough to stay in cache between the passes. A pass leaves one
vector of partial results for each row. These are folded together into one vector with a lane for
each row, so that the folding, and the square root or logarithm that follows, is paid once for a
block: that is what makes short rows as cheap as long ones.

The last vector of a ragged row steps back to end where the row does. So nothing is masked in
memory, which is slow on AVX2 and absent from NEON, unless the row is shorter than a vector.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.dtypes import DType, int32, int64, working
from pullback.ir.sizes import larger, smaller
from pullback.ir.views import View

Matrix: TypeAlias = tuple[Pointer, Value]
"""The first element, and the distance between rows. Each row is contiguous."""

_BLOCK_BYTES = 8 << 10
_STREAMED_BYTES = 12 << 20
_STREAMED_ROW_BYTES = 1 << 10
"""Amid this much traffic a result would leave the cache before it is read, so long rows skip it."""
_VECTORS_PER_SEGMENT = 256
"""A longer row is summed a segment at a time, to keep the rounding error from growing with it."""


class Layout(NamedTuple):
    """All that a kernel is specialised on. `narrow` is the width if that is under one vector."""

    dtype: DType
    lanes: int
    narrow: int | None
    is_ragged: bool
    is_segmented: bool
    is_streamed: bool


class Sizes(NamedTuple):
    """What a kernel learns at run time."""

    rows: int
    width: int
    per_chunk: int
    per_block: int

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.per_chunk)


def plan(
    program: CpuProgram, x: View, *, work: int, registers: int = 2, streams: int = 0
) -> tuple[Sizes, Layout]:
    """How to go over the last axis of `x`, for `work` on each element, up to `registers` wide.

    A kernel that can stream its result says how many arrays like `x` it reads or writes.
    """
    dtype, width = working(x.dtype), x.shape[-1]
    rows, block_lanes = x.size // width, program.target.lanes(dtype)
    lanes = block_lanes
    while lanes < registers * block_lanes and width >= lanes * (32 if width % (2 * lanes) else 8):
        lanes *= 2
    per_block = larger(smaller(_BLOCK_BYTES // (width * dtype.itemsize), block_lanes), 1)
    sizes = Sizes(rows, width, split(rows, width * work, per_block)[1], per_block)
    narrow = width if width < lanes else None
    is_segmented = width > lanes * _VECTORS_PER_SEGMENT
    is_streamed = (
        streams * x.size * x.dtype.itemsize >= _STREAMED_BYTES
        and width * x.dtype.itemsize >= _STREAMED_ROW_BYTES
    )
    return sizes, Layout(dtype, lanes, narrow, width % lanes != 0, is_segmented, is_streamed)


def as_matrix(program: CpuProgram, view: View) -> tuple[View, int]:
    """The kernel argument for the rows along the last axis, copied only if they are not evenly
    spaced and contiguous."""
    width = view.shape[-1]
    if width > 1 and view.strides[-1] != 1:
        view = program.contiguous(view)
    view = program.reshaped(view, (view.size // width, width))
    return view, view.strides[0]


class Columns(Span):
    """One vector of a row. Lanes outside `fresh` were visited before, or are past the row's end."""

    def __init__(
        self,
        start: Value | int,
        lanes: int,
        mask: Value | None = None,
        fresh: Value | None = None,
        is_streamed: bool = False,
    ) -> None:
        super().__init__(start, lanes, mask)
        self.fresh, self.is_streamed = fresh, is_streamed

    def update(self, old: Value, new: Value) -> Value:
        """`new` in the lanes that count, and `old` in the others."""
        return new if self.fresh is None else new.k.select(self.fresh, new, old)


class Block:
    """The rows from `first` that are worked on together. Its vectors have a lane for each row."""

    def __init__(self, k: Builder, first: Value, count: Value, width: Value, layout: Layout):
        self.k, self.first, self.count, self.width, self.layout = k, first, count, width, layout
        self.lanes = k.target.lanes(layout.dtype)
        self.present = k.first_lanes(count, self.lanes)
        self._free = k.workspace.cast(layout.dtype)

    def reserve(self, count: Value | int) -> Pointer:
        """Room in the workspace."""
        start, self._free = self._free, self._free + count
        return start

    def constant(self, number: Value | float) -> Value:
        if isinstance(number, Value):
            return self.k.splat(number.to(self.layout.dtype), self.lanes)
        return self.k.constant(number, self.layout.dtype, self.lanes)

    def by_row(self, values: Value) -> Pointer:
        """A vector of the block, as an array to index with a row's number."""
        array = self.reserve(self.lanes)
        array.store(values, self.lanes)
        return array

    def rows(self) -> Iterator[Value]:
        """A loop over the rows, numbered from 0."""
        return self.k.plain_range(self.count)

    def row(self, matrix: Matrix, number: Value) -> Pointer:
        return matrix[0] + (self.first + number) * matrix[1]

    def columns(self, target: Pointer | None = None) -> Iterator[Columns]:
        """A loop along one row. If the layout is streamed, it follows the lines of `target`."""
        if self.layout.is_streamed and target is not None:
            yield from self._lines(target)
            return
        yield from self._whole_vectors(0, self.width)
        yield from self._last_vector()

    def reducing(self, number: Value, *reductions: Reduction) -> Iterator[Columns]:
        """A loop along one row, whose body gives each vector's share to the `reductions`."""
        k, segment = self.k, self.layout.lanes * _VECTORS_PER_SEGMENT
        for reduction in reductions:
            reduction.restart()
        if self.layout.is_segmented:
            earlier = [k.variable(reduction.partial.value) for reduction in reductions]
            for start in k.plain_range(0, self.width, segment):
                yield from self._whole_vectors(start, k.smaller(start + segment, self.width))
                for total, reduction in zip(earlier, reductions, strict=True):
                    total.value = reduction.combine(total.value, reduction.partial.value)
                    reduction.restart()
            for total, reduction in zip(earlier, reductions, strict=True):
                reduction.partial.value = total.value
        else:
            yield from self._whole_vectors(0, self.width)
        yield from self._last_vector()
        for reduction in reductions:
            reduction.finish(number)

    def results(self, *reductions: Reduction) -> list[Value]:
        """For each reduction, a vector with a lane for each row, and 1 where there is no row."""
        for number in self.k.plain_range(self.lanes - 1):
            for reduction in reductions:
                reduction.fold_pair(number)
        return [reduction.root() for reduction in reductions]

    def _whole_vectors(self, start: Value | int, stop: Value) -> Iterator[Columns]:
        lanes = self.layout.lanes
        if self.layout.narrow is None:
            for column in self.k.range(start, stop - (lanes - 1), lanes):
                yield Columns(column, lanes)

    def _lines(self, target: Pointer) -> Iterator[Columns]:
        """A loop over the cache lines of `target`: the whole ones, and then those at its ends.

        A masked store stalls on any line that is being streamed, even if it writes nothing there,
        so each end's vector covers one line exactly.
        """
        k, lanes = self.k, LINE_BYTES // target.dtype.itemsize
        head = (-target.address() & (LINE_BYTES - 1)) // target.dtype.itemsize
        last = self.width - ((self.width - head) & (lanes - 1))
        for column in k.range(head, last, lanes):
            yield Columns(column, lanes, is_streamed=True)
        for end in k.plain_range((head == 0).to(int64), 1 + (last < self.width).to(int64)):
            start = k.select(end == 0, head - lanes, last)
            inside = k.first_lanes(self.width - start, lanes) & ~k.first_lanes(-start, lanes)
            yield Columns(start, lanes, inside, inside)

    def _last_vector(self) -> Iterator[Columns]:
        k, lanes = self.k, self.layout.lanes
        if self.layout.narrow is not None:
            inside = k.first_lanes(self.layout.narrow, lanes)
            yield Columns(0, lanes, inside, inside)
        elif self.layout.is_ragged:
            repeated = (-self.width & (lanes - 1)).to(int32)
            fresh = k.vector(range(lanes), int32) >= repeated
            yield Columns(self.width - lanes, lanes, None, fresh)

    def write(self, row: Pointer, at: Columns, value: Value) -> None:
        """Stores one vector of a row. Lanes that were visited before must get the same value."""
        if self.layout.narrow is None:
            row[at] = value
            return
        piece = 1 << (self.layout.narrow.bit_length() - 1)
        value = self.k.splat(value, at.lanes)
        for start in sorted({0, self.layout.narrow - piece}):
            row[Span(start, piece)] = self.k.shuffle(value, value, range(start, start + piece))

    def write_result(self, row: Pointer, at: Columns, value: Value) -> None:
        """`write`, for the row that was given to `columns`."""
        if at.is_streamed:
            (row + at.start).stream(value)
        else:
            self.write(row, at, value)

    def prefetch(self, matrix: Matrix, number: Value, at: Columns) -> None:
        """Asks for the same place in the next block, so that reading overlaps with writing."""
        if at.fresh is None:
            ahead = self.row(matrix, number + self.count) + at.start
            for offset in range(0, at.lanes, LINE_BYTES // ahead.dtype.itemsize):
                (ahead + offset).prefetch()


def blocks(k: Builder, sizes: Sequence[Value], layout: Layout) -> Iterator[Block]:
    """A loop over this chunk's blocks."""
    rows, width, per_chunk, per_block = sizes
    start, stop = k.share(rows, per_chunk)
    for first in k.plain_range(start, stop, per_block):
        yield Block(k, first, k.smaller(stop - first, per_block), width, layout)


class Reduction:
    """The sum along each row of a block."""

    neutral = 0.0

    def __init__(self, block: Block) -> None:
        self._block, self._k = block, block.k
        self._start = block.k.constant(self.neutral, block.layout.dtype, block.layout.lanes)
        self._tile = block.reserve(2 * block.lanes * block.lanes)
        self.partial = block.k.variable(self._start)

    def combine(self, left: Value, right: Value) -> Value:
        return left + right

    def restart(self) -> None:
        self.partial.value = self._start

    def include(self, at: Columns, value: Value) -> None:
        before = self.partial.value
        self.partial.value = at.update(before, self.combine(before, value))

    def include_product(self, at: Columns, left: Value, right: Value) -> None:
        before = self.partial.value
        self.partial.value = at.update(before, self._k.fma(left, right, before))

    def finish(self, number: Value) -> None:
        k, lanes, partial = self._k, self._block.lanes, self.partial.value
        while (count := partial.lanes) > lanes:
            halves = range(count // 2), range(count // 2, count)
            partial = self.combine(*(k.shuffle(partial, partial, half) for half in halves))
        self._tile[Span(number * lanes, lanes)] = partial

    def fold_pair(self, number: Value) -> None:
        """Appends to the tile one vector that holds half as many lanes of each of a pair."""
        lanes = self._block.lanes
        pair = (self._tile + number * (2 * lanes)).load(2 * lanes)
        halves = (self._k.shuffle(pair, pair, range(first, 2 * lanes, 2)) for first in (0, 1))
        self._tile[Span((number + lanes) * lanes, lanes)] = self.combine(*halves)

    def root(self) -> Value:
        lanes = self._block.lanes
        return self._k.select(
            self._block.present, self._tile[Span((2 * lanes - 2) * lanes, lanes)], 1
        )


class Maximum(Reduction):
    """The greatest element of each row of a block. It may overlook a NaN."""

    neutral = float("-inf")

    def combine(self, left: Value, right: Value) -> Value:
        return self._k.larger(left, right)
