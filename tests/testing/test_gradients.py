"""The checker is checked: it accepts right rules, and finds each kind of wrong one."""

import numpy as np
import pytest

import pullback as pb
from pullback.core.dispatch import apply
from pullback.ops.elementwise.base import Composite
from pullback.testing import check_grads


def cube_with(rule):
    primitive = Composite("cube", lambda x: x * x * x, rule, register=False)
    return lambda x: apply(primitive, x)


X = np.array([[0.5, -1.5], [2.0, 0.7]])


@pytest.mark.parametrize("x", [X, X.astype(np.float16), X + 0.3j], ids=lambda x: str(x.dtype))
def test_a_right_rule_passes_to_third_order(x):
    check_grads(cube_with(lambda g, x: g * (3 * x * x).conj()), (x,), order=3)


def test_a_rule_that_is_a_thousandth_off_fails():
    with pytest.raises(AssertionError, match="order 1"):
        check_grads(cube_with(lambda g, x: g * 3.003 * x * x), (X,))


def test_the_worst_entry_is_named():
    wrong = cube_with(lambda g, x: g * pb.where(x == 2, 0, 3.01 * x * x))
    with pytest.raises(AssertionError, match=r"args\[1\] at \[1, 0\]"):
        check_grads(lambda scale, x: scale * wrong(x), (1.0, X))


def test_a_missing_conjugate_fails():
    with pytest.raises(AssertionError, match="part"):
        check_grads(cube_with(lambda g, x: g * 3 * x * x), (X + 0.3j,))


def test_a_rule_that_ignores_its_cotangent_fails():
    with pytest.raises(AssertionError):
        check_grads(cube_with(lambda g, x: 3 * x * x), (X,))


def test_a_gradient_of_nan_fails():
    with pytest.raises(AssertionError, match="nan"):
        check_grads(cube_with(lambda g, x: g * x * pb.nan), (X,))


@pytest.mark.parametrize(
    "rule", [lambda g, x: g * 3 * x * x.detach(), lambda g, x: g.detach() * 3 * x * x]
)
def test_a_rule_that_cuts_the_history_fails_at_second_order(rule):
    check_grads(cube_with(rule), (X,))
    with pytest.raises(AssertionError, match="order 2"):
        check_grads(cube_with(rule), (X,), order=2)


def test_one_wrong_entry_among_thousands_fails(rng):
    x = rng.uniform(0.5, 1, 3000)
    x[1234] = 2
    check_grads(cube_with(lambda g, x: g * 3 * x * x), (x,))
    with pytest.raises(AssertionError):
        check_grads(cube_with(lambda g, x: g * pb.where(x == 2, 11.5, 3 * x * x)), (x,))


def test_nested_arguments_and_results_with_fixed_parts():
    def f(params, index, name):
        picked = params[name][0][index]
        return {"product": picked * params["z"], "others": (picked.sum(), picked.argmax())}

    check_grads(f, ({"w": [X], "z": 1 + 2j}, pb.tensor([1, 1, 0]), "w"), order=2)


def test_results_that_are_masked_with_infinity():
    check_grads(lambda x: pb.where(x > 0, x * x, -pb.inf), (X,))


def test_a_result_in_single_precision_gets_a_wider_step():
    check_grads(lambda x: pb.sin(x.astype(pb.float32)), (X,))
    with pytest.raises(AssertionError):
        check_grads(lambda x: (x * x.detach()).astype(pb.float32), (X,))


@pytest.mark.parametrize(
    ("f", "args"), [(pb.sin, pb.ones(2)), (pb.sin, (1,)), (pb.argmax, (X,))], ids=range(3)
)
def test_a_check_of_nothing_is_refused(f, args):
    with pytest.raises(TypeError, match="check_grads"):
        check_grads(f, args)
