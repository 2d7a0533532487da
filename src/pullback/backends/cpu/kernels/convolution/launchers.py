"""The launchers. An image is `[batch, *space, in]`, and a kernel `[*window, in / groups, out]`."""

from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np

from pullback.backends.cpu.kernels.convolution import depthwise, direct, winograd, winograd_gradient
from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm import prepacked
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import FLOAT
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View
from pullback.ir.windows import Axis, Padding, axes_of, reversed_taps

_MOST_PHASES = 1024


def forward(
    program: CpuProgram, results: Sequence[View], image: View, kernel: View, *, stride: Shape,
    dilation: Shape, padding: Padding, groups: int, epilogue: Epilogue | None = None,
) -> None:  # fmt: skip
    """Launches the cross-correlation of `image` with `kernel`."""
    output = Destination.of(results, image.dtype, epilogue)
    if _is_settled(program, output, image, kernel):
        return
    axes = axes_of(image.shape, output.shape, kernel.shape[:-2], stride, dilation, padding)
    if _is_depthwise(program, kernel, groups):
        depthwise.forward(
            program, output, _repeated(program, image, output.shape[-1]), kernel, axes
        )
    else:
        _correlate(program, output, image, direct.by_group(kernel, groups), axes)


def pack_kernel(
    program: CpuProgram, results: list[View], kernel: View, *, other: Shape, output: Shape,
    stride: Shape, dilation: Shape, padding: Padding, groups: int,
) -> None:  # fmt: skip
    """Adds to `results` the packed form of `kernel`, if it has one, for images of shape `other`."""
    width = prepacked.width_of(program.target, kernel.dtype)
    if groups != 1 or kernel.shape[-1] < width:
        return
    axes = axes_of(other, output, kernel.shape[:-2], stride, dilation, padding)
    if winograd.suits(program.scratch(other, kernel.dtype), output[-1], axes, is_transformed=True):
        results.append(winograd.transform_kernel(program, direct.by_group(kernel, 1), width))
    else:
        results.append(prepacked.pack(program, kernel))


def packed_forward(
    program: CpuProgram, results: Sequence[View], image: View, kernel: View, packed: View, *,
    stride: Shape, dilation: Shape, padding: Padding, groups: int, epilogue: Epilogue | None = None,
) -> None:  # fmt: skip
    """`forward`, given what `pack_kernel` made: Winograd's planes of panels, or just panels."""
    output = Destination.of(results, image.dtype, epilogue)
    if _is_settled(program, output, image, kernel):
        return
    axes = axes_of(image.shape, output.shape, kernel.shape[:-2], stride, dilation, padding)
    if packed.ndim == 4:
        tile = prepacked.tile_of(program.target)
        winograd.correlate_transformed(program, output, image, packed, axes, tile)
    else:
        direct.correlate_packed(program, output, image, packed, axes)


def input_gradient(
    program: CpuProgram, results: Sequence[View], gradient: View, kernel: View, *, space: Shape,
    stride: Shape, dilation: Shape, padding: Padding, groups: int, epilogue: Epilogue | None = None,
) -> None:  # fmt: skip
    """Launches the transpose of `forward` in its image, whose sizes are `space`.

    Cells that are a stride apart are read by the same taps, so each such *phase* of the image is
    a convolution of stride 1 with those taps reversed. No zeros are put between the gradient's.
    """
    output = Destination.of(results, gradient.dtype, epilogue)
    if _is_settled(program, output, gradient, kernel):
        return
    axes = axes_of(output.shape, gradient.shape, kernel.shape[:-2], stride, dilation, padding)
    if depthwise.suits(program, kernel.dtype, kernel.shape, groups):
        depthwise.input_gradient(program, output, gradient, kernel, axes)
        return
    firsts = [range(min(axis.stride, axis.size)) for axis in axes]
    if prod(map(len, firsts)) > _MOST_PHASES:
        raise Unsupported(f"no kernel for the gradient of a convolution of stride {stride}")
    count = len(axes)
    swapped = direct.by_group(kernel, groups).transpose([*range(count + 1), count + 2, count + 1])
    for phase in product(*firsts):
        pairs = list(zip(axes, phase, strict=True))
        backwards = [axis.backwards(first) for axis, first in pairs]
        cells = [
            (first, back.outputs, axis.stride)
            for (axis, first), back in zip(pairs, backwards, strict=True)
        ]
        part = output.mapped(_slice_middle, cells)
        taps = [axis.taps_reading(first) for axis, first in pairs]
        if all(taps):
            bounds = [(each.start, len(each), each.step) for each in taps]
            _correlate(program, part, gradient, _slice_middle(swapped, bounds), backwards)
        else:
            _fill_with_zeros(program, part)


