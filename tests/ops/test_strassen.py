"""`fast_matmul`, with steps taken from a small size on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.ops.products import strassen
from tests.ops.test_convolution import both_ways, normal


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(strassen, "STEP_FROM", 8)


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_values_and_gradients_with_odd_sizes_and_a_broadcast_batch(kernels, dtype):
    rng = np.random.default_rng(0)
    a, b, g = (normal(rng, shape, dtype) for shape in [(2, 19, 21), (21, 17), (2, 19, 17)])
    with use_kernels(kernels):
        ours = both_ways(pb.fast_matmul, g, a, b)
    expected = a @ b, g @ b.conj().T, (a.conj().swapaxes(1, 2) @ g).sum(0)
    for got, wanted in zip(ours, expected, strict=True):
        assert_allclose(got, wanted, atol=1e-12)


def test_the_error_is_within_the_documented_bound_and_differs_from_matmuls():
    rng, size, steps = np.random.default_rng(1), 32, 3
    a, b = (normal(rng, (size, size), np.float32) for _ in range(2))
    with use_kernels("native"):
        fast, usual = (multiply(a, b).numpy() for multiply in (pb.fast_matmul, pb.matmul))
    leaf = size >> steps
    factor = 12**steps * (leaf**2 + 5 * leaf) - 5 * size
    assert (fast != usual).any()
    assert abs(fast - a.astype(float) @ b).max() <= factor * 2**-24 * abs(a).max() * abs(b).max()


def test_vmap_equals_a_batch():
    rng = np.random.default_rng(2)
    a, b = normal(rng, (2, 9, 10)), normal(rng, (3, 10, 11))
    result = pb.vmap(pb.fast_matmul, in_axes=(None, 0))(pb.tensor(a), pb.tensor(b))
    assert_allclose(result.numpy(), a @ b[:, None], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.int64, np.float16])
@pytest.mark.parametrize("shape", [(9, 9), (9,)])
def test_other_operands_are_multiplied_the_usual_way(dtype, shape):
    a, b = np.ones((9, 9), dtype), np.ones(shape, dtype)
    assert_allclose(pb.fast_matmul(a, b).numpy(), a @ b, rtol=0, strict=True)


def test_sizes_are_checked():
    with pytest.raises(ValueError, match="inner sizes must match"):
        pb.fast_matmul(pb.ones((9, 10)), pb.ones((9, 10)))
