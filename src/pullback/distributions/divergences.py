"""Kullback-Leibler divergences that have a closed form."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.distributions.base import Distribution, precisely, weighted, with_double_parameters
from pullback.distributions.choices import Categorical, Choices, OneHotCategorical
from pullback.distributions.compound import Independent, TransformedDistribution, sum_last
from pullback.distributions.counts import Binomial, Poisson
from pullback.distributions.gamma import Beta, Dirichlet, Gamma, InverseGamma
from pullback.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from pullback.distributions.multivariate_normal import (
    MultivariateNormal,
    log_volume,
    squared_distance,
)
from pullback.distributions.positive import Exponential, HalfNormal, LogNormal, Pareto
from pullback.distributions.trials import Bernoulli, Geometric, Trials
from pullback.ops.operands import common_shape
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.checks import checked
from pullback.special import digamma, gammaln

Rule = Callable[[Any, Any], Tensor]

_RULES: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator that gives `kl_divergence` its rule for two classes, and for their subclasses.

    >>> from pullback.distributions import Normal, kl_divergence, register_kl
    >>> class Unit(Normal): ...
    >>> @register_kl(Unit, Unit)
    ... def between_units(p, q):
    ...     return (p.loc - q.loc) ** 2 / 2
    >>> kl_divergence(Unit(0.0, 1.0), Unit(2.0, 1.0))
    tensor(2.)
    """

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob(x) - q.log_prob(x)`, for each member of their batch.

    >>> from pullback.distributions import Normal, kl_divergence
    >>> kl_divergence(Normal(0.0, 1.0), Normal(1.0, 1.0))
    tensor(0.5)
    """
    pairs = ((first, second) for first in type(p).__mro__ for second in type(q).__mro__)
    rule = next((_RULES[pair] for pair in pairs if pair in _RULES), None)
    if rule is None:
        raise _no_rule(p, q)
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events differ, {p.event_shape} and {q.event_shape}")
    shape = common_shape("kl_divergence", [p.batch_shape, q.batch_shape])
    return expanded(rule(p, q), shape)


def _no_rule(p: object, q: object) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: has no rule from {type(p).__name__} to this {type(q).__name__}. "
        "Add one with register_kl, or average the gap between their log_prob over draws"
    )


def _excess(ratio: Tensor) -> Tensor:
    return ratio - 1 - pb.log(ratio)


def _between_scales(ratio: Tensor) -> Tensor:
    """For normals with one mean. The square of the `ratio` of their scales may underflow."""
    return (ratio**2 - 1) / 2 - pb.log(ratio)


def _share(log_p: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's term. It is infinite if only `q` rules it out, however unlikely it is."""
    is_ruled_out = (log_q == -inf) & (log_p > -inf)
    return pb.where(is_ruled_out, inf, weighted(pb.exp(log_p), log_p - log_q))


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normals(p: Normal, q: Normal) -> Tensor:
    return _between_scales(p.scale / q.scale) + ((p.loc - q.loc) / q.scale) ** 2 / 2


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _between_scales(p.scale / q.scale)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    own, other = p.factor(), q.factor()
    trace = (pb.linalg.solve_triangular(other, own, upper=False) ** 2).sum((-2, -1))
    squares = trace + squared_distance(other, p.loc - q.loc) - p.event_shape[0]
    return squares / 2 + log_volume(other) - log_volume(own)


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * pb.exp(-gap / p.scale) + gap / q.scale - pb.log(ratio) - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    def divergence(p: Cauchy, q: Cauchy) -> Tensor:
        return pb.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))

    return with_double_parameters(divergence, p, q)


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    tail = pb.exp(gammaln(1 + ratio) - gap)
    return gap + tail - pb.log(ratio) + np.euler_gamma * (ratio - 1) - 1


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return pb.where((q.low > p.low) | (q.high < p.high), inf, q.entropy() - p.entropy())


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> Tensor:
    inside = q.alpha * pb.log(p.scale / q.scale) + _excess(q.alpha / p.alpha)
    return pb.where(p.scale < q.scale, inf, inside)


def _between_gammas(a: Tensor, b: Tensor, ratio: Tensor) -> Tensor:
    """`a` and `b` are the concentrations, and `ratio` is the second rate over the first."""
    return (a - b) * digamma(a) + gammaln(b) - gammaln(a) + a * (ratio - 1) - b * pb.log(ratio)


@register_kl(Gamma, Gamma)
@register_kl(InverseGamma, InverseGamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    return precisely(_between_gammas, p.concentration, q.concentration, q.rate / p.rate)


@register_kl(Exponential, Gamma)
def _exponential_to_gamma(p: Exponential, q: Gamma) -> Tensor:
    return _gammas(Gamma(1, p.rate, validate_args=False), q)


@register_kl(Beta, Beta)
@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    def divergence(a: Tensor, b: Tensor) -> Tensor:
        parts = _between_gammas(a, b, pb.ones_like(a)).sum(-1)
        return parts - _between_gammas(a.sum(-1), b.sum(-1), pb.ones_like(parts))

    return precisely(divergence, p.concentration, q.concentration)


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: Trials, q: Trials) -> Tensor:
    successes, failures = map(_share, p.log_chances(), q.log_chances())
    return successes + failures


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return with_double_parameters(lambda p, q: _one_trial(p, q) / p.probs, p, q)


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    message = "kl_divergence: two Binomials must have the same total_count"
    count = checked(p.total_count, p.total_count == q.total_count, message)
    return weighted(count, _one_trial(p, q))


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return precisely(lambda a, b: weighted(a, pb.log(a / b)) - (a - b), p.rate, q.rate)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Choices, q: Choices) -> Tensor:
    if p.categories != q.categories:
        raise ValueError(f"kl_divergence: got {p.categories} and {q.categories} categories")
    return _share(p.logits, q.logits).sum(-1)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_rule(p, q)
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms:
        raise _no_rule(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


def _to_normal(p: Distribution, q: Normal) -> Tensor:
    """The normal density is a function of the first two moments."""
    return (p.stddev / q.scale) ** 2 / 2 - q.log_prob(p.mean) - p.entropy()


def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    inside = q.rate * p.mean - pb.log(q.rate) - p.entropy()
    return pb.where(pb.zeros_like(inside) > p.support.lower_bound, inf, inside)


_kind: type[Distribution]
for _kind in (Beta, Exponential, Gamma, Gumbel, HalfNormal, Laplace, Uniform):
    register_kl(_kind, Normal)(_to_normal)
for _kind in (Beta, Exponential, Gamma, HalfNormal, LogNormal, Normal, Pareto, Uniform):
    register_kl(_kind, Exponential)(_to_exponential)
