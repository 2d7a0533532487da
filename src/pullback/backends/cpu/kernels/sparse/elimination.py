"""Where a Cholesky factor has entries, from the elimination tree of a symmetric pattern.

A column's *parent* is the row of its first entry below the diagonal, or the size if it has none.
Row `i` of the factor has an entry in each column on the way up from the entries of row `i` of the
matrix to `i` (Liu, The Role of Elimination Trees in Sparse Factorization).

A `matrix` is `indptr`, `indices`, the `order` of its rows and columns, and the inverse of that.
"""

from collections.abc import Iterator, Sequence

from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import int32, int64
from pullback.ir.views import View


def tree(program: CpuProgram, results: Sequence[View], *matrix: View) -> None:
    """Launches each column's parent, its number of entries, and its place in a postorder."""
    parents, lengths, places = results
    size = parents.size
    marks, spans = (program.scratch((size + 1,), int32) for _ in range(2))
    program.launch(_parents, 1, parents, matrix, marks, size)
    program.launch(_lengths, 1, lengths, matrix, parents, marks, size)
    program.launch(_postorder, 1, places, parents, spans, size)


def rows(
    program: CpuProgram, results: Sequence[View], parents: View, starts: View, *matrix: View
) -> None:
    """Launches the rows of each column's entries, from its start. A start of -1 skips it."""
    size = parents.size
    marks, ends = program.scratch((size,), int32), program.scratch((size,), int64)
    program.launch(_rows, 1, results[0], matrix, parents, starts, ends, marks, size)


def entries_of(k: Builder, matrix: list[Pointer], row: Value) -> Iterator[tuple[Value, Value]]:
    """Loops over a row of the reordered matrix: each entry's place, and its column."""
    indptr, indices, order, position = matrix
    source = k.index(order[row])
    for entry in k.range(indptr[source], indptr[source + 1]):
        yield entry, k.index(position[indices[entry]])


def _parents(
    k: Builder, parents: Pointer, matrix: list[Pointer], ancestors: Pointer, size: Value
) -> None:
    """`ancestors` are short cuts up the tree as it stands."""
    for row in k.range(size):
        parents[row] = ancestors[row] = size.to(int32)
        for _, first in entries_of(k, matrix, row):
            column = k.variable(first)
            with k.repeat_while(lambda: column.value < row):  # noqa: B023
                above = k.index(ancestors[column.value])
                ancestors[column.value] = row.to(int32)
                with k.when(above == size):
                    parents[column.value] = row.to(int32)
                column.value = above


def _columns_of(
    k: Builder, row: Value, matrix: list[Pointer], parents: Pointer, marks: Pointer
) -> Iterator[Value]:
    """Loops over the columns that have an entry in this row of the factor, the diagonal first."""
    marks[row] = stamp = row.to(int32)
    yield row
    column = k.variable(0)
    for _, first in entries_of(k, matrix, row):
        column.value = k.smaller(first, row)
        with k.repeat_while(lambda: marks[column.value] != stamp):
            marks[column.value] = stamp
            yield column.value
            column.value = k.index(parents[column.value])


def _lengths(
    k: Builder, lengths: Pointer, matrix: list[Pointer], parents: Pointer, marks: Pointer,
    size: Value,
) -> None:  # fmt: skip
    for row in k.range(size):
        lengths[row] = k.constant(0, int32)
        for column in _columns_of(k, row, matrix, parents, marks):
            lengths[column] += 1


def _rows(
    k: Builder, out: Pointer, matrix: list[Pointer], parents: Pointer, starts: Pointer,
    ends: Pointer, marks: Pointer, size: Value,
) -> None:  # fmt: skip
    for row in k.range(size):
        ends[row] = starts[row]
        for column in _columns_of(k, row, matrix, parents, marks):
            with k.when(ends[column] >= 0):
                out[ends[column]] = row.to(int32)
                ends[column] += 1


def _postorder(k: Builder, places: Pointer, parents: Pointer, spans: Pointer, size: Value) -> None:
    """`spans` are first the sizes of the subtrees, and then where the free places in each end."""
    for column in k.range(size + 1):
        spans[column] = k.constant(1, int32)
    for column in k.range(size):
        spans[parents[column]] += spans[column]
    spans[size] = size.to(int32)
    for done in k.range(size):
        column = size - 1 - done
        end = spans[parents[column]]
        spans[parents[column]] = end - spans[column]
        places[column] = spans[column] = end - 1
