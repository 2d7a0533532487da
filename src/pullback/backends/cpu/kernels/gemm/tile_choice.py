"""Which register tiles compute a product soonest, counting the time to compile them."""

from functools import lru_cache
from math import prod

from pullback.backends.cpu.kernels.gemm.blocking import MOST_SEARCHES, Sizes, size_class
from pullback.backends.cpu.kernels.gemm.tile import Tile
from pullback.backends.cpu.kernels.gemm.tuning import Tuning
from pullback.ir.sizes import ceil_div

_TILE_GAIN, _TILE_CYCLES = 1.06, 1500
"""Each tile must be compiled, so any but the first has to gain this factor and this many cycles."""
_EDGE_CYCLES = 100_000
"""A tile for the last columns pays if it gains this many, however long the product takes."""
_MOST_VECTORS = 6
_UNROLLED_FROM, _UNROLLED_STEPS = 1 << 19, 4
"""The usual tile is unrolled from this many multiplications, and any other from 16 times that."""


def choose_tile(tuning: Tuning, lanes: int, whole: Sizes) -> Tile:
    """The tile that computes a product of this size in the fewest cycles."""
    usual = _usual_tile(tuning, whole)
    tile = min(tuning.tiles, key=lambda tile: _price(_cycles(tile, lanes, whole), tile == usual))
    is_unrolled = prod(whole) >= (_UNROLLED_FROM if tile == usual else 16 * _UNROLLED_FROM)
    return tile._replace(steps=_UNROLLED_STEPS) if is_unrolled else tile


def choose_tiles(tuning: Tuning, lanes: int, whole: Sizes) -> tuple[Tile, Tile | None]:
    """`choose_tile`, or the usual tile and a narrower one for the columns that it leaves over."""
    batch, rows, columns, depth = whole
    like = Sizes(size_class(batch), size_class(rows), columns, size_class(depth))
    return _choose_tiles(tuning, lanes, like)


@lru_cache(MOST_SEARCHES)
def _choose_tiles(tuning: Tuning, lanes: int, whole: Sizes) -> tuple[Tile, Tile | None]:
    tile, usual = choose_tile(tuning, lanes, whole), _usual_tile(tuning, whole)
    rest = whole._replace(columns=whole.columns % (usual.vectors * lanes))
    if rest.columns in (0, whole.columns):
        return tile, None
    most = whole._replace(columns=whole.columns - rest.columns)
    edge = min(tuning.tiles, key=lambda edge: _cycles(edge, lanes, rest))
    if edge.vectors >= usual.vectors or edge.vectors * lanes < rest.columns:
        return tile, None
    both = _cycles(usual, lanes, most) + _cycles(edge, lanes, rest)
    price = min(_price(both, False), both + _EDGE_CYCLES)
    if price >= _price(_cycles(tile, lanes, whole), tile[:2] == usual[:2]):
        return tile, None
    return usual._replace(steps=_UNROLLED_STEPS if prod(whole) >= _UNROLLED_FROM else 1), edge


@lru_cache(MOST_SEARCHES)
def choose_streaming_tile(
    tuning: Tuning, lanes: int, rows: int, columns: int, is_narrow: bool
) -> Tile:
    """The tile for a few rows, whose right operand is read where it lies.

    If that `is_narrow`, its last column is in the tile's last vector. Otherwise it has columns for
    at least two vectors, and the tile is no wider than it.
    """
    needed = ceil_div(columns, lanes)
    widths = range(2, min(columns // lanes, _MOST_VECTORS) + 1)
    tiles = [
        Tile(height, vectors)
        for vectors in ([needed] if is_narrow else widths)
        for height in range(1, max(x.rows for x in tuning.tiles if x.vectors >= vectors) + 1)
    ]

    def cycles(tile: Tile) -> float:
        # A vector that straddles two lines is two loads, and its prefetch a third.
        instructions = tile.rows * tile.vectors, 3 * tile.vectors + tile.rows
        count = ceil_div(rows, tile.rows) * ceil_div(needed, tile.vectors)
        return count * (max(*instructions, 8) + sum(instructions) / 4 + 2)

    return min(tiles, key=cycles)


def _usual_tile(tuning: Tuning, whole: Sizes) -> Tile:
    return tuning.tiles[0] if prod(whole) >= _UNROLLED_FROM else tuning.small_tile


def _cycles(tile: Tile, lanes: int, whole: Sizes) -> float:
    # Two multiplications a cycle, which take four to finish. Loads and counting are not free:
    # they compete with a thread on the same core.
    step = (max(tile.rows * tile.vectors, 8) + (tile.rows + tile.vectors + 3) / 2) / 2
    count = ceil_div(whole.rows, tile.rows) * ceil_div(whole.columns, tile.vectors * lanes)
    padding = 2 * tile.vectors if whole.columns < tile.vectors * lanes else 0
    return (step * count + padding) * whole.depth * whole.batch


def _price(cycles: float, is_usual: bool) -> float:
    return cycles if is_usual else max(cycles * _TILE_GAIN, cycles + _TILE_CYCLES)
