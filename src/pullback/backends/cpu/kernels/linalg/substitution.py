"""Solving with large triangular factors. Each chunk takes its right sides through all the rows."""

from collections.abc import Sequence
from math import prod

from numpy.linalg import LinAlgError

from pullback.backends.cpu.kernels.gemm.blocking import round_up
from pullback.backends.cpu.kernels.linalg import elimination
from pullback.backends.cpu.kernels.linalg.elimination import BLOCK, TILE_ROWS, Diagonal
from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import float64
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, merge_axes

_DOWN, _UP = 1, -1
_ENOUGH_CHUNKS = 8


def with_triangle(
    program: CpuProgram, result: View, a: View, b: View, upper: bool, failure: str
) -> None:
    elimination.require_real(a)
    # A walk along rows that are not contiguous is slow, and every block of columns repeats it.
    if a.dtype != float64 or result.shape[-1] > BLOCK:
        a = program.contiguous(a.distinct(), float64)
    _launch(program, result, a, None, b, [(_UP if upper else _DOWN, Diagonal.GIVEN)], failure)


def with_lu(
    program: CpuProgram, result: View, factors: View, pivots: View, b: View, failure: str
) -> None:
    sweeps = [(_DOWN, Diagonal.ONE), (_UP, Diagonal.GIVEN)]
    _launch(program, result, factors, pivots, b, sweeps, failure)


def _launch(
    program: CpuProgram, result: View, a: View, pivots: View | None, b: View,
    sweeps: Sequence[tuple[int, int]], failure: str,
) -> None:  # fmt: skip
    *shape, side, columns = result.shape
    width, matrices = elimination.panel_width(program.target), prod(shape)
    most = min(WORKSPACE_BYTES // (8 * (side + 2 * TILE_ROWS)) // width * width, BLOCK)
    if not most:
        raise Unsupported(f"{side} rows do not fit a thread's workspace")
    pitch = min(round_up(ceil_div(columns, ceil_div(_ENOUGH_CHUNKS, matrices)), width), most)
    a, b = a.broadcast((*shape, side, side)), b.broadcast(result.shape)
    swaps = pivots.broadcast((*shape, side)).strides[:-1] if pivots else a.strides[:-2]
    batch, steps = merge_axes(tuple(shape), [a.strides[:-2], b.strides[:-2], swaps])
    strides = (*steps[0], *a.strides[-2:]), (*steps[1], *b.strides[-2:]), steps[2]
    blocks = ceil_div(columns, pitch)
    chunks, per_chunk = elimination.share_out(matrices * blocks, side * side * pitch)
    step = program.launch(
        _substitute, chunks, result, a, b, pivots, strides, batch, side, columns, pitch, blocks,
        matrices * blocks, per_chunk, sweeps, elimination.eliminator(),
    )  # fmt: skip
    step.error, step.flops = (LinAlgError, failure), len(sweeps) * side * result.size


def _substitute(
    k: Builder, out: Pointer, a: Pointer, b: Pointer, pivots: Pointer | None,
    strides: list[list[Value]], batch: list[Value], side: Value, columns: Value, pitch: Value,
    blocks: Value, count: Value, per_chunk: Value, sweeps: list[list[Value]], eliminate: Callee,
) -> None:  # fmt: skip
    # A sweep upwards is one downwards with every stride negated, so both ends have spare rows.
    block, (across, along) = k.workspace.cast(float64) + TILE_ROWS * pitch, strides[0][-2:]
    for item in k.range(*k.share(count, per_chunk)):
        matrix, first = item // blocks, item % blocks * pitch
        place, width = unravel(matrix, batch), k.smaller(columns - first, pitch)
        source = advance(b, place, strides[1]) + first * strides[1][-1]
        elimination.load(k, block, pitch, source, strides[1], side, width)
        if pivots is not None:
            elimination.swap_rows(k, block, pitch, advance(pivots, place, strides[2]), 0, side)
        for way, diagonal in sweeps:
            start = k.select(way == _UP, side - 1, 0)
            corner = advance(a, place, strides[0]) + start * (across + along)
            operands = block + start * pitch, way * pitch, width, corner, way * across, way * along
            for row in k.range(0, side, BLOCK):
                stop = k.smaller(row + BLOCK, side)
                with k.when(eliminate(*operands, row, stop, 0, stop, diagonal) != 0):
                    k.leave(1)
        goal = out + (matrix * side * columns + first)
        elimination.store(k, goal, columns, block, pitch, side, width)
