"""Parameters and values outside their domains."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pullback as pb
from pullback import distributions as D
from tests.distributions.cases import CASES, case


@pytest.mark.parametrize("name", CASES)
def test_every_parameter_is_checked(name):
    kind, parameters, _ = case(name)
    for at, parameter in enumerate(kind(*parameters).given):
        with pytest.raises(ValueError, match=f"^{name}: {parameter} must be"):
            kind(*parameters[:at], pb.nan, *parameters[at + 1 :])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: D.Normal(0.0, x).log_prob(1.0), "Normal: scale must be positive"),
        (lambda x: D.Gamma(x, 1.0).sample(), "Gamma: concentration must be positive"),
        (lambda x: D.Exponential(1.0).log_prob(x), "Exponential: the value must be at least 0"),
        (lambda x: D.Uniform(0.0, x).mean, "Uniform: high must be above low"),
        (lambda x: D.Normal(0.0, 1.0).icdf(x), "icdf's value must be from 0 to 1"),
        (lambda x: D.Categorical([1.0, 1.0]).log_prob(x), "a whole number from 0 to 1"),
    ],
)
def test_the_cause_is_named_compiled_too(function, message):
    for run in (function, pb.compile(function)):
        assert pb.tensor(run(pb.tensor(1.0))).shape == ()
        with pytest.raises(ValueError, match=message):
            run(pb.tensor(-1.0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: D.Bernoulli(), "exactly one of probs, logits"),
        (lambda: D.Normal(pb.zeros(2), pb.ones(3)), "Normal: shapes must broadcast"),
        (lambda: D.Dirichlet(1.0), "must be a vector"),
        (lambda: D.Dirichlet([1.0, 1.0]).log_prob([0.5, 0.6]), "a sum of 1"),
        (lambda: D.Dirichlet([1.0, 1.0]).log_prob([1.0]), r"must end in \(2,\)"),
        (lambda: D.MultivariateNormal(pb.zeros(2), [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: D.MultivariateNormal(pb.zeros(2), -pb.eye(2)).sample(), "positive definite"),
        (lambda: D.MultivariateNormal(pb.zeros(2), pb.eye(3)), "to fit loc"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_without_checks_an_impossible_value_has_no_density():
    found = D.Exponential(1.0, validate_args=False).log_prob([-1.0, 2.0, pb.nan])
    assert str(found.tolist()) == "[-inf, -2.0, nan]"


def test_without_checks_a_bad_parameter_ends_every_loop():
    bad = pb.tensor([pb.nan, -1, pb.inf, 0])
    for draws in (
        D.Gamma(bad, 1.0, validate_args=False).sample(),
        D.Poisson(bad, validate_args=False).sample(),
        D.Binomial(50, bad, validate_args=False).sample(),
        D.VonMises(0.0, bad, validate_args=False).sample(),
    ):
        assert pb.isnan(draws[0])


def test_a_distribution_follows_the_parameters_that_it_was_given():
    scale = pb.nn.Parameter(pb.ones(()))
    normal = D.Normal(pb.zeros(2), scale)
    spread = pb.compile(lambda: normal.stddev)
    assert spread().tolist() == [1, 1]
    with pb.no_grad():
        scale.set(3.0)
    assert spread().tolist() == normal.stddev.tolist() == [3, 3]


def test_without_checks_a_fraction_goes_into_the_formula():
    logits, shades = np.array([-2.0, 0, 3]), np.array([0.25, 0.5, 1])
    pixels = D.Independent(D.Bernoulli(logits=logits, validate_args=False), 1)
    assert_allclose(pixels.log_prob(shades), (shades * logits - np.log1p(np.exp(logits))).sum())
    assert pixels.log_prob(2 * shades) == -pb.inf
    assert D.Categorical([1.0, 1.0], validate_args=False).log_prob(0.5) == -pb.inf


def test_python_numbers_take_the_precision_of_the_value():
    x, ours, theirs = np.array([0.2, 0.7]), D.Normal(0.1, 0.3), stats.norm(0.1, 0.3)
    assert_allclose(ours.log_prob(x), theirs.logpdf(x), rtol=1e-14)
    assert_allclose(ours.cdf(x), theirs.cdf(x), rtol=1e-14)
    assert_allclose(ours.icdf(x), theirs.ppf(x), rtol=1e-14)
    assert_allclose(D.Independent(ours.expand(2), 1).log_prob(x), theirs.logpdf(x).sum(), 1e-14)
    assert ours.log_prob(0.2).dtype == ours.sample().dtype == pb.float32
    with pytest.raises(ValueError, match="Normal: scale must be positive"):
        pb.compile(lambda x: D.Normal(0.0, -1.0).log_prob(x))(x)
