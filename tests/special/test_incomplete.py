"""The incomplete gamma and beta functions against SciPy, and their derivatives against mpmath."""

from math import inf, nan

import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import pullback as pb

SIZES = np.array([1e-3, 0.3, 1, 2, 7.5, 10, 60, 1e3, 1e5])


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_gamma_over_its_range(name):
    a = SIZES[:, None]
    x = np.hstack([abs(a + np.sqrt(a) * np.linspace(-6, 12, 19)), a * [1e-9, 0.2, 3], a + 1])
    assert_allclose(getattr(pb.special, name)(a, x), getattr(scipy.special, name)(a, x), rtol=2e-11)
    a, x = np.meshgrid([0, 2, inf, -1, nan], [0, 2, inf, -1, nan])
    # SciPy 1.15 gives a number for a NaN operand where the other is 0 or infinite.
    expected = np.where(np.isnan(a + x), nan, getattr(scipy.special, name)(a, x))
    assert_allclose(getattr(pb.special, name)(a, x), expected, rtol=1e-14)


def test_beta_over_its_range():
    a, b = SIZES[:, None, None], SIZES[:, None]
    mean = a / (a + b)
    x = np.clip(mean + np.sqrt(mean * (1 - mean) / (a + b + 1)) * np.linspace(-8, 8, 17), 0, 1)
    assert_allclose(pb.special.betainc(a, b, x), scipy.special.betainc(a, b, x), rtol=1e-10)
    outside = np.array([[-1, 1, 0.5], [1, nan, 0.5], [1, 1, 1.5]])
    assert np.isnan(pb.special.betainc(*outside.T)).all()


def test_large_parameters_converge_or_raise():
    huge = np.array([1e10, 1e12])
    assert_allclose(pb.special.gammainc(huge, huge), 0.5 + 1 / np.sqrt(18 * np.pi * huge), 1e-11)
    with pytest.raises(ValueError, match=r"gammainc: .* too large"):
        pb.special.gammainc(huge**2, huge**2)


def lower_gamma(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


# At whole numbers a continued fraction ends, and its derivative does not.
CASES = [
    (pb.special.gammainc, lower_gamma, [(1, 3), (2, 0.5), (3, 5), (0.01, 0.2), (40, 43)]),
    (pb.special.betainc, lower_beta, [(1, 1, 0.3), (2, 3, 0.8), (0.1, 2, 0.2), (30, 12.5, 0.7)]),
]


@pytest.mark.parametrize(("function", "reference", "points"), CASES, ids=["gamma", "beta"])
def test_gradients_by_every_argument(function, reference, points):
    columns = tuple(np.array(points, float).T)
    orders = np.eye(len(columns), dtype=int).tolist()
    expected = np.array([[mpmath.diff(reference, x, n) for x in points] for n in orders], float)
    gradient = pb.grad(lambda *x: function(*x).sum(), tuple(range(len(columns))))
    assert_allclose(gradient(*columns), expected, rtol=1e-11)
    assert_allclose(pb.compile(pb.vmap(gradient))(*columns), expected, rtol=1e-11)
    _, tangent = pb.jvp(function, columns, columns)
    assert_allclose(tangent, (expected * columns).sum(0), rtol=1e-10)


def test_second_derivatives():
    hessian = pb.hessian(lambda v: pb.special.gammainc(v[0], v[1]))(np.array([2.0, 4.0]))
    expected = [mpmath.diff(lower_gamma, (2, 4), n) for n in [(2, 0), (1, 1), (1, 1), (0, 2)]]
    assert_allclose(hessian.reshape(-1), np.array(expected, float), rtol=1e-11)


def test_gradients_at_the_ends():
    a, x = np.array([1, 2, 0.5, 3, 30]), np.array([0, 0, 0, inf, 0])
    by_a, by_x = pb.grad(lambda a, x: pb.special.gammainc(a, x).sum(), (0, 1))(a, x)
    assert (by_a.tolist(), by_x.tolist()) == ([0] * 5, [1, 0, inf, 0, 0])
