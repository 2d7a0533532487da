"""Each distribution of numbers, with parameters on both sides of every seam, and SciPy's own."""

import numpy as np
from scipy import stats

import pullback as pb

LOC, SCALE, SHAPE = [-1, 0, 0.5, 3], [0.3, 1, 2, 5], [0.2, 1, 4.5, 300]
CHANCE = [0.02, 0.3, 0.6, 0.97]

CONTINUOUS = {
    "Normal": ((LOC, SCALE), stats.norm),
    "Laplace": ((LOC, SCALE), stats.laplace),
    "Cauchy": ((LOC, SCALE), stats.cauchy),
    "Gumbel": ((LOC, SCALE), stats.gumbel_r),
    "StudentT": (([0.7, 1.5, 4, 200], LOC, SCALE), stats.t),
    "Uniform": ((LOC, [0, 1, 4, 9]), lambda low, high: stats.uniform(low, high - low)),
    "Exponential": ((SCALE,), lambda rate: stats.expon(scale=1 / rate)),
    "LogNormal": ((LOC, SCALE), lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc))),
    "HalfNormal": ((SCALE,), lambda scale: stats.halfnorm(scale=scale)),
    "HalfCauchy": ((SCALE,), lambda scale: stats.halfcauchy(scale=scale)),
    "Weibull": ((SCALE, [0.5, 1, 2, 9]), lambda scale, k: stats.weibull_min(k, scale=scale)),
    "Pareto": ((SCALE, [0.5, 1.5, 3, 9]), lambda scale, alpha: stats.pareto(alpha, scale=scale)),
    "Gamma": ((SHAPE, SCALE), lambda a, rate: stats.gamma(a, scale=1 / rate)),
    "Chi2": ((SHAPE,), stats.chi2),
    "InverseGamma": ((SHAPE, SCALE), lambda a, rate: stats.invgamma(a, scale=rate)),
    "Beta": ((SHAPE, [0.6, 3, 1, 150]), stats.beta),
    "VonMises": (([0, 0, 0, 0], [1e-9, 0.5, 4, 45]), lambda loc, kappa: stats.vonmises(kappa, loc)),
}

DISCRETE = {
    "Bernoulli": ((CHANCE,), stats.bernoulli),
    "Geometric": ((CHANCE,), lambda p: stats.geom(p, loc=-1)),
    "Binomial": (([30, 34, 10_000, 500], CHANCE), stats.binom),
    "NegativeBinomial": (([40, 0.5, 12, 3], CHANCE), lambda n, p: stats.nbinom(n, 1 - p)),
    "Poisson": (([0.1, 9.9, 10, 1500],), stats.poisson),
}

CASES = CONTINUOUS | DISCRETE


def case(name):
    """Our class, its parameters as float64 arrays, and SciPy's distribution."""
    parameters, reference = CASES[name]
    arrays = [np.array(each, float) for each in parameters]
    return getattr(pb.distributions, name), arrays, reference(*arrays)
