"""Solving linear systems, and inverses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.linalg import LinAlgError

from pullback.core.dispatch import apply
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.linalg.finite import is_known_true, nan_if_used, or_harmless, sparing_unused
from pullback.linalg.lapack import (
    OnMatrices,
    adjoint,
    explained,
    right_sides,
    square_matrices,
    times,
)
from pullback.ops.elementwise.logic import isfinite, where
from pullback.ops.operands import common_shape
from pullback.ops.promotion import inexact, promote
from pullback.ops.shapes.matrices import tril, triu
from pullback.ops.shapes.movement import rank_aligned, reshaped

_SOLVED_WHOLE = 32


class Solve(OnMatrices):
    """`[..., n, n]` and `[..., n, k]`, with the leading axes broadcast."""

    kernel = "linalg.solve"

    def infer(self, a: Spec, b: Spec, **params: Any) -> Spec:
        return b.like(common_shape(self.name, [a.shape[:-2], b.shape[:-2]]) + b.shape[-2:])

    def twin(self, xp: Any, a: Any, b: Any, *, failure: str) -> Any:
        if a.size != a.shape[-1] ** 2 or not b.size or a.ndim > b.ndim:
            return explained(failure, xp.linalg.solve, a, b)
        # One matrix is factored once, for all the right sides as its columns.
        columns = xp.moveaxis(b, -2, 0)
        flat = columns.reshape(len(columns), -1)
        solved = explained(failure, xp.linalg.solve, a.reshape(a.shape[-2:]), flat)
        return xp.moveaxis(solved.reshape(columns.shape), 0, -2).copy()

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0, -1) if needs[0] else (0,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        return self._gradients(step, step.operands[0], g, step.params)

    def _gradients(self, step: Step, a: Tensor, g: Tensor, params: Any) -> list[Tensor | None]:
        """The gradients of a system with the matrix `a`, whose adjoint takes these `params`."""
        x = step.results[0]
        is_finite = isfinite(a).all((-2, -1), keepdims=True)
        if is_known_true(is_finite):
            to_b = apply(self, self._adjoint(a), g, **params)
        else:
            to_b = apply(self, self._adjoint(self._or_harmless(is_finite, a)), g, **params)
            to_b = to_b + nan_if_used(g, is_finite, (-2,))
        if not step.needs[0]:
            return [None, to_b]
        # Each right side is a system of its own, which may be the unused one.
        is_finite = is_finite & isfinite(x).all(-2, keepdims=True)
        if is_known_true(is_finite):
            return [-self._outer(to_b, x), to_b]
        to_a = -self._outer(to_b, where(is_finite, x, 0))
        return [to_a + nan_if_used(to_b, is_finite, (-1,)), to_b]

    def _adjoint(self, a: Tensor) -> Tensor:
        """This and the next two are all that depends on how the matrices are stored."""
        return adjoint(a)

    def _or_harmless(self, is_kept: Tensor, a: Tensor) -> Tensor:
        return or_harmless(is_kept, a)

    def _outer(self, left: Tensor, right: Tensor) -> Tensor:
        return times(left, adjoint(right))

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Any:
        return apply(self, *rank_aligned(batched, operands), **params)


class SolveTriangular(Solve):
    """It reads only the `upper` triangle of its matrices, or else the lower one."""

    kernel = "linalg.solve_triangular"

    def twin(self, xp: Any, a: Any, b: Any, *, failure: str, upper: bool = True) -> Any:
        if b.size and (xp.diagonal(a, 0, -2, -1) == 0).any():
            raise LinAlgError(failure)
        if upper:
            return self._from_below(xp, a, b, failure)
        flipped = self._from_below(xp, a[..., ::-1, ::-1], b[..., ::-1, :], failure)
        return flipped[..., ::-1, :].copy()

    def _from_below(self, xp: Any, a: Any, b: Any, failure: str) -> Any:
        """Back substitution by halves. NumPy has only the general solver, for the small ones."""
        if a.shape[-1] <= _SOLVED_WHOLE:
            return super().twin(xp, xp.triu(a), b, failure=failure)
        half = a.shape[-1] // 2
        low = self._from_below(xp, a[..., half:, half:], b[..., half:, :], failure)
        rest = b[..., :half, :] - a[..., :half, half:] @ low
        return xp.concatenate([self._from_below(xp, a[..., :half, :half], rest, failure), low], -2)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        upper = step.params["upper"]
        triangle, params = triu if upper else tril, {**step.params, "upper": not upper}
        to_a, to_b = self._gradients(step, triangle(step.operands[0]), g, params)
        return [None if to_a is None else triangle(to_a), to_b]


class Inverse(OnMatrices):
    kernel = "linalg.inv"

    def infer(self, a: Spec, *, failure: str) -> Spec:
        return a

    def twin(self, xp: Any, a: Any, *, failure: str) -> Any:
        return explained(failure, xp.linalg.inv, a)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (-1,)

    @sparing_unused
    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        hermitian = adjoint(step.results[0])
        return [-times(hermitian, g, hermitian)]


SOLVE = Solve("solve")
SOLVE_TRIANGULAR = SolveTriangular("solve_triangular")
INVERSE = Inverse("inv")


def solved(
    name: str, a: TensorLike, b: TensorLike, solver: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """`solver(a, b)` for checked operands of one dtype, where a vector `b` is one column."""
    a, b = promote(a, b, then=inexact)
    a = square_matrices(name, a)
    x = solver(a, right_sides(name, a.shape[-1], a, b))
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x


def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The `x` for which `x1 @ x` is `x2`. `x2` is one vector, or matrices of right sides.

    >>> pb.linalg.solve(pb.tensor([[2.0, 0.0], [0.0, 4.0]]), pb.ones(2))
    tensor([0.5 , 0.25])
    """
    failure = "solve: the matrix is singular. Use pinv for least squares"
    return solved("solve", x1, x2, partial(apply, SOLVE, failure=failure))


def solve_triangular(a: TensorLike, b: TensorLike, /, *, upper: bool) -> Tensor:
    """`solve` for the upper triangle of `a`, or else the lower one. The rest of `a` is not read.

    >>> pb.linalg.solve_triangular(pb.tensor([[2.0, 9.0], [1.0, 1.0]]), pb.ones(2), upper=False)
    tensor([0.5, 0.5])
    """
    failure = "solve_triangular: the matrix is singular, since its diagonal has a zero"
    solver = partial(apply, SOLVE_TRIANGULAR, upper=bool(upper), failure=failure)
    return solved("solve_triangular", a, b, solver)


def inv(x: TensorLike, /) -> Tensor:
    """The inverse of each matrix.

    >>> pb.linalg.inv(pb.tensor([[4.0]]))
    tensor([[0.25]])
    """
    return apply(
        INVERSE, square_matrices("inv", x), failure="inv: the matrix is singular. Use pinv"
    )
