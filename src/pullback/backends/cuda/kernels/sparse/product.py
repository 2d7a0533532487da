"""Products of a CSR matrix with dense ones. `pattern` starts with `indptr` and `indices`."""

from collections.abc import Sequence

from pullback.backends.cuda.kernels import gemm, packs
from pullback.backends.cuda.kernels.elementwise import THREADS
from pullback.backends.cuda.kernels.rows import reading, writing
from pullback.backends.cuda.program import WARP, CudaProgram, power_of_two
from pullback.backends.cuda.source import written
from pullback.ir.dtypes import COMPLEX, INEXACT, working
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_ENTRIES_PER_TEAM = range(8, 256)
"""Teams split a usual row into shares of the first length. Past the last, a row is heavy."""


def matmul(
    program: CudaProgram,
    results: Sequence[View],
    values: View,
    dense: View,
    *pattern: View,
    epilogue: Epilogue | None = None,
) -> None:
    """Launches `A @ dense`, for a `[columns, width]` operand."""
    product = results[0] if epilogue is None else program.scratch(results[0].shape, dense.dtype)
    _sweep(program, dense, pattern, values=values, product=product)
    gemm.finish(program, results, product, epilogue)


def sampled(
    program: CudaProgram, results: Sequence[View], own: View, dense: View, *pattern: View
) -> None:
    """Launches `conj(own[i]) · dense[j]` for each entry (i, j)."""
    _sweep(program, dense, pattern, own=own, dots=results[0])


def matmul_and_sampled(
    program: CudaProgram,
    results: Sequence[View],
    values: View,
    own: View,
    dense: View,
    *pattern: View,
) -> None:
    """Launches `matmul` and `sampled`, whose results these are, as one sweep."""
    _sweep(program, dense, pattern, values=values, product=results[0], own=own, dots=results[1])


def _matrix(program: CudaProgram, view: View) -> View:
    return view if view.strides[1] == 1 else program.contiguous(view)


def _sweep(
    program: CudaProgram,
    dense: View,
    pattern: Sequence[View],
    *,
    values: View | None = None,
    product: View | None = None,
    own: View | None = None,
    dots: View | None = None,
) -> None:
    if dense.dtype not in INEXACT or dense.size == 0:
        raise Unsupported(f"no sparse product kernel for {dense.dtype} of shape {dense.shape}")
    indptr, indices = (program.contiguous(view) for view in pattern[:2])
    dense, own = _matrix(program, dense), own and _matrix(program, own)
    rows, width, wide = indptr.size - 1, dense.shape[1], working(dense.dtype)
    lanes = packs.lanes_along_rows(dense, *filter(None, (own, product)))
    team = power_of_two(width // lanes, WARP)
    splitters = power_of_two(indices.size // max(rows, 1) // _ENTRIES_PER_TEAM.start, WARP // team)
    # The dots of several panels are added up in memory, and must be rounded only once.
    is_widened = dots is not None and dots.dtype != wide and width > team * lanes
    sums = program.scratch(indices.shape, wide) if is_widened else dots
    launch = program.enqueue(
        "sparse.sparse_sweep", ceil_div(rows, THREADS // (team * splitters)), THREADS,
        {"lanes": lanes, "team": team, "Number": wide},
        product=product and writing(product), values=values and program.contiguous(values),
        dots=sums and written(sums), own=own and reading(own), dense=reading(dense),
        indptr=indptr, indices=indices, rows=rows, entries=indices.size, width=width,
        last_column=dense.shape[0] - 1, splitters=splitters,
        heavy_above=splitters * _ENTRIES_PER_TEAM.stop,
    )  # fmt: skip
    products = (product is not None) + (dots is not None)
    launch.flops = 2 * indices.size * width * products * (4 if wide in COMPLEX else 1)
    if dots and sums:
        program.copy(dots, sums)
