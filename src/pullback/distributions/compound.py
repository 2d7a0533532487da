"""Distributions that are made of others."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.base import Distribution
from pullback.distributions.choices import Categorical
from pullback.distributions.constraints import Constraint
from pullback.distributions.source import Source, kept_positive
from pullback.distributions.transforms import Transform
from pullback.ir.views import Shape
from pullback.ops.operands import ShapeLike, common_shape
from pullback.ops.values.conversion import cast


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0)))


class _Compound(Distribution):
    """`base_dist` checks its own parameters, and has the say on values unless told otherwise."""

    def __init__(
        self, base: Distribution, batch: Shape, event: Shape, validate_args: bool | None
    ) -> None:
        is_validated = base.validate_args if validate_args is None else validate_args
        super().__init__(batch, event, is_validated)
        self.dtype, self.device, self.has_rsample = base.dtype, base.device, base.has_rsample
        self.base_dist = copy(base)
        self.base_dist.validate_args = False

    def __repr__(self) -> str:
        return f"{self._name}({self.base_dist})"

    def _beside(self, value: TensorLike) -> Self:
        return self._over(self.base_dist._beside(value))

    def _widened(self) -> Self:
        return self._over(self.base_dist._widened())

    def _over(self, base: Distribution) -> Self:
        moved = copy(self)
        moved.base_dist, moved.dtype, moved.device = base, base.dtype, base.device
        return moved

    def _converted(self, value: TensorLike) -> Tensor:
        return self.base_dist._converted(value)

    def expand(self, batch_shape: ShapeLike) -> Self:
        wider = super().expand(batch_shape)
        own_axes = self.base_dist.batch_shape[len(self.batch_shape) :]
        wider.base_dist = self.base_dist.expand(wider.batch_shape + own_axes)
        return wider


class Independent(_Compound):
    """Takes the last `reinterpreted_batch_ndims` axes of a batch as part of one event.

    >>> each = pb.distributions.Normal(pb.zeros((5, 3)), 1.0)
    >>> pb.distributions.Independent(each, 1).log_prob(pb.zeros(3)).shape
    (5,)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        kept = len(base.batch_shape) - count
        if count < 0 or kept < 0:
            raise ValueError(f"Independent: cannot take {count} axes of a batch {base.batch_shape}")
        event = base.batch_shape[kept:] + base.event_shape
        super().__init__(base, base.batch_shape[:kept], event, validate_args)
        self.reinterpreted_batch_ndims = count

    @property
    def support(self) -> Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def _log_prob(self, x: Tensor) -> Tensor:
        return sum_last(self.base_dist._log_prob(x), self.reinterpreted_batch_ndims)

    def _draw(self, source: Source) -> Tensor:
        return self.base_dist._draw(source)


