"""Products with very few rows or columns, whose operands are both contiguous along the depth.

Such a product uses its large operand so little that packing it would cost more than multiplying,
or has too few columns to fill a vector. Here vectors run along the depth, and each element of the
result is the sum of one vector's lanes.
"""

from collections.abc import Callable, Sequence
from math import prod

from pullback.backends.cpu.kernels.gemm.blocking import (
    GROUP_ROWS,
    MOST_BLOCKS,
    MOST_COLUMNS,
    Costs,
    Sizes,
    choose_chunk,
    even_part,
)
from pullback.backends.cpu.kernels.gemm.driver import PRODUCT_BYTES, Method, sizes_of
from pullback.backends.cpu.kernels.gemm.packing import in_place, widener
from pullback.backends.cpu.kernels.gemm.tuning import FIRST_CACHE_BYTES, TUNINGS
from pullback.backends.cpu.kernels.strided import clamped, halves_of_runs
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import DType, working
from pullback.ir.symbols import on_values
from pullback.ir.views import View

_FEW = 12
"""With at most this many rows or columns, the other operand is not worth transposing."""
_WORTH_COPYING = 16
"""The small operand is copied to a better layout if it meets this many rows of the large one."""
_STEPS_PER_FOLD = 6
"""Adding up the lanes of one result takes as long as this many steps of a tile's row."""
_FEWEST_SUMS = 4
"""Fewer dot products take several vectors at a time, so that no addition waits for the last."""
_PREFETCHED_ALONG = 16
"""The large operand's next rows are prefetched. If it has no more rows than this, too many of those
would lie beyond it, so each row asks for its own next block instead."""
_LEAST_PART_DEPTH = 2048
_READING_COST = 12
"""What an element costs to fetch, in multiplications, when nothing hides the wait for it."""


