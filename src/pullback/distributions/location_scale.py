"""Distributions on the real line, or on an interval, that a location and a scale move."""

from math import inf, log, nan, pi

import numpy as np

import pullback as pb
from pullback import special
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import ENTROPY_SERIES_FROM, Distribution, Parameter, precisely
from pullback.distributions.constraints import Constraint
from pullback.distributions.gamma_draws import log_gamma
from pullback.distributions.source import Source
from pullback.special.precision import polynomial


class LocationScale(Distribution):
    """`loc + scale * z`. The methods whose names start with `_standard` describe `z`."""

    loc = Parameter(constraints.real)
    scale = Parameter(constraints.positive)
    support = constraints.real

    standard_mean = 0.0
    standard_variance: float
    standard_entropy: float

    def __init__(self, loc: TensorLike, scale: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args=validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.standard_mean * self.scale

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.standard_variance * self.scale**2

    def entropy(self) -> Tensor:
        return self.standard_entropy + pb.log(self.scale)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._standard_log_prob((x - self.loc) / self.scale) - pb.log(self.scale)

    def _cdf(self, x: Tensor) -> Tensor:
        return self._standard_cdf((x - self.loc) / self.scale)

    def _icdf(self, share: Tensor) -> Tensor:
        return self.loc + self.scale * self._standard_icdf(share)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _standard_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _standard_icdf(self, share: Tensor) -> Tensor:
        raise self._missing("icdf")


class Normal(LocationScale):
    """The Gaussian distribution, with mean `loc` and standard deviation `scale`.

    >>> pb.distributions.Normal(0.0, 1.0).log_prob(0.0)
    tensor(-0.9189385)
    """

    standard_variance, standard_entropy = 1, 0.5 * log(2 * pi) + 0.5

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - 0.5 * log(2 * pi)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return special.ndtr(z)

    def _standard_icdf(self, share: Tensor) -> Tensor:
        return special.ndtri(share)

    def _draw(self, source: Source) -> Tensor:
        return self.loc + self.scale * source.normal()


class Laplace(LocationScale):
    """Two exponential tails, back to back.

    >>> pb.distributions.Laplace(0.0, 2.0).variance
    tensor(8.)
    """

    standard_variance, standard_entropy = 2, 1 + log(2)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -abs(z) - log(2)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return pb.where(z < 0, 0.5 * pb.exp(z), 1 - 0.5 * pb.exp(-z))

    def _standard_icdf(self, share: Tensor) -> Tensor:
        return pb.where(share < 0.5, pb.log(2 * share), -pb.log(2 * (1 - share)))


class Cauchy(LocationScale):
    """The Cauchy distribution, whose quartiles are `scale` away from its median `loc`.

    >>> pb.distributions.Cauchy(0.0, 1.0).cdf(1.0)
    tensor(0.75)
    """

    standard_mean, standard_variance, standard_entropy = nan, inf, log(4 * pi)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -log_one_plus_square(z) - log(pi)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return pb.atan2(1, -z) / pi

    def _standard_icdf(self, share: Tensor) -> Tensor:
        tail = pb.where(share < 0.5, -1 / pb.tan(pi * share), 1 / pb.tan(pi * (1 - share)))
        return pb.where(abs(share - 0.5) < 0.25, pb.tan(pi * (share - 0.5)), tail)


class Gumbel(LocationScale):
    """The distribution of the largest of many values with light tails.

    >>> pb.distributions.Gumbel(0.0, 1.0).log_prob(0.0)
    tensor(-1.)
    """

    standard_mean, standard_variance = np.euler_gamma, pi**2 / 6
    standard_entropy = 1 + np.euler_gamma

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return pb.where(z == -inf, z, -z - pb.exp(-z))

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return pb.exp(-pb.exp(-z))

    def _standard_icdf(self, share: Tensor) -> Tensor:
        return -pb.log(-pb.log(share))


class StudentT(LocationScale):
    """Student's t distribution, with `df` degrees of freedom.

    >>> pb.distributions.StudentT(4.0).variance
    tensor(2.)
    """

    df = Parameter(constraints.positive)

    def __init__(
        self,
        df: TensorLike,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        Distribution.__init__(self, validate_args=validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return pb.where(self.df > 1, self.loc, nan)

    @property
    def variance(self) -> Tensor:
        df = self.df
        otherwise = pb.where(df > 1, inf, self._filled(nan))
        return pb.where(df > 2, self.scale**2 * (df / (df - 2)), otherwise)

    def entropy(self) -> Tensor:
        def standard(df: Tensor) -> Tensor:
            gap = special.digamma((df + 1) / 2) - special.digamma(df / 2)
            plain = (df + 1) / 2 * gap + _log_t_normaliser(df)
            series = polynomial(1 / df, [Normal.standard_entropy, 1, 1 / 4, -1 / 6, -1 / 8])
            return pb.where(df < ENTROPY_SERIES_FROM, plain, series)

        return precisely(standard, self.df) + pb.log(self.scale)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        df = self.df
        return -0.5 * (df + 1) * log_one_plus_square(z / pb.sqrt(df)) - _log_t_normaliser(df)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return precisely(_t_cdf, self.df, z)

    def _draw(self, source: Source) -> Tensor:
        half = self.df / 2
        spread = pb.sqrt(half) * pb.exp(-0.5 * log_gamma(source, half))
        return self.loc + self.scale * source.normal() * spread


def log_one_plus_square(z: Tensor) -> Tensor:
    """`log(1 + z²)`, though the square may overflow."""
    is_large = abs(z) > 100
    return pb.log1p(pb.where(is_large, 1 / z, z) ** 2) + 2 * pb.log(pb.where(is_large, abs(z), 1))


def _log_t_normaliser(df: Tensor) -> Tensor:
    return 0.5 * pb.log(df) + special.betaln(df / 2, 0.5)


def _t_cdf(df: Tensor, z: Tensor) -> Tensor:
    """Near 0 it is a series, since the incomplete beta function has no derivative there."""
    square = z * z
    is_near, is_central = square < 1e-6 * pb.minimum(df, 1), square < pb.minimum(df, 1)
    terms = 1 - (df + 1) * square / df * (1 / 6 - (df + 3) * square / df / 40)
    near = z * terms * pb.exp(-_log_t_normaliser(df))
    a, b = pb.where(is_central, 0.5, df / 2), pb.where(is_central, df / 2, 0.5)
    half = special.betainc(a, b, pb.where(is_central, square, df) / (df + square)) / 2
    central = 0.5 + pb.where(is_near, near, pb.sign(z) * half)
    return pb.where(is_central, central, pb.where(z < 0, half, 1 - half))


class Uniform(Distribution):
    """Numbers spread evenly from `low` up to `high`.

    >>> pb.distributions.Uniform(1.0, 5.0).cdf(2.0)
    tensor(0.25)
    """

    low = Parameter(constraints.finite)
    high = Parameter(constraints.finite)

    def __init__(self, low: TensorLike, high: TensorLike, validate_args: bool | None = None):
        super().__init__(validate_args=validate_args, low=low, high=high)

    def _take(self, name: str, value: Tensor) -> None:
        super()._take(name, value)
        if name == "high":
            above = Constraint("above low", lambda x: x > self.given["low"])
            self.given[name] = self._within(name, self.given[name], above)

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high, "from low to high")

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    @property
    def mode(self) -> Tensor:
        return self._filled(nan)

    def entropy(self) -> Tensor:
        return pb.log(self.high - self.low)

    def _log_prob(self, x: Tensor) -> Tensor:
        return 0 * x - self.entropy()

    def _cdf(self, x: Tensor) -> Tensor:
        return (x - self.low) / (self.high - self.low)

    def _icdf(self, share: Tensor) -> Tensor:
        return (1 - share) * self.low + share * self.high

    def _draw(self, source: Source) -> Tensor:
        shape, dtype, device, generator = source
        return pb.random.uniform(
            shape, low=self.low, high=self.high, dtype=dtype, device=device, generator=generator
        )
