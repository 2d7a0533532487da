"""Densities, moments and divergences against SciPy, and their gradients against PyTorch."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats

import pullback as pb
from pullback import distributions as D
from pullback.core.calls import use_kernels
from pullback.distributions.divergences import _RULES
from tests.distributions.cases import CASES, CONTINUOUS, DISCRETE, case

SHARES = np.array([0.001, 0.2, 0.5, 0.7, 0.99])[:, None]
WITHOUT_INVERSE = {"StudentT", "Gamma", "Chi2", "InverseGamma", "Beta", "VonMises", *DISCRETE}


@pytest.fixture(autouse=True)
def _on_twins():
    with use_kernels("twin"):
        yield


@pytest.mark.parametrize("name", CASES)
def test_against_scipy(name):
    kind, parameters, theirs = case(name)
    ours, x = kind(*parameters), theirs.ppf(SHARES)
    density = theirs.logpdf if name in CONTINUOUS else theirs.logpmf
    assert_allclose(ours.log_prob(x), density(x), rtol=1e-10, atol=1e-12)
    if name != "NegativeBinomial":
        assert_allclose(ours.entropy(), theirs.entropy(), rtol=1e-8)
    if name == "VonMises":
        assert_allclose(ours.variance[2], 1 - stats.vonmises(4).expect(np.cos))
        return
    wider = np.vstack([x, x + 0.25, x - 1e3, x + 1e9])[::4]
    with np.errstate(over="ignore"):
        assert_allclose(ours.cdf(wider), theirs.cdf(wider), rtol=1e-9, atol=1e-15)
    for moment, expected in zip((ours.mean, ours.variance), theirs.stats(), strict=True):
        exists = np.isfinite(expected)
        assert_allclose(np.where(exists, moment, 0), np.where(exists, expected, 0), rtol=1e-11)
        assert not np.isfinite(moment.numpy()[~exists]).any()
    if name not in WITHOUT_INVERSE:
        assert_allclose(ours.icdf(SHARES), x, rtol=1e-11, atol=1e-14)


def compare_with_torch(build, parameters, x, rtol=1e-7):
    """`build(module, *parameters)` makes the same distribution in either library."""
    leaves = [torch.tensor(each, requires_grad=True) for each in parameters]
    theirs = build(torch.distributions, *leaves)
    ours, expected = build(D, *map(pb.tensor, parameters)), theirs.log_prob(torch.tensor(x))
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert_allclose(ours.log_prob(x), expected.detach(), rtol=rtol, atol=1e-14)
    slopes = pb.grad(lambda each: build(D, *each).log_prob(x).sum())(list(parameters))
    for slope, other in zip(slopes, torch.autograd.grad(expected.sum(), leaves), strict=True):
        assert_allclose(slope, other, rtol=rtol, atol=1e-8)
    return ours, theirs


@pytest.mark.parametrize("name", CASES)
def test_gradients_and_modes_against_torch(name):
    _, parameters, reference = case(name)
    ours, theirs = compare_with_torch(
        lambda module, *each: getattr(module, name)(*each),
        parameters,
        reference.ppf(SHARES[[0, 1, 3]]),
        rtol=1e-4 if name == "VonMises" else 1e-7,  # PyTorch's Bessel function is a short fit.
    )
    has_peak = slice(1 if name in ("Beta", "Weibull") else 0, None)
    assert_allclose(ours.mode[has_peak], theirs.mode.detach()[has_peak])


RNG = np.random.default_rng(0)
WEIGHTS, SQUARE = RNG.uniform(0.2, 3, (2, 3)), RNG.normal(size=(2, 3, 3)) + 2 * np.eye(3)
VECTORS = RNG.normal(size=(4, 1, 3))


def squashed(module, loc):
    steps = [module.TanhTransform(), module.AffineTransform(1.0, -2.0), module.ExpTransform()]
    return module.TransformedDistribution(module.Normal(loc, 0.5), steps)


OTHERS = {
    "Categorical": (lambda m, w: m.Categorical(w), [WEIGHTS], np.array([[0], [2], [1]])),
    "logits": (lambda m, w: m.Categorical(logits=w), [WEIGHTS], np.array(1)),
    "Bernoulli": (lambda m, w: m.Bernoulli(logits=9 * w - 12), [WEIGHTS], np.array([0.0, 1, 1])),
    "OneHot": (lambda m, w: m.OneHotCategorical(w), [WEIGHTS], np.eye(3)[:, None]),
    "Multinomial": (lambda m, w: m.Multinomial(7, w), [WEIGHTS], np.array([3.0, 0, 4])),
    "Dirichlet": (lambda m, w: m.Dirichlet(w), [WEIGHTS], np.array([0.2, 0.3, 0.5])),
    "covariance": (lambda m, w, a: m.MultivariateNormal(w, a @ a.mT), [WEIGHTS, SQUARE], VECTORS),
    "precision": (
        lambda m, w, a: m.MultivariateNormal(w, precision_matrix=a @ a.mT),
        [WEIGHTS, SQUARE[0]],
        VECTORS,
    ),
    "Independent": (lambda m, w: m.Independent(m.Laplace(w, w), 1), [WEIGHTS], VECTORS),
    "Mixture": (
        lambda m, w: m.MixtureSameFamily(m.Categorical(w), m.Normal(w, w)),
        [WEIGHTS],
        VECTORS[..., 0],
    ),
    "Transformed": (squashed, [WEIGHTS - 1], np.array([0.5, 1, 9])),
}


@pytest.mark.parametrize("name", OTHERS)
def test_vectors_and_compounds_against_torch(name):
    ours, theirs = compare_with_torch(*OTHERS[name])
    x = OTHERS[name][2]
    for read in (
        lambda d, x: d.mean,
        lambda d, x: d.variance,
        lambda d, x: d.entropy(),
        lambda d, x: d.cdf(x),
        lambda d, x: d.expand((5, *d.batch_shape)).log_prob(x[0] if x.ndim > 1 else x),
    ):
        expected = None
        with suppress(NotImplementedError):
            expected = read(theirs, torch.tensor(x)).detach()
        if expected is not None:
            assert_allclose(read(ours, x), expected, rtol=1e-5)


def test_extreme_logits_keep_their_digits():
    """PyTorch takes the chance of a failure as `1 - probs`, so it is no reference here."""
    logits = np.array([-60.0, -35, 35, 60])
    trial, rare = D.Bernoulli(logits=logits), np.exp(-abs(logits))
    assert_allclose(trial.variance, rare, rtol=1e-12)
    assert_allclose(trial.entropy(), rare * (1 + abs(logits)), rtol=1e-12)
    assert_allclose(trial.log_prob(logits > 0), -rare, rtol=1e-12)


def test_the_entropy_of_many_draws():
    ours = D.Multinomial(20_000, np.array([0.3, 0.7]))
    assert_allclose(ours.entropy(), stats.binom(20_000, 0.3).entropy(), rtol=1e-8)


def test_large_counts_keep_their_digits_in_float32():
    assert_allclose(D.Poisson(1e7).log_prob(1e7), -0.5 * np.log(2 * np.pi * 1e7), rtol=1e-6)
    assert_allclose(D.Binomial(1e7, 0.5).log_prob(5e6), -0.5 * np.log(np.pi * 5e6), rtol=1e-6)


def test_the_t_distribution_has_a_slope_at_its_centre():
    x = np.array([0, 1e-5, 0.5, -30])
    assert_allclose(pb.grad(lambda x: D.StudentT(3).cdf(x).sum())(x), stats.t(3).pdf(x), 1e-6)


def member(kind, at):
    parameters, reference = CASES[kind.__name__]
    values = [np.float64(each[at]) for each in parameters]
    values[0] = np.float64(34) if kind is D.Binomial else values[0]
    return kind(*values), reference(*values)


PAIRS = [pair for pair in _RULES if all(kind.__name__ in CASES for kind in pair)]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: "-".join(kind.__name__ for kind in pair))
def test_divergences_against_their_integrals(pair):
    (p, first), (q, second) = member(pair[0], 2), member(pair[1], 1)
    if pair[0].__name__ in DISCRETE:
        k = np.arange(min(first.support()[1], 200) + 1)
        expected = (first.pmf(k) * (first.logpmf(k) - second.logpmf(k))).sum()
    elif first.support()[0] < second.support()[0] or first.support()[1] > second.support()[1]:
        expected = np.inf
    else:
        cuts = first.ppf([1e-15, 1e-3, 0.5, 1 - 1e-3, 1 - 1e-15])
        cuts = np.sort([*cuts, np.clip(second.median(), cuts[0], cuts[-1])])
        gap = lambda x: first.pdf(x) * (first.logpdf(x) - second.logpdf(x))  # noqa: E731
        expected = integrate.tanhsinh(gap, cuts[:-1], cuts[1:], rtol=1e-9).integral.sum()
    assert_allclose(D.kl_divergence(p, q), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["Categorical", "OneHot", "Dirichlet", "covariance", "Independent"]
)
def test_divergences_of_vectors_against_torch(name):
    build, parameters, _ = OTHERS[name]
    others = [each[0] + 0.5 for each in parameters]
    theirs = (build(torch.distributions, *map(torch.tensor, x)) for x in (parameters, others))
    ours = (build(D, *map(pb.tensor, x)) for x in (parameters, others))
    assert_allclose(D.kl_divergence(*ours), torch.distributions.kl_divergence(*theirs), rtol=1e-10)


def test_outcomes_that_never_happen_count_for_nothing():
    certain, fair = D.Categorical([1.0, 0.0]), D.Categorical([0.5, 0.5])
    assert certain.entropy() == D.Bernoulli(1.0).entropy() == D.Poisson(0.0).entropy() == 0
    assert_allclose(D.kl_divergence(certain, fair), np.log(2), rtol=1e-6)
    assert D.kl_divergence(fair, certain) == pb.inf
    assert D.Binomial(5, [0.0, 1.0]).log_prob([0, 5]).tolist() == pytest.approx([0, 0], abs=1e-12)
    masked = pb.grad(lambda x: D.Categorical(logits=x).entropy())(pb.tensor([0, 0, -pb.inf]))
    assert_allclose(masked, 0, atol=1e-7)


def test_a_trial_is_smooth_at_even_odds():
    def chance(logit):
        return D.Bernoulli(logits=logit).log_prob(1) + D.Geometric(logits=logit).log_prob(0)

    assert (pb.grad(chance)(0.0), pb.grad(pb.grad(chance))(0.0)) == (1, -0.5)


@pytest.mark.parametrize("name", ["Bernoulli", "Binomial", "Categorical", "OneHotCategorical"])
def test_enumerated_supports_and_constraints_are_those_of_pytorch(name, rng):
    probs, counts = rng.random((2, 3)), [4] if name == "Binomial" else []
    ours = getattr(D, name)(*counts, probs)
    theirs = getattr(torch.distributions, name)(*counts, torch.tensor(probs))
    assert ours.has_enumerate_support
    assert ours.arg_constraints.keys() == theirs.arg_constraints.keys()
    assert ours.arg_constraints["probs"].check(ours.probs).all()
    for expand in (True, False):
        assert ours.enumerate_support(expand).tolist() == theirs.enumerate_support(expand).tolist()

    @pb.compile
    def total_mass(probs):
        each = getattr(D, name)(*counts, probs)
        return pb.exp(each.log_prob(each.enumerate_support())).sum(0)

    assert_allclose(total_mass(probs), 1)


def test_supports_that_cannot_be_enumerated():
    for each in (D.Poisson(1.0), D.Binomial([2, 3], 0.5)):
        with pytest.raises(NotImplementedError, match="cannot enumerate"):
            each.enumerate_support()
