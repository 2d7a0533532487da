"""Matrix products: any strides become a form that cuBLAS takes, by a copy only if they must."""

from collections.abc import Sequence
from math import prod

from pullback.backends.cuda.kernels import elementwise
from pullback.backends.cuda.program import CudaProgram, Gemm
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.views import View, merge_axes


def matmul(
    program: CudaProgram,
    results: Sequence[View],
    a: View,
    b: View,
    *,
    epilogue: Epilogue | None = None,
) -> None:
    """Launches `a @ b` for `[*batch, m, k]` and `[*batch, k, n]`. All may have any strides.

    The result of half-precision operands may be float32.
    """
    if a.dtype not in INEXACT:
        raise Unsupported(f"cuBLAS has no product of {a.dtype}")
    if results[0].size == 0:
        return
    is_direct = epilogue is None and results[0].is_contiguous
    dtype = results[0].dtype if epilogue is None else a.dtype
    product = results[0] if is_direct else program.scratch(results[0].shape, dtype)
    if a.shape[-1] == 0:
        elementwise.fill(program, product, 0)
    else:
        _multiply(program, product, a, b)
    finish(program, results, product, epilogue)


def fast_matmul(program: CudaProgram, results: Sequence[View], a: View, b: View, **_: int) -> None:
    """The plain product, which leaves the choice of a method to cuBLAS."""
    matmul(program, results, a, b)


def finish(
    program: CudaProgram, results: Sequence[View], product: View, epilogue: Epilogue | None
) -> None:
    """Brings a product into `results`, through the epilogue if there is one."""
    if epilogue is None:
        program.copy(results[0], product)
    else:
        program.fused(results, product, *epilogue.operands, formula=epilogue.formula)


def _multiply(program: CudaProgram, result: View, a: View, b: View) -> None:
    *batch, rows, columns = result.shape
    a, b = (_stack(program, view.broadcast((*batch, *view.shape[-2:]))) for view in (a, b))
    count, depth = prod(batch), a.shape[2]
    # One tall product is faster than a batch that shares its right operand.
    tall = a.reshape((1, count * rows, depth)) if b.strides[0] == 0 else None
    if tall is not None and _is_matrix(tall):
        a, b = tall, b.narrow(0, 0, 1)
    target = program.reshaped(result, (*a.shape[:2], columns))
    flops = 2 * result.size * depth * (4 if a.dtype in COMPLEX else 1)
    program.steps.append(Gemm(target, a, b, flops))


def _is_matrix(view: View) -> bool:
    """Whether the rows, or else the columns, are contiguous and follow one another."""
    (rows, columns), (down, along) = view.shape[-2:], view.strides[-2:]
    by_rows = (along == 1 or columns == 1) and (down >= columns or rows == 1)
    return by_rows or ((down == 1 or rows == 1) and (along >= rows or columns == 1))


def readable(program: CudaProgram, view: View) -> View:
    """`view` if cuBLAS can read it, with one stride between its matrices, or else such a copy."""
    sizes, (steps,) = merge_axes(view.shape[:-2], [view.strides[:-2]])
    if len(sizes) == 1 and steps[0] >= 0 and _is_matrix(view):
        return view
    if steps == (0,):
        matrix = view.restride(view.shape[-2:], view.strides[-2:])
        return program.contiguous(matrix).broadcast(view.shape)
    # The copy keeps whichever of rows and columns is contiguous, so that its reads stay so.
    if view.strides[-2] == 1 and view.strides[-1] != 1:
        return program.contiguous(view.swapped()).swapped()
    return program.contiguous(view)


def _stack(program: CudaProgram, view: View) -> View:
    """`view` as `[batch, rows, columns]`."""
    view = readable(program, view)
    sizes, (steps,) = merge_axes(view.shape[:-2], [view.strides[:-2]])
    return view.restride((*sizes, *view.shape[-2:]), (*steps, *view.strides[-2:]))
