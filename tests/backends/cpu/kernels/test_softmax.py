"""The softmax and cross-entropy kernels against their formulas in double precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback.backends import portable
from pullback.backends.cpu.kernels import cross_entropy, softmax
from pullback.ir.dtypes import float16, float32, float64, working
from tests.backends.cpu.kernels.harness import run

CASES = [
    ((37, 10), float32, 1e-5),
    ((700, 65), float32, 1e-5),
    ((2, 600_000), float32, 1e-5),
    ((9, 40), float64, 1e-12),
    ((9, 33), float16, 2e-3),
]


def log_softmax(x):
    distances = x.astype(float) - x.max(1, keepdims=True)
    return distances - np.log(np.exp(distances).sum(1, keepdims=True))


def assert_close(result, expected, tolerance):
    margin = tolerance * abs(expected).max()
    assert_allclose(result.astype(float), expected, rtol=tolerance, atol=margin)


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize(("shape", "dtype", "tolerance"), CASES)
def test_softmax_and_its_gradient(shape, dtype, tolerance, logarithm):
    x, upstream = (3 * np.random.default_rng(0).standard_normal((2, *shape))).astype(dtype)
    [output] = run(softmax.forward, [(shape, dtype)], x, logarithm=logarithm)
    [gradient] = run(
        portable.softmax_backward, [(shape, dtype)], upstream, output, logarithm=logarithm
    )
    weights, upstream = np.exp(log_softmax(x)), upstream.astype(float)
    inner = upstream if logarithm else upstream * weights
    assert_close(output, log_softmax(x) if logarithm else weights, tolerance)
    assert_close(gradient, inner - weights * inner.sum(1, keepdims=True), tolerance)


def test_rows_that_are_huge_or_not_finite():
    x = np.zeros((5, 10), float32)
    x[0], x[1, 1:], x[2], x[3, 4], x[4, 9] = 3e38, -np.inf, -np.inf, np.nan, np.inf
    [output] = run(softmax.forward, [(x.shape, float32)], x, logarithm=False)
    assert_allclose(output[:2], [np.full(10, 0.1), np.eye(10)[0]], rtol=1e-6)
    assert np.isnan(output[2:]).all()


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize(("shape", "dtype", "tolerance"), CASES)
def test_cross_entropy_and_its_gradient(shape, dtype, tolerance, smoothing):
    rng = np.random.default_rng(1)
    logits, labels = rng.standard_normal(shape).astype(dtype), rng.integers(0, shape[1], shape[0])
    labels[::4] = -100
    used = labels != -100
    wanted = (labels[:, None] == np.arange(shape[1])) * (1 - smoothing) + smoothing / shape[1]
    losses = -(wanted * log_softmax(logits)).sum(1) * used
    options = {"ignore_index": -100, "smoothing": smoothing}
    specs = [((), dtype), ((), working(dtype))]
    loss, count = run(cross_entropy.forward, specs, logits, labels, reduction="mean", **options)
    assert count == used.sum()
    assert_allclose(loss, losses.sum() / used.sum(), rtol=tolerance)
    upstream = np.array(3, dtype)
    [gradient] = run(
        cross_entropy.backward, [(shape, dtype)], upstream, logits, labels, count, **options
    )
    expected = (np.exp(log_softmax(logits)) - wanted) * 3 / used.sum()
    assert_close(gradient[used], expected[used], tolerance)
    assert_array_equal(gradient[~used], 0)


@pytest.mark.parametrize("label", [-1, 65, 1 << 40])
def test_a_label_out_of_range_is_never_read(label):
    logits, labels = np.zeros((700, 65), float32), np.zeros(700, int)
    labels[650] = label
    options = {"reduction": "sum", "ignore_index": -100, "smoothing": 0.0}
    with pytest.raises(IndexError, match="65 classes"):
        run(cross_entropy.forward, [((), float32)], logits, labels, **options)
