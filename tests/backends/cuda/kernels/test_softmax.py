import numpy as np
import pytest

from pullback.ir.dtypes import bfloat16, float16, float32, float64
from tests.backends.cuda.harness import assert_close, log_softmax, normal, run, softmax, wide


@pytest.mark.parametrize(
    ("shape", "dtype", "logarithm"),
    [
        ((70, 10), float32, True),
        ((9, 1024), float16, False),
        ((2, 16_384), float32, False),
        ((2, 5001), float64, False),
        ((2, 20_000), bfloat16, True),
    ],
    ids=str,
)
def test_softmax_and_its_gradient(backend, shape, dtype, logarithm):
    x, gradient = normal(np.random.default_rng(0), (2, *shape), dtype)
    x[0, 1], x[1] = -np.inf, x[1] + dtype.type(1000)
    specs = [(shape, dtype)]
    (y,) = run(backend, "softmax.forward", specs, x, logarithm=logarithm)
    assert_close(y, (log_softmax if logarithm else softmax)(wide(x), -1))
    (got,) = run(backend, "portable.softmax_backward", specs, gradient, y, logarithm=logarithm)
    y, gradient = wide(y), wide(gradient)
    if logarithm:
        assert_close(got, gradient - np.exp(y) * gradient.sum(-1, keepdims=True))
    else:
        assert_close(got, y * (gradient - (gradient * y).sum(-1, keepdims=True)))


def test_nan_spreads_through_its_own_row_alone(backend):
    x = np.zeros((3, 10), float32)
    x[1, 4] = np.nan
    (y,) = run(backend, "softmax.forward", [(x.shape, float32)], x, logarithm=True)
    assert np.isnan(y).sum(1).tolist() == [0, 10, 0]


@pytest.mark.parametrize(
    ("shape", "dtype", "reduction", "smoothing"),
    [
        ((150, 65), float32, "mean", 0.0),
        ((5, 2048), float16, "none", 0.1),
        ((3, 5003), float64, "sum", 0.1),
    ],
    ids=str,
)
def test_cross_entropy_and_its_gradient(backend, shape, dtype, reduction, smoothing):
    rng, (rows, classes) = np.random.default_rng(0), shape
    logits, labels = normal(rng, shape, dtype), rng.integers(0, classes, rows)
    labels[1] = -100
    is_used = (labels != -100)[:, None]
    targets = (np.arange(classes) == labels[:, None]) * (1 - smoothing) + smoothing / classes
    losses = -(targets * log_softmax(wide(logits), -1) * is_used).sum(1)
    divisor = rows - 1 if reduction == "mean" else 1
    wanted = losses if reduction == "none" else np.asarray(losses.sum() / divisor)
    specs = [(wanted.shape, dtype)] + [((), float32)] * (reduction == "mean")
    params = {"ignore_index": -100, "smoothing": smoothing}
    loss, *count = run(
        backend, "cross_entropy.forward", specs, logits, labels, reduction=reduction, **params
    )
    assert_close(loss, wanted)
    gradient = np.asarray(normal(rng, wanted.shape, dtype))
    operands = gradient, logits, labels, *count
    (got,) = run(backend, "cross_entropy.backward", [(shape, dtype)], *operands, **params)
    change = (softmax(wide(logits), -1) - targets) * is_used / divisor
    assert_close(got, change * wide(gradient).reshape(-1, 1))


@pytest.mark.parametrize("label", [65, -1, 1 << 40])
def test_a_bad_label(backend, label):
    operands = np.zeros((2, 65), float32), np.array([0, label])
    params = {"reduction": "mean", "ignore_index": -100, "smoothing": 0.0}
    with pytest.raises(IndexError, match="out of range for 65 classes"):
        run(backend, "cross_entropy.forward", [((), float32)] * 2, *operands, **params)
