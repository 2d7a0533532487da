"""A distribution of angles."""

from math import log, pi

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import Distribution, Parameter, precisely
from pullback.distributions.samplers import von_mises
from pullback.distributions.source import Source
from pullback.special import i0e, i1e


def _circular_variance(kappa: Tensor) -> Tensor:
    return 1 - i1e(kappa) / i0e(kappa)


class VonMises(Distribution):
    """An angle around `loc`. Draws lie from -π to π, and the variance is the circular one.

    >>> pb.distributions.VonMises(1.0, 4.0).mean
    tensor(1.)
    """

    loc = Parameter(constraints.finite)
    concentration = Parameter(constraints.positive)
    support = constraints.real
    has_rsample = False

    def __init__(
        self, loc: TensorLike, concentration: TensorLike, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args=validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return precisely(_circular_variance, self.concentration)

    def entropy(self) -> Tensor:
        return self.concentration * self.variance + self._log_normaliser()

    def _log_normaliser(self) -> Tensor:
        return pb.log(i0e(self.concentration)) + log(2 * pi)

    def _log_prob(self, x: Tensor) -> Tensor:
        return -2 * self.concentration * pb.sin((x - self.loc) / 2) ** 2 - self._log_normaliser()

    def _draw(self, source: Source) -> Tensor:
        angles = self.loc + source.each_by(von_mises, self.concentration)
        return angles - 2 * pi * pb.round(angles / (2 * pi))
