"""Convolution and its gradients as matrix products.

The windows are unfolded into a matrix of patches, a few images at a time so that it stays small.
The input's gradient is the transposed product, folded back.
"""

from collections.abc import Sequence
from typing import Any

from pullback.backends.cuda.kernels import gemm
from pullback.backends.cuda.kernels.convolution.windows import Windows
from pullback.backends.cuda.program import CudaProgram
from pullback.ir.dtypes import INEXACT, DType, working
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.views import Shape, View


def _goal(
    program: CudaProgram, results: Sequence[View], dtype: DType, epilogue: Epilogue | None
) -> View:
    if dtype not in INEXACT:
        raise Unsupported(f"convolution has no kernel for {dtype}")
    return results[0] if epilogue is None else program.scratch(results[0].shape, dtype)


def forward(
    program: CudaProgram, results: Sequence[View], image: View, kernel: View, *,
    epilogue: Epilogue | None = None, **geometry: Any,
) -> None:  # fmt: skip
    """Launches the cross-correlation of `image` with `kernel`."""
    output = _goal(program, results, image.dtype, epilogue)
    windows = Windows(program, image.shape, output.shape, kernel.shape[:-2], **geometry)
    weights = gemm.readable(program, windows.by_group(kernel))
    for images, outputs in windows.parts(image, output):
        gemm.matmul(program, [windows.by_group(outputs)], windows.unfolded(images), weights)
    gemm.finish(program, results, output, epilogue)


def input_gradient(
    program: CudaProgram, results: Sequence[View], gradient: View, kernel: View, *, space: Shape,
    epilogue: Epilogue | None = None, **geometry: Any,
) -> None:  # fmt: skip
    """Launches the transpose of `forward` in its image, whose sizes are `space`."""
    image = _goal(program, results, gradient.dtype, epilogue)
    windows = Windows(program, image.shape, gradient.shape, kernel.shape[:-2], **geometry)
    weights = gemm.readable(program, windows.by_group(kernel).swapped())
    for images, gradients in windows.parts(image, gradient):
        patches = windows.new_patches(images, working(image.dtype))
        gemm.matmul(program, [patches], windows.by_group(gradients), weights)
        windows.fold(images, patches)
    gemm.finish(program, results, image, epilogue)


def kernel_gradient(
    program: CudaProgram, results: Sequence[View], image: View, gradient: View, *, window: Shape,
    epilogue: Epilogue | None = None, **geometry: Any,
) -> None:  # fmt: skip
    """Launches the transpose of `forward` in its kernel."""
    kernel = _goal(program, results, image.dtype, epilogue)
    windows = Windows(program, image.shape, gradient.shape, window, **geometry)
    goal, total = windows.by_group(kernel), None
    for images, gradients in windows.parts(image, gradient):
        share = program.scratch(goal.shape, working(image.dtype))
        patches = windows.unfolded(images)
        gemm.matmul(program, [share], patches.swapped(), windows.by_group(gradients))
        if total is not None:
            program.single([share], share, total, name="add")
        total = share
    assert total is not None
    program.copy(goal, total)
    gemm.finish(program, results, kernel, epilogue)
