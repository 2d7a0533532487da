"""Transforms stacked in any order, against the derivatives of sin(w·x), which are known."""

import itertools
import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb


def by_jvp(f):
    return lambda x, w: pb.jvp(lambda x: f(x, w), (x,), (1.0,))[1]


def by_jacobian(f):
    return lambda x, w: pb.jacobian(lambda x: pb.stack([x, f(x, w)]))(x)[1]


def in_vmap(f):
    return lambda x, w: pb.vmap(f, (0, None))(pb.stack([2 * x, x]), w)[1]


def in_cond(f):
    return lambda x, w: pb.cond(x < -9, lambda x: pb.sqrt(-x) * w, lambda x: f(x, w), x)


def in_scan(f):
    def looped(x, w):
        def step(carry, share):
            x, total = carry
            return (x, total + share * f(x, w)), None

        shares = pb.tensor([0.25, 0.75], x.dtype, x.device)
        return pb.scan(step, (x, pb.zeros_like(x)), shares)[0][1]

    return looped


def in_custom_vjp(f):
    custom = pb.custom_vjp(f)
    custom.defvjp(lambda *args: (custom(*args), args), lambda args, g: pb.vjp(f, *args)[1](g))
    return custom


DERIVATIVES = {"grad": pb.grad, "jvp": by_jvp, "jacobian": by_jacobian}
WRAPPERS = DERIVATIVES | {
    "vmap": in_vmap,
    "checkpoint": pb.checkpoint,
    "cond": in_cond,
    "scan": in_scan,
    "custom_vjp": in_custom_vjp,
    "compile": pb.compile,
}
PAIRS = list(itertools.product(WRAPPERS, repeat=2))
LONGER = [tuple(random.Random(seed).choices(list(WRAPPERS), k=4)) for seed in range(16)]


@pytest.mark.parametrize("names", PAIRS + LONGER, ids="-".join)
def test_any_order(names):
    def f(x, w):
        return pb.sin(w * x)

    for name in reversed(names):
        f = WRAPPERS[name](f)
    order, x, w = sum(name in DERIVATIVES for name in names), 0.7, 1.3
    sine, cosine = np.sin(w * x + order * np.pi / 2), np.cos(w * x + order * np.pi / 2)
    leaves = [pb.tensor(value, pb.float64, requires_grad=True) for value in (x, w)]
    y = f(*leaves)
    assert_allclose(y.item(), w**order * sine, rtol=1e-12)
    gradients = y.backward()
    by_x, by_w = w ** (order + 1) * cosine, order * w ** (order - 1) * sine + w**order * x * cosine
    assert_allclose([gradients[leaf].item() for leaf in leaves], [by_x, by_w], rtol=1e-12)


@pytest.mark.parametrize("name", sorted(set(WRAPPERS) - {"compile"}))
def test_on_expressions(name):
    x, w = pb.variable(np.array(0.7), "x"), pb.variable(np.array(1.3), "w")
    slope = pb.derive(WRAPPERS[name](lambda x, w: pb.sin(w * x))(x, w), x)
    x.set(0.2)
    expected = -(1.3**2) * np.sin(0.26) if name in DERIVATIVES else 1.3 * np.cos(0.26)
    assert_allclose(slope.evaluate(), expected, rtol=1e-12)


def test_an_inner_derivative_is_not_confused_with_an_outer_one():
    def inner(transform, x):
        return x * transform(lambda y, x: x + y)(pb.tensor(1.0), x)

    for outer, transform in itertools.product(DERIVATIVES.values(), repeat=2):
        assert outer(lambda x, t: inner(t, x))(pb.tensor(1.0), transform).item() == 1


@pytest.mark.parametrize("transform", [pb.vmap, pb.checkpoint, pb.compile])
def test_a_pullback_keeps_its_history_inside_a_recording(transform):
    x = pb.tensor(2.0, requires_grad=True)
    _, pull = pb.vjp(lambda x: x**3, x)
    gradient = transform(lambda g: pull(g.sum())[0])(pb.ones(1))
    assert gradient.backward()[x].item() == 12


@pytest.mark.parametrize(
    "run",
    [
        lambda f, x: pb.vmap(f)(x),
        lambda f, x: pb.checkpoint(f)(x),
        lambda f, x: pb.scan(lambda carry, x: (carry, f(x)), None, x),
        lambda f, x: pb.vmap(lambda x: pb.cond(x > 0, f, f, x))(x),
    ],
)
def test_a_value_that_escapes_says_so(run):
    kept = []
    run(lambda x: kept.append(2 * x) or x, pb.ones(2))
    for use in (pb.sin, pb.grad(lambda x: x.square().sum()), pb.checkpoint(pb.sin)):
        with pytest.raises(RuntimeError, match="escaped"):
            use(kept[0]).numpy()


def test_backward_from_a_value_that_escaped_grad_says_so():
    kept = []
    pb.grad(lambda x: kept.append(2 * x) or x)(1.0)
    with pytest.raises(RuntimeError, match="escaped"):
        kept[0].backward()


@pytest.mark.parametrize("name", ["grad", "jvp"])
@pytest.mark.parametrize("f", [math.sin, pb.tensor, lambda x: pb.tensor(np.sin((2 * x).numpy()))])
def test_a_result_that_was_computed_outside_the_library_is_refused(name, f):
    with pytest.raises(TypeError, match="took values out"):
        DERIVATIVES[name](lambda x, w: f(x))(1.0, None)


def test_a_constant_result_has_a_zero_gradient():
    assert pb.grad(lambda x: x if x > 0 else 0.0)(-1.0).item() == 0
    assert pb.grad(lambda x: float(x.detach()))(1.0).item() == 0
    assert pb.grad(lambda x: x * x.item())(3.0).item() == 3


@pytest.mark.parametrize("name", WRAPPERS)
def test_on_any_device(name, device):
    x, w = (pb.tensor(value, pb.float64, device) for value in (0.7, 1.3))
    slope = pb.compile(pb.grad(WRAPPERS[name](lambda x, w: pb.exp(w * x))))(x, w)
    assert str(slope.device) == device
    assert_allclose(slope.item(), 1.3 ** (1 + (name in DERIVATIVES)) * np.exp(0.91))


@pytest.mark.parametrize("name", sorted(set(WRAPPERS) - {"custom_vjp"}))
def test_a_compiled_transform_follows_a_sparse_argument_to_other_counts(rng, name):
    @pb.compile
    def slope(matrix, x):
        def f(x, w):
            return (matrix @ (pb.exp(x) * pb.ones(4, x.dtype))).sum()

        return pb.grad(WRAPPERS[name](f))(x, x)

    for density in (0.3, 0.6, 0.9, 0.3):
        dense = rng.random((4, 4)) * (rng.random((4, 4)) < density)
        found = slope(pb.sparse.from_dense(dense), pb.tensor(0.0, pb.float64))
        assert_allclose(found.item(), dense.sum())
