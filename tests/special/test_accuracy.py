"""Each function over its whole range in double precision, and at its limits, against SciPy."""

from math import inf, nan

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels

TINY = np.logspace(-300, -1, 60)
BETWEEN_POLES = np.arange(-30, 30) + np.random.default_rng(0).uniform(0.01, 0.99, 60)
PROBABILITIES = [*TINY, *np.linspace(0, 1, 41), *(1 - np.logspace(-15, -1, 20)), -1, 2, nan]
POLES = [*BETWEEN_POLES, *TINY[-10:], 0, -1, -2, inf, nan]

POINTS = {
    "gammaln": [*POLES, 1e300],
    "gamma": [*POLES, -0.0, 170, 200],
    "digamma": [*POLES, 1e300],
    "ndtr": [*np.linspace(-37, 9, 93), -inf, inf, nan],
    "log_ndtr": [*np.linspace(-60, 30, 181), -1e100, -inf, inf, nan],
    "ndtri": PROBABILITIES,
    "logit": PROBABILITIES,
    "entr": PROBABILITIES,
    "erfinv": [*PROBABILITIES, *-TINY],
    "erfcx": [*np.linspace(-26, 30, 113), 1e8, 1e200, -30, -inf, inf, nan],
    **dict.fromkeys(["i0", "i1"], (*np.linspace(-40, 40, 161), 1e-200, 700, nan)),
    **dict.fromkeys(["i0e", "i1e"], (*np.linspace(-40, 40, 161), 1e300, -inf, nan)),
    "log_expit": [*np.linspace(-800, 700, 31), -inf, inf, nan],
}


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("name", POINTS)
def test_values(name, kernels):
    x = np.array(POINTS[name])
    with use_kernels(kernels):
        assert_allclose(getattr(pb.special, name)(x), getattr(scipy.special, name)(x), rtol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 5, 20])
def test_polygamma(n):
    with use_kernels("twin"):
        result = pb.special.polygamma(n, BETWEEN_POLES)
    assert_allclose(result, scipy.special.polygamma(n, BETWEEN_POLES), rtol=1e-9)


def test_high_derivatives_of_gammaln():
    derivative = pb.special.gammaln
    for n in range(3):
        derivative = pb.grad(derivative)
        for x in np.array([0.5, 3.0, -1.25]):
            assert_allclose(derivative(x), scipy.special.polygamma(n, x), rtol=1e-12)


def test_gradients_at_the_seams():
    assert_allclose(pb.grad(pb.grad(pb.special.sinc))(0.0), -(np.pi**2) / 3, rtol=1e-6)
    for x in np.array([0.0, -15.0, -300.0]):
        pb.testing.check_grads(pb.special.log_ndtr, (x,), order=2)
    assert pb.grad(pb.special.xlogy, 1)(0.0, 0.0).item() == 0
    assert_allclose(pb.grad(pb.special.xlogy)(0.0, 2.0), np.log(2))
    assert_allclose(pb.grad(pb.special.erfinv)(0.0), np.sqrt(np.pi) / 2)


def test_bad_input():
    with pytest.raises(TypeError, match=r"^ndtr: needs real"):
        pb.special.ndtr(1j)
    with pytest.raises(ValueError, match="at most 20"):
        pb.special.polygamma(21, 1.0)


@pytest.mark.parametrize("kernels", ["twin", "native"])
def test_betaln_of_arguments_that_differ_greatly(kernels):
    a = np.array([0.5, 9.9, 10, 1e3, 1e15, 1e20, 1e300, inf])
    pairs = np.meshgrid(*[np.array([-2.5, 1e-9, 0.3, 9.99, 10, 12.5, 90])] * 2)
    with use_kernels(kernels), np.errstate(all="ignore"):
        assert_allclose(pb.special.betaln(a, 1), -np.log(a), rtol=1e-13)
        assert_allclose(pb.special.betaln(2, a), -np.log(a) - np.log1p(a), rtol=1e-13)
        assert_allclose(pb.special.betaln(*pairs), scipy.special.betaln(*pairs), rtol=1e-12)
        gradient = pb.grad(lambda a: pb.special.betaln(a, 1).sum())(a[:6])
    assert_allclose(gradient, -1 / a[:6], rtol=1e-12)


def test_betaln_is_smooth_where_its_arguments_are_equal():
    pb.testing.check_grads(pb.special.betaln, (np.array([3.0, 40]), np.array([3.0, 40])), order=2)
