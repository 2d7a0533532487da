"""Sums and softmax over each row's entries, and values moved between rows and entries."""

from collections.abc import Iterator, Sequence
from operator import add

from pullback.backends.cpu.kernels.sparse import driver
from pullback.backends.cpu.kernels.sparse.shares import (
    Part,
    Shares,
    SharesInKernel,
    clamped,
    share_out,
    touched_by_chunk,
)
from pullback.backends.cpu.kernels.sparse.sweep import reals_in
from pullback.backends.cpu.kernels.strided import from_parts, parts_of
from pullback.backends.cpu.program import CpuProgram, Launch, split
from pullback.codegen.formulas.real_numbers import FORMULAS
from pullback.codegen.language import Builder, Pointer, Span, Value, Variable
from pullback.codegen.routine import Routine
from pullback.ir.dtypes import FLOAT, INEXACT, DType, int32, real_part, uint32, working
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

_ENTRIES_AHEAD = 48


def row_sum(program: CpuProgram, results: Sequence[View], values: View, *pattern: View) -> None:
    """Launches the sum of each row's values."""
    if values.dtype not in INEXACT:
        raise Unsupported(f"no sparse sum kernel for {values.dtype}")
    shares = share_out(program, pattern[0], values.size, work_each=1)
    reduce = driver.reducer(_sums, values.dtype, shares.indptr, program.contiguous(values))
    _reduce(program, results[0], shares, reduce).flops = values.size


def spread(program: CpuProgram, results: Sequence[View], by_row: View, *pattern: View) -> None:
    """Launches the copy of each row's number to all of its entries."""
    shares = share_out(program, pattern[0], results[0].size, work_each=1)
    program.launch(_spread, shares.chunks, shares, results[0], program.contiguous(by_row), None)


def softmax(program: CpuProgram, results: Sequence[View], values: View, *pattern: View) -> None:
    """Launches the softmax of each row's values, in three passes that can all cut a heavy row."""
    if values.dtype not in FLOAT:
        raise Unsupported(f"no sparse softmax kernel for {values.dtype}")
    shares = share_out(program, pattern[0], values.size, work_each=4)
    wide, values = working(values.dtype), program.contiguous(values)
    peaks, totals = (program.scratch((shares.rows,), wide) for _ in range(2))
    kept = driver.unrounded(program, results[0])
    _reduce(program, peaks, shares, driver.reducer(_peaks, wide, shares.indptr, values), _larger)
    reduce = driver.reducer(_exponentials, wide, shares.indptr, values, peaks, kept)
    _reduce(program, totals, shares, reduce).flops = 5 * values.size
    program.launch(_spread, shares.chunks, shares, results[0], totals, kept)


def permute(
    program: CpuProgram, results: Sequence[View], values: View, order: View, *_: View
) -> None:
    """Launches `values[order]`."""
    chunks, per_chunk = split(values.size, work_each=2, multiple=64)
    operands = program.contiguous(values), program.contiguous(order)
    program.launch(_permute, chunks, results[0], *operands, values.size, per_chunk)


def _reduce(
    program: CpuProgram,
    result: View,
    shares: Shares,
    reduce: Routine,
    combine: driver.Combine = driver.add,
) -> Launch:
    column = result.restride((result.size, 1), (1, 1))
    return driver.launch(program, [column], shares, reduce, result.dtype, combine=combine)


def _larger(k: Builder, left: Value, right: Value) -> Value:
    return k.larger(left, right)


def _spans(k: Builder, start: Value, stop: Value, dtype: DType) -> Iterator[tuple[Span, Value]]:
    """Vectors and their masks. All are masked, so a short row has no branch to mispredict."""
    lanes = k.target.lanes(dtype)
    for first in k.range(start, stop, lanes):
        mask = k.first_lanes(stop - first, lanes)
        yield Span(first, lanes, mask), mask


def _filled(k: Builder, number: float, dtype: DType) -> Variable:
    return k.variable(k.constant(number, real_part(working(dtype)), k.target.lanes(dtype)))


