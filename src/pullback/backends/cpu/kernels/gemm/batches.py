"""Long batches of small matrices, by a kernel that is specialised on their sizes and strides.

Around so few multiplications the driver's calls and address arithmetic take a quarter of the time
or more. And each matrix ends before the processor has begun to prefetch it, so the kernel fetches
the next one itself, a few lines in each turn of its loop.
"""

from math import prod
from typing import NamedTuple

from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm.blocking import even_part
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value, Variable
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View, merge_axes

_LEAST_MATRICES = 256
"""A shorter batch does not pay for a kernel of its own."""
_LARGEST_SIDE = 48
_STEPS = 4


class Layout(NamedTuple):
    """The sizes of one product, and each operand's strides, the batch's first."""

    rows: int
    columns: int
    depth: int
    left: Shape
    right: Shape


def suits(output: Destination, a: View, b: View) -> bool:
    batch, _ = merge_axes(a.shape[:-2], [a.strides[:-2], b.strides[:-2]])
    if len(batch) > 1 or batch[0] < _LEAST_MATRICES:
        return False
    is_small = max(*a.shape[-2:], b.shape[-1]) <= _LARGEST_SIDE
    is_vector = min(a.shape[-2], b.shape[-1]) <= 2 and a.shape[-1] > 2 * _STEPS
    return is_small and not is_vector and b.strides[-1] == 1 and output.is_plain


def launch(program: CpuProgram, result: View, a: View, b: View) -> None:
    (count,), (left, right) = merge_axes(a.shape[:-2], [a.strides[:-2], b.strides[:-2]])
    sizes = a.shape[-2], b.shape[-1], a.shape[-1]
    layout = Layout(*sizes, (*left, *a.strides[-2:]), (*right, *b.strides[-2:]))
    chunks, per_chunk = split(count, layout.rows * (layout.depth + layout.columns) // 2)
    step = program.launch(_small_products, chunks, result, a, b, count, per_chunk, layout=layout)
    step.flops = 2 * count * prod(sizes)


def _small_products(
    k: Builder, out: Pointer, a: Pointer, b: Pointer, count: Value, per_chunk: Value, *,
    layout: Layout,
) -> None:  # fmt: skip
    rows, columns, depth, (left_stride, across, _), (right_stride, _, _) = layout
    lanes, accumulators = k.target.lanes(out.dtype), 3 * k.target.registers // 4
    width = min(even_part(columns, k.target.registers // 8 * lanes, lanes), columns)
    spans = [
        Span(at, lanes, k.first_lanes(width - at, lanes) if at + lanes > width else None)
        for at in range(0, width, lanes)
    ]
    height = even_part(rows, min(accumulators // len(spans), 8))
    turns = ceil_div(rows, height) * ceil_div(columns, width) * (depth // _STEPS)
    strides = (left_stride, right_stride, rows * columns)
    sizes = (rows * depth, depth * columns, rows * columns)

    for matrix in k.range(*k.share(count, per_chunk)):
        left, right, result = (x + matrix * n for x, n in zip((a, b, out), strides, strict=True))
        ahead = _Prefetcher(k, (left, right, result), strides, sizes, turns)
        for first_row in k.range(0, rows, height):
            for first_column in k.range(0, columns, width):
                # The last tile moves back to end at the edge, and computes some sums again.
                row = k.smaller(first_row, rows - height)
                column = k.smaller(first_column, columns - width)
                zero = k.constant(0, out.dtype, lanes)
                sums = [[k.variable(zero) for _ in spans] for _ in range(height)]
                corners = left + row * across, right + column
                for step in k.range(0, depth - _STEPS + 1, _STEPS):
                    ahead.fetch()
                    _add_steps(k, sums, *corners, spans, step, _STEPS, layout)
                _add_steps(k, sums, *corners, spans, depth - depth % _STEPS, depth % _STEPS, layout)
                corner = result + (row * columns + column)
                for at, totals in enumerate(sums):
                    for span, total in zip(spans, totals, strict=True):
                        corner[span + at * columns] = total.value


def _add_steps(
    k: Builder, sums: list[list[Variable]], left: Pointer, right: Pointer, spans: list[Span],
    first: Value | int, count: int, layout: Layout,
) -> None:  # fmt: skip
    (_, across, along), down = layout.left, layout.right[1]
    left, right = left + first * along, right + first * down
    for step in range(count):
        vectors = [right[span + step * down] for span in spans]
        for row, totals in enumerate(sums):
            factor = left[row * across + step * along]
            for vector, total in zip(vectors, totals, strict=True):
                total.value = k.fma(factor, vector, total.value)


class _Prefetcher:
    """Asks for the next of each of some contiguous matrices, in this many equal turns."""

    def __init__(
        self, k: Builder, matrices: tuple[Pointer, ...], strides: Shape, sizes: Shape, turns: int
    ) -> None:
        self._line, self._turn = LINE_BYTES // matrices[0].dtype.itemsize, k.variable(0)
        self._streams = [
            (matrix + stride, ceil_div(size, self._line * turns))
            for matrix, stride, size in zip(matrices, strides, sizes, strict=True)
            if stride == size and turns
        ]

    def fetch(self) -> None:
        for matrix, lines in self._streams:
            first = matrix + self._turn.value * (lines * self._line)
            for line in range(lines):
                (first + line * self._line).prefetch()
        self._turn.value += 1
