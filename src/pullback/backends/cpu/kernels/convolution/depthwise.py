"""Convolution of each channel with a kernel of its own, or of groups too narrow to fill a vector.

Such a group must have as many outputs as inputs, and a vector must hold whole groups. Each of a
group's inputs is then spread over the group's lanes by one shuffle.
"""

from collections.abc import Sequence
from typing import Any

from pullback.backends.cpu.kernels.convolution import sliding, strips
from pullback.backends.cpu.kernels.convolution.sliding import Pixels, Taps
from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm.partials import add_partials
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Callee
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import DType, working
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View
from pullback.ir.windows import Axis, reversed_taps

_STAGE_PIXELS = 32
"""This many pixels are computed, one band of channels after another, and then finished."""
_MOST_TERMS = 4096
"""No more pixels than this are added in a row, which bounds the rounding error."""


def suits(program: CpuProgram, dtype: DType, kernel: Shape, groups: int) -> bool:
    """Whether the groups are as these kernels need them."""
    *_, inputs, outputs = kernel
    is_narrow = inputs == 1 or (groups > 1 and program.target.lanes(dtype) % (2 * inputs) == 0)
    return is_narrow and outputs == groups * inputs


def forward(
    program: CpuProgram, output: Destination, image: View, kernel: View, axes: Sequence[Axis]
) -> None:
    if strips.suits(program, image, kernel, axes):
        strips.launch(program, output, image, kernel, axes)
    else:
        _weigh(program, output, image, kernel, list(map(sliding.reading, axes)))


def input_gradient(
    program: CpuProgram,
    output: Destination,
    gradient: View,
    kernel: View,
    axes: Sequence[Axis],
) -> None:
    group, channels = kernel.shape[-2:]
    if group == 1 and all(axis.stride == 1 for axis in axes):
        forward(program, output, gradient, reversed_taps(kernel), [x.backwards(0) for x in axes])
        return
    taps, (along, across) = kernel.strides[:-2], kernel.strides[-2:]
    shape = (*kernel.shape[:-2], group, channels // group, group)
    swapped = kernel.restride(shape, (*taps, across, group * across, along))
    kernel = program.reshaped(swapped, kernel.shape)
    _weigh(program, output, gradient, kernel, list(map(sliding.feeding, axes)))


def _weigh(
    program: CpuProgram, output: Destination, source: View, kernel: View, axes: list[Taps]
) -> None:
    dtype, channels = working(source.dtype), source.shape[-1]
    per_stage = min(_STAGE_PIXELS, WORKSPACE_BYTES // (channels * dtype.itemsize))
    if not per_stage:
        raise Unsupported(f"no kernel for a depthwise convolution of {channels} channels")
    source, kernel = sliding.with_whole_pixels(program, source), program.contiguous(kernel, dtype)
    pixels, group = sliding.count_pixels(output.results[0]), kernel.shape[-2]
    walk = sliding.walk(program, source, axes, group * channels)
    chunks, per_chunk = split(pixels, kernel.size // 4 + 1)
    launch = program.launch(
        _depthwise, chunks, source, kernel, walk, pixels, per_chunk, per_stage, channels,
        output.finisher(), lanes=sliding.channel_lanes(program, dtype, channels), group=group,
    )  # fmt: skip
    launch.flops = 2 * pixels * kernel.size


def _depthwise(
    k: Builder, source: Pointer, kernel: Pointer, walk: list[Any], pixels: Value, per_chunk: Value,
    per_stage: Value, channels: Value, finish: Callee, *, lanes: int, group: int,
) -> None:  # fmt: skip
    stage, (start, stop) = k.workspace.cast(source.dtype), k.share(pixels, per_chunk)
    for first in k.plain_range(start, stop, per_stage):
        last = k.smaller(first + per_stage, stop)
        for span in k.vectors(channels, lanes):
            for run in Pixels.between(k, walk, first, last):
                totals = [k.variable(k.constant(0, source.dtype, lanes)) for _ in run.numbers]
                windows = [source + origin for origin in run.origins]
                for cell, tap in run.taps():
                    for at in range(group):
                        weights = (kernel + tap + at * channels)[span]
                        for window, total in zip(windows, totals, strict=True):
                            inputs = _spread(k, (window + cell)[span], at, group)
                            total.value = k.fma(inputs, weights, total.value)
                for number, total in zip(run.numbers, totals, strict=True):
                    (stage + (number - first) * channels)[span] = total.value
        finish(stage, channels, first, last - first, 0, channels)


def _spread(k: Builder, vector: Value, at: int, group: int) -> Value:
    """Each group's input number `at`, in all of the group's lanes."""
    return k.shuffle(vector, vector, [lane - lane % group + at for lane in range(vector.lanes)])


def kernel_gradient(
    program: CpuProgram, output: Destination, image: View, gradient: View, axes: Sequence[Axis]
) -> None:
    dtype, channels = working(image.dtype), image.shape[-1]
    image = sliding.with_whole_pixels(program, image)
    pixels, size = sliding.count_pixels(gradient), output.results[0].size
    # Each chunk clears and later adds a whole kernel, so it needs enough pixels to pay for that.
    per_chunk = min(max(split(pixels, size // 4 + 1)[1], 64), _MOST_TERMS)
    partials = program.scratch((ceil_div(pixels, per_chunk), *output.shape), dtype)
    gradient, group = program.contiguous(gradient, dtype), output.shape[-2]
    lanes, lines = sliding.channel_lanes(program, dtype, channels), size // channels
    if lines * lanes * dtype.itemsize > WORKSPACE_BYTES:
        raise Unsupported(f"no kernel for the gradient of a depthwise kernel {output.shape}")
    walk = sliding.walk(program, image, list(map(sliding.reading, axes)), group * lanes)
    launch = program.launch(
        _depthwise_gradient, partials.shape[0], partials, image, gradient, walk, pixels, per_chunk,
        lines, channels, lanes=lanes, group=group,
    )  # fmt: skip
    launch.flops = 2 * pixels * size
    add_partials(program, partials, output.finisher())


def _depthwise_gradient(
    k: Builder, partials: Pointer, image: Pointer, gradient: Pointer, walk: list[Any],
    pixels: Value, per_chunk: Value, lines: Value, channels: Value, *, lanes: int, group: int,
) -> None:  # fmt: skip
    # The sums are whole, aligned vectors: a masked store would hold up the load that follows it.
    sums, whole = k.workspace.cast(partials.dtype), Span(0, lanes)
    for span in k.vectors(channels, lanes):
        for line in k.range(lines):
            (sums + line * lanes)[whole] = k.constant(0, sums.dtype)
        for run in Pixels.between(k, walk, *k.share(pixels, per_chunk)):
            factors = [(gradient + number * channels)[span] for number in run.numbers]
            windows = [image + origin for origin in run.origins]
            for cell, tap in run.taps():
                for at in range(group):
                    total = (sums + tap + at * lanes)[whole]
                    for window, factor in zip(windows, factors, strict=True):
                        total = k.fma(_spread(k, (window + cell)[span], at, group), factor, total)
                    (sums + tap + at * lanes)[whole] = total
        for line in k.range(lines):
            (partials + (k.chunk * lines + line) * channels)[span] = (sums + line * lanes)[whole]
