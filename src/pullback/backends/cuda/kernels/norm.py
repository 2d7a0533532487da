"""Layer norm and RMS norm along the last axis. The backward kernel finds the statistics anew."""

from collections.abc import Sequence

from pullback.backends.cuda.kernels import reduce, rows
from pullback.backends.cuda.program import CudaProgram
from pullback.ir.dtypes import working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_THREADS_PER_PROCESSOR = 512
"""How many threads of the backward kernel the registers of one multiprocessor hold."""

_MOST_ROWS_PER_TEAM = 1024
"""A thread adds up the parameters' gradients row by row, and a longer sum would drift."""


def forward(
    program: CudaProgram,
    results: Sequence[View],
    x: View,
    *affine: View,
    eps: float,
    centered: bool,
) -> None:
    """Launches the norm of `x`. `affine` is nothing, a weight, or a weight and a bias."""
    x, result = rows.as_matrix(program, x), rows.as_matrix(program, results[0])
    weight, bias, *_ = *(program.contiguous(view) for view in affine), None, None
    blocks, threads, constants, sizes = rows.plan(x, result, weight, bias)
    launch = program.enqueue(
        "norm.norm_forward", blocks, threads, constants | {"centered": centered},
        result=rows.writing(result), x=rows.reading(x), weight=weight, bias=bias,
        eps=float(eps), **sizes,
    )  # fmt: skip
    launch.flops = 8 * x.size


def backward(
    program: CudaProgram,
    results: Sequence[View],
    gradient: View,
    x: View,
    weight: View | None = None,
    *,
    eps: float,
    centered: bool,
    wanted: tuple[bool, bool, bool],
) -> None:
    """Launches the gradients of `x`, the weight and the bias: a result for each that is wanted."""
    remaining = iter(results)
    of_x, *of_affine = (next(remaining) if is_wanted else None for is_wanted in wanted)
    x, gradient = rows.as_matrix(program, x), rows.as_matrix(program, gradient)
    of_x, weight = of_x and rows.as_matrix(program, of_x), weight and program.contiguous(weight)
    blocks, threads, constants, sizes = rows.plan(x, gradient, of_x, weight, most_elements=16)
    if any(of_affine):
        resident = program.processors * _THREADS_PER_PROCESSOR // threads
        blocks = max(min(blocks, resident), ceil_div(blocks, _MOST_ROWS_PER_TEAM))
    shape = (blocks, x.shape[1])
    partials = [result and program.scratch(shape, working(x.dtype)) for result in of_affine]
    of_weight, of_bias = (partial and rows.writing(partial) for partial in partials)
    launch = program.enqueue(
        "norm.norm_backward", blocks, threads, constants | {"centered": centered},
        of_x=of_x and rows.writing(of_x), of_weight=of_weight, of_bias=of_bias,
        gradient=rows.reading(gradient), x=rows.reading(x), weight=weight, eps=float(eps), **sizes,
    )  # fmt: skip
    launch.flops = 16 * x.size
    for result, partial in zip(of_affine, partials, strict=True):
        if result and partial:
            reduce.reduce(program, [result], partial, kind="sum", axes=(0,))
