"""Distributions on the positive numbers, whose distribution functions have inverses."""

from math import inf, log, pi, sqrt

import numpy as np

import pullback as pb
from pullback import special
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import Distribution, Parameter, precisely
from pullback.distributions.constraints import Constraint
from pullback.distributions.location_scale import Normal, log_one_plus_square
from pullback.distributions.source import Source, kept_positive


class Exponential(Distribution):
    """The wait for an event that comes at a steady `rate`.

    >>> pb.distributions.Exponential(4.0).mean
    tensor(0.25)
    """

    rate = Parameter(constraints.positive)
    support = constraints.nonnegative

    def __init__(self, rate: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args=validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean**2

    @property
    def mode(self) -> Tensor:
        return self._filled(0)

    def entropy(self) -> Tensor:
        return 1 - pb.log(self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        return pb.log(self.rate) - self.rate * x

    def _cdf(self, x: Tensor) -> Tensor:
        return -pb.expm1(-self.rate * x)

    def _icdf(self, share: Tensor) -> Tensor:
        return -pb.log1p(-share) / self.rate


class LogNormal(Distribution):
    """The exponential of a `Normal(loc, scale)`.

    >>> pb.distributions.LogNormal(0.0, 1.0).cdf(1.0)
    tensor(0.5)
    """

    loc = Parameter(constraints.real)
    scale = Parameter(constraints.positive)
    support = constraints.positive

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args=validate_args, loc=loc, scale=scale)

    @property
    def base_dist(self) -> Normal:
        """The distribution of its logarithm."""
        return Normal(self.loc, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return pb.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> Tensor:
        root_mean_square = pb.exp(self.loc + self.scale**2)
        return -pb.expm1(-(self.scale**2)) * root_mean_square * root_mean_square

    @property
    def mode(self) -> Tensor:
        return pb.exp(self.loc - self.scale**2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc

    def _log_prob(self, x: Tensor) -> Tensor:
        logarithm = pb.log(x)
        return self.base_dist.log_prob(logarithm) - logarithm

    def _cdf(self, x: Tensor) -> Tensor:
        return self.base_dist.cdf(pb.log(x))

    def _icdf(self, share: Tensor) -> Tensor:
        return pb.exp(self.base_dist.icdf(share))

    def _draw(self, source: Source) -> Tensor:
        return kept_positive(pb.exp(self.loc + self.scale * source.normal()), self.dtype)


class _Half(Distribution):
    """The size of a number from a distribution that is symmetric about 0."""

    scale = Parameter(constraints.positive)
    support = constraints.nonnegative

    def __init__(self, scale: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args=validate_args, scale=scale)

    @property
    def mode(self) -> Tensor:
        return self._filled(0)


class HalfNormal(_Half):
    """The size of a `Normal(0, scale)`.

    >>> pb.distributions.HalfNormal(1.0).cdf(0.0)
    tensor(0.)
    """

    @property
    def mean(self) -> Tensor:
        return sqrt(2 / pi) * self.scale

    @property
    def variance(self) -> Tensor:
        return (1 - 2 / pi) * self.scale**2

    def entropy(self) -> Tensor:
        return pb.log(self.scale) + 0.5 * log(pi / 2) + 0.5

    def _log_prob(self, x: Tensor) -> Tensor:
        return -0.5 * (x / self.scale) ** 2 - pb.log(self.scale) - 0.5 * log(pi / 2)

    def _cdf(self, x: Tensor) -> Tensor:
        return pb.erf(x / (sqrt(2) * self.scale))

    def _icdf(self, share: Tensor) -> Tensor:
        return sqrt(2) * self.scale * special.erfinv(share)

    def _draw(self, source: Source) -> Tensor:
        return self.scale * abs(source.normal())


class HalfCauchy(_Half):
    """The size of a `Cauchy(0, scale)`.

    >>> pb.distributions.HalfCauchy(2.0).cdf(2.0)
    tensor(0.5)
    """

    @property
    def mean(self) -> Tensor:
        return self._filled(inf)

    @property
    def variance(self) -> Tensor:
        return self._filled(inf)

    def entropy(self) -> Tensor:
        return pb.log(self.scale) + log(2 * pi)

    def _log_prob(self, x: Tensor) -> Tensor:
        return -log_one_plus_square(x / self.scale) - pb.log(self.scale) - log(pi / 2)

    def _cdf(self, x: Tensor) -> Tensor:
        return pb.atan(x / self.scale) / (pi / 2)

    def _icdf(self, share: Tensor) -> Tensor:
        return self.scale * pb.sin(pi / 2 * share) / pb.sin(pi / 2 * (1 - share))


class Weibull(Distribution):
    """A lifetime whose hazard grows as the power `concentration - 1` of the age.

    >>> pb.distributions.Weibull(3.0, 1.0).mean
    tensor(3.)
    """

    scale = Parameter(constraints.positive)
    concentration = Parameter(constraints.positive)
    support = constraints.positive

    def __init__(
        self, scale: TensorLike, concentration: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args=validate_args, scale=scale, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.scale * special.gamma(1 + 1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        def standard(k: Tensor) -> Tensor:
            return special.gamma(1 + 2 / k) - special.gamma(1 + 1 / k) ** 2

        return self.scale**2 * precisely(standard, self.concentration)

    @property
    def mode(self) -> Tensor:
        inverse = 1 / self.concentration
        return self.scale * pb.maximum(1 - inverse, 0) ** inverse

    def entropy(self) -> Tensor:
        k = self.concentration
        return np.euler_gamma * (1 - 1 / k) + pb.log(self.scale / k) + 1

    def _log_prob(self, x: Tensor) -> Tensor:
        def density(k: Tensor, scale: Tensor, x: Tensor) -> Tensor:
            z = x / scale
            return pb.log(k / scale) + (k - 1) * pb.log(z) - z**k

        return precisely(density, self.concentration, self.scale, x)

    def _cdf(self, x: Tensor) -> Tensor:
        def share(k: Tensor, scale: Tensor, x: Tensor) -> Tensor:
            return -pb.expm1(-((x / scale) ** k))

        return precisely(share, self.concentration, self.scale, x)

    def _icdf(self, share: Tensor) -> Tensor:
        return self.scale * (-pb.log1p(-share)) ** (1 / self.concentration)

    def _draw(self, source: Source) -> Tensor:
        return kept_positive(super()._draw(source), self.dtype)


class Pareto(Distribution):
    """A power law from `scale` upwards, whose tail falls as the power `-alpha`.

    >>> pb.distributions.Pareto(1.0, 2.0).mean
    tensor(2.)
    """

    scale = Parameter(constraints.positive)
    alpha = Parameter(constraints.positive)

    def __init__(self, scale: TensorLike, alpha: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args=validate_args, scale=scale, alpha=alpha)

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.scale, inf, "at least scale")

    @property
    def mean(self) -> Tensor:
        return pb.where(self.alpha > 1, self.scale * self.alpha / (self.alpha - 1), inf)

    @property
    def variance(self) -> Tensor:
        return pb.where(self.alpha > 2, self.mean**2 / (self.alpha * (self.alpha - 2)), inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    def entropy(self) -> Tensor:
        return pb.log(self.scale / self.alpha) + 1 + 1 / self.alpha

    def _log_excess(self, x: Tensor) -> Tensor:
        return precisely(lambda x, scale: pb.log(x / scale), x, self.scale)

    def _log_prob(self, x: Tensor) -> Tensor:
        return pb.log(self.alpha) - pb.log(self.scale) - (self.alpha + 1) * self._log_excess(x)

    def _cdf(self, x: Tensor) -> Tensor:
        return -pb.expm1(-self.alpha * self._log_excess(x))

    def _icdf(self, share: Tensor) -> Tensor:
        return self.scale * pb.exp(-pb.log1p(-share) / self.alpha)
