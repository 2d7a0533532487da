"""3 by 3 convolution of stride 1 by Winograd's method, as 16 matrix products.

The kernel is transformed once. A chunk then transforms a few dozen patches, multiplies each of
their planes by the kernel's, and transforms the products back, all within the second cache.
"""

from collections.abc import Sequence
from math import prod

from pullback.backends.cpu.kernels.convolution import transforms
from pullback.backends.cpu.kernels.convolution.sliding import with_whole_pixels
from pullback.backends.cpu.kernels.convolution.transforms import (
    PLANES,
    both_ways,
    plane_stride,
    planes_of,
)
from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm.blocking import Sizes, even_part, round_up
from pullback.backends.cpu.kernels.gemm.multiply import Right, multiplier
from pullback.backends.cpu.kernels.gemm.packing import packed_panels, packer
from pullback.backends.cpu.kernels.gemm.tile import Panels, Tile
from pullback.backends.cpu.kernels.gemm.tile_choice import choose_tile
from pullback.backends.cpu.kernels.gemm.tuning import FIRST_CACHE_BYTES, TUNINGS
from pullback.backends.cpu.kernels.strided import rows_between
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Callee, routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import DType, working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View
from pullback.ir.windows import Axis

_LEAST_CHANNELS = 16
"""With fewer channels the transforms cost more than they save."""
_MOST_CHANNEL_BYTES = 2048
_LEAST_PATCHES = 96
"""With fewer patches, or fewer than half the channels, transforming the kernel does not pay."""
_FEW_PATCHES, _MANY_PATCHES = 24, 48
_COLUMNS = 64
"""About this many output channels are multiplied and transformed back at a time."""
_KERNEL_STEPS = 16


