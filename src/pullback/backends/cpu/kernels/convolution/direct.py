"""Convolution as a product with the matrix of an image's windows, which is read in place.

That matrix has a row for each output pixel and a column for each tap and channel. Times the kernel
it gives the result, and its transpose times the result's gradient gives the kernel's. Groups are
the product's batch.
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from pullback.backends.cpu.kernels.convolution.windows import (
    Nested,
    run_packer,
    table_dot_multiplier,
    table_maker,
    table_multiplier,
)
from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm import dots, driver, prepacked, tiled
from pullback.backends.cpu.kernels.gemm.blocking import GROUP_ROWS, Costs, fetching_cost
from pullback.backends.cpu.kernels.gemm.packing import in_place
from pullback.backends.cpu.kernels.gemm.tile import Tile
from pullback.backends.cpu.kernels.gemm.tile_choice import choose_tile
from pullback.backends.cpu.kernels.gemm.tuning import TUNINGS
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.targets import Target
from pullback.ir.dtypes import working
from pullback.ir.failures import Unsupported
from pullback.ir.views import View
from pullback.ir.windows import Axis

_MOST_PADDING = 256
"""Padding that makes an image this many times larger is left to the twin, which skips it."""
_CROWDING_BYTES = 1024
"""Steps that are a multiple of this long fall into few sets of the caches."""


def correlate(
    program: CpuProgram, output: Destination, image: View, kernels: View, axes: Sequence[Axis]
) -> None:
    """For `kernels` of shape `[groups, *window, in / groups, out / groups]`."""
    groups = kernels.shape[0]
    images = by_group(_padded(program, image, axes), groups)
    pixels, taps = _windows(images, axes)
    lanes, columns = program.target.lanes(images.dtype), kernels.shape[-1]
    is_narrow = columns <= 3 * lanes // 4 and taps.strides[-1] == 1
    multiply = _dots if is_narrow and taps.sizes[-1] >= max(lanes, 4 * columns) else _multiply
    multiply(program, output.mapped(by_group, groups), images, pixels, taps, kernels)


def correlate_packed(
    program: CpuProgram, output: Destination, image: View, panels: View, axes: Sequence[Axis]
) -> None:
    """`correlate` with one group, for a kernel that `prepacked.pack` has packed."""
    images, target = by_group(_padded(program, image, axes), 1), program.target
    pixels, taps = _windows(images, axes)
    a = images.restride((1, pixels.size, taps.size), (0, pixels.strides[-1], taps.strides[-1]))
    b, right = prepacked.as_right_operand(panels, (1,), output.shape[-1])
    if pixels.is_flat and taps.is_flat and a.strides[-1] == 1:
        method = prepacked.method(target, a, b, right)
    else:
        tile = prepacked.tile_of(target)
        method = _with_table(target, a, b, pixels, taps, tile, lambda depth: right, is_padded=True)
    driver.launch(program, output.mapped(by_group, 1), a, b, method)


def kernel_gradient(
    program: CpuProgram,
    output: Destination,
    image: View,
    gradient: View,
    axes: Sequence[Axis],
    groups: int,
) -> None:
    dtype = working(image.dtype)
    is_crowded = image.shape[-1] * axes[-1].stride * dtype.itemsize % _CROWDING_BYTES == 0
    is_pointwise = all(axis.window == axis.stride == 1 for axis in axes)
    gap = program.target.lanes(dtype) if is_crowded and not is_pointwise else 0
    images = by_group(_padded(program, image, axes, gap), groups)
    pixels, taps = _windows(images, axes)
    output = output.mapped(by_group, groups)
    _multiply(program, output, images, taps, pixels, by_group(gradient, groups))


def by_group(view: View, groups: int) -> View:
    """`view` with its last axis split into groups, and the groups in front."""
    *shape, channels = view.shape
    each = channels // groups
    return view.restride((groups, *shape, each), (each * view.strides[-1], *view.strides))


def _padded(program: CpuProgram, image: View, axes: Sequence[Axis], gap: int = 0) -> View:
    """The cells that the windows cover, in the working dtype, with a `gap` between pixels."""
    inner = []  # For each axis: the padding in front, and the cells that follow it.
    for at, axis in enumerate(axes, 1):
        zeros, skipped = min(max(axis.before, 0), axis.reach), max(-axis.before, 0)
        count = max(min(axis.size - skipped, axis.reach - zeros), 0)
        image = image.narrow(at, skipped, count)
        inner.append((zeros, count))
    batch, *space, channels = image.shape
    reaches, dtype = [axis.reach for axis in axes], working(image.dtype)
    is_readable = image.dtype == dtype and (image.strides[-1] == 1 or channels == 1)
    if space == reaches and is_readable and not gap:
        return image
    useful = max(prod(space), prod(axis.outputs for axis in axes), _MOST_PADDING)
    if prod(reaches) > _MOST_PADDING * useful:
        raise Unsupported(f"no kernel for padding {tuple(space)} cells to {tuple(reaches)}")
    whole = program.scratch((batch, *reaches, channels + gap), dtype)
    whole = part = whole.narrow(image.ndim - 1, 0, channels)
    zero = program.constant(np.zeros((), dtype))
    for at, (zeros, count) in enumerate(inner, 1):
        program.copy(part.narrow(at, 0, zeros), zero)
        after = zeros + count
        program.copy(part.narrow(at, after, part.shape[at] - after), zero)
        part = part.narrow(at, zeros, count)
    program.copy(part, image)
    return whole


def _windows(images: View, axes: Sequence[Axis]) -> tuple[Nested, Nested]:
    """The rows and the columns of the matrix of one group's windows."""
    _, batch_step, *steps, channel_step = images.strides
    pairs = list(zip(axes, steps, strict=True))
    pixels = Nested.merged(
        (images.shape[1], *(axis.outputs for axis in axes)),
        (batch_step, *(axis.stride * step for axis, step in pairs)),
    )
    taps = Nested.merged(
        (*(axis.window for axis in axes), images.shape[-1]),
        (*(axis.dilation * step for axis, step in pairs), channel_step),
    )
    return pixels, taps


