"""Turning uniform and normal numbers into others, in loops that compile.

A candidate is rejected only if a comparison holds, so a parameter that is NaN ends every loop.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.devices import Device
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType, float64, working
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.shapes.movement import all_batched, expanded
from pullback.ops.values.conversion import cast, detach
from pullback.random.streams import Stream
from pullback.special import digamma
from pullback.special.densities import log_binomial_mass, log_gamma_factor, log_poisson_mass
from pullback.special.incomplete import lower_gamma
from pullback.special.iterated import evaluated

_REJECTION_FROM = 10
"""Counts with a smaller mean are found by adding up their masses."""

_MOST_SEARCHED = 100
"""Rounding can keep that sum from reaching 1. The mass beyond this count is below 1e-60."""

_TINY_LOG = -40
"""Below `exp` of this, the first term of the incomplete gamma function's series is all of it."""


class Source(NamedTuple):
    """Random numbers of one shape, in at least single precision."""

    shape: Shape
    dtype: DType
    device: Device
    generator: Stream | None

    def _options(self) -> dict[str, Any]:
        return {"dtype": working(self.dtype), "device": self.device, "generator": self.generator}

    def uniform(self) -> Tensor:
        """Never 0 or 1."""
        unit = pb.random.uniform(self.shape, **self._options())
        return pb.maximum(unit, pb.finfo(unit).eps / 4)

    def normal(self) -> Tensor:
        return pb.random.normal(self.shape, **self._options())

    def in_double(self, *parameters: Tensor) -> tuple["Source", list[Tensor]]:
        """The source and the parameters, without their gradients, for a sampler's own work."""
        return self._replace(dtype=float64), [cast(detach(x), float64) for x in parameters]


