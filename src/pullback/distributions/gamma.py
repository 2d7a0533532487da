"""The distributions that are made from gamma draws."""

from math import e, inf, pi

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import ENTROPY_SERIES_FROM, Distribution, Parameter, precisely
from pullback.distributions.gamma_draws import log_gamma
from pullback.distributions.source import Source, kept_positive
from pullback.ops.networks.softmax import softmax
from pullback.special import betainc, digamma, gammainc, gammaincc, gammaln, xlogy
from pullback.special.densities import log_beta_density, log_gamma_density
from pullback.special.precision import polynomial


def _gamma_entropy(a: Tensor) -> Tensor:
    series = 0.5 * pb.log(2 * pi * e * a) + polynomial(
        1 / a, [0, -1 / 3, -1 / 12, -1 / 90, 1 / 120]
    )
    return pb.where(a < ENTROPY_SERIES_FROM, a + gammaln(a) + (1 - a) * digamma(a), series)


def _dirichlet_entropy(a: Tensor) -> Tensor:
    """Independent gamma draws are a Dirichlet draw times their sum, which is a gamma draw too."""
    total = a.sum(-1)
    return _gamma_entropy(a).sum(-1) - _gamma_entropy(total) - (a.shape[-1] - 1) * digamma(total)


class _OfGamma(Distribution):
    concentration = Parameter(constraints.positive)
    rate = Parameter(constraints.positive)

    def __init__(
        self, concentration: TensorLike, rate: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args=validate_args, concentration=concentration, rate=rate)


class Gamma(_OfGamma):
    """The gamma distribution, whose mean is `concentration / rate`.

    >>> pb.distributions.Gamma(3.0, 2.0).mean
    tensor(1.5)
    """

    support = constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    @property
    def mode(self) -> Tensor:
        return pb.maximum(self.concentration - 1, 0) / self.rate

    def entropy(self) -> Tensor:
        return precisely(_gamma_entropy, self.concentration) - pb.log(self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        def density(a: Tensor, rate: Tensor, x: Tensor) -> Tensor:
            return log_gamma_density(a, rate * x) + pb.log(rate)

        return precisely(density, self.concentration, self.rate, x)

    def _cdf(self, x: Tensor) -> Tensor:
        return gammainc(self.concentration, self.rate * x)

    def _draw(self, source: Source) -> Tensor:
        return kept_positive(pb.exp(log_gamma(source, self.concentration)) / self.rate, self.dtype)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers.

    >>> pb.distributions.Chi2(3.0).variance
    tensor(6.)
    """

    df = Parameter(constraints.positive)
    concentration = Parameter(constraints.positive, lambda self: self.df / 2)
    rate = Parameter(constraints.positive, lambda self: self._filled(0.5))

    def __init__(self, df: TensorLike, validate_args: bool | None = None) -> None:
        Distribution.__init__(self, validate_args=validate_args, df=df)


class InverseGamma(_OfGamma):
    """The reciprocal of a `Gamma(concentration, rate)`.

    >>> pb.distributions.InverseGamma(3.0, 4.0).mean
    tensor(2.)
    """

    support = constraints.positive

    @property
    def mean(self) -> Tensor:
        return pb.where(self.concentration > 1, self.rate / (self.concentration - 1), inf)

    @property
    def variance(self) -> Tensor:
        return pb.where(self.concentration > 2, self.mean**2 / (self.concentration - 2), inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    def entropy(self) -> Tensor:
        standard = precisely(lambda a: _gamma_entropy(a) - 2 * digamma(a), self.concentration)
        return standard + pb.log(self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        def density(a: Tensor, rate: Tensor, x: Tensor) -> Tensor:
            return log_gamma_density(a, rate / x) + pb.log(rate) - 2 * pb.log(x)

        return precisely(density, self.concentration, self.rate, x)

    def _cdf(self, x: Tensor) -> Tensor:
        return gammaincc(self.concentration, self.rate / x)

    def _draw(self, source: Source) -> Tensor:
        return kept_positive(pb.exp(-log_gamma(source, self.concentration)) * self.rate, self.dtype)


class Beta(Distribution):
    """A probability, whose mean is `concentration1 / (concentration1 + concentration0)`.

    >>> pb.distributions.Beta(1.0, 3.0).mean
    tensor(0.25)
    """

    concentration1 = Parameter(constraints.positive)
    concentration0 = Parameter(constraints.positive)
    support = constraints.unit_interval

    def __init__(
        self,
        concentration1: TensorLike,
        concentration0: TensorLike,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            validate_args=validate_args,
            concentration1=concentration1,
            concentration0=concentration0,
        )

    @property
    def concentration(self) -> Tensor:
        """Both concentrations along a last axis, as a `Dirichlet` takes them."""
        return pb.stack([self.concentration1, self.concentration0], axis=-1)

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return self.mean * (self.concentration0 / total) / (total + 1)

    @property
    def mode(self) -> Tensor:
        return Dirichlet(self.concentration, validate_args=False).mode[..., 0]

    def entropy(self) -> Tensor:
        return precisely(_dirichlet_entropy, self.concentration)

    def _log_prob(self, x: Tensor) -> Tensor:
        return precisely(log_beta_density, self.concentration1, self.concentration0, x)

    def _cdf(self, x: Tensor) -> Tensor:
        return betainc(self.concentration1, self.concentration0, x)

    def _draw(self, source: Source) -> Tensor:
        pairs = log_gamma(source._replace(shape=(*source.shape, 2)), self.concentration)
        return kept_positive(pb.sigmoid(pairs[..., 0] - pairs[..., 1]), self.dtype, below_one=True)


class Dirichlet(Distribution):
    """A vector of probabilities, whose mean is proportional to `concentration`.

    >>> pb.distributions.Dirichlet([1.0, 3.0]).mean
    tensor([0.25, 0.75])
    """

    concentration = Parameter(constraints.independent(constraints.positive, 1))
    support = constraints.simplex

    def __init__(self, concentration: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(validate_args=validate_args, concentration=concentration)
        self.event_shape = self.concentration.shape[-1:]

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    @property
    def variance(self) -> Tensor:
        a, total = self.concentration, self.concentration.sum(-1, keepdims=True)
        return self.mean * ((total - a) / total) / (total + 1)

    @property
    def mode(self) -> Tensor:
        """NaN if no concentration is above 1."""
        excess = pb.maximum(self.concentration - 1, 0)
        return excess / excess.sum(-1, keepdims=True)

    def entropy(self) -> Tensor:
        return precisely(_dirichlet_entropy, self.concentration)

    def _log_prob(self, x: Tensor) -> Tensor:
        def density(a: Tensor, x: Tensor) -> Tensor:
            return xlogy(a - 1, x).sum(-1) - gammaln(a).sum(-1) + gammaln(a.sum(-1))

        return precisely(density, self.concentration, x)

    def _draw(self, source: Source) -> Tensor:
        shares = softmax(log_gamma(source, self.concentration), axis=-1)
        return kept_positive(shares, self.dtype, below_one=True)
