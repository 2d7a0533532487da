"""Probability distributions, under PyTorch's names. Their methods compile, batch and derive."""

from pullback.distributions import constraints
from pullback.distributions.base import Distribution
from pullback.distributions.choices import Categorical, Multinomial, OneHotCategorical
from pullback.distributions.circular import VonMises
from pullback.distributions.compound import Independent, MixtureSameFamily, TransformedDistribution
from pullback.distributions.counts import Binomial, NegativeBinomial, Poisson
from pullback.distributions.divergences import kl_divergence, register_kl
from pullback.distributions.gamma import Beta, Chi2, Dirichlet, Gamma, InverseGamma
from pullback.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from pullback.distributions.multivariate_normal import MultivariateNormal
from pullback.distributions.positive import (
    Exponential,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    Pareto,
    Weibull,
)
from pullback.distributions.transforms import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
)
from pullback.distributions.trials import Bernoulli, Geometric

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "Pareto",
    "Poisson",
    "SigmoidTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "constraints",
    "kl_divergence",
    "register_kl",
]
