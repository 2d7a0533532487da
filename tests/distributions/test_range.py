"""Ordinary answers whose plain formulas overflow, underflow or cancel on the way."""

from math import e, exp, log, pi

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pullback as pb
from pullback import distributions as D
from pullback.core.calls import use_kernels
from tests.distributions.cases import CASES, case

SCALES = [(pb.float16, 2.0**13), (pb.float32, 2.0**90)]
"""Their squares overflow, and those of their reciprocals underflow."""

SCALED = {
    "Normal": (lambda scale: D.Normal(0, scale), stats.norm()),
    "Laplace": (lambda scale: D.Laplace(0, scale), stats.laplace()),
    "StudentT": (lambda scale: D.StudentT(5, 0, scale), stats.t(5)),
    "Uniform": (lambda scale: D.Uniform(0, scale), stats.uniform()),
    "Gamma": (lambda scale: D.Gamma(2, 1 / scale), stats.gamma(2)),
    "Weibull": (lambda scale: D.Weibull(scale, 2), stats.weibull_min(2)),
    "Pareto": (lambda scale: D.Pareto(scale, 3), stats.pareto(3)),
    "Independent": (lambda scale: D.Independent(D.HalfNormal(scale), 1), stats.halfnorm()),
}


@pytest.fixture(autouse=True)
def _on_twins():
    with use_kernels("twin"):
        yield


def assert_rounded(found, expected, dtype):
    assert found.dtype is dtype
    assert_allclose(found.numpy().astype(float), expected, rtol=4 * pb.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
@pytest.mark.parametrize("name", SCALED)
def test_a_spread_whose_square_leaves_the_range(name, dtype, scale):
    build, standard = SCALED[name]
    scales = np.array([scale, 1 / scale])
    assert_rounded(build(pb.tensor(scales, dtype)).stddev, standard.std() * scales, dtype)


@pytest.mark.parametrize("name", CASES)
def test_moments_keep_half_precision(name):
    kind, parameters, _ = case(name)
    narrow = kind(*(pb.tensor(each[-1], pb.float16) for each in parameters))
    moments = narrow.mean, narrow.variance, narrow.stddev, narrow.mode
    assert {each.dtype for each in moments} == {pb.float16}


def test_a_compiled_spread_has_a_gradient():
    with use_kernels("auto"):
        slope = pb.compile(pb.grad(lambda scale: D.Laplace(0, scale).stddev))(pb.tensor(1e-30))
    assert_rounded(slope, 2**0.5, pb.float32)


def test_a_subclass_with_its_own_parameters_keeps_its_precision():
    class Own(D.Distribution):
        variance = pb.tensor(2.0, pb.float64)

    assert_rounded(Own().stddev, 2**0.5, pb.float64)


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_divergences_at_far_scales(dtype, scale):
    scales, one = pb.tensor([scale, 1 / scale], dtype), pb.ones((), dtype)
    for p, q, expected in [
        (D.Normal(0, scales[1]), D.Normal(0, one), log(scale) - 0.5),
        (D.HalfNormal(scales[1]), D.HalfNormal(one), log(scale) - 0.5),
        (D.Cauchy(0, scales), D.Cauchy(0, 2 * scales), log(9 / 8)),
    ]:
        assert_rounded(D.kl_divergence(p, q), expected, dtype)
    found = D.kl_divergence(D.Laplace(0, scales), D.Normal(0, scales))
    assert_allclose(found, log(pi / 2) / 2, atol=4 * log(scale) * pb.finfo(dtype).eps)


def test_moments_with_a_step_that_overflows():
    assert_rounded(D.LogNormal(-100.0, 10.0).variance, 1, pb.float32)
    df = pb.tensor(1000, pb.float16)
    assert_rounded(D.StudentT(df, 0, 10).variance, stats.t(1000, scale=10).var(), pb.float16)


def test_a_value_far_from_the_scale():
    for ours, theirs, x in [
        (D.Weibull(2.0**80, 1 / 64), stats.weibull_min(1 / 64, scale=2.0**80), 2.0**-80),
        (D.Pareto(2.0**-80, 1 / 64), stats.pareto(1 / 64, scale=2.0**-80), 2.0**80),
    ]:
        assert_rounded(ours.log_prob(x), theirs.logpdf(x), pb.float32)
        assert_rounded(ours.cdf(x), theirs.cdf(x), pb.float32)


def test_the_wait_for_a_success_whose_chance_underflows():
    """It is nearly an exponential wait, whose rate is that chance."""
    p, q = D.Geometric(logits=-120.0), D.Geometric(logits=-121.0)
    assert_rounded(p.entropy(), 121, pb.float32)
    assert_rounded(D.kl_divergence(p, q), exp(-1), pb.float32)


def test_entropies_of_large_shapes_are_those_of_a_normal():
    a = np.array([1e14, 1e20])
    assert_allclose(D.Gamma(a, 1).entropy(), np.log(2 * pi * e * a) / 2, rtol=1e-12)
    assert_allclose(D.InverseGamma(a, 1).entropy(), np.log(2 * pi * e / a**3) / 2, rtol=1e-12)
    assert_allclose(D.Beta(a, a).entropy(), np.log(2 * pi * e / (8 * a)) / 2, rtol=1e-12)
    assert_allclose(D.StudentT(a).entropy(), log(2 * pi * e) / 2, rtol=1e-12)


def test_entropies_where_their_series_begin():
    a = np.array([999.0, 1000.0])
    assert_allclose(D.Gamma(a, 1).entropy(), stats.gamma(a).entropy(), rtol=1e-12)
    assert_allclose(D.StudentT(a).entropy(), stats.t(a).entropy(), rtol=1e-12)


@pytest.mark.parametrize("dtype", [pb.float16, pb.bfloat16, pb.float32])
@pytest.mark.parametrize(
    "build",
    [
        lambda one: D.Weibull(one, 0.02),
        lambda one: D.LogNormal(0, 60 * one),
        lambda one: D.TransformedDistribution(D.Normal(0, 60 * one), D.ExpTransform()),
        lambda one: D.TransformedDistribution(D.Normal(0, 60 * one), D.SoftplusTransform()),
    ],
    ids=["Weibull", "LogNormal", "exp", "softplus"],
)
def test_draws_that_would_round_to_0_or_infinity_stay_in_the_support(build, dtype):
    wide = build(pb.ones((), dtype))
    assert pb.isfinite(wide.log_prob(wide.sample(500, generator=pb.random.Generator(0)))).all()


def test_small_draws_in_float16_keep_their_size():
    with use_kernels("auto"):
        flat = D.Dirichlet(pb.ones(30_000, pb.float16))
        shares = flat.sample(generator=pb.random.Generator(0))
    assert_allclose(shares.numpy().sum(dtype=float), 1, rtol=1e-3)
