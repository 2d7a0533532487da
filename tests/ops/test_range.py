"""Ordinary answers whose plain formulas overflow, underflow or cancel on the way."""

from math import inf

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels


@pytest.fixture(params=["twin", "native", "compiled"])
def run(request):
    with use_kernels("twin" if request.param == "twin" else "native"):
        yield pb.compile if request.param == "compiled" else lambda function: function


@pytest.mark.parametrize(
    ("dtype", "scale"), [(pb.float32, 1e25), (pb.float64, 1e200), (pb.complex128, 1e200)]
)
def test_norms_and_spreads_whose_squares_leave_the_range(run, dtype, scale, device):
    scales = np.array([scale, 1, 1 / scale, 0])
    x = pb.tensor(scales[:, None] * [3, -4], dtype, device)

    def with_gradient(function):
        return run(lambda x: (function(x), pb.grad(lambda x: function(x).sum())(x)))(x)

    norm, gradient = with_gradient(lambda x: pb.linalg.vector_norm(x, axis=1))
    assert_allclose(norm.numpy(), 5 * scales, rtol=1e-6)
    assert_allclose(gradient.numpy(), [[0.6, -0.8]] * 3 + [[0, 0]], rtol=1e-6)
    spread, gradient = with_gradient(lambda x: x.std(1))
    assert_allclose(spread.numpy(), 3.5 * scales, rtol=1e-6)
    assert_allclose(gradient.numpy(), [[0.5, -0.5]] * 3 + [[0, 0]], rtol=1e-6)


def test_norms_along_different_axes_are_no_square():
    def product(x):
        return (pb.linalg.vector_norm(x, axis=0) * pb.linalg.vector_norm(x, axis=1)).sum()

    assert product(pb.tensor([[3.0, 4], [0, 0]], requires_grad=True)).item() == 15


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("width", [6, 2100])
@pytest.mark.parametrize(("dtype", "scale"), [(pb.float32, 2.0**90), (pb.float64, 2.0**700)])
@pytest.mark.parametrize("norm", [pb.nn.layer_norm, pb.nn.rms_norm])
def test_normalised_rows_do_not_depend_on_scale(norm, dtype, scale, width, kernels, rng, device):
    scales = np.array([[1], [scale], [1 / scale]])
    x = pb.tensor(scales * rng.normal(5, 1, width), dtype, device)
    seed = pb.tensor(np.tile(rng.normal(size=width), (3, 1)), dtype, device)
    with use_kernels(kernels):
        y, pull = pb.vjp(lambda x: norm(x, width, eps=0), x)
        for rows in y.numpy(), pull(seed)[0].numpy() * scales:
            assert_allclose(rows[1:], rows[[0, 0]], atol=1e-5, equal_nan=False)


def test_equal_values_have_no_spread(run, device):
    x = pb.tensor(np.tile([123.456, 7777.7, 98765.43, 3.3333e7, 1e30], (99, 1)), pb.float32, device)
    batch_norm = pb.nn.BatchNorm(5, device=device)

    def spreads(x):
        of_std = pb.grad(lambda x: x.std(0).sum())(x)
        return x.var(0), x.std(0), of_std, batch_norm(x), pb.nn.layer_norm(x.T, 99)

    for result in run(spreads)(x):
        assert_array_equal(result.detach().numpy(), 0)


QUOTIENTS = {
    "log": (pb.log, 2.0**-140, 2.0**-140, 1),
    "log2": (pb.log2, 2.0**-140, 2.0**-100, 2.0**40 / np.log(2)),
    "dividend": (lambda x: x / 2.0**-140, 2.0**-140, 2.0**-140, 1),
    "divisor": (pb.reciprocal, 2.0**-100, 2.0**-100, -(2.0**100)),
    "negative power": (lambda x: x**-0.5, 2.0**-100, 2.0**-50, -(2.0**99)),
}


@pytest.mark.parametrize("name", QUOTIENTS)
def test_a_small_cotangent_over_a_small_divisor(run, name):
    function, x, seed, expected = QUOTIENTS[name]
    (gradient,) = run(lambda x, g: pb.vjp(function, x)[1](g))(pb.tensor(x), pb.tensor(seed))
    assert_allclose(gradient.item(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("terms", "last"),
    [
        (lambda p: -p * pb.log(p), -92.0),
        (pb.special.entr, -92.0),
        (pb.special.entr, -inf),
        (lambda p: -pb.special.xlogy(p, p), -200.0),
    ],
)
def test_entropy_with_a_class_that_is_masked_or_nearly_so(run, terms, last, device):
    logits = pb.tensor([0, np.log(3), last], pb.float32, device)
    gradient = run(pb.grad(lambda x: terms(pb.nn.softmax(x)).sum()))(logits)
    assert_allclose(gradient.numpy(), np.array([3, -3, 0]) / 16 * np.log(3), atol=1e-6)


@pytest.mark.parametrize(("dtype", "factor"), [(pb.float32, 1e10), (pb.float64, 1e100)])
def test_zeros_beside_a_run_of_factors_that_would_overflow(run, dtype, factor):
    x = pb.tensor([0, 0] + [factor] * 6, dtype)
    assert run(pb.grad(lambda x: pb.cumulative_prod(x).sum()))(x).tolist() == [1] + [0] * 7
    assert run(pb.grad(pb.prod))(x).tolist() == [0] * 8


def test_products_whose_factors_cancel_in_one_order_only(run):
    x = np.float32([2.0**-100, 2.0**100, 2.0**100, 2.0**-100] * 2)
    value, gradient = run(pb.value_and_grad(pb.prod))(pb.tensor(x))
    assert (value.item(), gradient.tolist()) == (1, (1 / x).tolist())
    last = run(pb.grad(lambda x: pb.cumulative_prod(x)[-1]))(pb.tensor(x))
    assert last.tolist() == (1 / x).tolist()


@pytest.mark.parametrize("gated", [pb.nn.gelu, lambda x: pb.nn.gelu(x, "tanh"), pb.nn.silu])
def test_gated_activations_have_their_limits(run, gated):
    values, derivatives = run(pb.vmap(pb.value_and_grad(gated)))(pb.tensor([-inf, inf]))
    assert (values.tolist(), derivatives.tolist()) == ([0, inf], [0, 1])


def test_a_power_of_one_half_is_no_square_root(run):
    assert str(run(lambda x: x**0.5)(pb.tensor([-inf, -0.0, 4])).tolist()) == "[inf, 0.0, 2.0]"


@pytest.mark.parametrize("row", [(), (3,)])
@pytest.mark.parametrize(("count", "segments"), [(1000, 2), (20_000, 30_000)])
def test_long_scattered_sums_do_not_stall(run, count, segments, row, device):
    data = np.ones((count + 1, *row), np.float32)
    data[0] = 2**24  # In float32, adding 1 to this changes nothing.
    operands = pb.tensor(data, device=device), pb.zeros(count + 1, pb.int32, device=device)
    sums = run(lambda data, ids: pb.segment_sum(data, ids, segments))(*operands)
    assert_array_equal(sums[0].numpy(), 2**24 + count)