class TransformedDistribution(_Compound):
    """The distribution of a continuous value after one of `transforms`, or several in turn.

    >>> from pullback.distributions import ExpTransform, Normal, TransformedDistribution
    >>> TransformedDistribution(Normal(0.0, 1.0), ExpTransform()).cdf(1.0)
    tensor(0.5)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        base = base_distribution
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if base.support.is_discrete:
            raise TypeError(f"{self._name}: needs a continuous distribution, got {base}")
        shapes = [base.batch_shape + base.event_shape, *(each.shape for each in self.transforms)]
        whole = common_shape(self._name, shapes)
        batch = whole[: len(whole) - len(base.event_shape)]
        super().__init__(base.expand(batch), batch, base.event_shape, validate_args)

    @property
    def support(self) -> Constraint:
        def check(y: Tensor) -> Tensor:
            holds, axes = y == y, tuple(range(-len(self.event_shape), 0))
            for transform in reversed(self.transforms):
                holds, y = holds & transform.codomain.check(y), transform.inv(y)
            return holds.all(axes) & self.base_dist.support.check(y)

        return Constraint("one that the transforms can give", check, len(self.event_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        stretch = pb.zeros_like(x)
        for transform in reversed(self.transforms):
            y, x = x, transform.inv(x)
            stretch = stretch + transform.log_abs_det_jacobian(x, y)
        return self.base_dist._log_prob(x) - sum_last(stretch, len(self.event_shape))

    def _mirrored(self, share: Tensor) -> Tensor:
        rises = pb.ones_like(share)
        for transform in self.transforms:
            rises = rises * transform.sign
        return pb.where(rises > 0, share, 1 - share)

    def _cdf(self, x: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            codomain = transform.codomain
            x = transform.inv(pb.clip(x, codomain.lower_bound, codomain.upper_bound))
        return self._mirrored(self.base_dist.cdf(x))

    def _icdf(self, share: Tensor) -> Tensor:
        x = self.base_dist.icdf(self._mirrored(share))
        for transform in self.transforms:
            x = transform(x)
        return x

    def _draw(self, source: Source) -> Tensor:
        x = cast(self.base_dist._draw(source), self.dtype)
        for transform in self.transforms:
            x = transform(x)
            if transform.codomain is constraints.positive:
                x = kept_positive(x, x.dtype)
        return x


class MixtureSameFamily(_Compound):
    """Picks among the distributions along the last batch axis of `component_distribution`.

    >>> from pullback.distributions import Categorical, MixtureSameFamily, Normal
    >>> MixtureSameFamily(Categorical([0.5, 0.5]), Normal([0.0, 4.0], 1.0)).mean
    tensor(2.)
    """

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, parts = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical):
            raise TypeError(f"{self._name}: the mixture must be a Categorical, got {mixture}")
        if parts.batch_shape[-1:] != (mixture.categories,):
            raise ValueError(
                f"{self._name}: the components' batch must end in {mixture.categories}, the number "
                f"of categories, got {parts.batch_shape}"
            )
        batch = common_shape(self._name, [mixture.batch_shape, parts.batch_shape[:-1]])
        parts = parts.expand((*batch, mixture.categories))
        super().__init__(parts, batch, parts.event_shape, validate_args)
        self.mixture_distribution, self.has_rsample = mixture, False
        self._axis = -1 - len(self.event_shape)

    @property
    def component_distribution(self) -> Distribution:
        """The distributions that it picks among."""
        return self.base_dist

    def _beside_each(self, x: Tensor) -> Tensor:
        return pb.expand_dims(x, axis=self._axis)

    def _averaged(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(*probs.shape, *[1] * len(self.event_shape)) * values).sum(self._axis)

    @property
    def support(self) -> Constraint:
        each = self.base_dist.support
        return Constraint(
            f"{each.description}, for some component",
            lambda x: pb.any(each.check(self._beside_each(x)), axis=-1),
            each.event_dim,
            is_discrete=each.is_discrete,
        )

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.base_dist.mean)

    @property
    def variance(self) -> Tensor:
        gaps = self.base_dist.mean - self._beside_each(self.mean)
        return self._averaged(self.base_dist.variance + gaps**2)

    def _log_prob(self, x: Tensor) -> Tensor:
        each = self.base_dist.log_prob(self._beside_each(x))
        return pb.logsumexp(each + self.mixture_distribution.logits, axis=-1)

    def _cdf(self, x: Tensor) -> Tensor:
        return self._averaged(self.base_dist.cdf(self._beside_each(x)))

    def _draw(self, source: Source) -> Tensor:
        mixture, event = self.mixture_distribution, self.event_shape
        outer = source.shape[: len(source.shape) - len(event)]
        picks = pb.random.categorical(mixture.logits, outer, generator=source.generator)
        draws = self.base_dist._draw(source._replace(shape=(*outer, mixture.categories, *event)))
        picks = picks.reshape(*outer, *[1] * (1 + len(event)))
        return pb.take_along_axis(draws, picks, axis=self._axis).reshape(source.shape)
