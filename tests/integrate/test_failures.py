"""Bad input to `solve_ivp`, and equations that it cannot solve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.integrate import solve_ivp


def decay(t, y):
    return -y


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"method": "Euler"}, ValueError, "method must be one of"),
        ({"fun": 3}, TypeError, "fun must be a function"),
        ({"fun": lambda t, y: None}, TypeError, "returned None"),
        ({"fun": lambda t, y: pb.ones(3)}, ValueError, "shape of the start"),
        ({"fun": lambda t, y: 1j * y}, TypeError, "start must be complex"),
        ({"fun": lambda t, y: pb.random.normal((2,))}, ValueError, "random numbers"),
        ({"y0": []}, ValueError, "holds no numbers"),
        ({"t_span": (0, 1, 2)}, ValueError, "pair of times"),
        ({"t_span": (0, np.inf)}, ValueError, "must be finite"),
        ({"t_eval": [0.5, 2]}, ValueError, "within t_span"),
        ({"t_eval": [0.5, 0.2]}, ValueError, "in its order"),
        ({"t_eval": [np.nan]}, ValueError, "within t_span"),
        ({"t_eval": []}, ValueError, "vector of times"),
        ({"rtol": 1e-12}, ValueError, "Start from float64"),
        ({"atol": -1}, ValueError, "at least 0"),
        ({"max_step": 0}, ValueError, "must be positive"),
        ({"max_steps": 0}, ValueError, "at least 1"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        solve_ivp(**{"fun": decay, "t_span": (0, 1), "y0": [1.0, 2.0], **changes})


def riccati(start, rate, **settings):
    return solve_ivp(lambda t, y: rate * y * y, (0, 2), start, rtol=1e-6, **settings)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_compiled_failure_names_its_cause(method):
    solve, one = pb.compile(lambda *given: riccati(*given, method=method).y), np.ones(1)
    with pytest.raises(RuntimeError, match="step size underflowed"):
        solve(one, one)
    for given in ((one * np.nan, one), (one, one * np.inf)):
        with pytest.raises(RuntimeError, match="NaN or infinite"):
            solve(*given)
    assert_allclose(solve(one, -one).item(), 1 / 3, rtol=1e-3)


def test_a_stiff_equation_is_sent_to_radau():
    with pytest.raises(RuntimeError, match=r"100 steps.*Radau"):
        solve_ivp(lambda t, y: 1e6 * (pb.cos(t) - y), (0, 1), [0.0], max_steps=100)


def test_without_throw_one_failure_spares_the_rest_of_a_batch():
    def solve(rate):
        return riccati(np.ones(1), rate, t_eval=[0.5, 1.5], throw=False)

    found = pb.vmap(solve)(np.array([1.0, -1.0]))
    assert found.success.tolist() == [False, True]
    assert_allclose(found.y.numpy()[:, 0], [[2, np.nan], [1 / 1.5, 1 / 2.5]], rtol=1e-4)


@pytest.mark.parametrize("span", [(1.7e9, 1.7e9 + 10), np.array([1e6, 1e6 + 0.1])])
def test_a_span_that_single_precision_would_change_is_refused(span):
    with pytest.raises(ValueError, match="t_span is too short for times that large in float32"):
        pb.integrate.solve_ivp(lambda t, y: -y, span, [1.0])
