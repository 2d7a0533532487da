"""Softmax and its logarithm along the last axis."""

from collections.abc import Sequence

from pullback.backends.cuda.kernels import rows
from pullback.backends.cuda.program import CudaProgram
from pullback.ir.views import View


def forward(program: CudaProgram, results: Sequence[View], x: View, *, logarithm: bool) -> None:
    """Launches the softmax of `x`, or its logarithm."""
    x, result = rows.as_matrix(program, x), rows.as_matrix(program, results[0])
    blocks, threads, constants, sizes = rows.plan(x, result)
    launch = program.enqueue(
        "softmax.softmax_forward", blocks, threads, constants | {"is_logarithm": logarithm},
        result=rows.writing(result), x=rows.reading(x), **sizes,
    )  # fmt: skip
    launch.flops = 5 * x.size
