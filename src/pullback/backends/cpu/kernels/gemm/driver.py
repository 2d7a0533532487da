"""The loops around the tile: one kernel for every real product.

A chunk is a rectangle of the result. For each block of the depth it fetches the right operand's
block, which then stays in the second cache while groups of the left's rows pass over it. A group
is finished as soon as its last block has been added. How operands are fetched, multiplied and
finished is up to routines, so this kernel compiles once for each dtype.

Chunks that lie below each other are numbered in a row. A thread that runs several of them still
has their right block, so rows can be cut finely, which evens out the load, at no cost in packing.
"""

from math import prod
from typing import NamedTuple

from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm.blocking import Sizes, chunk_grid
from pullback.backends.cpu.kernels.gemm.partials import add_partials
from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee, Routine, routine
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import int64, uint8, working
from pullback.ir.views import View, merge_axes

# The workspace holds which right block was fetched last and where it is, then that block, the left
# group, and products that await finishing.
_RIGHT_OFFSET = 64
_LEFT_OFFSET = 3 * WORKSPACE_BYTES // 8
_PRODUCT_OFFSET = WORKSPACE_BYTES // 2
PRODUCT_BYTES = WORKSPACE_BYTES // 4
"""How large a chunk's product may be, with room to spare for rounding its sizes up."""


class Method(NamedTuple):
    """How a product is computed: its chunks, its blocks within a chunk, and its routines."""

    chunk: Sizes
    group_rows: int
    block_depth: int
    fetch_left: Routine
    fetch_right: Routine
    multiply: Routine


def _nothing(k: Builder, *block: Pointer | Value) -> None:
    """The finisher of a product that is already where it belongs."""


_FINISHED = routine(_nothing, (uint8, int, int, int, int, int))


def sizes_of(a: View, b: View) -> Sizes:
    return Sizes(prod(a.shape[:-2]), a.shape[-2], b.shape[-1], a.shape[-1])


def launch(program: CpuProgram, output: Destination, a: View, b: View, method: Method) -> Launch:
    """Launches `a @ b`, and returns the step that multiplies.

    Only the method's fetchers know the strides within a matrix. The output may have any shape that
    has the product's columns last, and its other elements in the same order.
    """
    dtype, whole = working(output.dtype), sizes_of(a, b)
    parts = chunk_grid(whole, method.chunk).depth
    if parts > 1:
        partials = program.scratch((parts, *output.shape), dtype)
        step = _launch_chunks(program, partials, a, b, whole, method, None)
        add_partials(program, partials, output.finisher())
    elif output.is_plain:
        step = _launch_chunks(program, output.results[0], a, b, whole, method, None)
    else:
        unused = program.scratch((0,), dtype)
        step = _launch_chunks(program, unused, a, b, whole, method, output.finisher())
    return step


def _launch_chunks(
    program: CpuProgram, out: View, a: View, b: View, whole: Sizes, method: Method,
    finish: Routine | None,
) -> Launch:  # fmt: skip
    batch, strides = merge_axes(a.shape[:-2], [a.strides[:-2], b.strides[:-2]])
    in_bytes = [
        [step * view.dtype.itemsize for step in strides[at]] for at, view in enumerate((a, b))
    ]
    chunk, grid = method.chunk, chunk_grid(whole, method.chunk)
    stride = chunk.columns if finish else whole.columns
    # With one block of depth, each group is finished at once and the next can take its place.
    row_stride = 0 if finish and chunk.depth <= method.block_depth else stride
    step = program.launch(
        _gemm, prod(grid), out, [view.reinterpret(uint8) for view in (a, b)], in_bytes, batch,
        whole, chunk, grid, method.group_rows, method.block_depth, int(finish is not None), stride,
        row_stride, method.fetch_left, method.fetch_right, method.multiply, finish or _FINISHED,
    )  # fmt: skip
    step.flops = 2 * prod(whole)
    return step


def _gemm(
    k: Builder,
    out: Pointer,
    operands: list[Pointer],
    batch_strides: list[list[Value]],
    batch_shape: list[Value],
    whole: list[Value],
    chunk: list[Value],
    grid: list[Value],
    group_rows: Value,
    block_depth: Value,
    is_staged: Value,
    stride: Value,
    row_stride: Value,
    fetch_left: Callee,
    fetch_right: Callee,
    multiply: Callee,
    finish: Callee,
) -> None:
    batch, m, n, whole_depth = whole
    part, matrices, across, down = unravel(k.chunk, [grid[3], grid[0], grid[2], grid[1]])
    starts = [at * size for at, size in zip([matrices, down, across, part], chunk, strict=True)]
    stops = [k.smaller(at + size, end) for at, size, end in zip(starts, chunk, whole, strict=True)]
    first_matrix, first_row, first_column, first_step = starts
    last_matrix, last_row, last_column, last_step = stops
    columns, held = last_column - first_column, k.workspace.cast(int64)
    for matrix in k.plain_range(first_matrix, last_matrix):
        place = unravel(matrix, batch_shape)
        a, b = (advance(*each) for each in zip(operands, [place] * 2, batch_strides, strict=True))
        home = out + (((part * batch + matrix) * m + first_row) * n + first_column)
        stage = k.workspace + _PRODUCT_OFFSET
        product = k.pointer(k.select(is_staged != 0, stage.address(), home.address()), out.dtype)
        for step in k.plain_range(first_step, last_step, block_depth):
            depth = k.smaller(last_step - step, block_depth)
            block = (matrix * whole_depth + step) * n + first_column + 1
            with k.when(held[0] != block):
                buffer = k.workspace + _RIGHT_OFFSET
                held[0], held[1] = block, fetch_right(buffer, b, first_column, columns, step, depth)
            for row in k.plain_range(first_row, last_row, group_rows):
                rows = k.smaller(last_row - row, group_rows)
                left = fetch_left(k.workspace + _LEFT_OFFSET, a, row, rows, step, depth)
                group = product + (row - first_row) * row_stride
                multiply(group, stride, left, held[1], rows, columns, depth, step - first_step)
                with k.when(step + depth == last_step):
                    finish(group, stride, matrix * m + row, rows, first_column, columns)
