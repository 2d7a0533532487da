"""The usual method: register tiles, over operands that are packed if they are used often enough."""

from typing import NamedTuple

from pullback.backends.cpu.kernels.gemm.blocking import (
    GROUP_ROWS,
    MOST_BLOCKS,
    MOST_COLUMNS,
    Costs,
    Sizes,
    choose_chunk,
    even_part,
    fetching_cost,
    round_up,
)
from pullback.backends.cpu.kernels.gemm.driver import PRODUCT_BYTES, Method, sizes_of
from pullback.backends.cpu.kernels.gemm.multiply import Right, multiplier, with_edge
from pullback.backends.cpu.kernels.gemm.packing import in_place, packed_panels, packer, widener
from pullback.backends.cpu.kernels.gemm.tile import Panels, Tile, lanes_to_hold
from pullback.backends.cpu.kernels.gemm.tile_choice import choose_streaming_tile, choose_tiles
from pullback.backends.cpu.kernels.gemm.tuning import FIRST_CACHE_BYTES, TUNINGS
from pullback.codegen.routine import Routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import DType, working
from pullback.ir.sizes import larger, smaller
from pullback.ir.symbols import guarded, on_values
from pullback.ir.views import View

_FEW_ROWS = 24
"""With at most this many rows, the right operand is used too little to be worth packing."""
_STREAMS_PER_ROW = 4
"""A taller tile has more sums to load and store, so it takes more steps between those."""
_LEAST_PART_DEPTH, _LEAST_BLOCK_DEPTH = 64, 128
"""A part of the depth has a result of its own, and its blocks are added to that in turn."""


class Fetched(NamedTuple):
    """An operand's fetcher, and the layout and dtype of the blocks that it gives."""

    fetch: Routine
    panels: Panels
    dtype: DType


def method(target: Target, a: View, b: View) -> Method:
    """For a `b` that has a stride of 1, as `a` must too if it is not of the working dtype."""
    whole, tuning, lanes = sizes_of(a, b), TUNINGS[target.name], target.lanes(b.dtype)
    dtype, (tile, edge, layout) = working(b.dtype), _tiles_and_right(target, whole, b)
    is_streamed, packs_right = layout is Right.STREAMED, layout is Right.PADDED
    a_across, a_along = a.strides[-2:]
    is_scattered = abs(a_along) * dtype.itemsize >= tuning.far_bytes and whole.depth > GROUP_ROWS
    is_reused = whole.columns > lanes and not is_streamed
    packs_left = a.dtype != dtype or (a_across == 1 and is_scattered and is_reused)

    streams = max(tuning.fewest_streams, _STREAMS_PER_ROW * tile.rows)
    most_depth = streams if is_streamed else tuning.depth_bytes // dtype.itemsize
    if a_across == 1 and is_reused and not packs_left:
        # Neighbouring tiles share each line of the left block, so it must stay near.
        walked = tuning.right_bytes // 2 // max(abs(a_along) * dtype.itemsize, 1)
        most_depth = smaller(larger(walked, _LEAST_BLOCK_DEPTH), most_depth)
    elif a_across == 1 and is_reused and whole.columns * tuning.depth_bytes > tuning.right_bytes:
        most_depth = tuning.turned_depth_bytes // dtype.itemsize
    costs = Costs(
        fetching_cost(packs_left),
        fetching_cost(layout is not Right.WIDE),
        (a_across == 1, b.strides[-1] == 1),
    )
    chunk, depth = choose_blocks(target, dtype, whole, tile, most_depth, costs)

    left = _left_operand(a, tile, lanes, depth, packs_left)
    right = right_operand(b, tile, lanes, depth, packs_right)
    used = lanes_to_hold(whole.columns, lanes) if tile.vectors == 1 else lanes
    multiply = multiply_with(tile, edge, used, left, right, layout)
    return Method(chunk, group_rows(tile), depth, left.fetch, right.fetch, multiply)


def multiply_with(
    tile: Tile, edge: Tile | None, lanes: int, left: Fetched, right: Fetched, layout: Right
) -> Routine:
    """The routine `multiply`, with any `edge` for the columns that `tile` leaves over."""
    multiply = multiplier(tile, lanes, right.dtype, left.panels, right.panels, layout)
    if edge is None:
        return multiply
    panels = left.panels._replace(between=edge.rows * left.panels.across)
    last = multiplier(edge, lanes, right.dtype, panels, right.panels, layout)
    return with_edge(right.dtype, multiply, last, tile.vectors * lanes, right.panels)


