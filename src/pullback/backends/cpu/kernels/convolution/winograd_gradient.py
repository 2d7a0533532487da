"""The gradient of a 3 by 3 kernel by Winograd's method, transposed.

Each plane of the kernel's gradient is a product, summed over the patches, of the image's plane and
that of the outputs' gradient. A chunk sums a share of the patches for a few dozen input and output
channels, and transforms its planes back into a partial gradient.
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
from pullback.backends.cpu.kernels.convolution.winograd import tile_and_columns
from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm.blocking import Sizes, even_part
from pullback.backends.cpu.kernels.gemm.multiply import Right, multiplier
from pullback.backends.cpu.kernels.gemm.partials import add_partials
from pullback.backends.cpu.kernels.gemm.tile import Panels
from pullback.backends.cpu.kernels.strided import unravel
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View
from pullback.ir.windows import Axis

_MOST_ROWS = 96
_PATCHES_AT_ONCE = 48
_LEAST_CHUNKS = 16
_MOST_BLOCKS = 256
"""No more blocks of patches than this are added in a row, which bounds the rounding error."""


def kernel_gradient(
    program: CpuProgram, destination: Destination, image: View, gradient: View, axes: Sequence[Axis]
) -> None:
    image, gradient = with_whole_pixels(program, image), with_whole_pixels(program, gradient)
    dtype, lanes = image.dtype, program.target.lanes(image.dtype)
    patches = prod(transforms.patch_grid(image.shape[0], axes))
    whole = Sizes(PLANES, image.shape[-1], gradient.shape[-1], patches)
    rows = even_part(whole.rows, _MOST_ROWS, lanes)
    tile, columns = tile_and_columns(program.target, dtype, whole)
    blocks = ceil_div(whole.rows, rows), ceil_div(whole.columns, columns)
    share = max(ceil_div(patches * prod(blocks), _LEAST_CHUNKS), 4 * _PATCHES_AT_ONCE)
    share = even_part(patches, min(share, _MOST_BLOCKS * _PATCHES_AT_ONCE))
    depth = even_part(share, _PATCHES_AT_ONCE)
    shapes = [(depth, rows), (depth, columns), (rows, columns)]
    planes = [plane_stride(*shape, dtype.itemsize) for shape in shapes]
    partials = program.scratch((ceil_div(patches, share), *destination.shape), dtype)
    grid = (partials.shape[0], *blocks)
    left, right = Panels(1, rows, tile.rows), Panels(1, columns, tile.vectors * lanes)
    launch = program.launch(
        _winograd_gradient, prod(grid), partials, grid, whole, (share, rows, columns), depth,
        planes, transforms.patch_reader(program, image, axes, rows, planes[0], of_outputs=False),
        transforms.patch_reader(program, gradient, axes, columns, planes[1], of_outputs=True),
        multiplier(tile, lanes, dtype, left, right, Right.PADDED),
    )  # fmt: skip
    launch.flops = 2 * prod(whole)
    add_partials(program, partials, destination.finisher())


def _winograd_gradient(
    k: Builder, partials: Pointer, grid: list[Value], whole: list[Value], chunk: list[Value],
    depth: Value, planes: list[Value], read_image: Callee, read_gradient: Callee, multiply: Callee,
) -> None:  # fmt: skip
    _, inputs, outputs, patches = whole
    place, stride = unravel(k.chunk, grid), chunk[2]
    (start, stop), (first_row, last_row), (first_column, last_column) = (
        (at * size, k.smaller((at + 1) * size, end))
        for at, size, end in zip(place, chunk, (patches, inputs, outputs), strict=True)
    )
    rows, columns = last_row - first_row, last_column - first_column
    cells = k.workspace.cast(partials.dtype)
    factors = cells + PLANES * planes[0]
    sums = factors + PLANES * planes[1]
    for first in k.plain_range(start, stop, depth):
        last = k.smaller(first + depth, stop)
        read_image(cells, first, last, first_row, last_row)
        read_gradient(factors, first, last, first_column, last_column)
        for plane in k.plain_range(PLANES):
            arrays = zip((cells, factors, sums), planes, strict=True)
            left, right, out = (array + plane * step for array, step in arrays)
            multiply(out, stride, left, right, rows, columns, last - first, first - start)

    corner = partials + ((place[0] * 9 * inputs + first_row) * outputs + first_column)
    for row in k.plain_range(rows):
        for span in k.vectors(columns, k.target.lanes(partials.dtype)):
            square = [each[span] for each in planes_of(k, sums + row * stride, planes[2])]
            targets = planes_of(k, corner + row * outputs, inputs * outputs, 9)
            results = both_ways(transforms.taps_transposed, square)
            for target, result in zip(targets, results, strict=True):
                target[span] = result
