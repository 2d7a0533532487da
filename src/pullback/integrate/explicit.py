"""Explicit Runge-Kutta methods, where each stage follows from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.integrate.methods import Equation, Method, Past, Row, combined
from pullback.optimize.implicit import Function


@dataclass(frozen=True)
class Explicit(Method):
    """The stage after those that `b` weighs is the slope at the end, where the next step starts.

    `errors` weigh the stages to estimate the error. A second row is an estimate of lower order.
    """

    errors: Sequence[Row]

    def for_ends(self) -> Method:
        count = len(self.b) + 1
        return replace(self, a=self.a[:count], c=self.c[:count])

    def _stages(self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, first: Tensor) -> Tensor:
        stages = [first]
        for weights, share in zip(self.a[1:], self.c[1:], strict=True):
            stages.append(equation.f(t + share * h, y + h * combined(weights, stages)))
        return pb.stack(stages)

    def attempt(
        self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, past: Past
    ) -> tuple[Tensor, Tensor]:
        k = self._stages(equation, t, y, h, past.stages[len(self.b)])
        end = y + h * combined(self.b, k)
        error, *coarse = (equation.size(h * combined(row, k), y, end) for row in self.errors)
        if coarse:
            error = pb.where(error == 0, 0, error * (error / pb.hypot(error, 0.1 * coarse[0])))
        return k, error

    def residual(self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, k: Tensor) -> Tensor:
        return k - self._stages(equation, t, y, h, equation.f(t, y))

    def solve(self, residual: Function, k: Tensor, b: Tensor, transposes: bool) -> Tensor:
        return b  # The Jacobian of that residual is the identity.
