"""`numpy.linalg`, on tensors. Where `pb.linalg` differs from NumPy, this follows NumPy."""

from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import pullback as pb
from pullback.core.handles import array_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX
from pullback.linalg.lapack import adjoint
from pullback.numpy.conventions import (
    choice,
    in_float64,
    not_covered,
    numpy_function,
)
from pullback.ops.operands import as_tensor, as_tensors, device_of

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip

cross = in_float64(pb.linalg.cross)
diagonal = in_float64(pb.linalg.diagonal)
matmul = in_float64(pb.linalg.matmul)
matrix_norm = in_float64(pb.linalg.matrix_norm)
matrix_transpose = in_float64(pb.linalg.matrix_transpose)
svdvals = in_float64(pb.linalg.svdvals)
tensordot = in_float64(pb.linalg.tensordot)
trace = in_float64(pb.linalg.trace)
vecdot = in_float64(pb.linalg.vecdot)
vector_norm = in_float64(pb.linalg.vector_norm)


def _hermitian(name: str, a: Any, triangle: str) -> Tensor:
    """NumPy reads one triangle of a Hermitian matrix, and so the gradient is all in that one."""
    choice(name, "UPLO", triangle.upper(), ("L", "U"))
    x = as_tensor(a) if triangle.upper() == "L" else adjoint(as_tensor(a))
    return pb.tril(x) + adjoint(pb.tril(x, -1))


@numpy_function
def cholesky(a: Any, /, *, upper: bool = False) -> Tensor:
    return pb.linalg.cholesky(_hermitian("cholesky", a, "U" if upper else "L"), upper=upper)


@numpy_function
def eigh(a: Any, UPLO: str = "L") -> Any:
    return pb.linalg.eigh(_hermitian("eigh", a, UPLO))


@numpy_function
def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    return pb.linalg.eigvalsh(_hermitian("eigvalsh", a, UPLO))


def are_real(a: Any, values: Tensor) -> bool:
    """Whether a real matrix has real eigenvalues. A recording cannot know, so it says no."""
    is_known = as_tensor(a).dtype not in COMPLEX and array_of(values) is not None
    return is_known and not values.detach().imag.any()


@cache
def _numpy_gives_real() -> bool:
    """Older releases of NumPy give real eigenvalues where they can, and newer ones never do."""
    return bool(np.linalg.eigvals(np.eye(1)).dtype.kind == "f")


@numpy_function
def eig(a: Any) -> Any:
    found = pb.linalg.eig(a)
    is_real = _numpy_gives_real() and are_real(a, found[0])
    return type(found)(*(x.real for x in found)) if is_real else found


@numpy_function
def eigvals(a: Any) -> Tensor:
    values = pb.linalg.eigvals(a)
    return values.real if _numpy_gives_real() and are_real(a, values) else values


@numpy_function
def outer(x1: Any, x2: Any, /) -> Tensor:
    return pb.linalg.outer(*as_tensors(x1, x2))


@numpy_function
def det(a: Any) -> Tensor:
    return pb.linalg.det(a)


@numpy_function
def slogdet(a: Any) -> Any:
    return pb.linalg.slogdet(a)


@numpy_function
def inv(a: Any) -> Tensor:
    return pb.linalg.inv(a)


@numpy_function
def solve(a: Any, b: Any) -> Tensor:
    return pb.linalg.solve(a, b)


@in_float64
def matrix_power(a: Any, n: int) -> Tensor:
    return pb.linalg.matrix_power(a, n)


@numpy_function
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    return pb.linalg.norm(x, ord, axis, keepdims)


@numpy_function
def qr(a: Any, mode: Any = "reduced") -> Any:
    if mode == "raw":
        raise not_covered("qr", 'mode="raw"')
    return pb.linalg.qr(a)[1] if mode == "r" else pb.linalg.qr(a, mode)


@numpy_function
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = _hermitian("svd", a, "L") if hermitian else a
    return pb.linalg.svd(x, full_matrices) if compute_uv else pb.linalg.svdvals(x)


@numpy_function
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    x = _hermitian("pinv", a, "L") if hermitian else a
    return pb.linalg.pinv(x, rtol=rtol if rcond is None else rcond)


@numpy_function
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Tensor, ...]:
    """The residuals are there whenever `a` is tall, since a shape cannot depend on its rank."""
    x = as_tensor(a, device_of(b))
    solution, residuals, rank, values = pb.linalg.lstsq(x, b, rcond)
    residuals = residuals if x.shape[0] > x.shape[1] else residuals[:0]
    return solution, residuals, rank.astype(pb.int32), values


@numpy_function
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    x = _hermitian("matrix_rank", A, "L") if hermitian else as_tensor(A)
    if x.ndim < 2:
        return pb.any(x).astype(pb.int64)
    if tol is None:
        return pb.linalg.matrix_rank(x, rtol=rtol)
    return pb.sum(pb.linalg.svdvals(x.detach()) > as_tensor(tol, x.device)[..., None], -1)


@numpy_function
def cond(x: Any, p: Any = None) -> Tensor:
    if p in (None, 2, -2):
        values = pb.linalg.svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
        return pb.where(values[..., 0] == 0, pb.inf, ratio)
    is_singular = pb.linalg.slogdet(as_tensor(x).detach())[0] == 0
    identity = pb.eye(as_tensor(x).shape[-1], dtype=bool, device=is_singular.device)
    x = pb.where(is_singular[..., None, None], identity, x)
    ratio = pb.linalg.matrix_norm(x, ord=p) * pb.linalg.matrix_norm(pb.linalg.inv(x), ord=p)
    return pb.where(is_singular, pb.inf, ratio)


@numpy_function
def multi_dot(arrays: Any, *, out: Any = None) -> Tensor:
    """The products are taken from the left."""
    if len(arrays) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, got {len(arrays)}")
    return reduce(pb.dot, as_tensors(*arrays))


@numpy_function
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    x = as_tensor(a)
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be positive, got {ind}")
    matrix = x.reshape(prod(x.shape[:ind]), prod(x.shape[ind:]))
    return pb.linalg.inv(matrix).reshape(x.shape[ind:] + x.shape[:ind])


@numpy_function
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    x, sides = as_tensors(a, b)
    x = x if axes is None else pb.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    shape = x.shape[sides.ndim :]
    return pb.linalg.solve(x.reshape(sides.size, prod(shape)), sides.flatten()).reshape(shape)
