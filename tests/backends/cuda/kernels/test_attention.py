import numpy as np
import pytest

from pullback.backends.cuda.kernels import attention
from pullback.ir.dtypes import HALF, float16, float32, float64, working
from tests.backends.cuda.harness import assert_close, normal, run, wide


def reference(queries, keys, values, bias, gradient, causal):
    queries, keys, values, gradient = map(wide, (queries, keys, values, gradient.swapaxes(1, 2)))
    scores = queries @ keys.mT * 0.3 + sum(map(wide, bias))
    count, length = scores.shape[2:]
    weights = np.exp(scores) * np.tri(count, length, length - count if causal else length)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    of_weights = gradient @ values.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True)) * 0.3
    results = weights @ values, of_scores @ keys, of_scores.mT @ queries, weights.mT @ gradient
    return [result.swapaxes(1, 2) for result in results]


@pytest.mark.parametrize(
    ("count", "length", "dtype", "causal", "is_masked"),
    [(16, 16, float16, True, False), (11, 7, float32, True, False), (9, 12, float64, False, True)],
    ids=str,
)
def test_attention_in_blocks(backend, monkeypatch, count, length, dtype, causal, is_masked):
    if dtype not in HALF:
        monkeypatch.setattr(attention, "MOST_SCORES", 1)
        monkeypatch.setattr(attention, "FEWEST_QUERIES", 4)
    rng = np.random.default_rng(0)
    queries, keys, values = (
        normal(rng, (2, time, 3, 8), dtype).swapaxes(1, 2) for time in (count, length, length)
    )
    gradient, bias = normal(rng, (2, count, 3, 8), dtype), []
    if is_masked:
        bias = [normal(rng, (count, length), dtype)]
        bias[0][2], bias[0][:, 3] = -np.inf, -np.inf
    wanted = reference(queries, keys, values, bias, gradient, causal)
    operands, params = (queries, keys, values, *bias), {"causal": causal, "scale": 0.3}
    specs = [(gradient.shape, dtype), ((2, 2, 3, count), working(dtype))]
    saved = run(backend, "attention.forward", specs, *operands, **params)
    specs = [(each.shape, dtype) for each in wanted[1:]]
    got = run(backend, "attention.backward", specs, gradient, *saved, *operands, **params)
    for pair in zip([saved[0], *got], wanted, strict=True):
        assert_close(*pair)
