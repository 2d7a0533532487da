"""Launchers for the products of a CSR matrix with dense matrices.

`pattern` starts with `indptr` and `indices`. What follows them is there for the reverse rules.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.backends.cpu.kernels.sparse import driver
from pullback.backends.cpu.kernels.sparse.rows import dots_with_vector, short_dots_with_vector
from pullback.backends.cpu.kernels.sparse.shares import (
    Shares,
    SharesInKernel,
    share_out,
    touched_by_chunk,
)
from pullback.backends.cpu.kernels.sparse.sweep import Layout, panel_width, reals_in, sweep
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder
from pullback.codegen.targets import AVX512, LINE_BYTES
from pullback.ir.dtypes import INEXACT, float32, float64
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

_PREFETCH_FROM_BYTES = 1 << 20
"""A smaller dense matrix stays in a core's own cache, where prefetching only adds instructions."""
_STRADDLING_FROM_BYTES = 1 << 17
"""Except that rows of several vectors that straddle cache lines are slow even from there."""
_BYTES_AHEAD = 4 << 10
_SHORT_ROW = 8


def matmul(
    program: CpuProgram,
    results: Sequence[View],
    values: View,
    dense: View,
    *pattern: View,
    epilogue: Epilogue | None = None,
) -> None:
    """Launches `A @ dense`, for a `[columns, width]` operand."""
    shares, arguments, layout = _plan(program, dense, pattern)
    values = program.contiguous(values)
    if dots := _vector_method(program, shares, dense):
        reduce = driver.reducer(dots, dense.dtype, arguments[0], values, program.contiguous(dense))
    else:
        reduce = driver.reducer(sweep, dense.dtype, *arguments, values, None, layout=layout)
    launch = driver.launch(program, results, shares, reduce, dense.dtype, epilogue=epilogue)
    launch.flops = _flops(shares, dense)


def sampled(
    program: CpuProgram, results: Sequence[View], own: View, dense: View, *pattern: View
) -> None:
    """Launches `conj(own[i]) · dense[j]` for each entry (i, j)."""
    shares, arguments, layout = _plan(program, dense, pattern)
    dots = driver.unrounded(program, results[0])
    launch = program.launch(
        _sampled, shares.chunks, shares, *arguments, None, (_matrix(program, own), dots),
        layout=layout,
    )  # fmt: skip
    launch.flops = _flops(shares, dense)
    driver.round_into(program, results[0], dots)


def matmul_and_sampled(
    program: CpuProgram,
    results: Sequence[View],
    values: View,
    own: View,
    dense: View,
    *pattern: View,
) -> None:
    """Launches `matmul` and `sampled`, whose results these are, as one sweep."""
    shares, arguments, layout = _plan(program, dense, pattern)
    dots = driver.unrounded(program, results[1])
    reduce = driver.reducer(
        sweep, dense.dtype, *arguments, program.contiguous(values),
        (_matrix(program, own), dots), layout=layout,
    )  # fmt: skip
    launch = driver.launch(program, results[:1], shares, reduce, dense.dtype)
    launch.flops = 2 * _flops(shares, dense)
    driver.round_into(program, results[1], dots)


def _vector_method(program: CpuProgram, shares: Shares, dense: View) -> Callable[..., None] | None:
    """A gather beats loading lanes one by one only on AVX-512, and only if rows fill vectors."""
    if dense.shape[1] != 1 or dense.dtype not in (float32, float64):
        return None
    if shares.entries < _SHORT_ROW * shares.rows:
        return short_dots_with_vector
    has_long_rows = shares.entries >= 2 * program.target.lanes(dense.dtype) * shares.rows
    return dots_with_vector if has_long_rows and program.target.name == AVX512.name else None


def _plan(
    program: CpuProgram, dense: View, pattern: Sequence[View]
) -> tuple[Shares, tuple[Any, ...], Layout]:
    """How to share out a sweep, the arguments that every sweep takes, and its layout."""
    dtype, (columns, width) = dense.dtype, dense.shape
    if dtype not in INEXACT or width == 0:
        raise Unsupported(f"no sparse product kernel for {dtype} of shape {dense.shape}")
    indices = program.contiguous(pattern[1])
    reals, panel = width * reals_in(dtype), panel_width(program.target, dtype)
    shares = share_out(program, pattern[0], indices.size, work_each=4 + reals // 8)
    ahead, row_bytes = 0, width * dtype.itemsize
    straddles = row_bytes % LINE_BYTES and 2 * row_bytes >= 3 * LINE_BYTES
    if columns * row_bytes >= (_STRADDLING_FROM_BYTES if straddles else _PREFETCH_FROM_BYTES):
        ahead = min(_BYTES_AHEAD // (min(reals, panel) * dtype.itemsize // reals_in(dtype)), 32)
    matrix = _matrix(program, dense)
    if reals <= panel:
        layout = Layout(0, reals, ahead, is_packed=matrix[1] == width and width.bit_count() == 1)
    else:
        layout = Layout(panel, reals % panel, ahead)
    arrays = shares.indptr, indices, indices.size - 1, columns - 1
    return shares, (arrays, matrix, width), layout


def _matrix(program: CpuProgram, view: View) -> tuple[View, int]:
    if view.shape[1] > 1 and view.strides[1] != 1:
        view = program.contiguous(view)
    return view, view.strides[0]


def _flops(shares: Shares, dense: View) -> int:
    return 2 * shares.entries * dense.shape[1] * reals_in(dense.dtype) ** 2


def _sampled(k: Builder, shares: SharesInKernel, *arguments: Any, layout: Layout) -> None:
    sweep(k, None, touched_by_chunk(k, shares), *arguments, layout=layout)
