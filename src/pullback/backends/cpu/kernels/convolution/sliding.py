"""Walking the windows of an image pixel by pixel, with its channels in vectors.

A table for each axis says, for each position of the result, which taps fall inside the image. So
padding needs no copy, and one kernel serves every stride, dilation and number of axes. Away from
the edges a few pixels share their taps, and are walked together.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pullback.backends.cpu.kernels.strided import rows_between
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Value
from pullback.ir.dtypes import DType, int64, working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, row_major
from pullback.ir.windows import Axis

_AXES = 3
_TOGETHER = 4


class Taps(NamedTuple):
    """One axis. For each position of the result: its first cell and tap, and how many there are."""

    cells: Any
    taps: Any
    counts: Any
    cell_step: int
    tap_step: int
    window: int


def reading(axis: Axis) -> Taps:
    """The cells that each output reads."""
    firsts, stops = axis.taps_of_outputs()
    cells = np.arange(axis.outputs) * axis.stride + firsts * axis.dilation - axis.before
    return Taps(cells, firsts, stops - firsts, axis.dilation, 1, axis.window)


def feeding(axis: Axis) -> Taps:
    """The outputs that read each cell."""
    outputs, taps, counts = np.zeros((3, axis.size), int64)
    for first in range(min(axis.stride, axis.size)):
        phase, at = reading(axis.backwards(first)), slice(first, None, axis.stride)
        outputs[at], counts[at] = phase.cells, phase.counts
        taps[at] = axis.taps_reading(first).start - phase.taps * axis.tap_period
    return Taps(outputs, taps, counts, axis.backwards(0).dilation, -axis.tap_period, axis.window)


def walk(program: CpuProgram, source: View, axes: Sequence[Taps], tap_stride: int) -> list[Any]:
    """The argument that `Pixels.between` takes, for windows over `source`.

    Taps are counted in row-major order, `tap_stride` apart.
    """
    missing = _AXES - len(axes)
    axes = [reading(Axis(1, 1, 1, 1, 1, 0))] * missing + list(axes)
    cell_strides = (0,) * missing + source.strides[1:-1]
    tap_strides = [step * tap_stride for step in row_major(tuple(axis.window for axis in axes))]
    tables = []
    for axis, cell, tap in zip(axes, cell_strides, tap_strides, strict=True):
        columns = [axis.cells * cell, axis.taps * tap, axis.counts, _shares_taps(axis)]
        table = np.stack(columns, axis=1).astype(int64)
        tables.append([program.constant(table), axis.cell_step * cell, axis.tap_step * tap])
    return [(source.shape[0], *(len(axis.counts) for axis in axes)), source.strides[0], tables]


def _shares_taps(axis: Taps) -> Any:
    """For each position, whether the next few have the same taps."""
    is_alike = (np.diff(axis.taps) == 0) & (np.diff(axis.counts) == 0)
    padded = np.append(is_alike, [False] * (_TOGETHER - 1))
    return np.all([padded[at : at + len(axis.taps)] for at in range(_TOGETHER - 1)], axis=0)


def count_pixels(view: View) -> int:
    return prod(view.shape[:-1])


def channel_lanes(program: CpuProgram, dtype: DType, channels: int) -> int:
    """Up to a few vectors' worth, so that each turn of the loops over taps does enough work."""
    lanes, most = program.target.lanes(dtype), program.target.registers // (2 * _TOGETHER)
    # Only powers of two: LLVM takes other vectors apart lane by lane.
    widths = [lanes << power for power in range(most.bit_length())]
    return min(widths, key=lambda width: ceil_div(channels, width) * (width + lanes))


def with_whole_pixels(program: CpuProgram, view: View) -> View:
    """`view`, or a copy of it whose channels are contiguous and in the working dtype."""
    if view.dtype == working(view.dtype) and (view.strides[-1] == 1 or view.shape[-1] == 1):
        return view
    result = program.scratch(view.shape, working(view.dtype))
    program.copy(result, view)
    return result


class Pixels:
    """One or a few neighbouring pixels of the result that have the same taps, inside a kernel."""

    def __init__(
        self, k: Builder, numbers: list[Value], origins: list[Value], axes: list[list[Value]]
    ) -> None:
        self._k, self._axes = k, axes
        self.numbers = numbers
        """Their places in the result, in row-major order."""
        self.origins = origins
        """The offsets of their first cells in the source."""
        self.first_tap = axes[0][1] + axes[1][1] + axes[2][1]

    @classmethod
    def between(
        cls, k: Builder, walk: list[Any], start: Value, stop: Value, *, alone: bool = False
    ) -> Iterator["Pixels"]:
        """Loops over the pixels from `start` to `stop`, in row-major order."""
        sizes, image_stride, tables = walk
        number = k.variable(start)

        def entry(axis: int, position: Value) -> list[Value]:
            table, *steps = tables[axis]
            return [*(table[position * 4 + at] for at in range(4)), *steps]

        for (image, *positions), first, last in rows_between(k, sizes, start, stop):
            outer, position = [entry(*each) for each in enumerate(positions)], k.variable(first)
            line = image * image_stride + outer[0][0] + outer[1][0]
            with k.repeat_while(lambda: position.value < last):  # noqa: B023
                here = position.value
                inner = entry(_AXES - 1, here)
                is_run = (inner[3] != 0) & (here + _TOGETHER <= last)
                for together in [False] if alone else k.either(is_run):
                    steps = range(_TOGETHER if together else 1)
                    origins = [line + entry(_AXES - 1, here + at)[0] for at in steps]
                    yield cls(k, [number.value + at for at in steps], origins, [*outer, inner])
                    number.value = k.opaque(number.value + len(steps))
                    position.value = k.opaque(here + len(steps))

    def taps(self) -> Iterator[tuple[Value, Value]]:
        """Loops over the window: how far each cell is from the first, and the offset of its tap."""
        return self._taps_from(0, self._k.index(0), self.first_tap)

    def _taps_from(self, axis: int, cell: Value, tap: Value) -> Iterator[tuple[Value, Value]]:
        if axis == _AXES:
            yield cell, tap
            return
        k, (_, _, count, _, cell_step, tap_step) = self._k, self._axes[axis]
        cells, taps = k.variable(cell), k.variable(tap)
        for _ in k.range(count):
            yield from self._taps_from(axis + 1, cells.value, taps.value)
            cells.value = k.opaque(cells.value + cell_step)
            taps.value = k.opaque(taps.value + tap_step)
