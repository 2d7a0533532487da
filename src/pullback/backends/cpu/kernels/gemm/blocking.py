"""Cutting a product into chunks and blocks."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from pullback.backends.cpu.program import MOST_CHUNKS
from pullback.ir.sizes import ceil_div
from pullback.ir.symbols import on_values

GROUP_ROWS = 48
"""How many rows pass over a right block together, and are finished together."""
MOST_COLUMNS = 2048
"""A group of rows this wide still fits the second cache beside a right block."""
MOST_BLOCKS = 256
"""No more blocks of the depth than this are added in a row, which bounds the rounding error."""
MOST_SEARCHES = 2048
"""How many choices of chunks, and of tiles, are remembered."""

_EXACT_SIZES = 128
_SHARING_COST, _CHUNK_COST = 120_000, 20_000
"""What it costs to call on other threads, and to start a chunk, in multiplications."""
_IDLE_SHARE = 0.15
"""How much of a chunk's time a thread idles at the end, because cores differ in speed."""
_ALWAYS_SHARED, _ENOUGH_CHUNKS = 1 << 24, 16
"""For the sake of many cores, chunks of more multiplications are cut until there are this many."""
_STORING_COST = 12
"""What an element of the result costs to store, which is most of a shallow product's time."""
_SUMMING_COST = 32
"""What an element of a partial product costs to store and add, in multiplications."""
_CROSSING_COST = 800
"""What it costs to cut a row of an operand: each piece ends before prefetching has begun."""
_SEAM_COST = 2000
"""What it costs to cut a row of the result: each core prefetches lines that the other writes."""


class Sizes(NamedTuple):
    """The extent of a product, or of a part of one."""

    batch: int
    rows: int
    columns: int
    depth: int


class Costs(NamedTuple):
    """What fetching an element of each operand costs, in multiplications."""

    left: float
    right: float
    is_crossed: tuple[bool, bool] = (False, False)
    """For each operand, whether a step of the depth is a row in memory, which cuts would cross."""


def fetching_cost(packs: bool) -> int:
    """What it costs to fetch an element, in multiplications."""
    return 12 if packs else 4


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


@on_values
def even_part(count: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts of `count` that are a `multiple` and about `most`."""
    parts = max(ceil_div(count, max(most, multiple)), 1)
    return round_up(max(ceil_div(count, parts), 1), multiple)


def size_class(count: int) -> int:
    """`count`, rounded up by at most an eighth if it is large.

    Searches are made for these and remembered, so that sizes which never repeat seldom need one.
    """
    if count <= _EXACT_SIZES:
        return count
    step = 1 << (count.bit_length() - 4)
    return -(-count // step) * step


@on_values
def choose_chunk(whole: Sizes, unit: Sizes, most: Sizes, costs: Costs, block_depth: int) -> Sizes:
    """The part of a product that one chunk computes: a multiple of `unit`, within `most`."""
    like = tuple(map(size_class, whole))
    units, bounds = (tuple(map(_in_class, each, whole, like)) for each in (unit, most))
    cuts = _choose_cuts(like, units, bounds, costs, _in_class(block_depth, whole.depth, like[3]))
    return Sizes(*map(_part, whole, cuts, unit))


def _in_class(bound: int, count: int, like: int) -> int:
    """A bound that covers all of `count` must cover all of its class."""
    return like if bound >= count > 0 else bound


@lru_cache(MOST_SEARCHES)
def _choose_cuts(
    whole: Sequence[int], unit: Sequence[int], most: Sequence[int], costs: Costs, block_depth: int
) -> Sequence[int]:
    """Into how many parts each axis is cut.

    It halves the chunk again and again, each time along the axis that is best then, and keeps the
    best that it met.
    """
    cuts = list(map(_parts_within, whole, most))
    best, chunk = tuple(cuts), list(map(_part, whole, cuts, unit))
    grid = list(chunk_grid(whole, chunk))
    least = _time(whole, chunk, grid, costs, block_depth)
    while (count := prod(grid)) < MOST_CHUNKS and least >= _SHARING_COST + count * _CHUNK_COST:
        finer = []
        for axis in reversed(range(len(cuts))):
            if (size := _part(whole[axis], 2 * cuts[axis], unit[axis])) != chunk[axis]:
                halved, more = chunk.copy(), grid.copy()
                halved[axis], more[axis] = size, -(-whole[axis] // size)
                finer.append((_time(whole, halved, more, costs, block_depth), -axis, halved, more))
        if not finer:
            break
        is_needed = count < _ENOUGH_CHUNKS and prod(chunk) > _ALWAYS_SHARED
        time, axis, chunk, grid = min(finer)
        cuts[-axis] *= 2
        if time < least or is_needed:
            least, best = time, tuple(cuts)
    return best


def _part(count: int, cuts: int, unit: int) -> int:
    return -(-(count or 1) // (cuts * unit)) * unit


def _time(
    whole: Sequence[int], chunk: Sequence[int], grid: Sequence[int], costs: Costs, block_depth: int
) -> float:
    """How long two threads take, in multiplications.

    Each chunk fetches its own operands, so cutting the rows repeats the fetching of the right
    operand, cutting the columns that of the left, and cutting the depth leaves parts to add up.
    But if a chunk is one block, a thread fetches the right operand once for all of its rows.
    """
    (batch, m, n, depth), (batches, rows, columns, parts) = whole, grid
    left, right, (crosses_left, crosses_right) = costs
    count, fetches = batches * rows * columns * parts, float(rows)
    if chunk[0] == 1 and min(chunk[3], depth) <= block_depth:
        fetches = min(fetches, 1 + 1 / (batches * columns * parts))
    work: float = m * n * (depth + _STORING_COST) + m * _SEAM_COST * (columns - 1) * parts
    work += depth * (n * right * fetches + m * left * columns)
    crossings = crosses_left * (rows - 1) * columns + crosses_right * (columns - 1) * fetches
    work += depth * crossings * _CROSSING_COST
    if parts > 1:
        work += m * n * _SUMMING_COST * parts
    work = batch * work + count * _CHUNK_COST
    if count == 1:
        return work
    largest = work * prod(map(min, chunk, whole)) / (batch * m * n * depth)
    busiest = min((count + 1) // 2 * largest, (work + largest) / 2)
    return busiest + _IDLE_SHARE * largest + _SHARING_COST * (1 + (parts > 1))


def _parts_within(count: int, most: int) -> int:
    """An even number of parts, unless one will do, so that pairs of threads finish together."""
    return 1 if count <= most else round_up(ceil_div(count, most), 2)


def chunk_grid(whole: Sequence[int], chunk: Sequence[int]) -> Sizes:
    """The number of chunks along each axis."""
    return Sizes(*[ceil_div(count or 1, size) for count, size in zip(whole, chunk, strict=True)])