def kernel_gradient(
    program: CpuProgram, results: Sequence[View], image: View, gradient: View, *, window: Shape,
    stride: Shape, dilation: Shape, padding: Padding, groups: int, epilogue: Epilogue | None = None,
) -> None:  # fmt: skip
    """Launches the transpose of `forward` in its kernel."""
    output = Destination.of(results, image.dtype, epilogue)
    if _is_settled(program, output, image, gradient):
        return
    axes = axes_of(image.shape, gradient.shape, window, stride, dilation, padding)
    if _is_depthwise(program, output, groups):
        image = _repeated(program, image, gradient.shape[-1])
        depthwise.kernel_gradient(program, output, image, gradient, axes)
    elif groups == 1 and winograd.suits(image, gradient.shape[-1], axes):
        winograd_gradient.kernel_gradient(program, output, image, gradient, axes)
    elif groups == 1 and _is_better_swapped(program, image, gradient, axes):
        backwards = [axis.backwards(0) for axis in axes]
        direct.kernel_gradient(program, output.mapped(_flipped), gradient, image, backwards, 1)
    else:
        direct.kernel_gradient(program, output, image, gradient, axes, groups)


def _correlate(
    program: CpuProgram, output: Destination, image: View, kernels: View, axes: Sequence[Axis]
) -> None:
    """For `kernels` with an axis for the groups in front."""
    if kernels.shape[0] == 1 and winograd.suits(image, kernels.shape[-1], axes):
        winograd.correlate(program, output, image, kernels, axes)
    else:
        direct.correlate(program, output, image, kernels, axes)


def _is_settled(program: CpuProgram, output: Destination, *operands: View) -> bool:
    """Deals with the cases that need no convolution, and says whether this is one."""
    if output.dtype not in FLOAT:
        raise Unsupported(f"convolution has no kernel for {output.dtype}")
    if all(operand.size for operand in operands) and all(output.shape):
        return False
    _fill_with_zeros(program, output)
    return True


def _fill_with_zeros(program: CpuProgram, output: Destination) -> None:
    output.fill(program, program.constant(np.zeros((), output.dtype)))


def _is_depthwise(program: CpuProgram, kernel: View | Destination, groups: int) -> bool:
    """Whether the depthwise kernels suit, if need be once each channel has been repeated."""
    *_, inputs, outputs = kernel.shape
    if inputs == 1 and groups > 1 and outputs // groups < program.target.lanes(kernel.dtype):
        return True
    return depthwise.suits(program, kernel.dtype, kernel.shape, groups)


def _is_better_swapped(
    program: CpuProgram, image: View, gradient: View, axes: Sequence[Axis]
) -> bool:
    """Whether to take windows of the gradient, so that the image's channels fill the vectors."""
    lanes = program.target.lanes(image.dtype)

    def cost(windows: View, other: View) -> float:
        vectors = ceil_div(other.shape[-1], lanes)
        return prod(other.shape[:-1]) * windows.shape[-1] * (vectors + 0.5)

    is_cheaper = cost(gradient, image) < 0.8 * cost(image, gradient)
    return is_cheaper and all(axis.stride == 1 for axis in axes)


def _flipped(kernel: View) -> View:
    """`kernel` with its taps reversed and its channels swapped."""
    count = kernel.ndim - 2
    return reversed_taps(kernel).transpose([*range(count), count + 1, count])


def _repeated(program: CpuProgram, image: View, channels: int) -> View:
    """`image` with each channel repeated, so that it has this many."""
    repeats = image.restride((*image.shape, channels // image.shape[-1]), (*image.strides, 0))
    return program.reshaped(repeats, (*image.shape[:-1], channels))


def _slice_middle(view: View, bounds: Sequence[tuple[int, int, int]]) -> View:
    """A slice of the axes that follow the first."""
    first, *rest = [(0, size, 1) for size in view.shape]
    return view.slice((first, *bounds, *rest[len(bounds) :]))
