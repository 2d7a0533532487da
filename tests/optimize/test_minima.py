"""`minimize` and `least_squares`, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import pullback as pb
from pullback.optimize import least_squares, minimize


def rosenbrock(x, a):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (a - x[:-1]) ** 2).sum()


def valley(x, a):
    return [10 * (x[1] - x[0] ** 2), a - x[0]]


@pytest.mark.parametrize(
    "solve",
    [
        lambda x0, a: minimize(rosenbrock, x0, (a,), gtol=1e-10, ftol=0),
        lambda x0, a: least_squares(valley, x0, (a,)),
    ],
    ids=["minimize", "least_squares"],
)
def test_rosenbrocks_minimum_and_its_derivatives_from_many_starts(solve, rng):
    @pb.compile
    @pb.vmap
    def derivatives(x0, a):
        def height(a):
            return solve(x0, a).x[1]

        return pb.stack([*pb.value_and_grad(height)(a), pb.hessian(height)(a)])

    a = rng.uniform(0.5, 2, 30)
    found = derivatives(rng.uniform(-3, 3, (30, 2)), a)
    assert_allclose(found.numpy().T, [a * a, 2 * a, 2 + 0 * a], rtol=1e-6)


def test_lbfgs_takes_about_as_many_iterations_as_scipys():
    start = np.tile([-1.2, 1], 15)
    ours = minimize(rosenbrock, start, (1.0,))
    theirs = scipy.optimize.minimize(
        scipy.optimize.rosen, start, jac=scipy.optimize.rosen_der, method="L-BFGS-B"
    )
    assert_allclose(ours.x.numpy(), theirs.x, atol=1e-3)
    assert ours.fun.item() < 1e-7
    assert ours.nit.item() < 1.5 * theirs.nit


def test_a_fit_with_large_residuals_and_unequal_units_agrees_with_scipy(rng):
    def misfit(x, data, xp=pb):
        return x[0] * xp.exp(-x[1] * times) - data

    def expected(data):
        tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "jac": "cs", "x_scale": "jac"}
        return scipy.optimize.least_squares(misfit, start, args=(data, np), **tight)

    def rate(data):
        fit = least_squares(misfit, start, (data,), ftol=1e-15, xtol=1e-12)
        return fit.x[1], fit

    times, start = np.linspace(0, 3e4, 12), np.array([1e5, 1e-3])
    data = 3e6 * np.exp(-1e-4 * times) + rng.normal(0, 4e5, 12)
    (_, ours), gradient = pb.value_and_grad(rate, has_aux=True)(data)
    for name in ("x", "cost", "fun", "jac"):
        assert_allclose(getattr(ours, name).numpy(), expected(data)[name], rtol=1e-5)
    nudge = rng.normal(0, 2e3, 12)
    change = (expected(data + nudge).x - expected(data - nudge).x) / 2
    assert_allclose(gradient.numpy() @ nudge, change[1], rtol=1e-3)


def test_minimize_names_its_failures():
    def fun(x, slope, bowl):
        return (slope * x + bowl * x**4).sum()

    solve = pb.compile(lambda *args: minimize(fun, np.array([1.0, 5.0]), args, maxiter=3).x)
    causes = {
        (1, 0): "no lower bound",
        (np.nan, 0): "NaN or infinite at x0",
        (0, 1): "did not converge in 3 iterations",
    }
    for given, cause in causes.items():
        with pytest.raises(RuntimeError, match=cause):
            solve(*np.array(given, float)[:, None])


def test_least_squares_names_its_failures():
    solve = pb.compile(lambda x0: least_squares(lambda x: pb.sqrt(x) + 1, x0).x)
    for start, cause in ((-1.0, "NaN or infinite at x0"), (1.0, "every step downhill")):
        with pytest.raises(RuntimeError, match=cause):
            solve(np.array([start]))
    assert not least_squares(valley, [-1.2, 1], (1.0,), maxiter=2, throw=False).success


def test_bad_arguments():
    with pytest.raises(ValueError, match="one real number"):
        minimize(lambda x: x * x, [1.0, 2.0])
    with pytest.raises(ValueError, match="at least 0"):
        minimize(pb.square, 1.0, gtol=-1)
    with pytest.raises(ValueError, match="xtol must be under 1"):
        least_squares(pb.square, 1.0, xtol=2)


def test_steps_that_only_the_damping_keeps_short_do_not_end_a_fit():
    times = np.linspace(0, 10, 30)

    def misfit(p):
        return p[0] * pb.exp(p[1] * times) - 2 * np.exp(0.3 * times)

    starts = np.array([[1, 2], [1, 3], [1e6, 1], [1e12, 0.3]])
    found = pb.vmap(lambda start: least_squares(misfit, start).x)(starts)
    assert_allclose(found.numpy(), [[2, 0.3]] * 4, rtol=1e-6)


def test_a_fit_ends_where_its_jacobian_vanishes():
    assert abs(least_squares(lambda x: x * x, np.float64(3)).x) < 1e-8


def test_a_line_is_fitted_far_from_the_origin():
    x = np.arange(11.0)
    y = 2 * x + np.sin(x)
    found = least_squares(lambda p: p[0] * (1e7 + x) + p[1] - y, np.zeros(2), gtol=1e-14)
    assert_allclose(found.x[0].item(), np.polyfit(x, y, 1)[0], rtol=1e-5)