def suits(image: View, outputs: int, axes: Sequence[Axis], *, is_transformed: bool = False) -> bool:
    """Whether Winograd's method applies, and is the faster one. The kernel may be ready for it."""
    if [(axis.window, axis.stride, axis.dilation) for axis in axes] != [(3, 1, 1)] * 2:
        return False
    patches, inputs = prod(transforms.patch_grid(image.shape[0], axes)), image.shape[-1]
    is_dense = image.shape[0] * axes[0].outputs * axes[1].outputs >= 2.5 * patches
    fits = inputs * working(image.dtype).itemsize <= _MOST_CHANNEL_BYTES
    is_wide = min(inputs, outputs) >= _LEAST_CHANNELS
    least = _MANY_PATCHES + 1 if is_transformed else max(_LEAST_PATCHES, (inputs + outputs) // 4)
    return patches >= least and is_dense and is_wide and fits


def tile_and_columns(target: Target, dtype: DType, whole: Sizes) -> tuple[Tile, int]:
    """The register tile, and how many columns to take at a time: whole tiles' worth."""
    lanes = target.lanes(dtype)
    tile = choose_tile(TUNINGS[target.name], lanes, whole)
    return tile, round_up(min(_COLUMNS, whole.columns), tile.vectors * lanes)


def correlate(
    program: CpuProgram, output: Destination, image: View, kernels: View, axes: Sequence[Axis]
) -> None:
    """For `kernels` of shape `[1, 3, 3, in, out]`."""
    (inputs, outputs), dtype = kernels.shape[-2:], working(image.dtype)
    whole = Sizes(PLANES, prod(transforms.patch_grid(image.shape[0], axes)), outputs, inputs)
    tile, _ = tile_and_columns(program.target, dtype, whole)
    weights = transform_kernel(program, kernels, tile.vectors * program.target.lanes(dtype))
    correlate_transformed(program, output, image, weights, axes, tile)


def correlate_transformed(
    program: CpuProgram, output: Destination, image: View, weights: View, axes: Sequence[Axis],
    tile: Tile,
) -> None:  # fmt: skip
    """For `weights` from `transform_kernel`, whose panels are as wide as `tile`."""
    image, inputs, outputs = with_whole_pixels(program, image), image.shape[-1], output.shape[-1]
    dtype, lanes = image.dtype, program.target.lanes(image.dtype)
    grid = transforms.patch_grid(image.shape[0], axes)
    whole = Sizes(PLANES, prod(grid), outputs, inputs)
    width, row = tile.vectors * lanes, round_up(inputs, lanes)
    columns = round_up(min(_COLUMNS, outputs), width)
    # The larger the kernel, the more patches must share each pass over it.
    most = _FEW_PATCHES if inputs * outputs * dtype.itemsize <= FIRST_CACHE_BYTES else _MANY_PATCHES
    per_chunk = even_part(whole.rows, most, tile.rows)
    row += lanes * (row * dtype.itemsize % 1024 == 0)
    cell_plane, sum_plane = (
        plane_stride(per_chunk, size, dtype.itemsize) for size in (row, columns)
    )
    left, right = Panels(row, 1, tile.rows * row), Panels(1, width, weights.strides[1])
    write = routine(
        _write_patches, (dtype, int, int, int, int), grid, output.shape[1:3], columns, sum_plane,
        output.finisher(),
    )  # fmt: skip
    launch = program.launch(
        _winograd, ceil_div(whole.rows, per_chunk), weights, weights.strides[0], whole,
        per_chunk, columns, cell_plane, sum_plane,
        transforms.patch_reader(program, image, axes, row, cell_plane, of_outputs=False),
        multiplier(tile, lanes, dtype, left, right, Right.PADDED), write,
    )  # fmt: skip
    launch.flops = 2 * prod(whole)


def _winograd(
    k: Builder, weights: Pointer, weight_plane: Value, whole: list[Value],
    per_chunk: Value, most_columns: Value, cell_plane: Value, sum_plane: Value, read: Callee,
    multiply: Callee, write: Callee,
) -> None:  # fmt: skip
    _, patches, outputs, inputs = whole
    cells, (first, last) = k.workspace.cast(weights.dtype), k.share(patches, per_chunk)
    sums = cells + PLANES * cell_plane
    read(cells, first, last, 0, inputs)
    for column in k.plain_range(0, outputs, most_columns):
        columns = k.smaller(outputs - column, most_columns)
        for plane in k.plain_range(PLANES):
            out, left = sums + plane * sum_plane, cells + plane * cell_plane
            right = weights + (plane * weight_plane + column * inputs)
            multiply(out, most_columns, left, right, last - first, columns, inputs, 0)
        write(sums, first, last, column, columns)


def _write_patches(
    k: Builder, sums: Pointer, first_patch: Value, last_patch: Value, first_column: Value,
    columns: Value, grid: list[Value], space: list[Value], row: Value, plane: Value, finish: Callee,
) -> None:  # fmt: skip
    """Transforms products back, a line of patches at a time, in the memory after their planes."""
    lanes, (height, width) = k.target.lanes(sums.dtype), space
    stage, done = sums + PLANES * plane, k.variable(0)
    for (image, down), first, last in rows_between(k, grid, first_patch, last_patch):
        line = 2 * (last - first) * row
        for patch in k.plain_range(last - first):
            for column in k.plain_range(0, columns, lanes):
                span = Span(column, lanes)
                square = [each[span] for each in planes_of(k, sums + done.value, plane)]
                for at, value in enumerate(both_ways(transforms.outputs, square)):
                    (stage + (at // 2 * line + (2 * patch + at % 2) * row))[span] = value
            done.value = k.opaque(done.value + row)
        count = k.smaller(2 * last, width) - 2 * first
        for half in k.plain_range(k.smaller(height - 2 * down, 2)):
            pixel = (image * height + 2 * down + half) * width + 2 * first
            finish(stage + half * line, row, pixel, count, first_column, columns)


def transform_kernel(program: CpuProgram, kernels: View, width: int) -> View:
    """The kernel's planes as packed panels: `[16, panels, in, width]`."""
    if 1 not in kernels.strides[-2:]:
        kernels = program.contiguous(kernels)
    (inputs, outputs), (along, across) = kernels.shape[-2:], kernels.strides[-2:]
    dtype, panels = working(kernels.dtype), ceil_div(outputs, width)
    plane = plane_stride(panels * inputs, width, dtype.itemsize)
    weights = program.scratch((PLANES, plane), dtype)
    lanes, packed = program.target.lanes(dtype), packed_panels(width, _KERNEL_STEPS)
    program.launch(
        _winograd_kernel, ceil_div(inputs, _KERNEL_STEPS), weights, kernels, kernels.strides[1:3],
        inputs, outputs, width, plane, packed.between,
        packer(kernels.dtype, lanes, across, along, packed),
    )  # fmt: skip
    return weights.restride((PLANES, panels, inputs, width), (plane, inputs * width, width, 1))


def _winograd_kernel(
    k: Builder, weights: Pointer, kernel: Pointer, strides: list[Value], inputs: Value,
    outputs: Value, width: Value, plane: Value, between: Value, pack: Callee,
) -> None:  # fmt: skip
    lanes, packed = k.target.lanes(weights.dtype), k.workspace.cast(weights.dtype)
    first, last = k.share(inputs, _KERNEL_STEPS)
    for column in k.plain_range(0, outputs, width):
        for tap in k.plain_range(9):
            matrix = kernel + (tap // 3 * strides[0] + tap % 3 * strides[1])
            count = k.smaller(outputs - column, width)
            pack(packed + tap * between, matrix, column, count, first, last - first)
        panel = weights + (column * inputs + first * width)
        for offset in k.plain_range(0, (last - first) * width, lanes):
            span = Span(offset, lanes)
            square = [each[span] for each in planes_of(k, packed, between, 9)]
            results = both_ways(transforms.taps, square)
            for target, result in zip(planes_of(k, panel, plane), results, strict=True):
                target[span] = result
