"""Solving linear systems, and inverses."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.linalg.finite import is_known_true, nan_if_used, or_harmless, sparing_unused
from pullback.linalg.lapack import OnMatrices, adjoint, explained, square_matrices, times
from pullback.ops.elementwise.logic import isfinite, where
from pullback.ops.operands import common_shape
from pullback.ops.promotion import inexact, promote
from pullback.ops.shapes.movement import rank_aligned, reshaped


class Solve(OnMatrices):
    """`[..., n, n]` and `[..., n, k]`, with the leading axes broadcast."""

    def infer(self, a: Spec, b: Spec, *, failure: str) -> Spec:
        return b.like(common_shape("solve", [a.shape[:-2], b.shape[:-2]]) + b.shape[-2:])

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
        a, _, x = step.values
        is_finite = isfinite(a).all((-2, -1), keepdims=True)
        if is_known_true(is_finite):
            to_b = apply(self, adjoint(a), g, **step.params)
        else:
            to_b = apply(self, adjoint(or_harmless(is_finite, a)), g, **step.params)
            to_b = to_b + nan_if_used(g, is_finite, (-2,))
        if not step.needs[0]:
            return [None, to_b]
        # Each right side is a system of its own, which may be the unused one.
        is_finite = is_finite & isfinite(x).all(-2, keepdims=True)
        if is_known_true(is_finite):
            return [-times(to_b, adjoint(x)), to_b]
        to_a = -times(to_b, adjoint(where(is_finite, x, 0)))
        return [to_a + nan_if_used(to_b, is_finite, (-1,)), to_b]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Any:
        return apply(self, *rank_aligned(batched, operands), **params)


class Inverse(OnMatrices):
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
INVERSE = Inverse("inv")


def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The `x` for which `x1 @ x` is `x2`. `x2` is one vector, or matrices of right sides.

    >>> pb.linalg.solve(pb.tensor([[2.0, 0.0], [0.0, 4.0]]), pb.ones(2))
    tensor([0.5 , 0.25])
    """
    a, b = promote(x1, x2, then=inexact)
    a, sides = square_matrices("solve", a), reshaped(b, (b.size, 1)) if b.ndim == 1 else b
    if sides.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(
            f"solve: needs right sides with {a.shape[-1]} rows, got {a.shape} and {b.shape}. "
            "For a batch of vectors, pass x2[..., None]"
        )
    x = apply(SOLVE, a, sides, failure="solve: the matrix is singular. Use pinv for least squares")
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x


def inv(x: TensorLike, /) -> Tensor:
    """The inverse of each matrix.

    >>> pb.linalg.inv(pb.tensor([[4.0]]))
    tensor([[0.25]])
    """
    return apply(
        INVERSE, square_matrices("inv", x), failure="inv: the matrix is singular. Use pinv"
    )
