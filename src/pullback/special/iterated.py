"""Elementwise functions that are computed by a loop, and the continued fractions among them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from pullback.autodiff.forward import jvp
from pullback.core.graph import Graph
from pullback.core.handles import node_of, spec_of
from pullback.core.modes import switched
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, wrap
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.elementwise.logic import where
from pullback.ops.shapes.movement import filled
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import detach
from pullback.transforms.control.loops import while_loop

Formula = Callable[..., Tensor]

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
        return is_open(total, bound).any() & (level < MOST_TERMS)

    def deepen(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        level, total, step, ratio, bound = state
        coefficient, vanishing, denominator = term(level + 1)
        new_ratio = 1 / (denominator + coefficient * vanishing * ratio)
        shrinking = where(is_open(total, bound), -coefficient * ratio * new_ratio, 0)
        step = step * shrinking * vanishing
        bound = bound * _cautious_size(shrinking, vanishing)
        return level + 1, total + step, step, new_ratio, bound

    level = filled(spec_of(first).like(()), 1)
    coefficient, vanishing, denominator = term(level)
    share = coefficient / denominator
    step, bound = share * vanishing, _cautious_size(share, vanishing)
    state = level, first + step, step, 1 / denominator, bound
    _, total, _, _, bound = while_loop(goes_on, deepen, state)
    message = f"{name}: has not converged in {MOST_TERMS:,} terms, as its parameters are too large"
    return checked(total, ~is_open(total, bound), message)


def _cautious_size(factor: Tensor, vanishing: Tensor) -> Tensor:
    return detach(abs(factor) * maximum(abs(vanishing), 1))


def evaluated(formula: Formula, operands: Sequence[Tensor], by: int | None = None) -> Tensor:
    """An elementwise `formula`, or its derivative by the operand at position `by`.

    That is taken in forward mode, which keeps nothing from the steps of a loop.
    """
    return _recorded(formula, tuple(map(spec_of, operands)), by).replay(operands)[0]


@lru_cache(128)
def _recorded(formula: Formula, specs: tuple[Spec, ...], by: int | None) -> Graph:
    """Recording a loop takes far longer than running it on a few elements."""
    inputs = [Node(spec) for spec in specs]
    with switched(recording=None, observer=None, autocast=None, site=None, grad_enabled=True):
        operands = list(map(wrap, inputs))
        if by is None:
            result = formula(*operands)
        else:
            before, after = operands[:by], operands[by + 1 :]
            ones = filled(specs[by], 1)
            _, result = jvp(lambda x: formula(*before, x, *after), [operands[by]], [ones])
    return Graph(inputs, [node_of(result)])
