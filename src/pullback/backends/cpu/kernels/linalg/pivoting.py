"""The LU factors of large matrices, with partial pivoting, and determinants from them.

Stage s applies the swaps and multipliers of block s - 1 to every later block of columns. The chunk
that has block s goes on to factor it, while other threads are still updating theirs.
"""

from collections.abc import Sequence
from math import prod

from pullback.backends.cpu.kernels.linalg import elimination
from pullback.backends.cpu.kernels.linalg.elimination import BLOCK, Diagonal, panel_width, swap_rows
from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.matrices import determinants
from pullback.codegen.routine import Callee
from pullback.ir.dtypes import bool_, float64, int64, working
from pullback.ir.failures import BAD_PIVOT
from pullback.ir.views import View, merge_axes


def factor(program: CpuProgram, a: View) -> tuple[View, View]:
    """L and U in one float64 matrix, and the row that each step exchanged with its own.

    A matrix that broadcasting repeats is factored once.
    """
    a = a.distinct()
    factors, pivots = program.scratch(a.shape, float64), program.scratch(a.shape[:-1], int64)
    factor_into(program, (factors, pivots), a)
    return factors, pivots


def factor_into(program: CpuProgram, results: Sequence[View], a: View) -> None:
    elimination.require_real(a)
    (batch, (steps,)), side = merge_axes(a.shape[:-2], [a.strides[:-2]]), a.shape[-1]
    blocks, eliminate = elimination.blocks_for(program, prod(batch), side), elimination.eliminator()
    (factors, pivots), (_, stages, _, pitch) = results, blocks.shape
    shared = blocks, blocks.strides[:3], pivots, side
    for stage in range(stages):
        count, work = prod(batch) * (stages - stage), pitch**2 * (side - stage * BLOCK)
        chunks, per_chunk = elimination.share_out(count, work)
        step = program.launch(
            _lu, chunks, a, (*steps, *a.strides[-2:]), batch, *shared, stage, stages - stage,
            count, per_chunk, eliminate,
        )  # fmt: skip
        step.flops = 2 * count * work
    count = prod(batch) * stages
    chunks, per_chunk = elimination.share_out(count, 4 * pitch * side)
    program.launch(_lu_rows, chunks, factors, *shared, stages, count, per_chunk)


def _lu(
    k: Builder, a: Pointer, strides: list[Value], batch: list[Value], blocks: Pointer,
    spacing: list[Value], all_pivots: Pointer, side: Value, stage: Value, remaining: Value,
    count: Value, per_chunk: Value, eliminate: Callee,
) -> None:  # fmt: skip
    pitch, top, width = spacing[2], stage * BLOCK, panel_width(k.target)
    for item in k.range(*k.share(count, per_chunk)):
        matrix, number = item // remaining, stage + item % remaining
        block, pivots = advance(blocks, [matrix, number], spacing), all_pivots + matrix * side
        columns = k.smaller(side - number * BLOCK, BLOCK)
        for is_first in k.either(stage == 0):
            if is_first:
                source = advance(a, unravel(matrix, batch), strides) + number * BLOCK * strides[-1]
                elimination.load(k, block, pitch, source, strides, side, columns)
            else:
                swap_rows(k, block, pitch, pivots, top - BLOCK, top)
                left = advance(blocks, [matrix, stage - 1], spacing) + (BLOCK - top)
                band = top - BLOCK, side, top - BLOCK, top
                eliminate(block, pitch, columns, left, pitch, 1, *band, Diagonal.ONE)
        for start in k.range(0, k.select(number == stage, columns, 0), width):
            panel, band = block + start, (top, side, top, top + start)
            eliminate(panel, pitch, width, block + -top, pitch, 1, *band, Diagonal.ONE)
            for column in k.range(k.smaller(columns - start, width)):
                step = top + start + column
                pivots[step] = _largest(k, panel + column, pitch, step, side)
                swap_rows(k, block, pitch, pivots, step, step + 1)
                _clear_below(k, panel, pitch, column, step, side)


def _largest(k: Builder, column: Pointer, pitch: Value, first: Value, last: Value) -> Value:
    """The first row whose entry has the largest magnitude. As bits, NaN is larger than any."""
    best, found = k.variable(0), k.variable(first)
    for row in k.range(first, last):
        size = column.cast(int64)[row * pitch] & (2**63 - 1)
        with k.when(size > best.value):
            best.value, found.value = size, row
    return found.value


