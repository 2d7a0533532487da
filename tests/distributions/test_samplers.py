"""Draws follow their distributions, and their gradients keep each draw's quantile."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pullback as pb
from pullback import distributions as D
from pullback.core.calls import use_kernels
from tests.distributions.cases import CASES, CONTINUOUS, case

COUNT = int(os.environ.get("PULLBACK_DRAWS", "4000"))
LEAST_P_VALUE = 1e-4


def assert_uniform(shares):
    assert stats.kstest(shares, "uniform", axis=0).pvalue.min() > LEAST_P_VALUE


def assert_follows(draws, reference):
    """A count's quantile is spread at random over its own step, which makes it uniform too."""
    draws = np.asarray(draws, float)
    shares = reference.cdf(draws)
    if hasattr(reference.dist, "pmf"):
        shares -= reference.pmf(draws) * np.random.default_rng(0).uniform(size=draws.shape)
    assert_uniform(shares)


@pytest.fixture(autouse=True)
def _seeded():
    pb.seed(0)
    with use_kernels("twin"):
        yield


@pytest.mark.parametrize("name", CASES)
def test_goodness_of_fit(name):
    kind, parameters, reference = case(name)
    assert_follows(kind(*parameters).sample(COUNT), reference)


def test_draws_of_vectors():
    weights = np.array([0.5, 0, 2, 1.5])
    probs, kept = weights / weights.sum(), weights > 0
    for counts in (
        np.bincount(D.Categorical(weights).sample(COUNT)),
        D.OneHotCategorical(weights).sample(COUNT).sum(0).numpy(),
    ):
        assert stats.chisquare(counts[kept], COUNT * probs[kept]).pvalue > LEAST_P_VALUE
    counts = D.Multinomial(50, weights).sample(COUNT)
    assert (counts.sum(-1) == 50).all()
    assert_follows(counts, stats.binom(50, probs))
    a = weights[kept]
    assert_follows(D.Dirichlet(a).sample(COUNT), stats.beta(a, a.sum() - a))
    covariance = np.array([[2, -1], [-1, 3.0]])
    draws = D.MultivariateNormal(np.ones(2), covariance).sample(COUNT).numpy() - 1
    assert_follows((draws * np.linalg.solve(covariance, draws.T).T).sum(-1), stats.chi2(2))


def test_draws_of_compounds():
    mixture = D.MixtureSameFamily(D.Categorical([0.25, 0.75]), D.Normal([-3.0, 2.0], 1.0))
    draws = mixture.sample(COUNT).numpy()
    assert_uniform(0.25 * stats.norm(-3).cdf(draws) + 0.75 * stats.norm(2).cdf(draws))
    scaled = D.TransformedDistribution(D.Exponential(1.0), D.AffineTransform(0.0, [2.0, 3.0]))
    draws = D.Independent(scaled, 1).sample(COUNT)
    assert_follows(draws, stats.expon(scale=[2, 3]))
    assert abs(np.corrcoef(draws.numpy().T)[0, 1]) < 0.06


@pytest.mark.parametrize("name", sorted(CONTINUOUS.keys() - {"StudentT", "Beta", "VonMises"}))
def test_a_draw_keeps_its_quantile(name):
    kind, parameters, reference = case(name)
    draws, moved = pb.jvp(lambda *x: kind(*x).rsample(), parameters, parameters)
    after, before = (CASES[name][1](*(x * (1 + h) for x in parameters)) for h in (1e-6, -1e-6))
    shares = reference.cdf(draws.numpy())
    assert_allclose(moved, (after.ppf(shares) - before.ppf(shares)) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("statistic", "slope"),
    [
        (lambda a: D.Beta(a, 2.0).rsample(COUNT), 2 / 9**2),
        (lambda a: D.Dirichlet(pb.stack([a, a, a * 0 + 1])).rsample(COUNT)[:, 2], -2 / 15**2),
        (lambda a: D.StudentT(a).rsample(COUNT) ** 2, -2 / 5**2),
    ],
    ids=["Beta", "Dirichlet", "StudentT"],
)
def test_gradients_are_unbiased(statistic, slope):
    _, slopes = pb.jvp(statistic, [np.float64(7)], [np.float64(1)])
    assert abs(slopes.mean() - slope) < 4 * slopes.std() / COUNT**0.5


