"""Explicit Runge-Kutta methods, where each stage follows from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.integrate.methods import Equation, Method, Past, Row, combined, table
from pullback.optimize.implicit import Function

_MOST_SCANNED = 4096
"""A loop over the stages compiles several times sooner, but reads more of a long state."""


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
        if y.shape[0] > _MOST_SCANNED:
            stages = [first]
            for weights, share in zip(self.a[1:], self.c[1:], strict=True):
                stages.append(equation.f(t + share * h, y + h * combined(weights, stages)))
            return pb.stack(stages)

        def stage(k: Tensor, row: tuple[Tensor, ...]) -> tuple[Tensor, None]:
            at, weights, share = row
            k[at] = equation.f(t + share * h, y + h * (weights @ k))
            return k, None

        count = len(self.c)
        square = [[*row, *[0] * (count - len(row))] for row in self.a[1:]]
        rows = pb.arange(1, count, device=y.device), table(square, y), table(self.c[1:], y)
        k: Tensor = pb.scan(stage, pb.pad(first[None], ((0, count - 1), (0, 0))), rows)[0]
        return k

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
