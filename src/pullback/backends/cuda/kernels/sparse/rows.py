"""Sums and softmax over each row's entries, and values moved between rows and entries."""

from collections.abc import Sequence

from pullback.backends.cuda.kernels.elementwise import THREADS
from pullback.backends.cuda.program import WARP, CudaProgram, power_of_two
from pullback.backends.cuda.source import written
from pullback.ir.dtypes import FLOAT, INEXACT
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View


def row_sum(program: CudaProgram, results: Sequence[View], values: View, *pattern: View) -> None:
    """Launches the sum of each row's values."""
    if values.dtype not in INEXACT:
        raise Unsupported(f"no sparse sum kernel for {values.dtype}")
    _along_rows(program, "sparse_row_sum", results[0], values, pattern)


def spread(program: CudaProgram, results: Sequence[View], by_row: View, *pattern: View) -> None:
    """Launches the copy of each row's number to all of its entries."""
    _along_rows(program, "sparse_spread", results[0].as_bits(), by_row.as_bits(), pattern)


def softmax(program: CudaProgram, results: Sequence[View], values: View, *pattern: View) -> None:
    """Launches the softmax of each row's values."""
    if values.dtype not in FLOAT:
        raise Unsupported(f"no sparse softmax kernel for {values.dtype}")
    _along_rows(program, "sparse_softmax", results[0], values, pattern)


def permute(
    program: CudaProgram, results: Sequence[View], values: View, order: View, *_: View
) -> None:
    """Launches `values[order]`."""
    program.enqueue(
        "sparse.sparse_permute", ceil_div(values.size, THREADS), THREADS, {},
        result=written(results[0].as_bits()), values=program.contiguous(values.as_bits()),
        order=program.contiguous(order), entries=values.size,
    )  # fmt: skip


def _along_rows(
    program: CudaProgram, function: str, result: View, values: View, pattern: Sequence[View]
) -> None:
    rows, entries = pattern[0].size - 1, pattern[1].size
    team = power_of_two(entries // max(rows, 1), WARP)
    program.enqueue(
        f"sparse.{function}", ceil_div(rows * team, THREADS), THREADS, {},
        result=written(result), values=program.contiguous(values),
        indptr=program.contiguous(pattern[0]), rows=rows, entries=entries, team=team,
    )  # fmt: skip
