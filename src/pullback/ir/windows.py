"""How windows lie along one axis of an image."""

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback.ir.views import Shape, View

Padding: TypeAlias = tuple[tuple[int, int], ...]


class Axis(NamedTuple):
    """Tap `t` of output `o` reads cell `o * stride + t * dilation - before`, if there is one."""

    size: int
    outputs: int
    window: int
    stride: int
    dilation: int
    before: int

    @property
    def reach(self) -> int:
        """How many cells the windows cover, padding included."""
        return (self.outputs - 1) * self.stride + (self.window - 1) * self.dilation + 1

    @property
    def overlaps_at_both_ends(self) -> bool:
        """Whether the first window ends after the padding, and the last starts before it."""
        last_start = (self.outputs - 1) * self.stride - self.before
        return self.before <= (self.window - 1) * self.dilation and last_start < self.size

    @property
    def tap_period(self) -> int:
        """How far apart the taps are that read one cell."""
        return self.stride // gcd(self.stride, self.dilation)

    def inside(self, tap: int) -> tuple[slice, slice]:
        """The outputs for which `tap` falls on a cell, and those cells."""
        offset = tap * self.dilation - self.before
        first = max(-(offset // self.stride), 0)
        stop = max(min(-((offset - self.size) // self.stride), self.outputs), first)
        start, end = (at * self.stride + offset for at in (first, stop))
        return slice(first, stop), slice(start, end, self.stride)

    def taps_of_outputs(self) -> tuple[Any, Any]:
        """For each output, the first tap that falls on a cell and the one after the last."""
        starts = np.arange(self.outputs) * self.stride - self.before
        firsts = np.maximum(-(starts // self.dilation), 0)
        return firsts, np.minimum(-((starts - self.size) // self.dilation), self.window)

    def taps_reading(self, cell: int) -> range:
        """The taps that would read `cell` if the outputs went on forever, the last first."""
        for tap in reversed(range(max(self.window - self.tap_period, 0), self.window)):
            if (cell + self.before - tap * self.dilation) % self.stride == 0:
                return range(tap, -1, -self.tap_period)
        return range(0)

    def backwards(self, first: int) -> "Axis":
        """The windows over the outputs that feed every `stride`-th cell from `first` on."""
        taps = self.taps_reading(first)
        before = (taps.start * self.dilation - first - self.before) // self.stride
        dilation = self.tap_period * self.dilation // self.stride
        cells = len(range(first, self.size, self.stride))
        return Axis(self.outputs, cells, len(taps), 1, dilation, before)


def axes_of(
    image: Shape, result: Shape, window: Shape, stride: Shape, dilation: Shape, padding: Padding
) -> Sequence[Axis]:
    """The axes between the batch and the channels of an image and its result."""
    before = [pair[0] for pair in padding]
    columns = zip(image[1:-1], result[1:-1], window, stride, dilation, before, strict=True)
    return [Axis(*column) for column in columns]


def reversed_taps(kernel: View) -> View:
    """A kernel of shape `[*window, in, out]`, with its window back to front."""
    taps = [(size - 1, size, -1) for size in kernel.shape[:-2]]
    return kernel.slice((*taps, *((0, size, 1) for size in kernel.shape[-2:])))