def test_second_derivatives_of_a_gamma_draw():
    def draw(a):
        return D.Gamma(a, 1.0).rsample(generator=pb.random.Generator(1))

    a, h = np.float64(2), 1e-3
    near = stats.gamma([a - h, a, a + h]).ppf(stats.gamma(a).cdf(draw(a).item()))
    assert_allclose(pb.grad(pb.grad(draw))(a), np.diff(near, 2)[0] / h**2, rtol=1e-4)


def test_tiny_concentrations_stay_inside_their_range():
    a = pb.full(200, 1e-4)
    for build in (lambda a: D.Gamma(a, 1.0), lambda a: D.Beta(a, a)):
        assert pb.isfinite(build(a).log_prob(build(a).sample())).all()
        assert pb.isfinite(pb.grad(lambda a, build=build: build(a).rsample().sum())(a)).all()


def test_compiled_draws_are_the_eager_ones_and_need_no_python():
    def draw(a):
        slope = pb.grad(lambda a: D.Gamma(a, 2.0).rsample().sum())(a)
        return pb.stack([slope, D.Poisson(a).sample(), D.Binomial(60, 1 / (1 + a)).sample()])

    a, compiled = pb.tensor(np.array([0.5, 30])), pb.compile(draw)
    expected = [draw(a), draw(a)]
    pb.seed(0)
    with use_kernels("native"):
        assert_allclose([compiled(a), compiled(a)], expected, rtol=1e-10)
    assert "python" not in compiled.explain().lower()


def test_the_kernels_draw_what_the_twins_draw():
    def draws():
        pb.seed(0)
        sizes = np.geomspace(0.1, 1e9, 37)
        each = D.Gamma(sizes, 1.0), D.Poisson(sizes), D.Binomial(sizes.round(), 0.3)
        return [*(one.sample(2) for one in each), D.VonMises(0.0, sizes).sample(2)]

    expected = draws()
    with use_kernels("native"):
        assert_allclose(draws(), expected, rtol=1e-10)


def test_huge_counts_and_empty_batches():
    for ours, theirs in [
        (D.Poisson(np.full(1, 1e14)), stats.norm(1e14, 1e7)),
        (D.Binomial(np.full(1, 4e14), 0.5), stats.norm(2e14, 1e7)),
    ]:
        assert_follows(ours.sample(COUNT), theirs)
        assert ours.sample(0).shape == (0, 1)


def test_each_element_of_a_vmap_draws_for_itself():
    draws = pb.vmap(lambda a: D.Gamma(a, 1.0).sample())(pb.full(COUNT, 0.7))
    assert_follows(draws, stats.gamma(0.7))
    assert_follows(pb.vmap(lambda _: D.Poisson(12.0).sample())(draws), stats.poisson(12))


def test_a_batch_of_chains_of_draws_and_its_gradient():
    def total(a):
        def step(so_far, _):
            return so_far + D.Gamma(a, 1.0).rsample(2).sum(), None

        return pb.scan(step, 0 * a, length=3)[0]

    def totals_and_slopes():
        pb.seed(0)
        totals, pullback = pb.vjp(pb.vmap(total), np.full(500, 0.7))
        return totals, pullback(pb.ones_like(totals))[0]

    with use_kernels("auto"):
        totals, slopes = totals_and_slopes()
    assert_follows(totals, stats.gamma(6 * 0.7))
    assert abs(slopes.mean() - 6) < 4 * slopes.std() / 500**0.5
    assert_allclose((totals, slopes), totals_and_slopes(), rtol=1e-10)


def test_a_generator_is_a_stream_of_its_own():
    state = pb.random.get_state()
    first, second = (D.Poisson(20.0).sample(5, generator=pb.random.Generator(3)) for _ in range(2))
    assert_array_equal(first, second)
    assert_array_equal(pb.random.get_state(), state)
