"""Turning uniform and normal numbers into others, one draw at a time, in loops that compile.

A candidate is rejected only if a comparison holds, so a parameter that is NaN ends every loop.
"""

import math
from collections.abc import Callable
from functools import partial

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.distributions.source import Source
from pullback.special.gamma_functions import stirling_remainder

_REJECTION_FROM = 10
"""Counts with a smaller mean are found by adding up their masses."""

_MOST_SEARCHED = 100
"""Rounding can keep that sum from reaching 1. The mass beyond this count is below 1e-60."""

_STIRLING_FROM = 5
"""From this count on, Stirling's series gives the logarithm of its factorial to 1e-12."""


def _two_uniforms(source: Source) -> tuple[Tensor, Tensor]:
    """They cost as much as one, since a block of random bits holds both."""
    first, second = source._replace(shape=(2,)).uniform()
    return first, second


def _by_rejection(
    source: Source, propose: Callable[[], tuple[Tensor, Tensor]], is_needed: Tensor | bool = True
) -> Tensor:
    """The first candidate that stands. `propose` gives one, and whether it is rejected."""
    start = pb.zeros((), dtype=source.dtype, device=source.device)
    state = start, (start == 0) & is_needed
    value: Tensor = pb.while_loop(lambda state: state[1], lambda _: propose(), state)[0]
    return value


def _by_search(source: Source, first_mass: Tensor, growth: Callable[[Tensor], Tensor]) -> Tensor:
    """Inverts a distribution of counts. The mass at `k + 1` is `growth(k)` times that at `k`."""

    def advance(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        k, mass, left = state
        new_mass = mass * growth(k)
        return k + (new_mass > 0), new_mass, left - new_mass

    def goes_on(state: tuple[Tensor, ...]) -> Tensor:
        k, mass, left = state
        return (left > 0) & (mass > 0) & (k < _MOST_SEARCHED)

    state = pb.zeros_like(first_mass), first_mass, source.uniform() - first_mass
    count: Tensor = pb.while_loop(goes_on, advance, state)[0]
    return count


def log_gamma(source: Source, a: Tensor) -> Tensor:
    """The logarithm of a gamma draw of rate 1, by Marsaglia and Tsang's method (2000)."""
    d = pb.where(a < 1, a + 1, a) - 1 / 3
    spread = 1 / pb.sqrt(9 * d)

    def propose() -> tuple[Tensor, Tensor]:
        z = source.normal()
        t = spread * z
        log_cube = 3 * pb.log1p(t)
        limit = 0.5 * z * z + d * (log_cube - t * (3 + t * (3 + t)))
        return log_cube, (t <= -1) | (pb.log(source.uniform()) > limit)

    draw = _by_rejection(source, propose) + pb.log(d)
    return draw + pb.where(a < 1, pb.log(source.uniform()) / a, 0)


def _log_poisson_mass(rate: Tensor, k: Tensor) -> Tensor:
    """For a whole `k`, with no call of `gammaln`, and no terms of size `k log(k)` to cancel."""
    large = pb.maximum(k, _STIRLING_FROM)
    gap = large - rate
    deviance = large * pb.log1p(gap / rate) - gap
    mass = -deviance - 0.5 * pb.log(2 * math.pi * large) - stirling_remainder(large)
    for small in range(_STIRLING_FROM):
        mass = pb.where(k == small, small * pb.log(rate) - rate - math.lgamma(small + 1), mass)
    return mass


def _hoermann_proposal(
    source: Source, mean: Tensor, a: Tensor, b: Tensor, log_bound: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Transformed rejection (Hörmann, 1993). `log_bound(k)` is the log of the mass over its hat."""
    place, height = _two_uniforms(source)
    edge = 0.5 - abs(place - 0.5)
    k = pb.floor((2 * a / edge + b) * (place - 0.5) + mean)
    return k, (k < 0) | (pb.log(height / (a / (edge * edge) + b)) > log_bound(k))


def poisson(source: Source, rate: Tensor) -> Tensor:
    is_small = rate < _REJECTION_FROM
    small, large = pb.where(is_small, rate, 0), pb.maximum(rate, _REJECTION_FROM)
    few = _by_search(source, pb.exp(-small), lambda k: small / (k + 1))

    b = 0.931 + 2.53 * pb.sqrt(large)
    a, log_height = 0.02483 * b - 0.059, pb.log(1.1239 + 1.1328 / (b - 3.4))

    def log_bound(k: Tensor) -> Tensor:
        return _log_poisson_mass(large, k) - log_height

    propose = partial(_hoermann_proposal, source, large + 0.43, a, b, log_bound)
    return pb.where(is_small, few, _by_rejection(source, propose, ~is_small))


def binomial(source: Source, count: Tensor, log_success: Tensor, log_failure: Tensor) -> Tensor:
    """It counts whichever of the two outcomes is rarer."""
    chance = pb.exp(pb.minimum(log_success, log_failure))
    is_small = count * chance < _REJECTION_FROM
    rare = pb.where(is_small, chance, 0)
    odds, none = rare / (1 - rare), pb.exp(count * pb.log1p(-rare))
    few = _by_search(source, none, lambda k: odds * (count - k) / (k + 1))

    n, p = pb.where(is_small, 4 * _REJECTION_FROM, count), pb.where(is_small, 0.5, chance)

    def log_weight(k: Tensor) -> Tensor:
        """The masses are in proportion to those of two Poisson counts whose sum is `n`."""
        return _log_poisson_mass(n * p, k) + _log_poisson_mass(n * (1 - p), n - k)

    deviation = pb.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = 0.0248 * b + 0.01 * p - 0.0873
    log_height = pb.log((2.83 + 5.1 / b) * deviation) + log_weight(pb.floor((n + 1) * p))

    def log_bound(k: Tensor) -> Tensor:
        return pb.where(k > n, -math.inf, log_weight(k) - log_height)

    propose = partial(_hoermann_proposal, source, n * p + 0.5, a, b, log_bound)
    rarer = pb.where(is_small, few, _by_rejection(source, propose, ~is_small))
    return pb.where(log_success > log_failure, count - rarer, rarer)


def von_mises(source: Source, kappa: Tensor) -> Tensor:
    """An angle around 0, by Best and Fisher's method (1979).

    Its wrapped Cauchy envelope has the parameter `rho`. Differences from 1 are worked out by hand,
    so that no concentration is too small or too large.
    """
    root = pb.hypot(2 * kappa, 1)
    denominator = 1 + root + pb.sqrt(2 + 2 * root)
    rho = 2 * kappa / denominator
    rest = (1 + 1 / (root + 2 * kappa) + pb.sqrt(2 + 2 * root)) / denominator

    def propose() -> tuple[Tensor, Tensor]:
        """The candidate is the tangent of half the angle."""
        place, height = _two_uniforms(source)
        turn = math.pi * (place - 0.5)
        tangent = rest / (1 + rho) * pb.sin(turn) / pb.cos(turn)
        c = denominator * rest * rest / 4 + 2 * kappa * tangent**2 / (1 + tangent**2)
        return tangent, pb.log(height) > pb.log(c) + 1 - c

    return 2 * pb.atan(_by_rejection(source, propose))
