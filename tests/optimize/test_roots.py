"""`root` and `fixed_point`, against SciPy and closed forms."""

import numpy as np
import pytest
import scipy.optimize
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import pullback as pb
from pullback.optimize import fixed_point, implicit, root


def broyden(x, weights, xp=pb):
    """Broyden's tridiagonal function."""
    padded = xp.pad(x, 1)
    return (weights - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def test_roots_and_their_gradients_agree_with_scipy(rng):
    def expected(weights):
        return scipy.optimize.fsolve(broyden, -np.ones(6), (weights, np), xtol=1e-12)

    @pb.compile
    def solved(weights):
        x, pull = pb.vjp(lambda w: root(broyden, -np.ones(6), (w,)).x, weights)
        return x, pull(x)[0]

    for weights, nudge in zip(rng.uniform(2, 4, (8, 6)), rng.normal(0, 1e-5, (8, 6)), strict=True):
        x, gradient = (each.numpy() for each in solved(weights))
        assert_allclose(x, expected(weights), rtol=1e-9)
        change = (expected(weights + nudge) - expected(weights - nudge)) / 2
        assert_allclose(gradient @ nudge, x @ change, rtol=1e-4)


def test_the_line_search_saves_a_start_from_which_newton_diverges():
    assert abs(root(pb.atan, np.float64(30)).x.item()) < 1e-12


@pytest.mark.parametrize(
    "square_root",
    [
        lambda a: root(lambda x: x * x - a, np.float64(1)).x,
        lambda a: fixed_point(lambda x, a: (x + a / x) / 2, np.float64(1), (a,)).x,
    ],
    ids=["root", "fixed_point"],
)
def test_third_derivatives_in_mixed_modes_under_vmap(square_root):
    a = np.array([0.3, 4.0, 900.0])
    third = pb.vmap(pb.grad(pb.jacfwd(pb.grad(square_root))))(a)
    assert_allclose(third.numpy(), 3 / 8 * a**-2.5, rtol=1e-7)


def test_a_huge_unknown_does_not_hide_a_small_one():
    def fun(x):
        return [x[0] - 1e12, x[1] ** 3 - 1e-9, x[2]]

    for solve in (root, pb.optimize.least_squares):
        assert_allclose(solve(fun, np.ones(3)).x.numpy(), [1e12, 1e-3, 0], atol=1e-10)
    found = fixed_point(lambda x: [1e12, 0.9 * x[1] + 1e-4, x[2] / 2], np.ones(3))
    assert_allclose(found.x.numpy(), [1e12, 1e-3, 0], atol=1e-9)


def test_an_unknown_of_any_size_gets_all_of_its_digits():
    solve = pb.compile(lambda a: root(lambda x: x * x - a * a, 30 * a).x)
    for a in (1e-30, 1e30):
        assert_allclose(solve(np.array([a])).item(), a, rtol=1e-12)


def test_complex_and_nested_unknowns():
    def fun(x):
        return x[0] ** 2 + 4, x[1] - abs(x[0])

    z, lengths = root(fun, (np.array([1 + 1j]), np.zeros(1))).x
    assert_allclose([z.item(), lengths.item()], [2j, 2], atol=1e-12)


def test_many_unknowns_take_their_gradient_without_a_jacobian(rng):
    def total(b):
        return fixed_point(lambda x: pb.roll(x, 1) * shares + b, pb.zeros_like(b)).x.sum()

    size = implicit.MOST_DENSE + 1
    shares = rng.uniform(0.1, 0.6, size)
    matrix = np.eye(size) - shares[:, None] * np.roll(np.eye(size), 1, axis=0)
    found = pb.grad(total)(rng.random(size))
    assert_allclose(found.numpy(), np.linalg.solve(matrix.T, np.ones(size)), rtol=1e-8)


def test_a_compiled_failure_names_its_cause():
    solve = pb.compile(lambda x0, c: root(lambda x: x * x + c, x0, maxiter=20).x)
    causes = {
        (0, -1): "Jacobian is singular",
        (np.nan, -1): "NaN or infinite at x0",
        (3, 1): "no root near x0",
        (1e30, -1): "did not converge in 20 iterations",
    }
    for given, cause in causes.items():
        with pytest.raises(RuntimeError, match=cause):
            solve(*np.array(given, float)[:, None])
    assert_allclose(solve(np.ones(1), -4 * np.ones(1)).item(), 2)


def test_fixed_point_names_its_failures():
    solve = pb.compile(lambda a: fixed_point(lambda x: a * x, np.ones(1)).x)
    for a, cause in ((-1.0, "did not converge"), (2.0, "NaN or infinity")):
        with pytest.raises(RuntimeError, match=cause):
            solve(np.array([a]))


def test_short_steps_beside_a_pole_are_not_convergence():
    found = root(lambda x: [1 / (x[0] - 1) - 1, pb.log(x[1] - 1)], np.full(2, 1 + 1e-10))
    assert_allclose(found.x.numpy(), [2, 2])


def test_short_steps_of_a_slow_iteration_are_not_convergence():
    solve = pb.compile(lambda x0, a, b: fixed_point(lambda x: a * x + b, x0, tol=1e-5, throw=False))
    for start, rate in [(0, 0.998), (499, 0.998), (500, 0.998), (0, -0.99), (0, 0)]:
        found = solve(*np.array([[start], [rate], [1.0]]))
        assert found.success
        assert_allclose(found.x.item(), 1 / (1 - rate), rtol=1e-5)
    assert not solve(*np.array([[1000], [1], [1e-3]])).success


def test_a_fixed_point_is_found_through_rounding(rng):
    matrix, b = rng.normal(size=(30, 30)) * 0.14, rng.normal(size=30)
    weights, shift = pb.tensor(matrix, pb.float32), pb.tensor(b, pb.float32)
    solve = pb.compile(lambda x0: fixed_point(lambda x: weights @ x + shift, x0).x)
    expected = np.linalg.solve(np.eye(30) - matrix, b)
    for start in (np.zeros(30), expected):
        assert_allclose(solve(pb.tensor(start, pb.float32)), expected, atol=1e-4)


def test_a_double_root_has_no_derivative():
    with pytest.raises(LinAlgError, match="no derivative"):
        pb.grad(lambda a: root(lambda x: x * x - a, np.float64(0)).x)(np.float64(0))


def test_without_throw_a_failure_spares_the_values_and_gradients_of_the_rest():
    def total(a):
        found = pb.vmap(lambda a: root(lambda x: x * x - a, np.float64(1), throw=False))(a)
        return pb.where(found.success, found.x, 0).sum(), found.success

    (value, success), gradient = pb.value_and_grad(total, has_aux=True)(np.array([4.0, -1.0]))
    assert success.tolist() == [True, False]
    assert_allclose([value.item(), *gradient.tolist()], [2, 0.25, 0])


def test_nested_loops_stay_on_the_device(device):
    x = root(lambda x: x * x - 4, pb.ones(2, device=device)).x
    assert (str(x.device), x.tolist()) == (device, [2, 2])