def _sums(k: Builder, out: Pointer, part: Part, indptr: Pointer, values: Pointer) -> None:
    for row, start, stop in part.rows(k, indptr):
        totals = [_filled(k, 0, values.dtype) for _ in range(reals_in(values.dtype))]
        for span, _ in _spans(k, start, stop, values.dtype):
            for total, vector in zip(totals, parts_of(values[span]), strict=True):
                total.value += vector
        out[row - part.first_row] = from_parts([k.fold(total.value, add) for total in totals])


def dots_with_vector(
    k: Builder,
    out: Pointer,
    part: Part,
    pattern: tuple[Pointer, Pointer, Value, Value],
    values: Pointer,
    vector: Pointer,
) -> None:
    """The product with a real, contiguous vector, with a lane for each entry."""
    indptr, indices, _, highest_column = pattern
    for row, start, stop in part.rows(k, indptr):
        total = _filled(k, 0, values.dtype)
        for span, mask in _spans(k, start, stop, values.dtype):
            columns = k.smaller(indices[span].bits_as(uint32), highest_column.to(uint32))
            total.value = k.fma(
                values[span], vector.gather(columns.bits_as(int32), mask), total.value
            )
        out[row - part.first_row] = k.fold(total.value, add)


def short_dots_with_vector(
    k: Builder,
    out: Pointer,
    part: Part,
    pattern: tuple[Pointer, Pointer, Value, Value],
    values: Pointer,
    vector: Pointer,
) -> None:
    """The same in scalars, for rows too short to repay the sum of a vector's lanes."""
    indptr, indices, _, highest_column = pattern

    def dot(start: Value, stop: Value) -> Value:
        total, entry = k.variable(k.constant(0, values.dtype)), k.variable(start)
        for _ in k.unrolled_while(lambda: entry.value < stop, 4):
            column = clamped(k, indices[entry.value], highest_column)
            total.value = k.fma(values[entry.value], vector[column], total.value)
            entry.value += 1
        return total.value

    for row, start, stop in part.rows(k, indptr):
        out[row - part.first_row] = dot(start, stop)


def _peaks(k: Builder, out: Pointer, part: Part, indptr: Pointer, values: Pointer) -> None:
    for row, start, stop in part.rows(k, indptr):
        peak = _filled(k, float("-inf"), values.dtype)
        for span, mask in _spans(k, start, stop, values.dtype):
            peak.value = k.select(mask, k.larger(values[span], peak.value), peak.value)
        out[row - part.first_row] = k.fold(peak.value, k.larger)


def _exponentials(
    k: Builder,
    out: Pointer,
    part: Part,
    indptr: Pointer,
    values: Pointer,
    peaks: Pointer,
    kept: Pointer,
) -> None:
    for row, start, stop in part.rows(k, indptr):
        total, peak = _filled(k, 0, values.dtype), peaks[row]
        for span, mask in _spans(k, start, stop, values.dtype):
            kept[span] = exponential = FORMULAS["exp"](k, k.select(mask, values[span] - peak, 0))
            total.value += k.select(mask, exponential, 0)
        out[row - part.first_row] = k.fold(total.value, add)


def _spread(
    k: Builder, shares: SharesInKernel, result: Pointer, by_row: Pointer, dividends: Pointer | None
) -> None:
    for row, start, stop in touched_by_chunk(k, shares).rows(k, shares[0]):
        number = by_row[row]
        for span, _ in _spans(k, start, stop, by_row.dtype):
            result[span] = number if dividends is None else dividends[span] / number


def _permute(
    k: Builder, result: Pointer, values: Pointer, order: Pointer, count: Value, per_chunk: Value
) -> None:
    highest = count - 1
    for at in k.range(*k.share(count, per_chunk)):
        (values + order[k.smaller(at + _ENTRIES_AHEAD, highest)]).prefetch()
        result[at] = values[clamped(k, order[at], highest)]
