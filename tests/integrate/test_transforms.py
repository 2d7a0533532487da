"""Derivatives and batches of `solve_ivp`, on an equation with a closed form."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.integrate import solve_ivp

POINT = np.array([0.7, 1.5, 0.2, 2.0, 0.9])
"""A rate, the first state, the two ends of the span, and a time between them."""


def solved(point, method="RK45"):
    rate, start, span, times = point[0], point[1], point[2:4], pb.stack([point[4], point[3]])
    settings = {"method": method, "t_eval": times, "rtol": 1e-10, "atol": 1e-12}
    return solve_ivp(lambda t, y: -rate * t * y * y, span, start, **settings).y


def exact(point):
    rate, start, first, last, between = point
    return 1 / (1 / start + rate * (pb.stack([between, last]) ** 2 - first**2) / 2)


@pytest.mark.parametrize(
    ("method", "jacobian"),
    [("RK45", pb.jacrev), ("Radau", pb.jacfwd)],
)
def test_derivatives_by_parameters_start_and_times(method, jacobian):
    found = jacobian(lambda point: solved(point, method))(POINT)
    assert_allclose(found.numpy(), pb.jacrev(exact)(POINT).numpy(), atol=1e-6)


def test_second_derivatives():
    found = pb.hessian(lambda point: solved(point).sum())(POINT)
    assert_allclose(found.numpy(), pb.hessian(lambda x: exact(x).sum())(POINT).numpy(), atol=1e-4)


def test_the_end_alone_has_a_gradient_by_its_time():
    end = pb.tensor(np.float64(2), requires_grad=True)
    solve_ivp(lambda t, y: -y, (0, end), np.ones(1), rtol=1e-8).y.sum().backward()
    assert_allclose(end.grad.item(), -np.exp(-2), rtol=1e-4)


def test_each_element_of_a_batch_takes_its_own_steps():
    points = POINT * np.array([[1, 1, 1, 1, 1], [90, 2, 1, 3, 1], [0.01, 1, 0, 1, 2]])
    found, expected = (
        pb.value_and_grad(lambda x, f=f: pb.vmap(f)(x).square().sum())(points)
        for f in (solved, exact)
    )
    assert_allclose(found[0].item(), expected[0].item(), rtol=1e-8)
    assert_allclose(found[1].numpy(), expected[1].numpy(), atol=1e-6)


def test_a_rejected_step_leaves_no_nan_in_the_gradient():
    def left(rate):
        """The first trial steps overshoot to where the square root is NaN."""
        return solve_ivp(lambda t, y: -rate * pb.sqrt(y), (0, 1.99), np.ones(1), rtol=1e-6).y.sum()

    assert_allclose(pb.grad(left)(np.float64(1)).item(), -1.99 * (1 - 1.99 / 2), rtol=0.02)


def scanned(function):
    return lambda *given: pb.scan(lambda _, each: (None, function(*each)), None, given)[1]


@pytest.mark.parametrize(("method", "mapped"), [("RK45", scanned), ("Radau", pb.vmap)])
def test_a_state_at_rest_has_the_right_gradient(method, mapped):
    """Its own error allows any step. A mapped solve learns late that it is differentiated."""

    def end(force, start):
        def fun(t, y):
            return force * pb.cos(9 * t) - y / 2

        return solve_ivp(fun, (0, 10), start, method=method, rtol=1e-7, atol=1e-10).y.sum()

    total = pb.grad(lambda *given: mapped(end)(*given).sum(), argnums=(0, 1))
    by_force, by_start = total(np.zeros(2), np.zeros(2))
    expected = ((np.exp(90j) - np.exp(-5)) / (0.5 + 9j)).real
    assert_allclose(by_force.numpy(), expected, rtol=1e-4)
    assert_allclose(by_start.numpy(), np.exp(-5), rtol=1e-4)


def test_a_derivative_that_jumps_does_not_make_the_step_underflow():
    def end(dose):
        fed = solve_ivp(lambda t, y: pb.where(t > 5, 1e9 * dose, 0), (0, 7), [0.0], rtol=1e-5)
        return fed.y.sum()

    assert_allclose(pb.grad(end)(0.0).item(), 2e9, rtol=1e-2)


def test_one_recording_serves_any_number_of_states_and_times():
    @partial(pb.compile, dynamic=True)
    def solve(start, times):
        return solve_ivp(lambda t, y: -y, (0, 1), start, t_eval=times, rtol=1e-6).y

    for states, times in ((5, 7), (6, 9)):
        start, times = np.arange(1.0, states), np.linspace(0, 1, times)
        assert_allclose(solve(start, times).numpy(), np.outer(start, np.exp(-times)), rtol=1e-5)
    assert solve.recordings == 1
