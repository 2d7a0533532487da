import numpy as np
import pytest

import pullback as pb
from pullback.ir import dtypes
from tests.backends.cpu.kernels.harness import random_layout
from tests.backends.cuda.harness import assert_close, build, normal, run, wide


def multiplied(backend, a, b):
    return run(backend, "gemm.matmul", [((*a.shape[:-1], b.shape[-1]), a.dtype)], a, b)[0]


@pytest.mark.parametrize("dtype", sorted(dtypes.INEXACT, key=str), ids=str)
def test_plain_and_transposed_operands_need_no_copy(backend, dtype):
    rng = np.random.default_rng(0)
    a, b = normal(rng, (2, 3, 9, 9), dtype)
    for left, right in [(a[:, :5], b), (a.mT[:, :5], b[..., :7]), (a, b.mT), (a[0].T, b[0, :2].T)]:
        wanted = wide(left) @ wide(right)
        assert len(build(backend, "gemm.matmul", [wanted.astype(dtype)], left, right).steps) == 1
        assert_close(multiplied(backend, left, right), wanted)


def test_random_layouts_and_broadcast_batches(backend):
    rng = np.random.default_rng(0)
    for _ in range(60):
        batch, (m, k, n) = rng.choice([1, 2, 3], rng.integers(3)), rng.choice([1, 2, 5], 3)
        a, b = (
            np.broadcast_to(
                random_layout(rng, normal(rng, np.where(rng.random(len(to)) < 0.8, to, 1), "f")), to
            )
            for to in ((*batch, m, k), (*batch, k, n))
        )
        assert_close(multiplied(backend, a, b), wide(a) @ wide(b), roundings=64)


def test_no_depth(backend):
    assert not multiplied(backend, np.ones((2, 0), "f"), np.ones((0, 3), "f")).any()


def test_tf32_only_on_request(backend):
    a, b = normal(np.random.default_rng(0), (2, 256, 256), np.float32)
    exact = multiplied(backend, a, b)
    assert_close(exact, wide(a) @ wide(b))
    pb.allow_tf32()
    try:
        assert 1e-4 < np.abs(multiplied(backend, a, b) - exact).max() < 0.1
    finally:
        pb.allow_tf32(False)
