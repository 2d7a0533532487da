"""Choices among categories, which lie along the last axis of `probs` or `logits`."""

from math import inf

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints, samplers
from pullback.distributions.base import Distribution, Parameter, weighted
from pullback.distributions.constraints import Constraint
from pullback.distributions.counts import mean_log_factorial
from pullback.distributions.source import Source
from pullback.ir.dtypes import float64, int64
from pullback.ops.networks.softmax import log_softmax
from pullback.ops.operands import as_tensor, common_shape
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.conversion import cast
from pullback.special import gammaln, log_expit


class _Normalised(Parameter):
    """Either way to give the categories' weights, which need not add up to 1 as given."""

    def __get__(self, instance: Distribution | None, owner: type) -> Tensor:
        value = super().__get__(instance, owner)
        if instance is None or self._name not in instance.given:
            return value
        if self._name == "logits":
            return log_softmax(value, axis=-1)
        return value / value.sum(-1, keepdims=True)


class Choices(Distribution):
    probs = _Normalised(constraints.weights, lambda self: pb.exp(self.logits))
    logits = _Normalised(constraints.log_weights, lambda self: pb.log(self.probs))
    has_rsample = False

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
        **others: TensorLike,
    ) -> None:
        chosen = self._one_of(probs=probs, logits=logits)
        super().__init__((), (), validate_args, **others, **chosen)
        self.categories = self.given[next(iter(chosen))].shape[-1]

    def _entropy_of_one(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return cast(
            indices[..., None] == pb.arange(self.categories, device=self.device), self.dtype
        )


class Categorical(Choices):
    """The index of one category, as an int64.

    >>> pb.distributions.Categorical([0.0, 2.0, 0.0]).sample(3)
    tensor([1, 1, 1])
    """

    has_enumerate_support = True

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.categories - 1)._replace(relaxed_check=None)

    @property
    def mean(self) -> Tensor:
        """NaN, since the categories are not numbers."""
        return self._filled(pb.nan)

    @property
    def variance(self) -> Tensor:
        return self._filled(pb.nan)

    @property
    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _all_values(self) -> Tensor:
        return pb.arange(self.categories, device=self.device)

    def _converted(self, value: TensorLike) -> Tensor:
        """Indices stay integers, since a narrow float would round them."""
        x = as_tensor(value, self.device)
        return x if x.dtype.kind == "f" else cast(x, int64)

    def _log_prob(self, x: Tensor) -> Tensor:
        shape, logits = common_shape(self._name, [x.shape, self.batch_shape]), self.logits
        indices = expanded(cast(pb.where(self.support.check(x), x, 0), int64), shape)
        logits = logits.reshape(*[1] * (len(shape) + 1 - logits.ndim), *logits.shape)
        return pb.where(
            x == x, pb.take_along_axis(logits, indices[..., None], axis=-1)[..., 0], pb.nan
        )

    def _draw(self, source: Source) -> Tensor:
        return pb.random.categorical(self.logits, source.shape, generator=source.generator)


class OneHotCategorical(Choices):
    """One category, as a vector with a 1 in its place.

    >>> pb.distributions.OneHotCategorical([0.0, 2.0, 0.0]).sample()
    tensor([0., 1., 0.])
    """

    has_enumerate_support = True
    support = Constraint(
        "all 0 but for one 1",
        lambda x: ((x == 0) | (x == 1)).all(-1) & (x.sum(-1) == 1),
        1,
        is_discrete=True,
    )

    def __init__(
        self,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.event_shape = (self.categories,)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.logits.argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _all_values(self) -> Tensor:
        return pb.eye(self.categories, dtype=self.dtype, device=self.device)

    def _log_prob(self, x: Tensor) -> Tensor:
        return weighted(x, self.logits).sum(-1)

    def _draw(self, source: Source) -> Tensor:
        shape, generator = source.shape[:-1], source.generator
        return self._one_hot(pb.random.categorical(self.logits, shape, generator=generator))


class Multinomial(Choices):
    """How often each category comes up in `total_count` draws.

    As in PyTorch, `log_prob` takes counts with a smaller sum too, and uses that as their total.

    >>> pb.distributions.Multinomial(8, [1.0, 3.0]).mean
    tensor([2., 6.])
    """

    total_count = Parameter(constraints.nonnegative_integer)

    def __init__(
        self,
        total_count: TensorLike = 1,
        probs: TensorLike | None = None,
        logits: TensorLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, total_count=total_count)
        self.event_shape = (self.categories,)

    @property
    def support(self) -> Constraint:
        def check(x: Tensor) -> Tensor:
            are_counts = constraints.nonnegative_integer.check(x).all(-1)
            return are_counts & (x.sum(-1) <= self.total_count)

        return Constraint("counts whose sum is at most total_count", check, 1, is_discrete=True)

    @property
    def mean(self) -> Tensor:
        return self.total_count[..., None] * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def entropy(self) -> Tensor:
        count, logits = cast(self.total_count, float64), self._wide_logits()
        probs = pb.exp(logits)
        each = mean_log_factorial(count[..., None], logits, pb.log1p(-probs))
        entropy = (each - count[..., None] * weighted(probs, logits)).sum(-1) - gammaln(count + 1)
        return cast(entropy, self.dtype)

    def _wide_logits(self) -> Tensor:
        return log_softmax(cast(self.logits, float64), axis=-1)

    def _log_prob(self, x: Tensor) -> Tensor:
        counts, logits = cast(x, float64), self._wide_logits()
        terms = weighted(counts, logits) - gammaln(counts + 1)
        return cast(gammaln(counts.sum(-1) + 1) + terms.sum(-1), x.dtype)

    def _draw(self, source: Source) -> Tensor:
        """Each category takes a binomial share of what those before it have left."""
        source = source._replace(shape=source.shape[:-1])
        own = pb.moveaxis(pb.exp(cast(self.logits, float64)), -1, 0)
        after = pb.flip(
            pb.cumulative_sum(pb.flip(own, axis=0), axis=0, include_initial=True), axis=0
        )

        def take(left: Tensor, chances: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            odds = pb.where(chances[0] == 0, -inf, pb.log(chances[0]) - pb.log(chances[1]))
            taken = source.each_by(samplers.binomial, left, log_expit(odds), log_expit(-odds))
            return left - taken, taken

        total = expanded(cast(self.total_count, float64), source.shape)
        return pb.moveaxis(pb.scan(take, total, (own, after[1:]))[1], 0, -1)