def _by_rejection(source: Source, propose: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    """Each element's first candidate that stands. `propose` gives some, and which are rejected."""

    def again(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (values, is_waiting), (candidates, is_rejected) = state, propose()
        return pb.where(is_waiting, candidates, values), is_waiting & is_rejected

    zeros = pb.zeros(source.shape, dtype=source.dtype, device=source.device)
    values: Tensor = pb.while_loop(lambda state: state[1].any(), again, (zeros, zeros == 0))[0]
    return values


def _by_search(source: Source, first_mass: Tensor, growth: Callable[[Tensor], Tensor]) -> Tensor:
    """Inverts a distribution of counts. The mass at `k + 1` is `growth(k)` times that at `k`."""

    def advance(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        k, counts, mass, left = state
        new_mass = mass * growth(k)
        moves = (left > 0) & (new_mass > 0)
        return k + 1, counts + moves, new_mass, pb.where(moves, left - new_mass, 0)

    def goes_on(state: tuple[Tensor, ...]) -> Tensor:
        return (state[-1] > 0).any() & (state[0] < _MOST_SEARCHED)

    left = source.uniform() - first_mass
    k = pb.zeros((), dtype=source.dtype, device=source.device)
    state = k, pb.zeros_like(left), expanded(first_mass, source.shape), left
    counts: Tensor = pb.while_loop(goes_on, advance, state)[1]
    return counts


class LogGammaDraw(Primitive):
    """Its second operand, the logarithm of a gamma draw, as a function of the concentration.

    The draw keeps its quantile as the concentration moves. This is the implicit
    reparameterisation of Figurnov, Mohamed and Mnih (2018).
    """

    def infer(self, concentration: Spec, draw: Spec) -> Spec:
        if concentration is not draw or draw.dtype is not float64:
            raise TypeError(f"{self.name}: needs float64 of one shape, got {concentration}, {draw}")
        return draw

    def composition(self, concentration: Tensor, draw: Tensor) -> Tensor:
        return draw + 0 * concentration  # A plan then keeps the concentration's own check.

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        a, logarithm = step.operands[0], step.results[0]
        x = pb.exp(pb.maximum(logarithm, _TINY_LOG))
        usual = -evaluated(lower_gamma, [a, x], by=0) * pb.exp(-log_gamma_factor(a, x))
        tiny = (digamma(a + 1) - logarithm) / a
        return [chain(g, pb.where(logarithm <= _TINY_LOG, tiny, usual)), None]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor) -> Tensor:
        return apply(self, *all_batched(size, batched, operands))


LOG_GAMMA_DRAW = LogGammaDraw("log_gamma_draw")


def log_gamma(source: Source, concentration: Tensor) -> Tensor:
    """Logarithms of gamma draws of rate 1, in float64, by Marsaglia and Tsang's method (2000).

    The draws themselves underflow for small concentrations.
    """
    source, (a,) = source.in_double(concentration)
    d = pb.where(a < 1, a + 1, a) - 1 / 3
    spread = 1 / pb.sqrt(9 * d)

    def propose() -> tuple[Tensor, Tensor]:
        z = source.normal()
        t = spread * z
        log_cube = 3 * pb.log1p(t)
        limit = 0.5 * z * z + d * (log_cube - t * (3 + t * (3 + t)))
        return log_cube, (t <= -1) | (pb.log(source.uniform()) > limit)

    draws = _by_rejection(source, propose) + pb.log(d)
    draws = draws + pb.where(a < 1, pb.log(source.uniform()) / a, 0)
    return apply(LOG_GAMMA_DRAW, expanded(cast(concentration, float64), source.shape), draws)


def _by_transformed_rejection(
    source: Source, mean: Tensor, a: Tensor, b: Tensor, log_bound: Callable[[Tensor], Tensor]
) -> Tensor:
    """Hörmann's method for counts (1993). `log_bound(k)` is the log of the mass, over its hat."""

    def propose() -> tuple[Tensor, Tensor]:
        u = source.uniform() - 0.5
        edge = 0.5 - abs(u)
        k = pb.floor((2 * a / edge + b) * u + mean)
        return k, (k < 0) | (pb.log(source.uniform() / (a / (edge * edge) + b)) > log_bound(k))

    return _by_rejection(source, propose)


def poisson(source: Source, rate: Tensor) -> Tensor:
    """Poisson counts, in float64."""
    source, (rate,) = source.in_double(rate)
    is_small = rate < _REJECTION_FROM
    small, large = pb.where(is_small, rate, 0), pb.maximum(rate, _REJECTION_FROM)
    b = 0.931 + 2.53 * pb.sqrt(large)
    log_height = pb.log(1.1239 + 1.1328 / (b - 3.4))
    many = _by_transformed_rejection(
        source,
        large + 0.43,
        0.02483 * b - 0.059,
        b,
        lambda k: log_poisson_mass(large, k) - log_height,
    )
    return pb.where(is_small, _by_search(source, pb.exp(-small), lambda k: small / (k + 1)), many)


def binomial(source: Source, count: Tensor, log_success: Tensor, log_failure: Tensor) -> Tensor:
    """Binomial counts, in float64. It counts whichever of the two outcomes is rarer."""
    source, (count, log_success, log_failure) = source.in_double(count, log_success, log_failure)
    chance = pb.exp(pb.minimum(log_success, log_failure))
    is_small = count * chance < _REJECTION_FROM
    rare = pb.where(is_small, chance, 0)
    odds, none = rare / (1 - rare), pb.exp(count * pb.log1p(-rare))
    few = _by_search(source, none, lambda k: odds * (count - k) / (k + 1))

    n, p = pb.where(is_small, 4 * _REJECTION_FROM, count), pb.where(is_small, 0.5, chance)
    deviation, log_p, log_q = pb.sqrt(n * p * (1 - p)), pb.log(p), pb.log1p(-p)
    b = 1.15 + 2.53 * deviation
    log_height = pb.log((2.83 + 5.1 / b) * deviation)
    log_height = log_height + log_binomial_mass(n, log_p, log_q, pb.floor((n + 1) * p))

    def log_bound(k: Tensor) -> Tensor:
        return pb.where(k > n, -math.inf, log_binomial_mass(n, log_p, log_q, k) - log_height)

    a = 0.0248 * b + 0.01 * p - 0.0873
    counts = pb.where(
        is_small, few, _by_transformed_rejection(source, n * p + 0.5, a, b, log_bound)
    )
    return pb.where(log_success > log_failure, count - counts, counts)


def von_mises(source: Source, concentration: Tensor) -> Tensor:
    """Angles around 0, in float64, by Best and Fisher's method (1979).

    Its wrapped Cauchy envelope has the parameter `rho`. Differences from 1 are worked out by hand,
    so that no concentration is too small or too large.
    """
    source, (kappa,) = source.in_double(concentration)
    root = pb.hypot(2 * kappa, 1)
    denominator = 1 + root + pb.sqrt(2 + 2 * root)
    rho = 2 * kappa / denominator
    rest = (1 + 1 / (root + 2 * kappa) + pb.sqrt(2 + 2 * root)) / denominator

    def propose() -> tuple[Tensor, Tensor]:
        half = pb.atan(rest / (1 + rho) * pb.tan(math.pi * (source.uniform() - 0.5)))
        c = denominator * rest * rest / 4 + 2 * kappa * pb.sin(half) ** 2
        return 2 * half, pb.log(source.uniform()) > pb.log(c) + 1 - c

    return _by_rejection(source, propose)
