"""Max pooling, and its gradient."""

from collections.abc import Sequence
from typing import Any

from pullback.backends.cuda.kernels.convolution.windows import Windows
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import written
from pullback.ir.dtypes import FLOAT, int64
from pullback.ir.failures import Unsupported
from pullback.ir.views import View


def pool_select(
    program: CudaProgram, results: Sequence[View], image: View, values: View | None = None,
    **geometry: Any,
) -> None:  # fmt: skip
    """Launches the choice of `values`, or else of `image`, at the winners of its windows."""
    result, cells = results[0], _cells(program, image)
    chosen = cells if values is None or values == image else program.contiguous(values)
    windows = Windows(program, image.shape, result.shape, **geometry)
    windows.enqueue(
        "pool_select", result.size, result=written(result), winners=None, image=cells,
        values=chosen, taps=windows.taps,
    )  # fmt: skip


def pool_scatter(
    program: CudaProgram, results: Sequence[View], image: View, gradient: View, **geometry: Any
) -> None:
    """Launches the transpose of `pool_select` in its values."""
    windows = Windows(program, image.shape, gradient.shape, **geometry)
    winners, cells = program.scratch(gradient.shape, int64), _cells(program, image)
    windows.enqueue(
        "pool_select", winners.size, winners=written(winners), image=cells, taps=windows.taps
    )
    windows.enqueue(
        "pool_scatter", image.size, result=written(results[0]), winners=winners,
        gradient=program.contiguous(gradient),
    )  # fmt: skip


def _cells(program: CudaProgram, image: View) -> View:
    if image.dtype not in FLOAT:
        raise Unsupported(f"max_pool has no kernel for {image.dtype}")
    return program.contiguous(image)
