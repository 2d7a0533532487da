"""The attention kernels against the formulas in double precision."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pullback.backends.cpu.kernels import attention
from pullback.backends.cpu.runtime import jit
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.codegen.targets import TARGETS
from pullback.ir.dtypes import bfloat16, float16, float32, float64, working
from tests.backends.cpu.kernels.harness import build, random_layout, run

TOLERANCES = {float64: 1e-12, float32: 1e-5, float16: 3e-3, bfloat16: 3e-2}


def by_formula(queries, keys, values, upstream, bias=0, causal=False):
    """The output and three gradients, each `[batch, heads, time, width]`."""
    queries, keys, values, upstream = (a.astype(float) for a in (queries, keys, values, upstream))
    scale, rows, columns = queries.shape[-1] ** -0.5, queries.shape[2], keys.shape[2]
    scores = queries @ keys.mT * scale + bias
    if causal:
        scores = np.where(np.tri(rows, columns, columns - rows), scores, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    inner = upstream @ values.mT
    changes = weights * (inner - (weights * inner).sum(-1, keepdims=True)) * scale
    return weights @ values, changes @ keys, changes.mT @ queries, weights.mT @ upstream


def sample(rng, rows, columns, width, value_width, dtype=float32, leading=(2, 3)):
    shapes = (rows, width), (columns, width), (columns, value_width), (rows, value_width)
    return [rng.standard_normal((*leading, *shape)).astype(dtype) for shape in shapes]


def check(queries, keys, values, upstream, *bias, causal, **options):
    dtype, operands = queries.dtype, (queries, keys, values, *bias)
    options |= {"causal": causal, "scale": queries.shape[-1] ** -0.5}
    specs = [(array.swapaxes(1, 2).shape, dtype) for array in (upstream, queries, keys, values)]
    saved = run(
        attention.forward,
        [specs[0], ((2, *queries.shape[:3]), working(dtype))],
        *operands,
        **options,
    )
    gradients = run(
        attention.backward, specs[1:], upstream.swapaxes(1, 2), *saved, *operands, **options
    )
    right = by_formula(queries, keys, values, upstream, *bias, causal=causal)
    for result, expected in zip([saved[0], *gradients], right, strict=True):
        margin = TOLERANCES[dtype] * max(abs(expected).max(), 1)
        assert_allclose(result.swapaxes(1, 2).astype(float), expected, rtol=0, atol=margin)


@pytest.mark.parametrize("seed", range(30))
def test_any_sizes_and_masks(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([5, 31, 32, 64, 97, 200]), rng.choice([1, 7, 64, 96, 97, 230])
    arrays = sample(rng, rows, columns, *rng.choice([1, 5, 32, 45, 64], 2))
    shape = [rng.choice([1, size]) for size in (2, 3, rows, columns)]
    bias = np.where(rng.random(shape) < 0.3, -np.inf, rng.standard_normal(shape)).astype(float32)
    check(*arrays, *[bias] * (seed % 2), causal=seed % 4 < 2)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 300), (3, 37), (4, 2)])
def test_a_few_queries(rows, columns, causal):
    rng = np.random.default_rng(0)
    arrays = sample(rng, rows, columns, 40, 150)
    bias = np.where(rng.random((2, 1, 1, columns)) < 0.4, -np.inf, 1).astype(float32)
    check(*arrays, causal=causal)
    check(*arrays, bias, causal=causal)


@pytest.mark.parametrize("dtype", [float64, float16, bfloat16])
def test_the_other_dtypes(dtype):
    for rows in (1, 50):
        check(*sample(np.random.default_rng(1), rows, 110, 24, 24, dtype), causal=True)


@pytest.mark.parametrize("dtype", [float32, float16])
def test_one_long_head_is_shared_between_threads(dtype):
    check(*sample(np.random.default_rng(5), 800, 790, 32, 40, dtype, leading=(1, 1)), causal=True)


def test_strided_operands():
    rng = np.random.default_rng(2)
    for rows in (2, 40, 40, 40):
        check(*(random_layout(rng, a) for a in sample(rng, rows, 50, 40, 150)), causal=True)


def test_the_tiles_of_another_instruction_set():
    target = replace(TARGETS["avx2"], architecture=jit.host()[0].architecture)
    check(*sample(np.random.default_rng(3), 50, 110, 24, 40), causal=True, target=target)


def test_a_bias_that_swallows_the_scores_still_gives_weights_that_sum_to_one():
    queries, keys, values, upstream = sample(np.random.default_rng(4), 40, 50, 32, 32)
    check(0 * queries, keys, values, upstream, np.full((1, 1, 1, 1), -1e30, float32), causal=False)


def test_heads_split_from_one_projection_are_read_in_place_with_no_scratch():
    queries, keys, values = np.zeros((1, 4096, 3, 8, 32), float32).transpose(2, 0, 3, 1, 4)
    output, statistics = np.zeros((1, 4096, 8, 32), float32), np.zeros((2, 1, 8, 4096), float32)
    operands, options = (queries, keys, values), {"causal": True, "scale": 1.0}
    for program in (
        build(attention.forward, [output, statistics], *operands, **options),
        build(attention.backward, [output] * 3, output, output, statistics, *operands, **options),
    ):
        assert len(program.steps) == 1
        assert CpuExecutable(program).scratch_bytes == 0
