"""Max pooling. The *winner* of a window is its first NaN, or else the first of its largest cells.

Every window must hold a cell of the image.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.backends.cpu.kernels.convolution import sliding
from pullback.backends.cpu.kernels.convolution.sliding import Pixels
from pullback.backends.cpu.kernels.strided import whole_or_masked
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.dtypes import FLOAT, float32, int32, int64, working
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View
from pullback.ir.windows import Padding, axes_of


def pool_select(
    program: CpuProgram, results: Sequence[View], image: View, values: View | None = None, *,
    window: Shape, stride: Shape, dilation: Shape, padding: Padding,
) -> None:  # fmt: skip
    """Launches the choice of `values`, or else of `image`, at the winners of its windows."""
    (result,) = results
    _check(image, window)
    if values is None:
        image = sliding.with_whole_pixels(program, image)
    else:
        dtype = working(image.dtype)
        image, values = (program.contiguous(view, dtype) for view in (image, values))
    axes = axes_of(image.shape, result.shape, window, stride, dilation, padding)
    pixels, channels = sliding.count_pixels(result), image.shape[-1]
    chunks, per_chunk = split(pixels, prod(window) * channels // 4 + 1)
    program.launch(
        _pool_select, chunks, result, image, values,
        sliding.walk(program, image, list(map(sliding.reading, axes)), 1), pixels, per_chunk,
        channels, lanes=sliding.channel_lanes(program, image.dtype, channels),
    )  # fmt: skip


def pool_scatter(
    program: CpuProgram, results: Sequence[View], image: View, gradient: View, *, window: Shape,
    stride: Shape, dilation: Shape, padding: Padding,
) -> None:  # fmt: skip
    """Launches the transpose of `pool_select` in its values.

    Windows may overlap, so a chunk is a band of channels of whole images.
    """
    (result,), dtype = results, working(image.dtype)
    _check(image, window)
    image, gradient = (program.contiguous(view, dtype) for view in (image, gradient))
    sums = result if result.dtype == dtype else program.scratch(result.shape, dtype)
    axes = axes_of(image.shape, gradient.shape, window, stride, dilation, padding)
    batch, channels = image.shape[0], image.shape[-1]
    lanes = sliding.channel_lanes(program, dtype, channels)
    if batch * channels <= 2 * lanes:  # Narrow bands, so that threads have some to share.
        lanes = program.target.lanes(dtype)
    bands = ceil_div(channels, lanes)
    chunks, per_chunk = split(batch * bands, image.size // (batch * bands))
    program.launch(
        _pool_scatter, chunks, sums, image, gradient,
        sliding.walk(program, image, list(map(sliding.reading, axes)), 1), batch * bands, per_chunk,
        bands, prod(image.shape[1:-1]), prod(gradient.shape[1:-1]), channels, lanes=lanes,
    )  # fmt: skip
    program.copy(result, sums)


def _check(image: View, window: Shape) -> None:
    if image.dtype not in FLOAT or prod(window) >= 1 << 31:
        raise Unsupported(f"max_pool has no kernel for {image.dtype} in windows of {window}")


def _wins(value: Value, best: Value) -> Value:
    return ~(value <= best) & (best == best)


def _pool_select(
    k: Builder, out: Pointer, image: Pointer, values: Pointer | None, walk: list[Any],
    pixels: Value, per_chunk: Value, channels: Value, *, lanes: int,
) -> None:  # fmt: skip
    sources = [image] if values is None else [image, values]
    for pixel in Pixels.between(k, walk, *k.share(pixels, per_chunk), alone=True):
        windows = [source + pixel.origins[0] for source in sources]
        for span in k.vectors(channels, lanes):
            winners = [k.variable(window[span]) for window in windows]
            for cell, _ in pixel.taps():
                candidates = [(window + cell)[span] for window in windows]
                wins = _wins(candidates[0], winners[0].value)
                for winner, candidate in zip(winners, candidates, strict=True):
                    winner.value = k.select(wins, candidate, winner.value)
            (out + pixel.numbers[0] * channels)[span] = winners[-1].value


def _pool_scatter(
    k: Builder, sums: Pointer, image: Pointer, gradient: Pointer, walk: list[Any], count: Value,
    per_chunk: Value, bands: Value, cells: Value, pixels: Value, channels: Value, *, lanes: int,
) -> None:  # fmt: skip
    for item in k.plain_range(*k.share(count, per_chunk)):
        number, first = item // bands, item % bands * lanes
        for span in whole_or_masked(k, first, channels, lanes):
            for cell in k.range(number * cells, (number + 1) * cells):
                (sums + cell * channels)[span] = k.constant(0, sums.dtype)
            for pixel in Pixels.between(
                k, walk, number * pixels, (number + 1) * pixels, alone=True
            ):
                winner = _winning_tap(k, image + pixel.origins[0], pixel, span)
                share, window = (
                    (gradient + pixel.numbers[0] * channels)[span],
                    sums + pixel.origins[0],
                )
                for cell, tap in pixel.taps():
                    (window + cell)[span] += k.select(winner == tap.to(winner.dtype), share, 0)


def _winning_tap(k: Builder, window: Pointer, pixel: Pixels, span: Span) -> Value:
    numbers = int32 if window.dtype == float32 else int64
    best = k.variable(window[span])
    winner = k.variable(k.splat(pixel.first_tap.to(numbers), span.lanes))
    for cell, tap in pixel.taps():
        candidate = (window + cell)[span]
        wins = _wins(candidate, best.value)
        best.value = k.select(wins, candidate, best.value)
        winner.value = k.select(wins, tap.to(numbers), winner.value)
    return winner.value
