"""The LU factorization, and solves with a factorization that is already there."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INTEGER, int64, widest
from pullback.ir.failures import BAD_PIVOT
from pullback.linalg.finite import sparing_unused
from pullback.linalg.lapack import OnMatrices, adjoint, square_matrices, times
from pullback.linalg.systems import SOLVE_TRIANGULAR, solved
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.sorting import argsort
from pullback.ops.indexing.taking import take_along_axis
from pullback.ops.operands import as_tensor, common_shape
from pullback.ops.shapes.matrices import offsets, tril, triu
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.conversion import cast

_PANEL = 32
"""The twin eliminates this many columns one by one, and then updates the rest with a product."""


class Lu(OnMatrices):
    kernel = "linalg.lu_factor"

    def infer(self, a: Spec) -> list[Spec]:
        return [a, a.like(a.shape[:-1], int64)]

    def twin(self, xp: Any, a: Any) -> Any:
        side = a.shape[-1]
        lu = a.reshape(prod(a.shape[:-2]), side, side).copy()
        pivots, each = xp.empty(lu.shape[:-1], int64), xp.arange(len(lu))
        for first in range(0, side, _PANEL):
            end = min(first + _PANEL, side)
            for step in range(first, end):
                column, rest = lu[:, step:, step], slice(step + 1, end)
                pivots[:, step] = best = step + (abs(column.real) + abs(column.imag)).argmax(-1)
                lu[each, best], lu[:, step] = lu[:, step].copy(), lu[each, best]
                column[:, 1:] /= xp.where(column[:, :1] == 0, 1, column[:, :1])
                lu[:, step + 1 :, rest] -= column[:, 1:, None] * lu[:, step, None, rest]
            for step in range(first + 1, end):
                done = slice(first, step)
                lu[:, step, None, end:] -= lu[:, step, None, done] @ lu[:, done, end:]
            lu[:, end:, end:] -= lu[:, end:, first:end] @ lu[:, first:end, end:]
        return lu.reshape(a.shape), pivots.reshape(a.shape[:-1])

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (-2, -1)

    @sparing_unused
    def reverse(self, step: Step, gs: Sequence[Tensor]) -> list[Tensor]:
        # The cotangent is multiplied by U and then divided by it, which may leave a narrower range.
        lu, g = (cast(x, widest(x.dtype)) for x in (step.results[0], gs[0]))
        pivots = step.results[1]
        lower, upper = adjoint(_unit_lower(lu)), triu(lu)
        inner = tril(times(lower, tril(g, -1)), -1) + triu(times(triu(g), adjoint(upper)))
        failure = "lu_factor: there is no gradient at a singular matrix"
        divided = partial(apply, SOLVE_TRIANGULAR, upper=True, failure=failure)
        permuted = divided(lower, adjoint(divided(upper, adjoint(inner))))
        return [_rows(permuted, argsort(apply(ROW_ORDER, pivots)))]


class RowOrder(OnMatrices):
    """Where each row came from, once each in turn has changed places with the one it names."""

    kernel = "linalg.row_order"

    def infer(self, pivots: Spec) -> Spec:
        return pivots

    def twin(self, xp: Any, pivots: Any) -> Any:
        side = pivots.shape[-1]
        if ((pivots < 0) | (pivots >= side)).any():
            raise IndexError(BAD_PIVOT)
        swaps = pivots.reshape(prod(pivots.shape[:-1]), side)
        order, each = xp.tile(xp.arange(side), (len(swaps), 1)), xp.arange(len(swaps))
        for step, other in enumerate(swaps.T):
            order[each, other], order[:, step] = order[:, step].copy(), order[each, other]
        return order.reshape(pivots.shape)


LU = Lu("lu_factor")
ROW_ORDER = RowOrder("row_order")


def _unit_lower(lu: Tensor) -> Tensor:
    return where(offsets(lu.shape[-1], lu.shape[-1], lu) == 0, 1, tril(lu))


def _rows(x: Tensor, order: Tensor) -> Tensor:
    shape = common_shape("lu_solve", [x.shape, (*order.shape, 1)])
    return take_along_axis(expanded(x, shape), expanded(order[..., None], shape), -2)


class LuFactors(NamedTuple):
    lu: Tensor
    pivots: Tensor


def lu_factor(a: TensorLike, /) -> LuFactors:
    """Gaussian elimination with partial pivoting, laid out as in SciPy, for `lu_solve`.

    `lu` holds U, and below it L without its diagonal of ones. Step `i` exchanged the rows `i` and
    `pivots[i]`, counted from 0. A singular matrix is no error: U has a zero on its diagonal.

    >>> lu, pivots = pb.linalg.lu_factor(pb.tensor([[1.0, 2.0], [2.0, 2.0]]))
    >>> lu.tolist(), pivots.tolist()
    ([[2.0, 2.0], [0.5, 1.0]], [1, 1])
    """
    return LuFactors(*apply_many(LU, square_matrices("lu_factor", a)))


def lu_solve(factors: tuple[TensorLike, TensorLike], b: TensorLike, /) -> Tensor:
    """`solve(a, b)`, for the pair `factors` that `lu_factor(a)` returned.

    >>> pb.linalg.lu_solve(pb.linalg.lu_factor(2 * pb.eye(2)), pb.ones(2))
    tensor([0.5, 0.5])
    """
    if not isinstance(factors, tuple | list) or len(factors) != 2:
        raise TypeError("lu_solve: needs the pair (lu, pivots) that lu_factor returns")
    pivots = as_tensor(factors[1])
    if pivots.dtype not in INTEGER:
        raise TypeError(f"lu_solve: the pivots must be integers, got {pivots.dtype}")

    def solver(lu: Tensor, sides: Tensor) -> Tensor:
        if pivots.shape != lu.shape[:-1]:
            raise ValueError(f"lu_solve: needs pivots of shape {lu.shape[:-1]}, got {pivots.shape}")
        divided = partial(apply, SOLVE_TRIANGULAR, failure="lu_solve: the matrix is singular")
        sides = _rows(sides, apply(ROW_ORDER, cast(pivots, int64)))
        return divided(lu, divided(_unit_lower(lu), sides, upper=False), upper=True)

    return solved("lu_solve", factors[0], b, solver)


def cholesky_solve(lower: TensorLike, b: TensorLike, /) -> Tensor:
    """`solve(a, b)`, for the factor `lower` that `cholesky(a)` returned.

    Only the lower triangle is read, so pass the adjoint of an upper factor.

    >>> pb.linalg.cholesky_solve(pb.linalg.cholesky(4 * pb.eye(2)), pb.ones(2))
    tensor([0.25, 0.25])
    """
    divided = partial(apply, SOLVE_TRIANGULAR, failure="cholesky_solve: the factor is singular")

    def solver(factor: Tensor, sides: Tensor) -> Tensor:
        return divided(adjoint(factor), divided(factor, sides, upper=False), upper=True)

    return solved("cholesky_solve", lower, b, solver)
