"""Distributions of counts. As in PyTorch, their draws are floats."""

from math import inf

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints, samplers
from pullback.distributions.base import Distribution, Parameter, precisely, weighted
from pullback.distributions.constraints import Constraint
from pullback.distributions.gamma_draws import log_gamma
from pullback.distributions.source import Source
from pullback.distributions.trials import Trials
from pullback.ir.dtypes import float64
from pullback.ops.values.conversion import cast
from pullback.special import betainc, betaln, gammaincc, gammaln, polygamma
from pullback.special.densities import log_binomial_mass, log_poisson_mass

_EXACT_BELOW = 1000
"""With a larger variance, an entropy comes from an asymptotic series, which is good to 1e-7."""

_SUMMED_COUNTS = 640
"""Ten standard deviations on either side of the mean, at that variance."""


def _counts_near(mean: Tensor) -> Tensor:
    """Along a new first axis, all the counts that matter if the variance is small."""
    offsets = pb.arange(_SUMMED_COUNTS, dtype=mean.dtype, device=mean.device)
    first = pb.maximum(pb.floor(mean) - _SUMMED_COUNTS // 2, 0)
    return first + offsets.reshape(-1, *[1] * mean.ndim)


def _entropy(log_masses: Tensor, variance: Tensor, series: Tensor) -> Tensor:
    """A sum over `_counts_near`, or else the entropy of a normal distribution plus `series`."""
    summed = -weighted(pb.exp(log_masses), log_masses).sum(0)
    asymptotic = 0.5 * pb.log(2 * pb.pi * pb.e * variance) + series
    return pb.where(variance < _EXACT_BELOW, summed, asymptotic)


def _binomial_masses(count: Tensor, log_p: Tensor, log_q: Tensor) -> tuple[Tensor, Tensor]:
    k = _counts_near(count * pb.exp(log_p))
    return k, pb.where(k > count, -inf, log_binomial_mass(count, log_p, log_q, k))


def mean_log_factorial(count: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """The mean of `log(k!)` for a binomial `k`: a sum, or Taylor's series about the mean."""
    k, log_masses = _binomial_masses(count, log_p, log_q)
    p, q = pb.exp(log_p), pb.exp(log_q)
    centre, variance = count * p + 1, count * p * q
    series = gammaln(centre) + variance * (polygamma(1, centre) / 2)
    series = series + variance * (q - p) * (polygamma(2, centre) / 6)
    series = series + variance**2 * (polygamma(3, centre) / 8)
    return pb.where(variance < _EXACT_BELOW, (pb.exp(log_masses) * gammaln(k + 1)).sum(0), series)


class Binomial(Trials):
    """The number of successes in `total_count` trials.

    >>> pb.distributions.Binomial(10, 0.5).variance
    tensor(2.5)
    """

    total_count = Parameter(constraints.nonnegative_integer)
    has_enumerate_support = True

    def __init__(
        self,
        total_count: TensorLike = 1,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count, "a count up to total_count")

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * self._failure

    @property
    def mode(self) -> Tensor:
        return pb.minimum(pb.floor((self.total_count + 1) * self.probs), self.total_count)

    def entropy(self) -> Tensor:
        count, (log_p, log_q) = cast(self.total_count, float64), self.log_chances(float64)
        both = pb.exp(log_p + log_q)
        variance = count * both
        series = (4 * both - 1) / (12 * variance) - (1 - 4 * both + 2 * both**2) / 24 / variance**2
        entropy = _entropy(_binomial_masses(count, log_p, log_q)[1], variance, series)
        return cast(entropy, self.dtype)

    def _all_values(self) -> Tensor:
        counts = self.given["total_count"]
        if counts.min() != counts.max():
            raise NotImplementedError("Binomial: cannot enumerate a batch of different total_count")
        return pb.arange(int(counts.max()) + 1, dtype=self.dtype, device=self.device)

    def _log_prob(self, x: Tensor) -> Tensor:
        count, k = cast(self.total_count, float64), cast(x, float64)
        return cast(log_binomial_mass(count, *self.log_chances(float64), k), x.dtype)

    def _cdf(self, x: Tensor) -> Tensor:
        k, count = pb.floor(x), self.total_count
        failure = pb.exp(self.log_chances(float64)[1])
        return pb.where(k >= count, 1, cast(betainc(count - k, k + 1, failure), x.dtype))

    def _draw(self, source: Source) -> Tensor:
        return source.each_by(samplers.binomial, self.total_count, *self.log_chances(float64))


class NegativeBinomial(Trials):
    """The number of successes before `total_count` failures, which need not be a whole number.

    >>> pb.distributions.NegativeBinomial(3, 0.75).mean
    tensor(9.)
    """

    total_count = Parameter(constraints.positive)
    probs = Parameter(
        Constraint("at least 0, and below 1", lambda x: (x >= 0) & (x < 1)),
        lambda self: pb.sigmoid(self.logits),
    )
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: TensorLike,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs / self._failure

    @property
    def variance(self) -> Tensor:
        return self.mean / self._failure

    @property
    def mode(self) -> Tensor:
        return pb.floor(pb.maximum(self.total_count - 1, 0) * self.probs / self._failure)

    def _log_prob(self, x: Tensor) -> Tensor:
        count, k = cast(self.total_count, float64), cast(x, float64)
        log_p, log_q = self.log_chances(float64)
        ways = -betaln(k + 1, count) - pb.log(count + k)
        return cast(ways + weighted(k, log_p) + count * log_q, x.dtype)

    def _cdf(self, x: Tensor) -> Tensor:
        failure = pb.exp(self.log_chances(float64)[1])
        inside = cast(betainc(self.total_count, pb.floor(x) + 1, failure), x.dtype)
        return pb.where(x == inf, 1, inside)

    def _draw(self, source: Source) -> Tensor:
        rate = pb.exp(log_gamma(source, self.total_count) + self.logits)
        return source.each_by(samplers.poisson, rate)


class Poisson(Distribution):
    """The number of events, if `rate` are expected and they come independently.

    >>> pb.distributions.Poisson(2.0).log_prob(0)
    tensor(-2.)
    """

    rate = Parameter(constraints.finite_nonnegative)
    support = constraints.nonnegative_integer
    has_rsample = False

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args=validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return pb.floor(self.rate)

    def entropy(self) -> Tensor:
        rate = cast(self.rate, float64)
        series = -1 / (12 * rate) - 1 / (24 * rate**2)
        entropy = _entropy(log_poisson_mass(rate, _counts_near(rate)), rate, series)
        return cast(entropy, self.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        return precisely(log_poisson_mass, self.rate, x)

    def _cdf(self, x: Tensor) -> Tensor:
        return gammaincc(pb.floor(x) + 1, self.rate)

    def _draw(self, source: Source) -> Tensor:
        return source.each_by(samplers.poisson, self.rate)