def _dots(
    program: CpuProgram,
    output: Destination,
    left: View,
    rows: Nested,
    depth: Nested,
    right: View,
) -> None:
    """`_multiply` for too few columns to fill a vector, with vectors along the runs instead."""
    transposed = right.transpose([0, right.ndim - 1, *range(1, right.ndim - 1)])
    groups, columns, size = *transposed.shape[:2], depth.size
    transposed = program.contiguous(transposed, left.dtype)
    a = left.restride((groups, rows.size, size), (left.strides[0], 0, 1))
    b = transposed.restride((groups, size, columns), (columns * size, 1, size))
    whole, lanes = driver.sizes_of(a, b), program.target.lanes(a.dtype)
    shape = dots.choose_shape(program.target, whole, lanes)
    chunk, block_depth = dots.choose_blocks(whole, shape, a.dtype, lanes)
    fetchers = table_maker(a.dtype, rows, depth), in_place(b.dtype, size, 1)
    multiply = table_dot_multiplier(shape, lanes, a.dtype, size)
    driver.launch(
        program,
        output,
        a,
        b,
        driver.Method(chunk, GROUP_ROWS, block_depth, *fetchers, multiply),
    )


def _multiply(
    program: CpuProgram,
    output: Destination,
    left: View,
    rows: Nested,
    depth: Nested,
    right: View,
) -> None:
    """Launches the products of `left`'s matrices with `right`, `[groups, *depth, columns]`."""
    steps = Nested.merged(right.shape[1:-1], right.strides[1:-1])
    if 1 not in (steps.strides[-1], right.strides[-1]) and right.shape[-1] > 1:
        right = program.contiguous(right)
        steps = Nested.merged(right.shape[1:-1], right.strides[1:-1])
    groups, columns = right.shape[0], right.shape[-1]
    across = right.strides[-1] if columns > 1 else 1
    a_strides = (left.strides[0], rows.strides[-1], depth.strides[-1])
    a = left.restride((groups, rows.size, depth.size), a_strides)
    b = right.restride((groups, depth.size, columns), (right.strides[0], steps.strides[-1], across))
    if rows.is_flat and depth.is_flat and steps.is_flat:
        driver.launch(program, output, a, b, tiled.method(program.target, a, b))
        return

    target, lanes = program.target, program.target.lanes(a.dtype)
    tile = choose_tile(TUNINGS[target.name], lanes, driver.sizes_of(a, b))
    packs = not steps.is_flat or tiled.needs_packing(target, b, tile)

    def fetched(block_depth: int) -> tiled.Fetched:
        if steps.is_flat:
            return tiled.right_operand(b, tile, lanes, block_depth, packs)
        fetch, panels = run_packer(b.dtype, lanes, across, steps, tile.vectors * lanes, block_depth)
        return tiled.Fetched(fetch, panels, a.dtype)

    method = _with_table(target, a, b, rows, depth, tile, fetched, is_padded=packs)
    driver.launch(program, output, a, b, method)


def _with_table(
    target: Target, a: View, b: View, rows: Nested, depth: Nested, tile: Tile,
    fetched: Callable[[int], tiled.Fetched], *, is_padded: bool,
) -> driver.Method:  # fmt: skip
    """The method that reads `a` through a table. `fetched` gives `b` in blocks of some depth."""
    whole, lanes = driver.sizes_of(a, b), target.lanes(a.dtype)
    if depth.sizes[-1] < 4 * tile.steps:
        tile = tile._replace(steps=1)
    costs = Costs(fetching_cost(False), fetching_cost(is_padded))
    most_depth = TUNINGS[target.name].depth_bytes // a.dtype.itemsize
    chunk, block_depth = tiled.choose_blocks(target, a.dtype, whole, tile, most_depth, costs)
    fetch, panels, _ = fetched(block_depth)
    multiply = table_multiplier(
        tile, lanes, a.dtype, depth.strides[-1], panels, is_padded=is_padded
    )
    make_table, group = table_maker(a.dtype, rows, depth), tiled.group_rows(tile)
    return driver.Method(chunk, group, block_depth, make_table, fetch, multiply)
