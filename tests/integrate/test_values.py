"""Solutions of `solve_ivp`, against closed forms and SciPy."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import pullback as pb
from pullback.integrate import solve_ivp
from tests.integrate.equations import ARENSTORF, ROBERTSON, STIFF_VAN_DER_POL, VAN_DER_POL

METHODS = ["RK45", "DOP853", "Radau"]


@pytest.mark.parametrize(
    ("case", "method"),
    [
        (VAN_DER_POL, "RK45"),
        (ARENSTORF, "DOP853"),
        (ROBERTSON, "Radau"),
        (STIFF_VAN_DER_POL, "Radau"),
    ],
    ids=["van der Pol", "Arenstorf", "Robertson", "stiff van der Pol"],
)
def test_standard_problems_agree_with_scipy_in_values_and_gradients(case, method):
    settings = {"method": method, "rtol": 1e-10, "atol": 1e-13}
    span = 0, case.times[-1]

    def solve(rates, start):
        found = solve_ivp(case.fun, span, start, t_eval=case.times, args=(rates,), **settings)
        return (found.y * weights).sum(), found

    def expected(point):
        rates, start = np.split(point, [len(case.rates)])
        return (case.reference(rates, start) * weights).sum()

    states = case.reference(case.rates, case.start)
    sizes = abs(states).max(axis=1, keepdims=True)
    weights = np.random.default_rng(0).random(states.shape) / sizes
    differentiated = pb.value_and_grad(solve, argnums=(0, 1), has_aux=True)
    (_, found), gradients = differentiated(case.rates, case.start)
    assert found.success
    assert_allclose(found.t.numpy(), case.times)
    assert_allclose(found.y.numpy() / sizes, states / sizes, atol=1e-6)

    for at in range(2):
        point = np.concatenate([case.rates, case.start])
        is_moved = (np.arange(len(point)) >= len(case.rates)) == at
        nudge = case.nudge * point * is_moved * np.linspace(1, 2, len(point))
        change = (expected(point + nudge) - expected(point - nudge)) / 2
        assert_allclose(pb.concat(gradients).numpy() @ nudge, change, rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_it_takes_about_as_many_steps_as_scipy(method):
    case, settings = VAN_DER_POL, {"method": method, "rtol": 1e-7, "atol": 1e-9}
    ours, theirs = (
        solve(case.fun, (0, 10), case.start, args=(case.rates,), **settings)
        for solve in (solve_ivp, scipy.integrate.solve_ivp)
    )
    assert 0.7 < ours.steps.item() / len(theirs.t) < 1.5
    assert ours.t.tolist() == [10]
    assert_allclose(ours.y.numpy(), theirs.y[:, -1:], atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_random_linear_systems_in_either_direction(method, rng):
    @pb.compile
    def solve(matrix, span, start, times):
        settings = {"method": method, "t_eval": times, "rtol": 1e-9, "atol": 1e-12}
        return solve_ivp(lambda t, y: matrix @ y, span, start, **settings).y

    for turn in range(20):
        matrix, start, span = rng.normal(size=(2, 2)), rng.normal(size=2), rng.normal(size=2)
        if turn == 0:
            span[1] = span[0]
        shares = np.sort(rng.choice([0, 0.1, 0.11, 0.5, 0.9, 1], 5))
        times = np.where(shares == 1, span[1], span[0] + shares * (span[1] - span[0]))
        expected = [scipy.linalg.expm(matrix * (t - span[0])) @ start for t in times]
        assert_allclose(solve(matrix, span, start, times).numpy().T, expected, 1e-6, 1e-7)


def test_a_state_may_be_nested_and_complex():
    def fun(t, y):
        return {"wave": 1j * y["wave"], "grid": -y["grid"]}

    start = {"wave": np.complex128(1), "grid": np.ones((2, 3))}
    y = solve_ivp(fun, (0, 1), start, t_eval=[0.5, 1], rtol=1e-8, atol=1e-10).y
    assert_allclose(y["wave"].numpy(), np.exp([0.5j, 1j]), rtol=1e-7)
    assert_allclose(y["grid"].numpy(), np.ones((2, 3, 1)) * np.exp([-0.5, -1]), rtol=1e-7)


def test_a_long_state_in_single_precision():
    rates = np.linspace(0, 3, 1000, dtype=np.float32)
    y = solve_ivp(lambda t, y: -y * rates, (0, 1), pb.ones(1000), rtol=1e-5).y
    assert y.dtype == pb.float32
    assert_allclose(y.numpy()[:, 0], np.exp(-rates), rtol=1e-4)


def test_max_step_finds_a_short_pulse():
    def pulse(t, y):
        return pb.exp(-(((t - 7) / 0.01) ** 2))

    y = solve_ivp(pulse, (0, 10), np.zeros(1), max_step=0.01).y
    assert_allclose(y.item(), 0.01 * np.pi**0.5, rtol=1e-3)


def test_args_may_be_a_list_or_none_as_in_scipy():
    for args, slope in (([2.0, 3.0], 5), (None, 0)):
        found = pb.integrate.solve_ivp(lambda t, y, a=0, b=0: a + b + 0 * y, (0, 1), 0.0, args=args)
        assert found.y.item() == pytest.approx(slope)
