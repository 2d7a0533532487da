"""Products of bfloat16 matrices, where one instruction takes two steps along the depth.

The usual tiles multiply *pairs*: uint32 that hold two neighbouring steps. An operand whose depth is
contiguous consists of pairs already, and any other is interleaved while it is packed.
The instruction takes subnormal numbers for 0.
"""

from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm import driver, tiled
from pullback.backends.cpu.kernels.gemm.blocking import Costs, Sizes, fetching_cost, round_up
from pullback.backends.cpu.kernels.gemm.multiply import Right
from pullback.backends.cpu.kernels.gemm.packing import in_place, interleaver, packed_panels, packer
from pullback.backends.cpu.kernels.gemm.tile import PAIR, Panels, Tile
from pullback.backends.cpu.kernels.gemm.tile_choice import choose_tiles
from pullback.backends.cpu.kernels.gemm.tuning import TUNINGS
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.targets import BFLOAT16_PAIRS, Target
from pullback.ir.dtypes import bfloat16, uint16
from pullback.ir.sizes import ceil_div
from pullback.ir.symbols import guarded
from pullback.ir.views import View

_FEWEST = Sizes(batch=1, rows=25, columns=17, depth=8)
"""A thinner product is bound by reading or writing, and has a method of its own."""


def suits(target: Target, a: View, b: View) -> bool:
    sizes = zip(driver.sizes_of(a, b), _FEWEST, strict=True)
    has_pairs = a.dtype == bfloat16 and target.has(BFLOAT16_PAIRS)
    return has_pairs and all(size >= fewest for size, fewest in sizes)


def launch(program: CpuProgram, output: Destination, a: View, b: View) -> None:
    """Launches `a @ b`."""
    a, transposed = _readable(program, a), _readable(program, b.swapped())
    count = ceil_div(a.shape[-1], 2)
    halved = a.narrow(a.ndim - 1, 0, count), transposed.narrow(b.ndim - 1, 0, count).swapped()
    method = _method(program.target, driver.sizes_of(*halved), a, transposed)
    driver.launch(program, output, *halved, method).flops *= 2


def _method(target: Target, whole: Sizes, a: View, transposed: View) -> driver.Method:
    """For operands whose depth comes last. That of `whole` counts pairs."""
    tuning, lanes = TUNINGS[target.name], target.lanes(PAIR)
    tile, edge = guarded(choose_tiles, tuning, lanes, whole)
    packs_left = not _is_paired(a)
    is_crossed = packs_left, not _is_paired(transposed)
    costs = Costs(fetching_cost(packs_left), fetching_cost(True), is_crossed)
    most_depth = tuning.depth_bytes // PAIR.itemsize // (2 if packs_left else 1)
    chunk, depth = tiled.choose_blocks(target, PAIR, whole, tile, most_depth, costs)
    left, right = _left(a, tile, lanes, depth), _right(transposed, tile, lanes, depth)
    multiply = tiled.multiply_with(tile, edge, lanes, left, right, Right.PADDED)
    return driver.Method(chunk, tiled.group_rows(tile), depth, left.fetch, right.fetch, multiply)


def _is_paired(matrix: View) -> bool:
    return matrix.strides[-1] == 1 and matrix.shape[-1] % 2 == matrix.strides[-2] % 2 == 0


def _readable(program: CpuProgram, matrix: View) -> View:
    """`matrix`, whose depth comes last, or a copy in pairs. An odd depth then ends with a 0."""
    if _is_paired(matrix) or matrix.strides[-2] == 1:
        return matrix
    source, (*others, depth) = matrix.distinct().as_bits(), matrix.shape
    pairs = program.scratch((*source.shape[:-1], ceil_div(depth, 2)), PAIR)
    strides = (*(2 * stride for stride in pairs.strides[:-1]), 1)
    program.copy(pairs.reinterpret(uint16).restride(source.shape, strides), source)
    if depth % 2:
        axis = matrix.ndim - 1
        last = source.narrow(axis, depth - 1, 1)
        program.copy(pairs.narrow(axis, depth // 2, 1), last)
    padded = pairs.reinterpret(bfloat16).restride((*source.shape[:-1], round_up(depth, 2)), strides)
    return padded.broadcast((*others, padded.shape[-1]))


def _left(matrix: View, tile: Tile, lanes: int, depth: int) -> tiled.Fetched:
    if _is_paired(matrix):
        across = matrix.strides[-2] // 2
        panels = Panels(across, 1, tile.rows * across)
        return tiled.Fetched(in_place(PAIR, across, 1), panels, PAIR)
    packed = packed_panels(round_up(tiled.group_rows(tile), lanes), depth)
    fetch = interleaver(lanes, matrix.strides[-1], matrix.shape[-1], packed)
    return tiled.Fetched(fetch, packed._replace(between=tile.rows), PAIR)


def _right(matrix: View, tile: Tile, lanes: int, depth: int) -> tiled.Fetched:
    panels = packed_panels(tile.vectors * lanes, depth)
    if _is_paired(matrix):
        fetch = packer(PAIR, lanes, matrix.strides[-2] // 2, 1, panels)
    else:
        fetch = interleaver(lanes, matrix.strides[-1], matrix.shape[-1], panels)
    return tiled.Fetched(fetch, panels, PAIR)
