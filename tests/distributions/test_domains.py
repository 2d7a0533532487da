"""Parameters and values outside their domains."""

import pytest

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
