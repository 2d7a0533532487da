"""The iteration of conjugate gradients, on tensors whose values are known."""

from collections.abc import Callable
from typing import TypeAlias

from numpy.linalg import LinAlgError

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import float32, float64
from pullback.ops.elementwise.arithmetic import conjugated

Operator: TypeAlias = Callable[[Tensor], Tensor]

_MOST_DRIFT = {float32: 0.1, float64: 1e-5}
"""How far rounding may leave the true relative residual above the one that the iteration keeps."""


def iterate(
    A: Operator, M: Operator, b: Tensor, x: Tensor, rtol: float, maxiter: int, axes: tuple[int, ...]
) -> Tensor:
    """Solves the systems that lie along `axes`. One that has converged stays as it is."""

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return pb.real(pb.sum(conjugated(left) * right, axes, keepdims=True))

    def worst(residual: Tensor) -> float:
        return float(pb.max(pb.where(peak > 0, dot(residual, residual) / dot(b, b), 0)).sqrt())

    if not b.size:
        return b.copy()
    # Squares of a very small or large b, as gradients often are, would leave the dtype's range.
    peak = pb.max(pb.abs(b), axes, keepdims=True)
    scale = pb.where(peak > 0, peak, 1)
    b, x = b / scale, pb.where(peak > 0, x / scale, 0)
    goal, residual = rtol**2 * dot(b, b), b - A(x)
    direction, before = pb.zeros_like(b), pb.ones_like(goal)
    for done in range(maxiter + 1):
        error = dot(residual, residual)
        if not pb.all(pb.isfinite(error)):
            raise LinAlgError(f"cg: met NaN or infinity after {done} iterations. Check A, b and M")
        if not pb.any(is_open := error > goal):
            _check_drift(worst(b - A(x)), rtol + _MOST_DRIFT[error.dtype])
            return x * scale
        if done == maxiter:
            break
        guess = M(residual)
        alignment = dot(residual, guess)
        direction = pb.where(is_open, guess + alignment / before * direction, 0)
        image = A(direction)
        curvature = dot(direction, image)
        for name, form in [("the preconditioner M", alignment), ("the matrix", curvature)]:
            if pb.any(is_open & (form <= 0)):
                raise LinAlgError(
                    f"cg: {name} is not positive definite, as iteration {done + 1} showed. "
                    "pb.sparse.solve takes any matrix that is not singular"
                )
        length = pb.where(is_open, alignment / curvature, 0)
        x, residual, before = x + length * direction, residual - length * image, alignment
    reached = worst(residual)
    raise LinAlgError(
        f"cg: did not converge in {maxiter} iterations: the relative residual is {reached:.3g}, "
        f"and rtol is {rtol:.3g}. Raise maxiter, pass a preconditioner M, or check that the matrix "
        "is symmetric or Hermitian"
    )


def _check_drift(reached: float, allowed: float) -> None:
    """The iteration only updates its residual, which can fall to zero far from any solution."""
    if not reached <= allowed:
        raise LinAlgError(
            f"cg: ended at an x whose true relative residual is {reached:.3g}. The matrix is "
            "singular or too ill-conditioned for its dtype, or the function is not linear"
        )
