"""Runge-Kutta methods, as in Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations.

A step of length `h` finds the *stages*, which are slopes: `k[i] = f(t + c[i]·h, y + h·a[i]·k)`.
Then `y + h·b·k` is the next state, and a polynomial in the stages gives the states in between.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple, TypeAlias

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.optimize.implicit import Function

Row: TypeAlias = Sequence[float]


@dataclass(frozen=True)
class Equation:
    """`dy/dt = f(t, y)` for a real vector `y`, and the error that a step may make."""

    f: Callable[[Tensor, Tensor], Tensor]
    rtol: float
    atol: Tensor

    def jacobian(self, t: Tensor, y: Tensor) -> Tensor:
        matrix: Tensor = pb.jacfwd(lambda y: self.f(t, y))(y)
        return matrix

    def size(self, error: Tensor, *states: Tensor) -> Tensor:
        """The root mean square of an error, in units of the tolerance at these states."""
        scale = self.atol + self.rtol * reduce(pb.maximum, map(abs, states))
        return pb.sqrt(pb.mean(pb.square(pb.where(error == 0, 0, error / scale))))


class Past(NamedTuple):
    """The stages and the length of the last step taken, and whether an attempt has failed since."""

    stages: Tensor
    h: Tensor
    has_failed: Any


def table(numbers: Any, like: Tensor) -> Tensor:
    """Coefficients as a tensor that multiplies `like`.

    It is made of scalars, since a solve may be recorded into a loop's body, which holds no arrays.
    """
    if isinstance(numbers, int | float):
        return pb.full((), float(numbers), like.dtype, device=like.device)
    return pb.stack([table(each, like) for each in numbers])


def combined(weights: Row, stages: Any) -> Tensor:
    """The weighted sum of the first stages. Weights of zero cost nothing."""
    terms: list[Tensor] = [weight * stages[at] for at, weight in enumerate(weights) if weight]
    return reduce(add, terms)


@dataclass(frozen=True)
class Method:
    """A Butcher tableau, whose error estimate shrinks as `h ** error_power`.

    A share `θ` through a step, the state is `y + θ·h·Σ θʲ·dense[j]·k`.
    """

    a: Sequence[Row]
    b: Row
    c: Row
    dense: Sequence[Row]
    error_power: int

    def for_ends(self) -> "Method":
        """This method without the stages that only the dense output needs."""
        return self

    def attempt(
        self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, past: Past
    ) -> tuple[Tensor, Tensor]:
        """The stages of a step and the size of its error, neither of which needs a derivative."""
        raise NotImplementedError

    def residual(self, equation: Equation, t: Tensor, y: Tensor, h: Tensor, k: Tensor) -> Tensor:
        """A function that is zero at the right stages `k`, which gives them their derivatives."""
        raise NotImplementedError

    def solve(self, residual: Function, k: Tensor, b: Tensor, transposes: bool) -> Tensor:
        """The `LinearSolver` for `residual`."""
        raise NotImplementedError
