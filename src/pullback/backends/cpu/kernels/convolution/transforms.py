"""The transforms of Winograd's F(2, 3), which gives 2 outputs of 3 taps in 4 multiplications.

With `cells(d) * taps(g)` taken element by element, `outputs` of it is the correlation of 4 cells
`d` with 3 taps `g`. Applied along rows and columns, a *patch* of 4 by 4 cells gives 2 by 2 outputs.
Each output depends on its own window alone, and only sums and halves occur. Larger patches would
save more work, but they lose digits, and spread a NaN to the windows next to its own.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from pullback.backends.cpu.kernels.strided import rows_between, whole_or_masked
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View
from pullback.ir.windows import Axis

Transform: TypeAlias = Callable[..., list[Value]]

PLANES = 16
"""A patch turns into this many numbers for each channel. Those of many patches form a plane."""


def cells(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a - c, b + c, c - b, b - d]


def taps(a: Value, b: Value, c: Value) -> list[Value]:
    ends = a + c
    return [a, (ends + b) * 0.5, (ends - b) * 0.5, c]


def outputs(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a + b + c, b - c - d]


def taps_transposed(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    middle = (b + c) * 0.5
    return [a + middle, (b - c) * 0.5, middle + d]


def outputs_transposed(a: Value, b: Value) -> list[Value]:
    return [a, a + b, a - b, -b]


def both_ways(transform: Transform, square: Sequence[Value]) -> list[Value]:
    """`transform` along the rows and the columns of a square in row-major order."""
    side = round(len(square) ** 0.5)
    rows = [transform(*square[at : at + side]) for at in range(0, len(square), side)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def planes_of(k: Builder, first: Pointer, stride: Value, count: int = PLANES) -> Iterator[Pointer]:
    """`count` pointers that are `stride` apart, each made from the last to spare registers."""
    offset = k.index(0)
    for _ in range(count):
        yield first + offset
        offset = k.opaque(offset + stride)


def plane_stride(rows: int, width: int, itemsize: int) -> int:
    """An odd number of cache lines, so that the planes fall into different sets of the cache."""
    return (ceil_div(rows * width * itemsize, 64) | 1) * 64 // itemsize


def patch_grid(batch: int, axes: Sequence[Axis]) -> tuple[int, ...]:
    return (batch, *(ceil_div(axis.outputs, 2) for axis in axes))


def patch_reader(
    program: CpuProgram,
    source: View,
    axes: Sequence[Axis],
    row: int,
    plane: int,
    *,
    of_outputs: bool,
) -> Routine:
    """The routine `read(planes, first_patch, last_patch, first_channel, last_channel)`.

    It transforms patches of an image, or of the outputs' gradient, into one row of each plane.
    Rows are `row` elements long, a multiple of the vector's length, and end in zeros.
    """
    zeros = program.constant(np.zeros(source.shape[-1], source.dtype))
    before = [0 if of_outputs else axis.before for axis in axes]
    return routine(
        _read_patches, (source.dtype, int, int, int, int), source, zeros, source.shape[1:3],
        source.strides[:3], before, patch_grid(source.shape[0], axes), row, plane,
        side=2 if of_outputs else 4,
    )  # fmt: skip


def _read_patches(
    k: Builder, planes: Pointer, first_patch: Value, last_patch: Value, first_channel: Value,
    last_channel: Value, source: Pointer, zeros: Pointer, space: list[Value], strides: list[Value],
    before: list[Value], grid: list[Value], row: Value, plane: Value, *, side: int,
) -> None:  # fmt: skip
    lanes, done = k.target.lanes(source.dtype), k.variable(0)

    def places(axis: int, patch: Value) -> list[tuple[Value, Value]]:
        """The offset of each of a patch's cells along an axis, and whether it is inside."""
        positions = [2 * patch - before[axis] + at for at in range(side)]
        return [(at * strides[axis + 1], (at >= 0) & (at < space[axis])) for at in positions]

    for (image, down), first, last in rows_between(k, grid, first_patch, last_patch):
        origin, lines = source + image * strides[0], places(0, down)
        for across in k.plain_range(first, last):
            columns = places(1, across)
            addresses = [
                k.select(is_line & is_column, (origin + (line + column)).address(), zeros.address())
                for line, is_line in lines
                for column, is_column in columns
            ]
            pixels = [k.pointer(address, source.dtype) for address in addresses]
            for offset in k.plain_range(0, row, lanes):
                square = _load(k, pixels, first_channel + offset, last_channel, lanes)
                results = both_ways(cells if side == 4 else outputs_transposed, square)
                targets = planes_of(k, planes + (done.value + offset), plane)
                for target, result in zip(targets, results, strict=True):
                    target[Span(0, lanes)] = result
            done.value = k.opaque(done.value + row)


def _load(k: Builder, pixels: list[Pointer], first: Value, last: Value, lanes: int) -> list[Any]:
    loaded = [k.variable(k.constant(0, pixel.dtype, lanes)) for pixel in pixels]
    for span in whole_or_masked(k, first, last, lanes):
        for variable, pixel in zip(loaded, pixels, strict=True):
            variable.value = pixel[span]
    return [variable.value for variable in loaded]
