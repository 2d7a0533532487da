"""Moving a group of signals between an array and vectors that have one signal in each lane.

A signal is seen as real numbers, two for each position of the group: the parts of a complex
element, or two real elements in a row. Both routines take `(group, array, signals)`, where the
number of signals is less than the lanes only at the end of an axis.
"""

from collections.abc import Iterator
from enum import Enum

from pullback.backends.cpu.kernels.strided import clamped, whole_or_masked
from pullback.backends.cpu.kernels.transpose import transposed_squares
from pullback.codegen.language import Builder, Complex, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.ir.dtypes import COMPLEX, complex_of, real_part
from pullback.ir.views import View


class Layout(Enum):
    ROWS = "each signal is contiguous, so squares of numbers are transposed"
    REAL_COLUMNS = "real signals lie side by side"
    COMPLEX_COLUMNS = "complex signals lie side by side"
    SCATTERED = "numbers are moved one by one"


def _described(array: View, across: int, lanes: int) -> tuple[Layout, int, tuple[int, int, int]]:
    """A signal's count of numbers, and their strides: by signal, by position, and within that."""
    width, along = 1 + (array.dtype in COMPLEX), array.strides[-1]
    count = width * array.shape[-1]
    strides = width * across, 2 * along, along if width == 1 else 1
    if along == 1 and count >= lanes:
        return Layout.ROWS, count, strides
    columns = Layout.REAL_COLUMNS if width == 1 else Layout.COMPLEX_COLUMNS
    return columns if across == 1 else Layout.SCATTERED, count, strides


def loader(array: View, across: int, lanes: int) -> Routine:
    """For signals along the last axis of `array`, which are `across` elements apart."""
    part, (layout, count, strides) = real_part(array.dtype), _described(array, across, lanes)
    return routine(_load, (part, part, int), count, strides, layout=layout)


def storer(array: View, across: int, lanes: int, scale: float) -> Routine:
    part, (layout, count, strides) = real_part(array.dtype), _described(array, across, lanes)
    return routine(_store, (part, part, int), count, strides, scale, layout=layout)


def _squares(k: Builder, count: Value, lanes: int) -> Iterator[Value]:
    """Where each square begins. The last moves back, and covers some numbers again."""
    for first in k.plain_range(0, count, lanes):
        yield k.smaller(first, count - lanes)


def _load(
    k: Builder, group: Pointer, array: Pointer, signals: Value, count: Value,
    strides: list[Value], *, layout: Layout,
) -> None:  # fmt: skip
    lanes, (across, along, within) = k.target.lanes(group.dtype), strides
    if layout is Layout.ROWS:
        rows = [array + lane * across for lane in clamped(k, lanes, signals)]
        for first in _squares(k, count, lanes):
            square = transposed_squares(k, [row[Span(first, lanes)] for row in rows])
            for line, vector in enumerate(square):
                (group + first * lanes)[Span(line * lanes, lanes)] = vector
    elif layout is Layout.SCATTERED:
        rows = [array + lane * across for lane in clamped(k, lanes, signals)]
        for at in k.plain_range(count):
            offset = (at >> 1) * along + (at & 1) * within
            group[Span(at * lanes, lanes)] = k.from_lanes([row[offset] for row in rows])
    else:
        for span in whole_or_masked(k, k.index(0), signals, lanes):
            if layout is Layout.REAL_COLUMNS:
                for at in k.range(count):
                    group[Span(at * lanes, lanes)] = array[span + at * within]
                continue
            for at in k.range(count >> 1):
                z = (array + at * along).cast(complex_of(array.dtype))[span]
                for part, vector in enumerate([z.real, z.imag]):
                    group[Span((2 * at + part) * lanes, lanes)] = vector


def _store(
    k: Builder, group: Pointer, array: Pointer, signals: Value, count: Value,
    strides: list[Value], scale: Value, *, layout: Layout,
) -> None:  # fmt: skip
    lanes, (across, along, within) = k.target.lanes(group.dtype), strides
    scale = scale.to(group.dtype)
    if layout is Layout.ROWS:
        rows = [array + lane * across for lane in clamped(k, lanes, signals)]
        for first in _squares(k, count, lanes):
            square = [(group + first * lanes)[Span(at * lanes, lanes)] for at in range(lanes)]
            # Unused lanes share the last signal's row, so that signal is written after them.
            for row, vector in zip(rows[::-1], transposed_squares(k, square)[::-1], strict=True):
                row[Span(first, lanes)] = vector * scale
        return
    # Masked stores are slow on some processors, so a last group is written number by number.
    with k.when(signals == lanes):
        if layout is Layout.REAL_COLUMNS:
            for at in k.range(count):
                array[Span(at * within, lanes)] = group[Span(at * lanes, lanes)] * scale
            k.leave(0)
        elif layout is Layout.COMPLEX_COLUMNS:
            for at in k.range(count >> 1):
                parts = [group[Span((2 * at + part) * lanes, lanes)] * scale for part in (0, 1)]
                (array + at * along).cast(complex_of(array.dtype))[Span(0, lanes)] = Complex(*parts)
            k.leave(0)
    for lane in k.range(signals):
        for at in k.range(count):
            offset = lane * across + (at >> 1) * along + (at & 1) * within
            array[offset] = group[at * lanes + lane] * scale
