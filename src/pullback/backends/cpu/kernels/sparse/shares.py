"""Sharing a pattern out among chunks by the work in it, wherever its entries lie.

Work is counted along the matrix: one for each entry, and `_ROW_WORK` for each row. A launcher sees
only the totals, so each chunk finds its own bounds by binary search of `indptr`. A bound moves back
to the start of its row unless that row is more than a chunk's work: only heavy rows are cut.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from pullback.backends.cpu.program import MOST_CHUNKS, CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import int64, uint32
from pullback.ir.sizes import ceil_div, larger
from pullback.ir.views import View

_ROW_WORK = 4


class Shares(NamedTuple):
    """The kernel argument from which a chunk finds its part of a pattern."""

    indptr: View
    rows: int
    entries: int
    per_chunk: int

    @property
    def chunks(self) -> int:
        return larger(ceil_div(self.entries + _ROW_WORK * self.rows, self.per_chunk), 1)


SharesInKernel: TypeAlias = tuple[Pointer, Value, Value, Value]


def share_out(
    program: CpuProgram, indptr: View, entries: int, work_each: int, most_chunks: int = MOST_CHUNKS
) -> Shares:
    """Equal shares of a pattern, for `work_each` simple operations on each entry."""
    rows = indptr.size - 1
    total = entries + _ROW_WORK * rows
    per_chunk = larger(split(total, work_each)[1], ceil_div(total, most_chunks))
    return Shares(program.contiguous(indptr), rows, entries, per_chunk)


def clamped(k: Builder, index: Value, highest: Value) -> Value:
    """An int32 from a pattern as an int64 from 0 to `highest`."""
    return k.smaller(index.bits_as(uint32), highest.to(uint32)).to(int64)


def search(
    k: Builder, start: Value | int, stop: Value, is_before: Callable[[Value], Value]
) -> Value:
    """The first index from `start` that `is_before` does not hold for, or else `stop`."""
    low, high = k.variable(start), k.variable(stop)
    with k.repeat_while(lambda: low.value < high.value):
        middle = (low.value + high.value) >> 1
        goes_up = is_before(middle)
        low.value = k.select(goes_up, middle + 1, low.value)
        high.value = k.select(goes_up, high.value, middle)
    return low.value


class Part(NamedTuple):
    """The rows from `first_row` to before `last_row`, as far as they lie between two entries."""

    first_row: Value
    last_row: Value
    first_entry: Value
    last_entry: Value

    def rows(self, k: Builder, indptr: Pointer) -> Iterator[tuple[Value, Value, Value]]:
        """Loops over the rows, and yields each with the start and the stop of its entries."""
        for row in k.range(self.first_row, self.last_row):
            start = k.larger(indptr[row].to(int64), self.first_entry)
            yield row, start, k.smaller(indptr[row + 1].to(int64), self.last_entry)


def finished_by_chunk(k: Builder, shares: SharesInKernel) -> Part:
    """The rows whose last entries are this chunk's. Its entries may go on into the next row."""
    (first_row, first_entry), (last_row, last_entry) = (
        _bound(k, k.chunk + after, *shares) for after in (0, 1)
    )
    return Part(first_row, last_row, first_entry, last_entry)


def touched_by_chunk(k: Builder, shares: SharesInKernel) -> Part:
    """Every row that has entries of this chunk's."""
    part = finished_by_chunk(k, shares)
    return part._replace(last_row=k.smaller(part.last_row + 1, shares[1]))


def _bound(
    k: Builder, chunk: Value, indptr: Pointer, rows: Value, entries: Value, per_chunk: Value
) -> tuple[Value, Value]:
    """The row and the entry at which `chunk` starts."""
    goal = chunk * per_chunk
    row = search(k, 0, rows, lambda at: indptr[at + 1].to(int64) + (at + 1) * _ROW_WORK <= goal)
    start, stop = (clamped(k, indptr[at], entries) for at in (row, k.smaller(row + 1, rows)))
    inside = k.larger(k.smaller(goal - row * _ROW_WORK, stop), start)
    return row, k.select(stop - start > per_chunk, inside, start)
