"""Independent trials: one alone, and the wait for a success."""

from math import nan

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import Distribution, Parameter, weighted, with_double_parameters
from pullback.distributions.constraints import Constraint
from pullback.distributions.source import Source
from pullback.ir.dtypes import DType, float64
from pullback.ops.values.conversion import cast
from pullback.special import logit


class Trials(Distribution):
    """Independent trials, whose chance of success is given by `probs` or by its `logits`."""

    probs = Parameter(constraints.unit_interval, lambda self: pb.sigmoid(self.logits))
    logits = Parameter(constraints.real, lambda self: logit(self.probs))
    has_rsample = False

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
        **others: TensorLike,
    ) -> None:
        super().__init__(
            (), (), validate_args, **others, **self._one_of(probs=probs, logits=logits)
        )

    def log_chances(self, dtype: DType | None = None) -> tuple[Tensor, Tensor]:
        """The logarithms of the chances of a success and of a failure."""
        if "probs" in self.given:
            probs = cast(self.probs, dtype or self.dtype)
            return pb.log(probs), pb.log1p(-probs)
        logits = cast(self.logits, dtype or self.dtype)
        # Unlike two calls of `log_expit`, this takes one exponential and one logarithm.
        below, above = pb.where(logits < 0, logits, 0), pb.where(logits < 0, 0, logits)
        log_likelier = -pb.log1p(pb.exp(below - above))
        return log_likelier + below, log_likelier - above

    @property
    def _failure(self) -> Tensor:
        return 1 - self.probs if "probs" in self.given else pb.sigmoid(-self.logits)

    def _entropy_of_one(self) -> Tensor:
        log_p, log_q = self.log_chances()
        return -weighted(self.probs, log_p) - weighted(self._failure, log_q)


class Bernoulli(Trials):
    """1 with probability `probs`, and else 0.

    >>> pb.distributions.Bernoulli(logits=0.0).mean
    tensor(0.5)
    """

    has_enumerate_support = True
    support = constraints.boolean

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * self._failure

    @property
    def mode(self) -> Tensor:
        return pb.where(self.probs == 0.5, nan, pb.round(self.probs))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _all_values(self) -> Tensor:
        return pb.arange(2, dtype=self.dtype, device=self.device)

    def _log_prob(self, x: Tensor) -> Tensor:
        if "probs" in self.given:
            log_p, log_q = self.log_chances()
            return weighted(x, log_p) + weighted(1 - x, log_q)
        logits = self.logits
        log_odds = pb.where(logits < 0, logits, -logits)  # Of the less likely outcome.
        return weighted(pb.where(logits < 0, x, 1 - x), log_odds) - pb.log1p(pb.exp(log_odds))

    def _cdf(self, x: Tensor) -> Tensor:
        return pb.where(x >= 1, 1, self._failure + 0 * x)

    def _draw(self, source: Source) -> Tensor:
        source, (probs,) = source.in_double(self.probs)
        return cast(source.uniform() < probs, self.dtype)


class Geometric(Trials):
    """The number of failures before the first success.

    >>> pb.distributions.Geometric(0.25).mean
    tensor(3.)
    """

    probs = Parameter(
        Constraint("above 0, and at most 1", lambda x: (x > 0) & (x <= 1)),
        lambda self: pb.sigmoid(self.logits),
    )
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self._failure / self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    @property
    def mode(self) -> Tensor:
        return self._filled(0)

    def entropy(self) -> Tensor:
        return with_double_parameters(lambda wide: wide._entropy_of_one() / wide.probs, self)

    def _log_prob(self, x: Tensor) -> Tensor:
        log_p, log_q = self.log_chances()
        return log_p + weighted(x, log_q)

    def _cdf(self, x: Tensor) -> Tensor:
        return -pb.expm1((pb.floor(x) + 1) * self.log_chances()[1])

    def _draw(self, source: Source) -> Tensor:
        return pb.floor(pb.log(source.in_double()[0].uniform()) / self.log_chances(float64)[1])
