"""Multiplying two blocks, tile by tile, while what the next tiles need is fetched."""

from collections.abc import Callable
from enum import Enum

from pullback.backends.cpu.kernels.gemm.tile import PAIR, Panels, Sums, Tile, panels_across
from pullback.backends.cpu.kernels.strided import clamped
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee, Routine, routine
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.dtypes import DType, float32, uint8, working

_NEAR_DEPTH, _STEPS_AHEAD = 64, 12
"""Up to that depth a tile asks for the next tile's panel. Beyond it, for its own, this far on."""


class Right(Enum):
    """The layout of the right block."""

    PADDED = "its last panel is as wide as the tile"
    WIDE = "the matrix is at least a tile wide, so the last tile moves back to end with it"
    STREAMED = "as WIDE, and it is prefetched, since it comes from beyond the first cache"
    NARROW = "it is one panel that ends within the tile's last vector, and is prefetched"


def takes(dtype: DType) -> tuple[DType | type, ...]:
    """What is passed to `multiply(out, out_stride, left, right, rows, columns, depth, accumulate)`.

    `dtype` is the right operand's; the left one and `out` have its working dtype, except that pairs
    of bfloat16 are summed in float32. Unless `accumulate` is 0, the product is added to `out`.
    """
    summed = float32 if dtype == PAIR else working(dtype)
    return (summed, int, working(dtype), dtype, int, int, int, int)


def multiplier(
    tile: Tile, lanes: int, dtype: DType, left: Panels, right: Panels, layout: Right
) -> Routine:
    """The routine `multiply`, for blocks with these layouts."""
    is_narrow = layout is Right.NARROW
    is_padded, is_streamed = (
        is_narrow or layout is Right.PADDED,
        is_narrow or layout is Right.STREAMED,
    )
    return routine(
        _multiply, takes(dtype), left, right.along, right.between, int(is_padded),
        tile=tile, lanes=lanes, is_streamed=is_streamed, is_narrow=is_narrow,
    )  # fmt: skip


def _multiply(
    k: Builder, out: Pointer, out_stride: Value, left: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, left_strides: list[Value], along: Value,
    between: Value, is_padded: Value, *, tile: Tile, lanes: int, is_streamed: bool, is_narrow: bool,
) -> None:  # fmt: skip
    left_across, left_along, left_between = left_strides
    width, left_panel = tile.vectors * lanes, k.variable(0)
    below: list[_RowsBelow] = []
    if tile.steps > 1 and not is_streamed:
        turns = (columns + (width - 1)) // width * ((depth + (tile.steps - 1)) // tile.steps)
        matrices = (out_stride, columns), (left_across, depth)
        below = [_RowsBelow(k, tile, out.dtype, *matrix, turns) for matrix in matrices]

    def fetch_below(step: int, line: Pointer) -> None:
        if step < len(below):
            below[step].fetch()

    for row in k.plain_range(0, rows, tile.rows):
        numbers = clamped(k, tile.rows, rows - row)
        sources = [left + (left_panel.value + at * left_across) for at in numbers]
        line = out + row * out_stride
        for matrix, first_row in zip(below, (line, sources[0]), strict=False):
            matrix.start_below(first_row)
        for column, panel, back in panels_across(k, right, between, columns, width, is_padded):
            sums, corner = Sums(k, tile, out.dtype, lanes), line + column
            for at in range(tile.rows):
                (corner + at * out_stride).prefetch()
            fetch: Callable[[int, Pointer], None] = fetch_below
            if is_streamed:
                following = k.select(column + width < columns, between, depth * along - column)
                ahead = k.select(depth > _NEAR_DEPTH, _STEPS_AHEAD * along, following)
                fetch = _panel_fetcher(ahead, width)
            sums.add_products(
                sources, left_along, panel, along, depth,
                columns=columns if is_narrow else None, after_step=fetch,
            )  # fmt: skip
            sums.store(corner, out_stride, rows - row, columns - column, accumulate != 0, back)
        left_panel.value = k.opaque(left_panel.value + left_between)


def _panel_fetcher(ahead: Value, width: int) -> Callable[[int, Pointer], None]:
    """Asks for the row of a panel that lies `ahead` elements beyond each one that is used.

    A vector that straddles two cache lines arrives at a third of the usual rate, unless both are
    in the first cache already.
    """

    def fetch(step: int, line: Pointer) -> None:
        for at in range(0, width, LINE_BYTES // line.dtype.itemsize):
            (line + ahead + at).prefetch()

    return fetch


class _RowsBelow:
    """Asks for the rows of a matrix that lie below a tile's, evenly over `turns` calls of `fetch`.

    Rows that have gaps between them are left to the processor: the gaps may be another thread's.
    """

    def __init__(
        self, k: Builder, tile: Tile, dtype: DType, stride: Value, length: Value, turns: Value
    ) -> None:
        self._k, self._address = k, k.variable(0)
        self._bytes = k.select(stride == length, stride * (tile.rows * dtype.itemsize), 0)
        self._step = k.smaller(self._bytes // turns + 1, 2 * LINE_BYTES)

    def start_below(self, first_row: Pointer) -> None:
        self._address.value = first_row.address() + self._bytes

    def fetch(self) -> None:
        self._k.pointer(self._address.value, uint8).prefetch()
        self._address.value = self._k.opaque(self._address.value + self._step)


def with_edge(dtype: DType, whole: Routine, edge: Routine, width: int, right: Panels) -> Routine:
    """A `multiply` that gives whole panels to one routine, and any columns left to another."""
    return routine(_with_edge, takes(dtype), whole, edge, width, right.between)


def _with_edge(
    k: Builder, out: Pointer, out_stride: Value, left: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, whole: Callee, edge: Callee, width: Value,
    between: Value,
) -> None:  # fmt: skip
    panels = columns // width
    done = panels * width
    with k.when(done > 0):
        whole(out, out_stride, left, right, rows, done, depth, accumulate)
    with k.when(done < columns):
        last = right + panels * between
        edge(out + done, out_stride, left, last, rows, columns - done, depth, accumulate)
