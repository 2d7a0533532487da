"""Continued fractions, for one element at a time."""

from collections.abc import Callable
from typing import NamedTuple

from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.shapes.movement import filled
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import detach
from pullback.transforms.control.loops import while_loop

MOST_TERMS = 200_000
_TOLERANCE = 1e-18
"""Below rounding, because derivatives converge a little later than values."""


class Term(NamedTuple):
    """One level of a continued fraction, whose numerator is `coefficient * vanishing`."""

    coefficient: Tensor
    vanishing: Tensor
    """The factor that is 0 at one level if a parameter is a whole number."""
    denominator: Tensor


def continued_fraction(name: str, first: Tensor, term: Callable[[Tensor], Term]) -> Tensor:
    """`first + a₁ / (b₁ + a₂ / (b₂ + ...))`, by Steed's method, where `term(m)` is level `m`.

    A numerator of 0 ends the fraction, but not its derivative. So the loop watches a `bound` on
    its steps, in which the vanishing factor counts as at least 1.
    """

    def is_open(total: Tensor, bound: Tensor) -> Tensor:
        return bound > _TOLERANCE * abs(total)

    def goes_on(state: tuple[Tensor, ...]) -> Tensor:
        level, total, _, _, bound = state
        return is_open(total, bound) & (level < MOST_TERMS)

    def deepen(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        level, total, step, ratio, bound = state
        coefficient, vanishing, denominator = term(level + 1)
        new_ratio = 1 / (denominator + coefficient * vanishing * ratio)
        shrinking = -coefficient * ratio * new_ratio
        step = step * shrinking * vanishing
        bound = bound * _cautious_size(shrinking, vanishing)
        return level + 1, total + step, step, new_ratio, bound

    level = filled(spec_of(first), 1)
    coefficient, vanishing, denominator = term(level)
    share = coefficient / denominator
    step, bound = share * vanishing, _cautious_size(share, vanishing)
    state = level, first + step, step, 1 / denominator, bound
    _, total, _, _, bound = while_loop(goes_on, deepen, state)
    message = f"{name}: has not converged in {MOST_TERMS:,} terms, as its parameters are too large"
    return checked(total, ~is_open(total, bound), message)


def _cautious_size(factor: Tensor, vanishing: Tensor) -> Tensor:
    return detach(abs(factor) * maximum(abs(vanishing), 1))
