import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb

IN_ANY_MODE = pytest.mark.parametrize(
    "wrap", [lambda f: f, pb.compile, pb.checkpoint, lambda f: lambda x: pb.vmap(f)(x[None])[0]]
)


def identity_with(backward):
    function = pb.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, x), lambda x, g: (backward(x, g),))
    return function


@IN_ANY_MODE
def test_the_rule_replaces_the_derivative(wrap):
    clipped = identity_with(lambda x, g: pb.clip(g, -1, 1))
    assert pb.grad(wrap(lambda x: 5 * clipped(2 * x)))(pb.tensor(1.0)).item() == 2
    assert wrap(pb.grad(lambda x: 5 * clipped(2 * x)))(pb.tensor(1.0)).item() == 2


def test_a_function_in_numpy_has_every_order_if_its_rule_calls_it():
    exp = pb.custom_vjp(lambda x: np.exp(2 * x.numpy()))
    exp.defvjp(lambda x: (y := exp(x), y), lambda y, g: (2 * y * g,))
    f = exp
    for order in range(4):
        assert_allclose(f(pb.tensor(0.5, pb.float64)).item(), 2**order * np.e)
        f = pb.grad(f)
    assert_allclose(pb.jvp(exp, (np.array(0.5),), (1.0,))[1].item(), 2 * np.e)


def test_forward_runs_only_if_a_gradient_may_be_needed():
    calls = []
    f = pb.custom_vjp(lambda x: calls.append("function") or x)
    f.defvjp(lambda x: (calls.append("forward") or x, None), lambda saved, g: (g,))
    f(pb.ones(()))
    pb.grad(f)(1.0)
    assert calls == ["function", "forward"]


@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
def test_nested_arguments_shared_by_a_batch(rng, wrap):
    def scaled(mode, p, x):
        return {"y": p["w"] * x, "sign": x > 0}

    def backward(mode, saved, g):
        w, x = saved["w"], saved["x"]
        return {"unused": None, "w": {"double": 2}[mode] * g["y"] * x}, g["y"] * w

    f = pb.custom_vjp(scaled, nondiff_argnums=[0])
    f.defvjp(lambda mode, p, x: (scaled(mode, p, x), {"w": p["w"], "x": x}), backward)
    x = rng.standard_normal(4)
    total = pb.grad(lambda p, x: pb.vmap(lambda x: f("double", p, x)["y"])(x).sum(), (0, 1))
    by_p, by_x = wrap(total)({"w": pb.tensor(np.array(3.0)), "unused": pb.ones(2)}, pb.tensor(x))
    assert_allclose(by_p["w"].item(), 2 * x.sum())
    assert (by_p["unused"].tolist(), by_x.tolist()) == ([0, 0], [3] * 4)


def test_a_sparse_argument():
    f = pb.custom_vjp(lambda a: a.sum())
    f.defvjp(lambda a: (a.sum(), a), lambda a, g: (a * g,))
    assert pb.grad(f)(3 * pb.sparse.eye(2)).to_dense().tolist() == [[3, 0], [0, 3]]


@IN_ANY_MODE
def test_a_gradient_by_a_closed_over_tensor_is_refused(wrap):
    def f(w):
        times = pb.custom_vjp(lambda x: x * w)
        times.defvjp(lambda x: (x * w, None), lambda saved, g: (g * w,))
        return times(w)

    with pytest.raises(RuntimeError, match="closes over"):
        pb.grad(wrap(f))(pb.tensor(2.0))


def test_closing_over_a_tensor_is_fine_if_its_gradient_is_not_wanted():
    w = pb.tensor(3.0, requires_grad=True)
    times = pb.custom_vjp(lambda x: x * w)
    times.defvjp(lambda x: (x * w, None), lambda saved, g: (g * w,))
    assert pb.grad(times)(1.0).item() == 3


@pytest.mark.parametrize(
    "backward",
    [
        lambda x, g: pb.clip(g, -1, 1),
        lambda x, g: g * g,
        lambda x, g: g + x,
        lambda x, g: x,
        lambda x, g: pb.sign(g),
        lambda x, g: g.detach(),
        lambda x, g: pb.where(g > 0, g, 0),
        lambda x, g: g.max() * x,
        lambda x, g: pb.concat([g[:1], x[1:]]),
    ],
)
def test_forward_mode_refuses_a_rule_that_is_not_linear(backward):
    with pytest.raises(TypeError, match="not linear"):
        pb.jvp(pb.vmap(identity_with(backward)), (pb.ones((1, 2)),), (pb.ones((1, 2)),))


@pytest.mark.parametrize(
    ("backward", "expected"),
    [
        (lambda x, g: pb.where(x > 1, g / x, 0), [0, 0.5]),
        (lambda x, g: g - g.mean() * x, [-0.5, -0.5]),
        (lambda x, g: pb.zeros_like(g) + pb.concat([g[1:], pb.zeros(1)]), [0, 1]),
        (lambda x, g: identity_with(lambda x, g: g)(3 * g), [3, 3]),
        (lambda x, g: pb.zeros_like(x), [0, 0]),
        (lambda x, g: None, [0, 0]),
    ],
)
def test_forward_mode_transposes_a_linear_rule(backward, expected):
    _, change = pb.jvp(identity_with(backward), (pb.tensor([1.0, 2.0]),), (pb.ones(2),))
    assert change.tolist() == expected


def test_forward_mode_refuses_a_rule_that_reads_its_cotangent():
    with pytest.raises(pb.CompileError, match="jvp of custom_vjp"):
        pb.jvp(identity_with(lambda x, g: g.numpy()), (1.0,), (1.0,))


@pytest.mark.parametrize(
    ("forward", "backward", "error", "message"),
    [
        (lambda x: x, None, TypeError, "must return a pair"),
        (lambda x: (x, None), lambda saved, g: g, TypeError, r"write \(gradient,\)"),
        (lambda x: (x, None), lambda saved, g: (g, g), TypeError, "a tuple of 1"),
        (lambda x: (x, None), lambda saved, g: (pb.ones(2),), ValueError, "must be float32"),
        (None, None, TypeError, "no rule yet"),
    ],
)
def test_mistakes(forward, backward, error, message):
    f = pb.custom_vjp(pb.positive)
    f.defvjp(forward, backward)
    with pytest.raises(error, match=message):
        pb.grad(f)(1.0)


@pytest.mark.parametrize(
    "second",
    [
        pb.hessian,
        lambda f: pb.jacobian(pb.grad(f)),
        lambda f: lambda x: pb.diag(pb.jvp(pb.grad(f), (x,), (pb.ones_like(x),))[1]),
    ],
)
def test_a_hessian_through_a_function_in_numpy(second):
    sinh = pb.custom_vjp(lambda x: pb.tensor(np.sinh(x.numpy())))
    sinh.defvjp(lambda x: (sinh(x),) * 2, lambda y, g: (g * pb.sqrt(1 + y * y),))
    x = np.array([0.5, -1.0])
    found = second(lambda x: sinh(x).sum())
    assert_allclose(found(pb.tensor(x)).numpy(), np.diag(np.sinh(x)))
    assert_allclose(pb.grad(lambda x: found(x).sum())(pb.tensor(x)).numpy(), np.cosh(x))
