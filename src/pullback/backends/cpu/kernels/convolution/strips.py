"""Depthwise convolution a *strip* at a time: a few neighbouring outputs along the last axis.

Their windows overlap, so each cell is loaded once and feeds every output that reads it, while one
row of the kernel stays in registers. That takes a kernel for each width and stride of window.

Padding along the last axis is read from a pixel of zeros, so an infinite weight gives NaN there.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pullback.backends.cpu.kernels.convolution import sliding
from pullback.backends.cpu.kernels.convolution.sliding import Pixels, Taps
from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value, Variable
from pullback.codegen.routine import Callee
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import uint64, working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View
from pullback.ir.windows import Axis

_LENGTH = 8
_FEWEST_CHANNELS = 4
_PREFETCH_FROM_BYTES, _PREFETCHED_WINDOW = 1 << 20, 3
"""A large image under a narrow window waits for memory. Elsewhere prefetching only costs time."""


class Strip(NamedTuple):
    """What the kernel is specialised on."""

    window: int
    stride: int
    lanes: int
    prefetches: bool


def suits(program: CpuProgram, source: View, kernel: View, axes: Sequence[Axis]) -> bool:
    """For a depthwise convolution: whether windows overlap along the last axis, and fit."""
    last, channels = axes[-1], source.shape[-1]
    overlaps = last.dilation == 1 and last.stride <= min(last.window - 1, 2)
    fits = last.window + _LENGTH < program.target.registers and last.outputs > _LENGTH // 2
    is_staged = _LENGTH * channels * working(source.dtype).itemsize <= WORKSPACE_BYTES
    return (
        overlaps and fits and is_staged and kernel.shape[-2] == 1 and channels >= _FEWEST_CHANNELS
    )


def launch(
    program: CpuProgram, destination: Destination, source: View, kernel: View, axes: Sequence[Axis]
) -> None:
    dtype, channels, last = working(source.dtype), source.shape[-1], axes[-1]
    source, kernel = sliding.with_whole_pixels(program, source), program.contiguous(kernel, dtype)
    # To the walk, each strip is one pixel with one tap along the last axis.
    firsts = np.arange(0, last.outputs, _LENGTH) * last.stride - last.before
    strips = Taps(firsts, np.zeros_like(firsts), np.ones_like(firsts), 0, 0, last.window)
    walk = sliding.walk(program, source, [*map(sliding.reading, axes[:-1]), strips], channels)
    pixels = sliding.count_pixels(destination.results[0])
    count = pixels // last.outputs * ceil_div(last.outputs, _LENGTH)
    chunks, per_chunk = split(count, kernel.size + 4 * channels)
    lanes = min(program.target.lanes(dtype), 1 << (channels.bit_length() - 1))
    is_large = source.size * dtype.itemsize >= _PREFETCH_FROM_BYTES and channels > lanes * 2
    strip = Strip(last.window, last.stride, lanes, is_large and last.window <= _PREFETCHED_WINDOW)
    goal = destination.results[0] if destination.is_plain else destination.finisher()
    step = program.launch(
        _depthwise_strips, chunks, goal,
        source, kernel, program.constant(np.zeros(channels, dtype)), walk, count, per_chunk,
        (last.size, last.outputs, last.before, source.strides[-2], channels),
        strip=strip,
    )  # fmt: skip
    step.flops = 2 * pixels * kernel.size


def _depthwise_strips(
    k: Builder, output: Pointer | Callee, source: Pointer, kernel: Pointer, zeros: Pointer,
    walk: list[Any], count: Value, per_chunk: Value, sizes: list[Value], *, strip: Strip,
) -> None:  # fmt: skip
    size, outputs, before, spacing, channels = sizes
    per_row, reach = walk[0][-1], (_LENGTH - 1) * strip.stride + strip.window
    for run in Pixels.between(k, walk, *k.share(count, per_chunk), alone=True):
        row = run.numbers[0] // per_row
        position = (run.numbers[0] - row * per_row) * _LENGTH
        pixel, length = row * outputs + position, k.smaller(outputs - position, _LENGTH)
        first = position * strip.stride - before
        block = k.workspace.cast(source.dtype)
        if isinstance(output, Pointer):
            block = output + pixel * channels
        for nearest in k.plain_range(0, channels, strip.lanes):
            span = Span(k.smaller(nearest, channels - strip.lanes), strip.lanes)  # It moves back.
            totals = [k.variable(k.constant(0, source.dtype, strip.lanes)) for _ in range(_LENGTH)]
            newest = k.variable(0)
            for is_inside in k.either((first >= 0) & (first + reach <= size)):
                for cell, tap in run.taps():
                    weights = [(kernel + tap + at * channels)[span] for at in range(strip.window)]
                    newest.value = run.origins[0] + cell
                    line = source + newest.value
                    for at in range(reach):
                        place = line + at * spacing
                        if not is_inside:
                            exists = (first + at).bits_as(uint64) < size.bits_as(uint64)
                            address = k.select(exists, place.address(), zeros.address())
                            place = k.pointer(address, source.dtype)
                        _feed(k, totals, weights, place[span], at, strip.stride)
            # The next strip's outputs are new to the cache, and so is the last of its rows.
            if strip.prefetches:
                for at in range(reach, reach + _LENGTH * strip.stride):
                    (source + (newest.value + at * spacing + span.start)).prefetch()
            for at, total in enumerate(totals):
                if strip.prefetches and isinstance(output, Pointer):
                    (block + ((at + _LENGTH) * channels + span.start)).prefetch()
                with k.when(length > at):
                    (block + at * channels)[span] = total.value
        if not isinstance(output, Pointer):
            output(block, channels, pixel, length, 0, channels)


def _feed(
    k: Builder, totals: list[Variable], weights: list[Value], cell: Value, at: int, stride: int
) -> None:
    """Adds the strip's cell number `at` to each output whose window holds it."""
    for output, total in enumerate(totals):
        if 0 <= (tap := at - output * stride) < len(weights):
            total.value = k.fma(cell, weights[tap], total.value)
