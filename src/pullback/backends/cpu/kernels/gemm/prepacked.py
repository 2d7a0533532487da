"""The method for a right operand that was packed before the program ran, such as a model's weight.

It lies as `[panels, depth, width]`, in the order in which it is read. With few rows it comes from
memory and is used only briefly, so each block is asked for while the one before it is multiplied.
"""

import numpy as np

from pullback.backends.cpu.kernels.gemm import tiled
from pullback.backends.cpu.kernels.gemm.blocking import Costs, fetching_cost
from pullback.backends.cpu.kernels.gemm.driver import Method, sizes_of
from pullback.backends.cpu.kernels.gemm.multiply import Right, multiplier, takes
from pullback.backends.cpu.kernels.gemm.packing import in_place
from pullback.backends.cpu.kernels.gemm.tile import Panels, Sums, Tile
from pullback.backends.cpu.kernels.gemm.tuning import TUNINGS
from pullback.backends.cpu.kernels.strided import clamped
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import routine
from pullback.codegen.targets import LINE_BYTES, Target
from pullback.ir.dtypes import DType, uint8
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_UNROLLED_STEPS, _LOW_ROWS = 4, 4
_MANY_ROWS = 256
"""With so many rows, it is they and the result that are worth asking for."""


def tile_of(target: Target) -> Tile:
    """The one tile for all sizes, since the panels are as wide as it."""
    return TUNINGS[target.name].tiles[0]._replace(steps=_UNROLLED_STEPS)


def width_of(target: Target, dtype: DType) -> int:
    return tile_of(target).vectors * target.lanes(dtype)


def pack(program: CpuProgram, matrix: View) -> View:
    """The panels of `[*depth, columns]`, the last one padded with zeros."""
    *depth, columns = matrix.shape
    width, across = width_of(program.target, matrix.dtype), matrix.strides[-1]
    whole, rest = divmod(columns, width)
    panels = program.scratch((ceil_div(columns, width), *depth, width), matrix.dtype)
    source = matrix.restride((whole, *depth, width), (width * across, *matrix.strides))
    program.copy(panels.narrow(0, 0, whole), source)
    if rest:
        last = panels.narrow(0, whole, 1)
        program.copy(last, program.constant(np.zeros((), matrix.dtype)))
        program.copy(
            last.narrow(matrix.ndim, 0, rest), matrix.narrow(len(depth), whole * width, rest)
        )
    return program.reshaped(panels, (panels.shape[0], matrix.size // columns, width))


def as_right_operand(
    panels: View, batch: tuple[int, ...], columns: int
) -> tuple[View, tiled.Fetched]:
    """A view with the product's sizes, and the fetcher that knows where its elements really are."""
    _, depth, width = panels.shape
    b = panels.restride((*batch, depth, columns), (*[0] * len(batch), width, 1))
    layout = Panels(1, width, depth * width)
    return b, tiled.Fetched(in_place(b.dtype, depth, width), layout, b.dtype)


def method(target: Target, a: View, b: View, right: tiled.Fetched) -> Method:
    """For an `a` whose rows are contiguous."""
    whole, tile, dtype = sizes_of(a, b), tile_of(target), b.dtype
    costs = Costs(fetching_cost(False), fetching_cost(False))
    most_depth = TUNINGS[target.name].depth_bytes // dtype.itemsize
    chunk, depth = tiled.choose_blocks(target, dtype, whole, tile, most_depth, costs)
    lanes, stride, group = target.lanes(dtype), a.strides[-2], tiled.group_rows(tile)
    if whole.rows >= _MANY_ROWS:
        left = Panels(stride, 1, tile.rows * stride)
        multiply = multiplier(tile, lanes, dtype, left, right.panels, Right.PADDED)
    else:
        between = right.panels.between
        multiply = routine(_multiply, takes(dtype), stride, between, tile=tile, lanes=lanes)
        group = chunk.rows if chunk.rows < 2 * group else group
    fetch_left = in_place(dtype, stride, 1)
    return Method(chunk, group, depth, fetch_left, right.fetch, multiply)


def _multiply(
    k: Builder, out: Pointer, out_stride: Value, left: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, left_stride: Value, between: Value,
    *, tile: Tile, lanes: int,
) -> None:  # fmt: skip
    width, ahead = tile.vectors * lanes, k.variable(0)
    tiles = (rows + (tile.rows - 1)) // tile.rows
    # Each tile of rows asks for its share of the next panel, a little with each step.
    stride = k.smaller(k.index(width * right.dtype.itemsize) // tiles + 1, LINE_BYTES)

    def fetch(step: int, line: Pointer) -> None:
        k.pointer(ahead.value, uint8).prefetch()
        ahead.value = k.opaque(ahead.value + stride)

    # One or two lower tiles take the last rows, where a whole one would be half empty.
    low = tile._replace(rows=_LOW_ROWS)
    rest = (rows + (tile.rows - 1)) % tile.rows + 1
    low_rows = k.select(rest + tile.rows <= 2 * low.rows, rest + tile.rows, rest)
    middle = k.select(rest > low.rows, rows, k.larger(rows - low_rows, 0))
    for column in k.plain_range(0, columns, width):
        panel = right + column // width * between
        ahead.value = (panel + between).address()
        for used, first, last in ((tile, 0, middle), (low, middle, rows)):
            for row in k.plain_range(first, last, used.rows):
                numbers = clamped(k, used.rows, rows - row)
                sources = [left + (row + at) * left_stride for at in numbers]
                sums, corner = Sums(k, used, out.dtype, lanes), out + (row * out_stride + column)
                for at in range(used.rows):
                    (corner + at * out_stride).prefetch()
                sums.add_products(sources, 1, panel, width, depth, after_step=fetch)
                sums.store(corner, out_stride, rows - row, columns - column, accumulate != 0)
