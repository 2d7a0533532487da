"""What the iterations share: several systems side by side, and the checks at the end."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from numpy.linalg import LinAlgError

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import float32, float64
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.values.checks import checked

Operator: TypeAlias = Callable[[Tensor], Tensor]

_MOST_DRIFT = {float32: 0.1, float64: 1e-5}
"""How far rounding may leave the true relative residual above the one that an iteration keeps."""


class Systems:
    """`A(x) = b` for the systems that lie along `axes`, with the preconditioner `M`.

    They share one loop, in which a system that has converged stays as it is. An *error* is the
    square of the norm of a residual.
    """

    def __init__(
        self,
        name: str,
        operators: list[Operator],
        b: Tensor,
        x0: Tensor,
        *,
        rtol: float,
        maxiter: int,
        axes: tuple[int, ...],
    ) -> None:
        self.A, self.M = operators
        self.name, self.rtol, self.maxiter, self.axes = name, rtol, maxiter, axes
        # Squares of a very small or large b, as gradients often are, would leave the dtype's range.
        peak = pb.max(pb.abs(b), axes, keepdims=True)
        self._scale = pb.where(peak > 0, peak, 1)
        self.b, self.x0 = b / self._scale, pb.where(peak > 0, x0 / self._scale, 0)
        self.goal = rtol**2 * self.error(self.b)

    def dot(self, left: Tensor, right: Tensor) -> Tensor:
        return pb.sum(conjugated(left) * right, self.axes, keepdims=True)

    def error(self, residual: Tensor) -> Tensor:
        return pb.real(self.dot(residual, residual))

    def goes_on(self, error: Tensor, count: Tensor) -> Tensor:
        return (error > self.goal).any() & pb.isfinite(error).all() & (count < self.maxiter)

    def solution(self, x: Tensor, error: Tensor, failures: Mapping[str, Any]) -> Tensor:
        """`x` at the scale of `b`. It raises for the first thing that went wrong."""
        # An iteration only updates its residual, which can fall to zero far from any solution.
        allowed = (1 + _MOST_DRIFT[error.dtype] / self.rtol) ** 2 * self.goal
        failures = {
            "met NaN or infinity. Check A, b and M": ~pb.isfinite(error),
            **failures,
            f"did not converge in {self.maxiter} iterations to an rtol of {self.rtol:.3g}. Raise "
            "maxiter, pass a preconditioner M, or check that the method suits the matrix": (
                error > self.goal
            ),
            "ended at an x whose true residual is large. The matrix is singular or too "
            "ill-conditioned for its dtype, or the function is not linear": (
                ~(self.error(self.b - self.A(x)) <= allowed)
            ),
        }
        for cause, is_met in failures.items():
            x = checked(x, ~is_met, f"{self.name}: {cause}", LinAlgError)
        return x * self._scale


def quotient(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, or 0 where `bottom` is, as it is in a system that has converged."""
    return pb.where(bottom == 0, 0, top / bottom)