def _clear_below(
    k: Builder, panel: Pointer, pitch: Value, column: Value, step: Value, last: Value
) -> None:
    """One step of elimination within a panel, which leaves the multipliers in `column`."""
    lanes, top = k.target.lanes(float64), panel + step * pitch
    starts = range(0, panel_width(k.target), lanes)
    is_right = [k.vector(range(at, at + lanes), int64) > column for at in starts]
    above, pivot = [top[Span(at, lanes)] for at in starts], top[column]
    divisor = k.select(pivot == 0, 1, pivot)
    for row in k.range(step + 1, last):
        line = panel + row * pitch
        multiplier = line[column] / divisor
        for at, changes, vector in zip(starts, is_right, above, strict=True):
            old = line[Span(at, lanes)]
            line[Span(at, lanes)] = k.select(changes, old - multiplier * vector, old)
        line[column] = multiplier


def _lu_rows(
    k: Builder, out: Pointer, blocks: Pointer, spacing: list[Value], pivots: Pointer, side: Value,
    stages: Value, count: Value, per_chunk: Value,
) -> None:  # fmt: skip
    """Gives each block the swaps of the later ones, and writes it into the whole matrix."""
    for item in k.range(*k.share(count, per_chunk)):
        matrix, first = item // stages, item % stages * BLOCK
        block, last = blocks + item * spacing[1], k.smaller(first + BLOCK, side)
        swap_rows(k, block, spacing[2], pivots + matrix * side, last, side)
        goal = out + (matrix * side * side + first)
        elimination.store(k, goal, side, block, spacing[2], side, last - first)


def row_order(program: CpuProgram, order: View, pivots: View) -> None:
    """Where each row came from, after the exchanges that the contiguous `pivots` name."""
    side = order.shape[-1]
    chunks, per_chunk = split(order.size // side, 4 * side)
    step = program.launch(_row_order, chunks, order, pivots, side, order.size // side, per_chunk)
    step.error = IndexError, BAD_PIVOT


def _row_order(
    k: Builder, out: Pointer, pivots: Pointer, side: Value, count: Value, per_chunk: Value
) -> None:
    for matrix in k.range(*k.share(count, per_chunk)):
        order = out + matrix * side
        for row in k.range(side):
            order[row] = row
        for row in k.range(side):
            other = pivots[matrix * side + row]
            with k.when((other < 0) | (other >= side)):
                k.leave(1)
            order[row], order[other] = order[other], order[row]


def determinant(program: CpuProgram, results: Sequence[View], a: View) -> None:
    """The determinant or, if there are two results, its sign and the logarithm of its size."""
    factors, pivots = program.scratch(a.shape, float64), program.scratch(a.shape[:-1], int64)
    factor_into(program, (factors, pivots), a)
    count, side = results[0].size, a.shape[-1]
    chunks, per_chunk = split(count, 16 * side)
    program.launch(_determinants, chunks, results, factors, pivots, side, count, per_chunk)


def _determinants(
    k: Builder, results: list[Pointer], factors: Pointer, pivots: Pointer, side: Value,
    count: Value, per_chunk: Value,
) -> None:  # fmt: skip
    for matrix in k.range(*k.share(count, per_chunk)):
        product, exponent = (k.variable(k.constant(start, float64)) for start in (1, 0))
        is_singular = k.variable(k.constant(False, bool_))
        for step in k.range(side):
            row = matrix * side + step
            pivot = factors[row * side + step]
            fraction, own = determinants.split_exponent(k, pivot)
            fraction = k.select(pivots[row] != step, -fraction, fraction)
            product.value, carried = determinants.split_exponent(k, product.value * fraction)
            exponent.value += own + carried
            is_singular.value |= pivot == 0
        whole = k.select(is_singular.value, 0, product.value), exponent.value
        if len(results) == 1:
            found = [determinants.joined(k, *whole)]
        else:
            found = list(determinants.sign_and_logarithm(k, *whole))
        for result, value in zip(results, found, strict=True):
            result[matrix] = value.to(working(result.dtype))
