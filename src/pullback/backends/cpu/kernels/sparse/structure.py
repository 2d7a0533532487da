"""New patterns from validated ones: the transpose, and the pattern of a product.

Each chunk keeps a table with a number for every column. There are only as many chunks as keep all
those tables within a small multiple of the pattern's own size.
"""

from collections.abc import Iterator, Sequence

from pullback.backends.cpu.kernels.sparse.shares import (
    Shares,
    SharesInKernel,
    finished_by_chunk,
    share_out,
    touched_by_chunk,
)
from pullback.backends.cpu.program import MOST_CHUNKS, CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import int32
from pullback.ir.views import View


def transpose(
    program: CpuProgram, results: Sequence[View], indptr: View, indices: View, *, columns: int
) -> None:
    """Launches a counting sort of the entries by column. Their rows need not be sorted.

    The results are the transpose's `indptr` and `indices`, the place here of each of its entries,
    and the place there of each entry here.
    """
    shares, tables = _tables(program, indptr, indices, columns)
    program.launch(_count_columns, shares.chunks, shares, indices, tables, columns)
    program.launch(_start_columns, 1, results[0], tables, columns, shares.chunks)
    program.launch(_place_entries, shares.chunks, shares, indices, tables, columns, *results[1:])


def product_lengths(
    program: CpuProgram, results: Sequence[View], *patterns: View, columns: int
) -> None:
    """Launches the lengths of a product's rows, from `indptr` and `indices` of both."""
    shares, tables = _tables(program, patterns[0], patterns[1], columns)
    program.launch(_product_lengths, shares.chunks, shares, patterns, tables, columns, results[0])


def product_columns(
    program: CpuProgram,
    results: Sequence[View],
    indptr: View,
    *patterns: View,
    columns: int,
    entries: int,
) -> None:
    """Launches the `indices` of a product that has this `indptr`, and so many `entries`.

    Its rows are not sorted.
    """
    shares, tables = _tables(program, patterns[0], patterns[1], columns)
    program.launch(
        _product_columns, shares.chunks, shares, patterns, tables, columns, indptr, results[0]
    )


def _tables(program: CpuProgram, indptr: View, indices: View, columns: int) -> tuple[Shares, View]:
    most_chunks = min(max(indices.size // max(columns, 1), 2), MOST_CHUNKS)
    shares = share_out(program, indptr, indices.size, work_each=4, most_chunks=most_chunks)
    return shares, program.scratch((shares.chunks, columns), int32)


def _filled_table(k: Builder, tables: Pointer, columns: Value, number: int) -> Pointer:
    table = tables + k.chunk * columns
    for span in k.vectors(columns, k.target.lanes(int32)):
        table[span] = k.constant(number, int32)
    return table


def _count_columns(
    k: Builder, shares: SharesInKernel, indices: Pointer, tables: Pointer, columns: Value
) -> None:
    counts, part = _filled_table(k, tables, columns, 0), touched_by_chunk(k, shares)
    for entry in k.range(part.first_entry, part.last_entry):
        counts[indices[entry]] += 1


def _start_columns(
    k: Builder, indptr: Pointer, tables: Pointer, columns: Value, chunks: Value
) -> None:
    """Turns each chunk's count in a column into the place of its first entry there."""
    total = k.variable(k.constant(0, int32))
    for column in k.range(columns):
        indptr[column] = total.value
        for at in k.range(column, chunks * columns, columns):
            count = tables[at]
            tables[at] = total.value
            total.value += count
    indptr[columns] = total.value


def _place_entries(
    k: Builder,
    shares: SharesInKernel,
    indices: Pointer,
    tables: Pointer,
    columns: Value,
    rows: Pointer,
    sources: Pointer,
    places: Pointer,
) -> None:
    next_places = tables + k.chunk * columns
    for row, start, stop in touched_by_chunk(k, shares).rows(k, shares[0]):
        for entry in k.range(start, stop):
            column = indices[entry]
            places[entry] = place = next_places[column]
            next_places[column] = place + 1
            rows[place], sources[place] = row.to(int32), entry.to(int32)


def _distinct_columns(
    k: Builder, row: Value, patterns: list[Pointer], last_seen: Pointer
) -> Iterator[Value]:
    """Loops over the columns of one row of a product."""
    left_indptr, left_indices, right_indptr, right_indices = patterns
    stamp = row.to(int32)
    for entry in k.range(left_indptr[row], left_indptr[row + 1]):
        inner = k.index(left_indices[entry])
        for other in k.range(right_indptr[inner], right_indptr[inner + 1]):
            column = right_indices[other]
            with k.when(last_seen[column] != stamp):
                last_seen[column] = stamp
                yield column


def _product_lengths(
    k: Builder,
    shares: SharesInKernel,
    patterns: list[Pointer],
    tables: Pointer,
    columns: Value,
    lengths: Pointer,
) -> None:
    last_seen, part = _filled_table(k, tables, columns, -1), finished_by_chunk(k, shares)
    for row in k.range(part.first_row, part.last_row):
        length = k.variable(0)
        for _ in _distinct_columns(k, row, patterns, last_seen):
            length.value += 1
        lengths[row] = length.value.to(lengths.dtype)


def _product_columns(
    k: Builder,
    shares: SharesInKernel,
    patterns: list[Pointer],
    tables: Pointer,
    columns: Value,
    indptr: Pointer,
    indices: Pointer,
) -> None:
    last_seen, part = _filled_table(k, tables, columns, -1), finished_by_chunk(k, shares)
    for row in k.range(part.first_row, part.last_row):
        place = k.variable(k.index(indptr[row]))
        for column in _distinct_columns(k, row, patterns, last_seen):
            indices[place.value] = column
            place.value += 1
