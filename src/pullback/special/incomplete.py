"""The regularised incomplete gamma and beta functions.

Each is a density times a continued fraction, for whichever tail is on the far side from the mean.
The fractions are the even parts of those in sections 8.9 and 8.17 of the DLMF.
"""

from collections.abc import Sequence
from math import inf, nan
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import float64
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.logic import where
from pullback.ops.elementwise.transcendental import exp
from pullback.ops.operands import common_shape
from pullback.ops.shapes.movement import all_batched, expanded
from pullback.ops.values.conversion import cast
from pullback.special.densities import (
    log_beta_density,
    log_beta_factor,
    log_gamma_density,
    log_gamma_factor,
)
from pullback.special.fractions import Term, continued_fraction
from pullback.special.iterated import Formula, evaluated
from pullback.special.precision import real_operands


def _gamma_tail(a: Tensor, x: Tensor, is_lower: Tensor) -> Tensor:
    """The probability below `x` where it `is_lower`, and else above."""

    def term(m: Tensor) -> Term:
        share = x / (a + (2 * m - 1))
        below = m + m * share + (a + m) / (a + (2 * m + 1)) * (a - x + (2 * m + 1))
        return Term(
            where(is_lower, (a + (m - 1)) * m * share * share, m),
            where(is_lower, 1, a - m),
            where(is_lower, below, x - a + (2 * m + 1)),
        )

    first = where(is_lower, a / (a + 1) * (a - x + 1), x - a + 1)
    return exp(log_gamma_factor(a, x)) / continued_fraction("gammainc", first, term)


def _gamma_share(a: Tensor, x: Tensor, wants_lower: bool) -> Tensor:
    is_inside = (a > 0) & (a < inf) & (x > 0) & (x < inf)
    is_all, is_none = (a == 0) | (x == inf), (x == 0) | (a == inf)
    is_limit = (a >= 0) & (x >= 0) & (is_all ^ is_none)
    limit = where(is_limit, cast(is_all if wants_lower else is_none, a.dtype), nan)
    a, x = where(is_inside, a, 1), where(is_inside, x, 8)
    is_lower = x - a < 1
    tail = _gamma_tail(a, x, is_lower)
    return where(is_inside, where(is_lower == wants_lower, tail, 1 - tail), limit)


def lower_gamma(a: Tensor, x: Tensor) -> Tensor:
    return _gamma_share(a, x, True)


def _upper_gamma(a: Tensor, x: Tensor) -> Tensor:
    return _gamma_share(a, x, False)


def _beta_tail(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The probability below `x`, which is `1 - y`."""
    gap = a * y - b * x + 1

    def term(m: Tensor) -> Term:
        share = x / (a + (2 * m - 1))
        coefficient = (a + (m - 1)) * share * (a + b + (m - 1)) * share * m
        last = (a + m) / (a + (2 * m + 1)) * (gap + m * (1 + y))
        return Term(coefficient, b - m, m + m * (b - m) * share + last)

    fraction = continued_fraction("betainc", a / (a + 1) * gap, term)
    return exp(log_beta_factor(a, b, x, y)) / fraction


def _lower_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    is_valid = (a > 0) & (b > 0) & (a + b < inf) & (x >= 0) & (x <= 1)
    is_inside, limit = is_valid & (x > 0) & (x < 1), where(is_valid, cast(x == 1, x.dtype), nan)
    a, b, x = where(is_inside, a, 1), where(is_inside, b, 1), where(is_inside, x, 0.01)
    y = 1 - x
    is_lower = (b + 1) * x < (a + 1) * y
    tail = _beta_tail(*(where(is_lower, *pair) for pair in [(a, b), (b, a), (x, y), (y, x)]))
    return where(is_inside, where(is_lower, tail, 1 - tail), limit)


class Incomplete(Primitive):
    """A distribution function of float64 operands of one shape: its parameters, and then `x`.

    `slope` is its derivative by `x`.
    """

    def __init__(self, name: str, formula: Formula, slope: Formula) -> None:
        super().__init__(name)
        self._formula, self._slope = formula, slope

    def infer(self, *specs: Spec) -> Spec:
        if any(spec != specs[0] for spec in specs) or specs[0].dtype is not float64:
            raise TypeError(f"{self.name}: needs float64 operands of one shape, got {specs}")
        return specs[0]

    def composition(self, *operands: Tensor) -> Tensor:
        return evaluated(self._formula, operands)

    def reads(self, needs: Sequence[bool]) -> range:
        return range(len(needs))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        operands = [step.values[at] for at in range(len(step.needs))]

        def derivative(at: int) -> Tensor:
            is_last = at == len(operands) - 1
            return self._slope(*operands) if is_last else evaluated(self._formula, operands, at)

        return [chain(g, derivative(at)) if need else None for at, need in enumerate(step.needs)]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **_: Any) -> Tensor:
        return apply(self, *all_batched(size, batched, operands))

    def __call__(self, *values: TensorLike) -> Tensor:
        operands = real_operands(self.name, *values)
        shape = common_shape(self.name, [x.shape for x in operands])
        wide = [expanded(cast(x, float64), shape) for x in operands]
        return cast(apply(self, *wide), operands[0].dtype)


GAMMAINC = Incomplete("gammainc", lower_gamma, lambda a, x: exp(log_gamma_density(a, x)))
GAMMAINCC = Incomplete("gammaincc", _upper_gamma, lambda a, x: -exp(log_gamma_density(a, x)))
BETAINC = Incomplete("betainc", _lower_beta, lambda a, b, x: exp(log_beta_density(a, b, x)))


def gammainc(a: TensorLike, x: TensorLike, /) -> Tensor:
    """The regularised lower incomplete gamma function: the share of `gamma(a)` from below `x`.

    >>> pb.special.gammainc(1.0, pb.tensor([0.0, 1.0]))
    tensor([0.        , 0.63212055])
    """
    return GAMMAINC(a, x)


def gammaincc(a: TensorLike, x: TensorLike, /) -> Tensor:
    """`1 - gammainc(a, x)`, accurate in the upper tail.

    >>> pb.special.gammaincc(1.0, 50.0)
    tensor(1.9287499e-22)
    """
    return GAMMAINCC(a, x)


def betainc(a: TensorLike, b: TensorLike, x: TensorLike, /) -> Tensor:
    """The regularised incomplete beta function, for positive `a` and `b`, and `x` from 0 to 1.

    >>> pb.special.betainc(2.0, 1.0, 0.5)
    tensor(0.25)
    """
    return BETAINC(a, b, x)
