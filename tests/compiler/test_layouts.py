"""A compiled function reads a permuted argument where it lies."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.compiler import plan
from pullback.core.calls import use_kernels
from tests.compiler import programs


@pytest.fixture(autouse=True)
def copies(monkeypatch):
    """The shapes of the inputs that were copied before a plan ran."""
    shapes, copied = [], plan.copied
    monkeypatch.setattr(plan, "copied", lambda x, spec: shapes.append(x.shape) or copied(x, spec))
    with use_kernels("native"):
        yield shapes


def laid_out(array, order):
    """A tensor with the values of `array`, whose axes lie in memory in `order`."""
    return pb.permute_dims(pb.tensor(array.transpose(order).copy()), tuple(np.argsort(order)))


def launches(function, *arguments):
    before = pb.kernel_stats()["launched"]
    function(*arguments)
    return pb.kernel_stats()["launched"] - before


def test_a_transposed_operand_of_a_product_costs_no_launch(rng, copies):
    a, b = rng.random((2, 70, 70))
    compiled = pb.compile(lambda a, b: pb.tanh(a @ b / 70))
    for orders in [(1, 0), (0, 1)], [(0, 1), (1, 0)], [(1, 0), (1, 0)], [(0, 1), (0, 1)]:
        tensors = list(map(laid_out, (a, b), orders))
        assert_allclose(compiled(*tensors).numpy(), np.tanh(a @ b / 70), rtol=1e-12)
        assert launches(compiled, *tensors) == 1
    assert (copies, compiled.recordings) == ([], 1)


FUNCTIONS = {
    "itself": lambda xp, x: x,
    "elementwise": lambda xp, x: x * x + 1,
    "reduction": lambda xp, x: xp.sum(x, axis=1),
    "reshape": lambda xp, x: xp.reshape(x, (17, -1)),
    "step in Python": lambda xp, x: xp.sort(x, axis=-1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.usefixtures("guard_pages")
def test_every_order_of_axes(rng, name, copies):
    x = rng.random((17, 1, 16, 18))
    compiled = pb.compile(lambda x: FUNCTIONS[name](pb, x))
    for first, second, third in permutations((0, 2, 3)):
        result = compiled(laid_out(x, (first, second, 1, third)))
        assert_allclose(result.numpy(), FUNCTIONS[name](np, x), rtol=1e-12)
    assert copies == []


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.usefixtures("guard_pages")
def test_random_program(seed, rng, monkeypatch):
    monkeypatch.setattr(plan, "_FEWEST_READ_IN_PLACE", 0)
    programs.check(seed, lambda x: laid_out(x, rng.permutation(x.ndim)).requires_grad_())


def test_an_input_that_many_kernels_would_copy_is_copied_once(rng, copies):
    x = rng.random((70, 80))
    compiled = pb.compile(lambda x: (pb.nn.softmax(x), pb.nn.log_softmax(x)))
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    found = compiled(laid_out(x, (1, 0)))
    assert_allclose([each.numpy() for each in found], [expected, np.log(expected)], rtol=1e-12)
    assert copies == [x.shape]


@pytest.mark.parametrize(
    "view", [lambda x: x[::2].T, lambda x: x.T[::-1], lambda x: x[:5, :5].copy().T]
)
def test_gaps_reversals_and_small_inputs_are_copied(rng, view, copies):
    x = rng.random((100, 100))
    assert_array_equal(pb.compile(lambda x: x + 1)(view(pb.tensor(x))).numpy(), view(x) + 1)
    assert copies == [view(x).shape]


def test_only_so_many_layouts_get_a_plan(rng, copies, monkeypatch):
    monkeypatch.setattr(plan, "MOST_LAYOUTS", 2)
    x = rng.random((16, 17, 18))
    compiled = pb.compile(lambda x: x + 1)
    for order in [*permutations(range(3))] * 2:
        assert_array_equal(compiled(laid_out(x, order)).numpy(), x + 1)
    assert len(copies) == 2 * 3


def test_state_and_its_own_transpose(rng):
    expected = rng.random((70, 70))
    state = pb.tensor(expected)
    compiled = pb.compile(lambda x: state.set(state - x / 4))
    for _ in range(3):
        compiled(state.T)
        expected = expected - expected.T / 4
    assert_array_equal(state.numpy(), expected)


def test_gradients_through_a_compiled_call(rng, copies):
    a, b, upstream = rng.random((3, 70, 70))
    leaf = pb.tensor(a, requires_grad=True)
    pb.compile(pb.matmul)(leaf.T, laid_out(b, (1, 0))).backward(laid_out(upstream, (1, 0)))
    assert_allclose(leaf.grad.numpy(), b @ upstream.T, rtol=1e-12)
    assert copies == []
