"""Cholesky's factor of large matrices, as the rows of its transpose U.

Stage s finishes the band of rows s - 1 in every block of columns from s on. The chunk that has
block s goes on to that block's own diagonal, which is all that the next stage needs of it.
"""

from math import prod

from numpy.linalg import LinAlgError

from pullback.backends.cpu.kernels.linalg import elimination
from pullback.backends.cpu.kernels.linalg.elimination import BLOCK, Diagonal
from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee
from pullback.ir.dtypes import working
from pullback.ir.failures import NOT_DEFINITE
from pullback.ir.views import View, merge_axes


def factor(program: CpuProgram, result: View, a: View) -> None:
    elimination.require_real(a)
    (batch, (steps,)), side = merge_axes(a.shape[:-2], [a.strides[:-2]]), a.shape[-1]
    blocks, eliminate = elimination.blocks_for(program, prod(batch), side), elimination.eliminator()
    _, stages, _, pitch = blocks.shape
    for stage in range(stages):
        count, work = prod(batch) * (stages - stage), pitch**2 * side
        chunks, per_chunk = elimination.share_out(count, work)
        step = program.launch(
            _cholesky, chunks, result, a, (*steps, *a.strides[-2:]), batch, blocks,
            blocks.strides[:3], side, stage, stages - stage, count, per_chunk, eliminate,
        )  # fmt: skip
        step.error, step.flops = (LinAlgError, NOT_DEFINITE), prod(batch) * side**3 // (3 * stages)


def _cholesky(
    k: Builder, out: Pointer, a: Pointer, strides: list[Value], batch: list[Value],
    blocks: Pointer, spacing: list[Value], side: Value, stage: Value, remaining: Value,
    count: Value, per_chunk: Value, eliminate: Callee,
) -> None:  # fmt: skip
    pitch, top = spacing[2], stage * BLOCK
    for item in k.range(*k.share(count, per_chunk)):
        matrix, number = item // remaining, stage + item % remaining
        source = advance(a, unravel(matrix, batch), strides)
        block, first = advance(blocks, [matrix, number], spacing), number * BLOCK
        last = k.smaller(first + BLOCK, side)
        for is_first in k.either(stage == 0):
            if is_first:
                origin = source + first * strides[-1]
                elimination.load(k, block, pitch, origin, strides, last, last - first)
            else:
                left = advance(blocks, [matrix, stage - 1], spacing) + (BLOCK - top)
                band = top - BLOCK, top, 0, top
                eliminate(block, pitch, last - first, left, 1, pitch, *band, Diagonal.GIVEN)
        with k.when(number == stage):
            left, band = block + -first, (first, last, 0, last)
            failed = eliminate(block, pitch, last - first, left, 1, pitch, *band, Diagonal.ROOT)
            with k.when(failed != 0):
                k.leave(1)
            _store_rows(k, out + matrix * side * side, side, block, pitch, first, last)
            corner = block[(last - 1) * pitch + (last - 1 - first)]
            with k.when((last == side) & (corner != corner)):
                _fail_if_finite(k, source, strides, side)


def _store_rows(
    k: Builder, out: Pointer, side: Value, block: Pointer, pitch: Value, first: Value, last: Value
) -> None:
    """Writes the columns of U in `block` as whole rows of the lower factor."""
    dtype = working(out.dtype)
    for row in k.range(first, last):
        line, column = out + row * side, block + (row - first)
        for at in k.range(row + 1):
            line[at] = column[at * pitch].to(dtype)
        for span in k.vectors(side, k.target.lanes(dtype), row + 1):
            line[span] = k.constant(0, dtype)


def _fail_if_finite(k: Builder, a: Pointer, strides: list[Value], side: Value) -> None:
    """NaN in the factor of a finite matrix comes from an overflow, so it was not definite."""
    total = k.variable(k.constant(0, working(a.dtype)))
    for row in k.range(side):
        for column in k.range(side):
            total.value += advance(a, [row, column], strides[-2:])[0] * 0
    with k.when(total.value == 0):
        k.leave(1)
