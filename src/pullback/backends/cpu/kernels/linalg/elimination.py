"""Forward substitution on a block of columns: the core of every large factorization and solve.

A block is up to `BLOCK` columns of a matrix, copied as float64 into short rows. Each row loses a
combination of the rows above it, which is a matrix product and runs on the product's register
tile. The coefficients are a triangular matrix for a solve, and an earlier block for a
factorization. Threads take different blocks, so the order of every sum is fixed.
"""

from enum import IntEnum

from pullback.backends.cpu.kernels.gemm.blocking import round_up
from pullback.backends.cpu.kernels.gemm.tile import Sums, Tile
from pullback.backends.cpu.kernels.strided import clamped
from pullback.backends.cpu.program import WORK_PER_CHUNK, CpuProgram
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import FLOAT, float64, working
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

BLOCK = 48
TILE_ROWS = 4
"""A block has room for its rows rounded up to a multiple of this."""
_DEPTH = 4 * BLOCK
"""This many rows of a panel stay in the first cache while the tiles below them are computed."""


class Diagonal(IntEnum):
    """What a row is divided by once the rows above it have been subtracted."""

    ONE = 0
    GIVEN = 1
    """The coefficient on the diagonal. A zero is a failure."""
    ROOT = 2
    """The square root of the row's own entry on the diagonal, which must be positive."""


def panel_width(target: Target) -> int:
    """The columns of one tile. It is a multiple of `TILE_ROWS`, and divides `BLOCK`."""
    return max(3 * target.lanes(float64), 2 * TILE_ROWS)


def require_real(a: View) -> None:
    if a.dtype not in FLOAT or not a.shape[-1]:
        raise Unsupported(f"there is no kernel for {a.dtype} matrices of {a.shape[-1]} rows")


def blocks_for(program: CpuProgram, count: int, side: int) -> View:
    """Scratch for `count` square matrices: `[matrix, block, row, column]`."""
    pitch = min(round_up(side, panel_width(program.target)), BLOCK)
    shape = (count, ceil_div(side, BLOCK), round_up(side, TILE_ROWS), pitch)
    return program.scratch(shape, float64)


def share_out(count: int, work_each: int) -> tuple[int, int]:
    """The number of chunks, and of blocks in each. A large block is a chunk of its own."""
    per_chunk = ceil_div(4 * WORK_PER_CHUNK, work_each)
    return ceil_div(count, per_chunk), per_chunk


def load(
    k: Builder, block: Pointer, pitch: Value, source: Pointer, strides: list[Value],
    rows: Value, columns: Value,
) -> None:  # fmt: skip
    """Copies columns into a block, and pads its rows with zeros."""
    for row in k.range(rows):
        line, origin = block + row * pitch, source + row * strides[-2]
        for column in k.range(columns):
            line[column] = origin[column * strides[-1]].to(float64)
        for column in k.range(columns, pitch):
            line[column] = k.constant(0, float64)


def store(
    k: Builder, goal: Pointer, stride: Value, block: Pointer, pitch: Value, rows: Value,
    columns: Value,
) -> None:  # fmt: skip
    """Copies a block into rows that are `stride` elements apart."""
    for row in k.range(rows):
        line, origin = goal + row * stride, block + row * pitch
        for span in k.vectors(columns, k.target.lanes(float64)):
            line[span] = origin[span].to(working(goal.dtype))


def swap_rows(
    k: Builder, block: Pointer, pitch: Value, pivots: Pointer, first: Value | int, last: Value
) -> None:
    """Exchanges each row from `first` to `last`, in turn, with the one that `pivots` names."""
    lanes = k.target.lanes(float64)
    for row in k.range(first, last):
        one, other = block + row * pitch, block + pivots[row] * pitch
        for column in k.range(0, pitch, lanes):
            span = Span(column, lanes)
            one[span], other[span] = other[span], one[span]


def eliminator() -> Routine:
    """The routine `_eliminate`. Its result is 1 if it met a diagonal that it cannot divide by."""
    return routine(_eliminate, (float64, int, int, float64, *[int] * 7))


def _eliminate(
    k: Builder, block: Pointer, pitch: Value, columns: Value, left: Pointer, across: Value,
    along: Value, first_row: Value, last_row: Value, first_step: Value, last_step: Value,
    diagonal: Value,
) -> None:  # fmt: skip
    """Subtracts `left[row * across + step * along]` times row `step` from each later `row`.

    A row that is among the steps is then complete, and is divided. With `Diagonal.ROOT` the
    block's diagonal begins at `first_row`, and nothing below its panels is computed.
    """
    lanes, width = k.target.lanes(float64), panel_width(k.target)
    spans = [Span(at, lanes) for at in range(0, width, lanes)]
    tile, takes_roots = Tile(TILE_ROWS, len(spans), steps=2), diagonal == Diagonal.ROOT
    for step in k.plain_range(first_step, last_step, _DEPTH):
        end = k.smaller(step + _DEPTH, last_step)
        for column in k.plain_range(0, columns, width):
            panel, corner = block + column, first_row + column
            stop = k.select(takes_roots, k.smaller(corner + width, last_row), last_row)
            for row in k.plain_range(k.larger(first_row, step), stop, TILE_ROWS):
                numbers, sums = clamped(k, TILE_ROWS, stop - row), Sums(k, tile, float64, lanes)
                sources = [left + ((row + at) * across + step * along) for at in numbers]
                depth = k.smaller(end, row) - step
                sums.add_products(sources, along, panel + step * pitch, pitch, depth)
                for at, totals in enumerate(sums.rows):
                    line = panel + (row + at) * pitch
                    for span, total in zip(spans, totals, strict=True):
                        line[span] -= total.value
                for own in k.range(row, k.smaller(row + TILE_ROWS, end)):
                    line, coefficients = panel + own * pitch, left + own * across
                    for above in k.range(row, own):
                        factor, other = -coefficients[above * along], panel + above * pitch
                        for span in spans:
                            line[span] = k.fma(factor, other[span], line[span])
                    is_root = takes_roots & (own >= corner)
                    with k.when(diagonal != Diagonal.ONE):
                        _divide(k, line, spans, coefficients + own * along, is_root)


def _divide(k: Builder, line: Pointer, spans: list[Span], entry: Pointer, is_root: Value) -> None:
    divisor = k.variable(entry[0])
    with k.when((divisor.value == 0) | (is_root & (divisor.value < 0))):
        k.leave(1)
    with k.when(is_root):
        divisor.value = k.exact("sqrt", divisor.value)
    for span in spans:
        line[span] /= divisor.value
    with k.when(is_root):
        entry[0] = divisor.value
