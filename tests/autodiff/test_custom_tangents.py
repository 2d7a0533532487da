import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb


def scaled_sine():
    """It computes without any gradient, so derivatives can only come from the rule."""
    f = pb.custom_jvp(lambda name, scale, x: scale.detach() * pb.sin(x.detach()), (0,))

    @f.defjvp
    def _(name, primals, tangents):
        scale, x = primals
        return f(name, *primals), tangents[0] * pb.sin(x) + scale * pb.cos(x) * tangents[1]

    return lambda scale, x: f("text", scale, x)


@pytest.mark.parametrize("unit", [1, 1 + 0.5j])
def test_both_modes_to_second_order(rng, unit):
    pb.testing.check_grads(scaled_sine(), [unit * rng.random(2), unit * rng.random(2)], order=2)


@pytest.mark.parametrize("jacobian", [pb.jacfwd, pb.jacrev])
def test_a_batch_with_a_shared_argument(rng, jacobian):
    x = rng.random(3)
    by_scale, by_x = jacobian(pb.vmap(scaled_sine(), (None, 0)), (0, 1))(np.array(2.0), x)
    assert_allclose(by_scale, np.sin(x))
    assert_allclose(by_x, np.diag(2 * np.cos(x)))


def test_forward_mode_runs_a_rule_that_cannot_be_transposed():
    f = pb.custom_jvp(pb.square)
    f.defjvp(lambda xs, ts: (f(*xs), pb.pure_callback(lambda x, t: 2 * x * t, *xs, *xs, *ts)))
    assert pb.jvp(f, (3.0,), (0.5,))[1].item() == 3
    assert pb.jacfwd(pb.vmap(f))(pb.tensor([1.0, 2.0])).tolist() == [[2, 0], [0, 4]]
    with pytest.raises(TypeError, match="no gradient"):
        pb.grad(f)(3.0)


def test_an_eager_rule_may_read_its_primals():
    f = pb.custom_jvp(lambda x: pb.tensor(np.sin(x.numpy())))
    f.defjvp(lambda xs, ts: (f(*xs), float(np.cos(xs[0].item())) * ts[0]))
    assert_allclose(pb.grad(f)(np.array(1.0)), np.cos(1))


def test_a_reverse_rule_may_take_a_gradient_through_a_loop():
    def cube(x):
        return pb.fori_loop(0, 2, lambda i, y: x * y, x)

    f = pb.custom_vjp(cube)
    f.defvjp(lambda x: (cube(x), x), lambda x, g: (g * pb.grad(cube)(x),))
    assert pb.jvp(f, (2.0,), (1.0,))[1].item() == 12
    assert pb.grad(lambda x: pb.jvp(f, (x,), (1.0,))[1])(2.0).item() == 12


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (None, TypeError, "no rule yet"),
        (lambda xs, ts: ts[0], TypeError, "must return a pair"),
        (lambda xs, ts: (xs[0], pb.stack(ts * 2)), ValueError, "tangent from its rule must be"),
        (lambda xs, ts: (xs[0], ts[0] * ts[0]), TypeError, "not linear"),
        (lambda xs, ts: (xs[0], pb.sin(ts[0])), TypeError, "not linear"),
    ],
)
def test_mistakes(rule, error, message):
    f = pb.custom_jvp(pb.sin)
    f.defjvp(rule)
    with pytest.raises(error, match=message):
        pb.grad(f)(1.0)
