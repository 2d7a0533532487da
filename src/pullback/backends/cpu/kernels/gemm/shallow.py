"""Products whose depth is only a few steps, where writing the result is what takes the time.

A tile would spend longer on its set-up than on its sums. Here registers hold an operand instead of
the sums: a few rows of the left one if the result is wide, or all of the right one if it is narrow.
The whole depth is always one block, so these routines ignore `depth` and `accumulate`.
"""

from pullback.backends.cpu.kernels.gemm.blocking import (
    GROUP_ROWS,
    MOST_COLUMNS,
    Costs,
    Sizes,
    choose_chunk,
    fetching_cost,
    round_up,
)
from pullback.backends.cpu.kernels.gemm.driver import PRODUCT_BYTES, Method, sizes_of
from pullback.backends.cpu.kernels.gemm.multiply import takes
from pullback.backends.cpu.kernels.gemm.packing import in_place, packed_panels, packer
from pullback.backends.cpu.kernels.gemm.tile import ending_at, lanes_to_hold
from pullback.backends.cpu.kernels.gemm.tuning import FIRST_CACHE_BYTES
from pullback.backends.cpu.kernels.strided import clamped
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_WORTH_COMPILING = 1 << 12
"""These routines are specialised on the depth, so a result smaller than this does without."""
_MOST_DEPTH = 8
"""Of a wide product. A narrow one may be as deep as there are registers to hold."""
_MOST_ROWS = _MOST_VECTORS = 4
_BYTES_AHEAD = 512
"""How far beyond each store the result is prefetched, or twice as far if it is narrow."""


def suits(target: Target, a: View, b: View) -> bool:
    whole = sizes_of(a, b)
    if a.dtype != working(a.dtype) or whole.batch * whole.rows * whole.columns < _WORTH_COMPILING:
        return False
    is_wide = whole.columns >= _MOST_VECTORS * target.lanes(b.dtype)
    return _is_narrow(target, a, b) or (is_wide and whole.depth <= _MOST_DEPTH)


def _is_narrow(target: Target, a: View, b: View) -> bool:
    (rows, depth), vectors = a.shape[-2:], ceil_div(b.shape[-1], target.lanes(b.dtype))
    fits = vectors <= _MOST_VECTORS and depth * vectors <= _holding_registers(target)
    return fits and rows >= GROUP_ROWS


def _holding_registers(target: Target) -> int:
    return 3 * target.registers // 4


def method(target: Target, a: View, b: View) -> Method:
    """For a `b` that has a stride of 1."""
    whole, lanes, size = sizes_of(a, b), target.lanes(b.dtype), b.dtype.itemsize
    (left_across, left_along), (along, across) = a.strides[-2:], b.strides[-2:]
    is_narrow, width = _is_narrow(target, a, b), round_up(min(whole.columns, MOST_COLUMNS), lanes)
    height = max(min(_holding_registers(target) // whole.depth, _MOST_ROWS), 1)
    packs = is_narrow or across != 1
    unit = Sizes(1, height, width if is_narrow else lanes, whole.depth)
    most = whole._replace(rows=PRODUCT_BYTES // (width * size), columns=MOST_COLUMNS)
    costs = Costs(lanes if is_narrow else 0, fetching_cost(packs))
    chunk = choose_chunk(whole, unit, most, costs, whole.depth)

    fetch = in_place(b.dtype, 1, along)
    if packs:
        panels = packed_panels(chunk.columns, whole.depth)
        fetch, along = packer(b.dtype, lanes, across, along, panels), panels.along
    if is_narrow:
        spacing = None if left_along == 1 else left_along
        multiply = routine(
            _hold_right, takes(b.dtype), left_across, spacing, along,
            lanes=lanes_to_hold(whole.columns, lanes), shape=(whole.depth, width // lanes),
        )  # fmt: skip
    else:
        multiply = routine(
            _hold_left, takes(b.dtype), left_across, left_along, along, shape=(height, whole.depth)
        )
    group = round_up(ceil_div(FIRST_CACHE_BYTES // 2, chunk.columns * size), height)
    return Method(chunk, group, whole.depth, in_place(a.dtype, *a.strides[-2:]), fetch, multiply)


def _hold_left(
    k: Builder, out: Pointer, out_stride: Value, left: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, across: Value, along: Value,
    right_stride: Value, *, shape: tuple[int, int],
) -> None:  # fmt: skip
    (height, steps), lanes = shape, k.target.lanes(out.dtype)
    sources = [right + step * right_stride for step in range(steps)]
    for row in k.plain_range(0, rows, height):
        down = [row + at for at in clamped(k, height, rows - row)]
        lines = [out + at * out_stride for at in down]
        held = [
            [k.splat(left[at * across + step * along], lanes) for at in down]
            for step in range(steps)
        ]
        for span in k.vectors(columns, lanes, is_plain=True):
            totals = [k.constant(0, out.dtype, lanes)] * height
            for source, factors in zip(sources, held, strict=True):
                vector = source[span]
                totals = [k.fma(vector, *pair) for pair in zip(factors, totals, strict=True)]
            ahead = k.index(span.start) + _BYTES_AHEAD // out.dtype.itemsize
            ahead = k.opaque(
                k.select(ahead < columns, ahead, ahead + (height * out_stride - columns))
            )
            for line, total in zip(lines, totals, strict=True):
                line[span] = total
                (line + ahead).prefetch()


def _hold_right(
    k: Builder, out: Pointer, out_stride: Value, left: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, across: Value, along: Value | None,
    right_stride: Value, *, lanes: int, shape: tuple[int, int],
) -> None:  # fmt: skip
    steps, vectors = shape
    spans = ending_at(k, columns, vectors, lanes)
    held = [
        [right[Span(span.start + step * right_stride, lanes)] for span in spans]
        for step in range(steps)
    ]
    reading, writing = k.variable(0), k.variable(0)
    for _ in k.plain_range(rows):
        source, line = left + reading.value, out + writing.value
        totals = [k.constant(0, out.dtype, lanes)] * vectors
        for row in held:
            factor = k.splat(source[0], lanes)
            source += 1 if along is None else along
            if along is not None:  # Or LLVM keeps an offset for every step.
                source = k.pointer(k.opaque(source.address()), source.dtype)
            totals = [k.fma(factor, *pair) for pair in zip(row, totals, strict=True)]
        for span, total in zip(spans, totals, strict=True):
            line[span] = total
            (line + span.start + 2 * _BYTES_AHEAD // out.dtype.itemsize).prefetch()
        reading.value = k.opaque(reading.value + across)
        writing.value = k.opaque(writing.value + out_stride)