def suits(target: Target, a: View, b: View) -> bool:
    """Whether `a @ b` is best computed as dot products, once `b`'s columns are contiguous."""
    whole, lanes = sizes_of(a, b), target.lanes(a.dtype)
    if a.strides[-1] != 1 or whole.depth < (lanes // 2 if whole.rows == 1 else 2 * lanes):
        return False
    most_columns = min(TUNINGS[target.name].dot_share * lanes, whole.depth / _STEPS_PER_FOLD)
    if whole.columns <= max(most_columns, 2):
        return b.strides[-2] == 1 or whole.rows >= max(_WORTH_COPYING, 4 * whole.columns)
    few = _FEW if whole.depth >= 16 * lanes else 4
    return b.strides[-2] == 1 and min(whole.rows, whole.columns) <= few


def choose_shape(target: Target, whole: Sizes, lanes: int) -> tuple[int, int]:
    """How many rows and columns of dot products to take at a time."""
    if whole.columns <= 2:
        return (1, whole.columns) if whole.rows == 1 else (4, 2)
    if whole.rows == 1 and whole.depth <= 4 * lanes:
        return 1, 8
    return min(whole.rows, 2) if whole.rows <= 2 or target.registers < 32 else 4, 4


@on_values
def choose_blocks(
    whole: Sizes, shape: tuple[int, int], dtype: DType, lanes: int
) -> tuple[Sizes, int]:
    """A chunk, and a depth of blocks at which the small operand stays in the first cache."""
    few, size = max(min(whole.rows, whole.columns), 4), working(dtype).itemsize
    depth = even_part(whole.depth, FIRST_CACHE_BYTES // (2 * few * size), lanes)
    unit = Sizes(1, *shape, min(whole.depth, _LEAST_PART_DEPTH))
    row_bytes = (min(whole.columns, MOST_COLUMNS) + shape[1]) * size
    most = Sizes(whole.batch, PRODUCT_BYTES // row_bytes, MOST_COLUMNS, MOST_BLOCKS * depth)
    return choose_chunk(whole, unit, most, Costs(_READING_COST, _READING_COST), depth), depth


def method(target: Target, a: View, b: View) -> Method:
    whole, dtype, lanes = sizes_of(a, b), a.dtype, target.lanes(a.dtype)
    shape, is_tall = choose_shape(target, whole, lanes), whole.rows > whole.columns
    chunk, depth = choose_blocks(whole, shape, dtype, lanes)
    strides = [a.strides[-2], b.strides[-1]]
    large, small = (0, 1) if is_tall else (1, 0)
    fetch_left, fetch_right = (in_place(dtype, stride, 1) for stride in strides)
    is_reused = max(whole.rows, whole.columns) >= _WORTH_COPYING
    if is_reused and strides[small] % lanes and dtype == working(dtype):
        # Vectors that straddle cache lines are slow, so the small operand's rows are aligned.
        align = widener(dtype, lanes, strides[small], depth + lanes)
        fetch_left, fetch_right = (fetch_left, align) if is_tall else (align, fetch_right)
        strides[small] = depth + lanes
    ways = max(_FEWEST_SUMS // prod(shape), 1)
    takes = (working(dtype), int, dtype, dtype, int, int, int, int)
    has_few_rows = max(whole.rows, whole.columns) <= _PREFETCHED_ALONG and whole.depth > depth
    ahead = depth if has_few_rows else shape[large] * strides[large]
    multiply = routine(
        _dots, takes, *strides, ahead, shape=shape, lanes=lanes * ways, is_tall=is_tall
    )
    is_met_once = whole.columns <= shape[1] or whole.depth * dtype.itemsize <= 512
    return Method(
        chunk, GROUP_ROWS if is_met_once else _FEW, depth, fetch_left, fetch_right, multiply
    )


def _dots(
    k: Builder,
    out: Pointer,
    out_stride: Value,
    left: Pointer,
    right: Pointer,
    rows: Value,
    columns: Value,
    depth: Value,
    accumulate: Value,
    left_stride: Value,
    right_stride: Value,
    ahead: Value,
    *,
    shape: tuple[int, int],
    lanes: int,
    is_tall: bool,
) -> None:
    def products(down: list[Value], rights: list[Pointer], sums: Products) -> None:
        lefts = [left + at * left_stride for at in down]
        sums.add(lefts, rights, depth, lefts if is_tall else rights, ahead)

    multiply_by_dots(
        k, out, out_stride, right, right_stride, rows, columns, accumulate, products, shape, lanes
    )


class Products:
    """For each of a few rows and columns, a vector whose lanes add up to their dot product."""

    def __init__(self, k: Builder, shape: tuple[int, int], dtype: DType, lanes: int) -> None:
        self._k, self._lanes, zero = k, lanes, k.constant(0, dtype, lanes)
        self._sums = [[k.variable(zero) for _ in range(shape[1])] for _ in range(shape[0])]

    def add(
        self, lefts: list[Pointer], rights: list[Pointer], depth: Value,
        wanted: Sequence[Pointer] = (), ahead: Value | int = 0,
    ) -> None:  # fmt: skip
        """Adds `depth` steps, and meanwhile prefetches as many, `ahead` of each of `wanted`."""
        k = self._k
        for span in k.vectors(depth, self._lanes):
            at = Span(k.opaque(k.index(span.start)), span.lanes, span.mask)
            vectors = [right[at] for right in rights]
            for left, totals in zip(lefts, self._sums, strict=True):
                factor = left[at]
                for vector, total in zip(vectors, totals, strict=True):
                    total.value = k.fma(factor, vector, total.value)
            if wanted:
                later = k.opaque(k.index(at.start + ahead))
                for line in wanted:
                    (line + later).prefetch()

    def totals(self) -> Value:
        """All of the dot products in one vector, row by row."""
        return lane_sums(self._k, [total.value for totals in self._sums for total in totals])


def multiply_by_dots(
    k: Builder, out: Pointer, out_stride: Value, right: Pointer, right_stride: Value, rows: Value,
    columns: Value, accumulate: Value, add: Callable[[list[Value], list[Pointer], Products], None],
    shape: tuple[int, int], lanes: int,
) -> None:  # fmt: skip
    """The loops around `add(rows, right_columns, products)`, and the storing of what it adds."""
    height, width = shape
    for column in k.plain_range(0, columns, width):
        across = clamped(k, width, columns - column)
        rights = [right + (column + at) * right_stride for at in across]
        span = Span(column, width, k.first_lanes(columns - column, width) if width > 1 else None)
        for row in k.plain_range(0, rows, height):
            down = [row + at for at in clamped(k, height, rows - row)]
            products = Products(k, shape, out.dtype, lanes)
            add(down, rights, products)
            totals, lines = products.totals(), [out + at * out_stride for at in down]
            results = [
                k.variable(k.shuffle(totals, totals, range(first, first + width)))
                for first in range(0, height * width, width)
            ]
            with k.when(accumulate != 0):
                for line, result in zip(lines, results, strict=True):
                    result.value += line[span]
            for line, result in zip(lines, results, strict=True):
                line[span] = result.value


def lane_sums(k: Builder, vectors: list[Value]) -> Value:
    """One vector with the sum of each of a power-of-two number of them."""
    for low, high in halves_of_runs(len(vectors), vectors[0].lanes):
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [k.shuffle(*pair, low) + k.shuffle(*pair, high) for pair in pairs]
    return k.join(vectors)
