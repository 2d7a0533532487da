"""The values of `C = A @ B` for three known patterns, and both of its gradients.

A *triangle* is an entry (i, k) of A, an entry (k, j) of B, and the entry (i, j) of C. Given values
on two of the patterns, each entry of the third sums their products over its triangles. Onto C
that is the product, onto A and B its gradients, and all three do the same amount of work.

Chunks share the entries of the result. The place of (i, j) in C comes from a table by column in
the workspace, or from a binary search where the table would not fit or would not be used again.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pullback.backends.cpu.kernels.sparse.driver import round_into, unrounded
from pullback.backends.cpu.kernels.sparse.shares import (
    SharesInKernel,
    clamped,
    search,
    share_out,
    touched_by_chunk,
)
from pullback.backends.cpu.kernels.sparse.sweep import reals_in
from pullback.backends.cpu.kernels.strided import Carried, from_parts
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import INEXACT, DType, int32, real_part, working
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

_TABLE_COLUMNS = WORKSPACE_BYTES // int32.itemsize


def triangle_sum(
    program: CpuProgram,
    results: Sequence[View],
    first: View,
    second: View,
    *arrays: View,
    onto: int,
    columns: int,
) -> None:
    """Launches the sums onto A, B or C (0, 1 or 2), from the values of the other two in order.

    `arrays` are `indptr` and `indices` of A, B, C and A's transpose, and then the place in A of
    each entry of that transpose. B and C have that many `columns`.
    """
    if first.dtype not in INEXACT:
        raise Unsupported(f"no sparse product kernel for {first.dtype}")
    *arrays_of_patterns, order = (program.contiguous(array) for array in arrays)
    patterns = [
        (indptr, indices, indptr.size - 1, indices.size)
        for indptr, indices in zip(arrays_of_patterns[::2], arrays_of_patterns[1::2], strict=True)
    ]
    result, wide = results[0], working(first.dtype)
    if not all(entries for *_, entries in patterns):
        program.copy(result, program.constant(np.zeros((), result.dtype)))
        return
    sums = unrounded(program, result)
    shares = share_out(program, patterns[onto][0], result.size, work_each=16)
    operands = (program.contiguous(view, wide) for view in (first, second))
    program.launch(
        (_onto_left, _onto_right, _onto_product)[onto], shares.chunks, shares, sums, *operands,
        patterns, order, has_table=columns <= _TABLE_COLUMNS,
    )  # fmt: skip
    round_into(program, result, sums)


class _Pattern:
    """A pattern with at least one entry, whose every lookup stays inside its arrays."""

    def __init__(
        self, k: Builder, indptr: Pointer, indices: Pointer, rows: Value, entries: Value
    ) -> None:
        self.k, self.indptr, self.indices = k, indptr, indices
        self.last_row, self.entries = rows - 1, entries

    def row(self, number: Value) -> tuple[Value, Value]:
        """The start and the stop of the row with this int32 number."""
        row = clamped(self.k, number, self.last_row)
        start, stop = (clamped(self.k, self.indptr[row + at], self.entries) for at in (0, 1))
        return start, stop

    def find(self, column: Value, start: Value, stop: Value) -> Value:
        """The first entry from `start` that is in `column` or a later one, or else `stop`."""
        return search(self.k, start, stop, lambda entry: self.indices[entry] < column)

    def places(self, start: Value, stop: Value, *, has_table: bool) -> Callable[[Value], Value]:
        """The function from a column to its entry, among those from `start` to `stop`."""
        k, last_entry = self.k, self.entries - 1
        if not has_table:
            return lambda column: k.smaller(self.find(column, start, stop), last_entry)
        table, last_column = k.workspace.cast(int32), k.index(_TABLE_COLUMNS - 1)
        for entry in k.range(start, stop):
            table[clamped(k, self.indices[entry], last_column)] = entry.to(int32)
        return lambda column: clamped(k, table[clamped(k, column, last_column)], last_entry)


def _zero(k: Builder, dtype: DType) -> Any:
    return from_parts([k.constant(0, real_part(dtype))] * reals_in(dtype))


def _cleared_rows(
    k: Builder, shares: SharesInKernel, sums: Pointer
) -> Iterator[tuple[Value, Value, Value]]:
    """Loops over this chunk's pieces of rows that are not empty, and sets their sums to zero."""
    for row, start, stop in touched_by_chunk(k, shares).rows(k, shares[0]):
        with k.when(start < stop):
            for entry in k.range(start, stop):
                sums[entry] = _zero(k, sums.dtype)
            yield row.to(int32), start, stop


def _onto_product(
    k: Builder,
    shares: SharesInKernel,
    sums: Pointer,
    left_values: Pointer,
    right_values: Pointer,
    patterns: list[Any],
    order: Pointer,
    *,
    has_table: bool,
) -> None:
    left, right, product, _ = (_Pattern(k, *arrays) for arrays in patterns)
    for row, start, stop in _cleared_rows(k, shares, sums):
        place_of = product.places(start, stop, has_table=has_table)
        whole_start, whole_stop = product.row(row)
        for entry in k.range(*left.row(row)):
            factor = left_values[entry]
            first, last = (k.variable(bound) for bound in right.row(left.indices[entry]))
            with k.when((start > whole_start) | (stop < whole_stop)):
                first.value = right.find(product.indices[start], first.value, last.value)
                last.value = right.find(product.indices[stop - 1] + 1, first.value, last.value)
            for other in k.range(first.value, last.value):
                sums[place_of(right.indices[other])] += factor * right_values[other]


def _onto_left(
    k: Builder,
    shares: SharesInKernel,
    sums: Pointer,
    right_values: Pointer,
    product_values: Pointer,
    patterns: list[Any],
    order: Pointer,
    *,
    has_table: bool,
) -> None:
    left, right, product, _ = (_Pattern(k, *arrays) for arrays in patterns)
    for row, start, stop in _cleared_rows(k, shares, sums):
        place_of = product.places(*product.row(row), has_table=has_table)
        for entry in k.range(start, stop):
            total = Carried(k, _zero(k, sums.dtype))
            for other in k.range(*right.row(left.indices[entry])):
                total.value += right_values[other] * product_values[place_of(right.indices[other])]
            sums[entry] = total.value


def _onto_right(
    k: Builder,
    shares: SharesInKernel,
    sums: Pointer,
    left_values: Pointer,
    product_values: Pointer,
    patterns: list[Any],
    order: Pointer,
    *,
    has_table: bool,
) -> None:
    left, right, product, transposed = (_Pattern(k, *arrays) for arrays in patterns)
    for row, start, stop in _cleared_rows(k, shares, sums):
        for other in k.range(*transposed.row(row)):
            factor = left_values[clamped(k, order[other], left.entries - 1)]
            place_of = product.places(*product.row(transposed.indices[other]), has_table=False)
            for entry in k.range(start, stop):
                sums[entry] += factor * product_values[place_of(right.indices[entry])]
