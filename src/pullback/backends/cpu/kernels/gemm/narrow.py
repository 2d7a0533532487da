"""A vector times a tall matrix whose rows are a few registers long, from either side.

That is a regression's design matrix, which a sampler multiplies thousands of times. A whole row is
handled at once, so the vector or the sums stay in registers and the matrix is read in one stream.
"""

from pullback.backends.cpu.kernels.gemm.blocking import MOST_BLOCKS, MOST_COLUMNS, Sizes
from pullback.backends.cpu.kernels.gemm.dots import lane_sums
from pullback.backends.cpu.kernels.gemm.driver import Method, sizes_of
from pullback.backends.cpu.kernels.gemm.packing import in_place
from pullback.backends.cpu.kernels.strided import clamped
from pullback.backends.cpu.program import split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import float32, float64
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_MOST_VECTORS = 8
_FEWEST_ROWS = 256
_BLOCK_ROWS = 256
"""How many rows are added in a run, which bounds the rounding error."""
_ROWS_AT_ONCE = 4
_WORK_PER_ELEMENT = 2


def suits(target: Target, a: View, b: View) -> bool:
    """Whether `a` is one row, and `b` or its transpose is such a matrix."""
    whole, lanes = sizes_of(a, b), target.lanes(a.dtype)
    if not whole.batch == whole.rows == a.strides[-1] == 1:
        return False
    width, height = sorted(b.shape[-2:])
    has_short_rows = b.strides[-1 if whole.columns == width else -2] == 1
    is_narrow = lanes // 2 < width <= _MOST_VECTORS * lanes and height >= _FEWEST_ROWS
    return is_narrow and has_short_rows and a.dtype in (float32, float64)


def method(target: Target, a: View, b: View) -> Method:
    dtype, lanes, (depth, columns) = a.dtype, target.lanes(a.dtype), b.shape[-2:]
    width, height = sorted(b.shape[-2:])
    rows = split(height, _WORK_PER_ELEMENT * width, _ROWS_AT_ONCE * lanes)[1]
    if columns == width:
        function, stride, block = _weighted_rows, b.strides[-2], _BLOCK_ROWS
        chunk = Sizes(1, 1, columns, min(rows, MOST_BLOCKS * block))
    else:
        function, stride, block = _row_dots, b.strides[-1], depth
        chunk = Sizes(1, 1, min(rows, MOST_COLUMNS), depth)
    takes = (dtype, int, dtype, dtype, int, int, int, int)
    multiply = routine(function, takes, stride, vectors=ceil_div(width, lanes))
    fetch_left, fetch_right = in_place(dtype, 0, 1), in_place(dtype, b.strides[-1], b.strides[-2])
    return Method(chunk, 1, block, fetch_left, fetch_right, multiply)


def _spans(k: Builder, width: Value, vectors: int, lanes: int) -> list[Span]:
    whole = (vectors - 1) * lanes
    last = Span(whole, lanes, k.first_lanes(width - whole, lanes))
    return [*(Span(first, lanes) for first in range(0, whole, lanes)), last]


def _row_dots(
    k: Builder, out: Pointer, _: Value, left: Pointer, right: Pointer, rows: Value, columns: Value,
    depth: Value, accumulate: Value, stride: Value, *, vectors: int,
) -> None:  # fmt: skip
    """Each row of the matrix, dotted with the vector."""
    spans = _spans(k, depth, vectors, k.target.lanes(out.dtype))
    factors = [left[span] for span in spans]

    def dots(first: Value, offsets: list[Value] | range) -> Value:
        sums = []
        for offset in offsets:
            row = right + (first + offset) * stride
            sums.append(factors[0] * row[spans[0]])
            for factor, span in zip(factors[1:], spans[1:], strict=True):
                sums[-1] = k.fma(factor, row[span], sums[-1])
        return lane_sums(k, sums)

    for span in k.vectors(columns, _ROWS_AT_ONCE, is_plain=True):
        first = k.index(span.start)
        last = None if span.mask is None else clamped(k, _ROWS_AT_ONCE, columns - first)
        out[span] = dots(first, last or range(_ROWS_AT_ONCE))


def _weighted_rows(
    k: Builder, out: Pointer, _: Value, left: Pointer, right: Pointer, rows: Value, columns: Value,
    depth: Value, accumulate: Value, stride: Value, *, vectors: int,
) -> None:  # fmt: skip
    """The sum of the matrix's rows, each times its element of the vector."""
    lanes = k.target.lanes(out.dtype)
    spans, zero = _spans(k, columns, vectors, lanes), k.constant(0, out.dtype, lanes)
    # Rows take turns among several sets of sums, so that no addition waits for the last.
    sets = [[k.variable(zero) for _ in spans] for _ in range(_MOST_VECTORS // vectors)]
    step = k.variable(0)
    for turn in k.unrolled_while(lambda: step.value < depth, len(sets)):
        row, factor = right + k.opaque(step.value) * stride, left[step.value]
        for total, span in zip(sets[turn], spans, strict=True):
            total.value = k.fma(factor, row[span], total.value)
        step.value += 1
    for span, (first, *others) in zip(spans, zip(*sets, strict=True), strict=True):
        for other in others:
            first.value += other.value
        with k.when(accumulate != 0):
            first.value += out[span]
        out[span] = first.value