def _tiles_and_right(target: Target, whole: Sizes, b: View) -> tuple[Tile, Tile | None, Right]:
    """The tile, another for the last columns if that pays, and how the right operand is read."""
    tuning, lanes = TUNINGS[target.name], target.lanes(b.dtype)
    is_large = whole.batch * _walked_bytes(b) > FIRST_CACHE_BYTES
    is_little_used = is_large and whole.rows <= _FEW_ROWS and b.strides[-1] == 1
    is_narrow = whole.columns <= tuning.narrow_vectors * lanes and _is_working(b)
    if is_little_used and (is_narrow or whole.columns >= 2 * lanes):
        tile = guarded(choose_streaming_tile, tuning, lanes, whole.rows, whole.columns, is_narrow)
        return tile, None, Right.NARROW if is_narrow else Right.STREAMED
    tile, edge = guarded(choose_tiles, tuning, lanes, whole)
    return tile, edge, Right.PADDED if needs_packing(target, b, tile) else Right.WIDE


def group_rows(tile: Tile) -> int:
    return round_up(GROUP_ROWS, tile.rows)


@on_values
def choose_blocks(
    target: Target, dtype: DType, whole: Sizes, tile: Tile, most_depth: int, costs: Costs
) -> tuple[Sizes, int]:
    """A chunk whose right blocks fit the second cache, and the depth of those blocks."""
    width, right_bytes = tile.vectors * target.lanes(dtype), TUNINGS[target.name].right_bytes
    right_columns = right_bytes // (even_part(whole.depth, most_depth) * dtype.itemsize)
    most_columns = min(right_columns, MOST_COLUMNS)
    most_rows = PRODUCT_BYTES // (min(most_columns, whole.columns + width) * dtype.itemsize)
    # Parts of the depth each need a copy of the result, so only a small one is worth that.
    is_small = whole.rows * whole.columns * dtype.itemsize <= right_bytes
    is_deep = whole.depth > (
        min(most_depth, 4 * _LEAST_PART_DEPTH) if is_small else MOST_BLOCKS * most_depth
    )
    unit = Sizes(1, tile.rows, width, _LEAST_PART_DEPTH if is_deep else whole.depth)
    most = Sizes(whole.batch, most_rows, most_columns, MOST_BLOCKS * most_depth)
    chunk = choose_chunk(whole, unit, most, costs, most_depth)
    return chunk, even_part(min(chunk.depth, whole.depth), most_depth)


def _is_readable(b: View, tile: Tile, lanes: int) -> bool:
    return b.strides[-1] == 1 and b.shape[-1] >= tile.vectors * lanes


def _is_working(b: View) -> bool:
    return b.dtype == working(b.dtype)


def _walked_bytes(b: View) -> int:
    """How far a walk along the whole depth goes."""
    return b.shape[-2] * abs(b.strides[-2]) * b.dtype.itemsize


def needs_packing(target: Target, b: View, tile: Tile) -> bool:
    """Whether a right operand that is used many times should be packed."""
    tuning, lanes = TUNINGS[target.name], target.lanes(b.dtype)
    if not _is_working(b) or not _is_readable(b, tile, lanes):
        return True
    # Rows of a few whole panels stream from the second cache as fast as packed ones do.
    step_bytes = abs(b.strides[-2]) * b.dtype.itemsize
    is_aligned = step_bytes % target.vector_bytes == b.offset % target.vector_bytes == 0
    is_narrow = step_bytes <= 4 * tile.vectors * target.vector_bytes
    depth = smaller(b.shape[-2], tuning.depth_bytes // b.dtype.itemsize)
    fits = depth * step_bytes <= tuning.right_bytes
    return not (_walked_bytes(b) <= FIRST_CACHE_BYTES or (is_aligned and is_narrow and fits))


def right_operand(b: View, tile: Tile, lanes: int, depth: int, packs: bool) -> Fetched:
    width, (along, across) = tile.vectors * lanes, b.strides[-2:]
    if not packs:
        return Fetched(in_place(b.dtype, 1, along), Panels(1, along, width), b.dtype)
    panels = packed_panels(width, depth)
    return Fetched(packer(b.dtype, lanes, across, along, panels), panels, working(b.dtype))


def _left_operand(a: View, tile: Tile, lanes: int, depth: int, packs: bool) -> Fetched:
    across, along = a.strides[-2:]
    if not packs:
        panels, fetch = Panels(across, along, tile.rows * across), in_place(a.dtype, across, along)
    elif across == 1:
        # One panel for the whole group, which whole vectors can fill.
        packed = packed_panels(round_up(group_rows(tile), lanes), depth)
        panels, fetch = packed._replace(between=tile.rows), packer(a.dtype, lanes, 1, along, packed)
    else:
        stride = round_up(depth, lanes) + lanes
        panels, fetch = (
            Panels(stride, 1, tile.rows * stride),
            widener(a.dtype, lanes, across, stride),
        )
    return Fetched(fetch, panels, working(a.dtype))
