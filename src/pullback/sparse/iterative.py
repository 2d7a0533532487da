"""`cg`, `gmres` and `bicgstab`: solving with a matrix or a linear function by multiplying."""

from math import prod
from operator import index
from typing import Any

import pullback as pb
from pullback.core.dtypes import get_default_dtype, promote_dtypes
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INEXACT, DType, float32, float64, real_part, working
from pullback.ir.symbols import as_size
from pullback.ops.operands import as_tensor
from pullback.sparse import checks
from pullback.sparse.direct import check_right_side
from pullback.sparse.krylov.primitive import BICGSTAB, CG, GMRES, Krylov
from pullback.sparse.krylov.systems import Operator
from pullback.sparse.tensor import SparseTensor

_DEFAULT_RTOL = {float32: 1e-5, float64: 1e-10}
_ITERATIONS_PER_UNKNOWN = 10


def cg(
    A: SparseTensor | Operator,
    b: TensorLike,
    *,
    x0: TensorLike | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: SparseTensor | Operator | None = None,
) -> Tensor:
    """The `x` with `A @ x = b`, by conjugate gradients, for a Hermitian positive definite `A`.

    A matrix takes `b` as `solve` does. A function must be linear, and takes all of `b` as one
    vector. `M` approximates the inverse of `A`. The result is differentiable in `b`, and in
    `A.values` or any tensor that the function reads.

    It stops when `‖b - A @ x‖ ≤ rtol·‖b‖`: by default 1e-5, or 1e-10 in double precision. If that
    takes over `maxiter` iterations, by default ten for each unknown, or if `A` proves singular
    or not positive definite, it raises `numpy.linalg.LinAlgError`.

    >>> pb.sparse.cg(lambda x: 2 * x, [2.0, 4.0]).tolist()
    [1.0, 2.0]
    """
    return _solved(CG, A, b, x0, rtol, maxiter, M)


def gmres(
    A: SparseTensor | Operator,
    b: TensorLike,
    *,
    x0: TensorLike | None = None,
    rtol: float | None = None,
    restart: int = 30,
    maxiter: int | None = None,
    M: SparseTensor | Operator | None = None,
) -> Tensor:
    """The `x` with `A @ x = b` for any square `A`, by GMRES. The rest is as for `cg`.

    It keeps up to `restart` vectors, and then starts again from where it is. More of them take
    fewer iterations, and each costs more. `maxiter` counts iterations, and not restarts.

    >>> pb.sparse.gmres(pb.sparse.from_dense([[0.0, 1.0], [2.0, 0.0]]), [0.0, 4.0]).tolist()
    [2.0, 0.0]
    """
    if index(restart) < 1:
        raise ValueError(f"gmres: restart must be at least 1, got {restart}")
    return _solved(GMRES, A, b, x0, rtol, maxiter, M, index(restart))


def bicgstab(
    A: SparseTensor | Operator,
    b: TensorLike,
    *,
    x0: TensorLike | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: SparseTensor | Operator | None = None,
) -> Tensor:
    """The `x` with `A @ x = b` for any square `A`, by BiCGSTAB. The rest is as for `cg`.

    It needs less memory than `gmres` and is often faster, but its residual does not fall steadily.

    >>> pb.sparse.bicgstab(pb.sparse.from_dense([[1.0, 1.0], [0.0, 2.0]]), [2.0, 0.0]).tolist()
    [2.0, 0.0]
    """
    return _solved(BICGSTAB, A, b, x0, rtol, maxiter, M)


def cg_by_columns(A: Operator, b: Tensor) -> Tensor:
    """`cg` for a function that maps each column of `b` apart from the others."""
    rtol, maxiter = _DEFAULT_RTOL[b.dtype], _ITERATIONS_PER_UNKNOWN * b.shape[0]
    return CG.solve(A, lambda x: x, b, pb.zeros_like(b), rtol=rtol, maxiter=maxiter, axes=(-2,))


def _as_operator(name: str, given: Any, dtype: DType, axis: int | None) -> Operator:
    if callable(given):
        function: Operator = given
        return function
    matrix = checks.as_square(name, given).astype(dtype)
    return lambda x: (matrix @ x[..., None])[..., 0] if axis == -1 else matrix @ x


def _solved(
    method: Krylov,
    A: SparseTensor | Operator,
    b: TensorLike,
    x0: TensorLike | None,
    rtol: float | None,
    maxiter: int | None,
    M: SparseTensor | Operator | None,
    restart: int | None = None,
) -> Tensor:
    name = method.method
    if callable(A):
        right = as_tensor(b)
        dtype = right.dtype if right.dtype in INEXACT else get_default_dtype()
        shape, axis = right.shape, None
    else:
        right = as_tensor(b, checks.as_square(name, A).device)
        check_right_side(name, A, right)
        dtype = promote_dtypes(A.dtype, right.dtype)
        shape = (*checks.common_batch(name, A.shape, right.shape), *right.shape[-2:])
        axis = -1 if right.ndim == 1 else -2
    wide = working(dtype)
    rtol = _DEFAULT_RTOL[real_part(wide)] if rtol is None else float(rtol)
    axes = tuple(range(-len(shape), 0)) if axis is None else (axis,)
    unknowns = prod(shape[each] for each in axes)
    maxiter = _ITERATIONS_PER_UNKNOWN * unknowns if maxiter is None else maxiter
    if not 0 < rtol < 1 or as_size(maxiter) < 0:
        raise ValueError(f"{name}: needs 0 < rtol < 1 and maxiter ≥ 0, got {rtol} and {maxiter}")
    guess = pb.zeros_like(right) if x0 is None else as_tensor(x0, right.device).detach()
    if guess.shape not in (right.shape, shape):
        raise ValueError(f"{name}: x0 needs the shape of the solution, {shape}, got {guess.shape}")
    operator = _as_operator(name, A, wide, axis)
    inverse = (lambda x: x) if M is None else _as_operator(name, M, wide, axis)
    right, guess = (pb.broadcast_to(each.astype(wide), shape) for each in (right, guess))
    settings = {"rtol": rtol, "maxiter": as_size(maxiter), "axes": axes}
    if restart is not None:
        settings["restart"] = min(restart, unknowns)
    return method.solve(operator, inverse, right, guess, **settings).astype(dtype)
