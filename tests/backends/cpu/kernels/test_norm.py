"""The norm kernels against their formulas in double precision."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback.backends.cpu.kernels import norm
from pullback.backends.cpu.runtime import jit
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.codegen.targets import TARGETS
from pullback.ir.dtypes import bfloat16, float16, float32, float64
from tests.backends.cpu.kernels.harness import build, random_layout, run

TOLERANCES = {float64: 1e-12, float32: 1e-5, float16: 2e-3, bfloat16: 2e-2}
EVERY_GRADIENT = (True, True, True)


def by_formula(x, weight, bias, upstream, centered=True, eps=1e-5):
    x, weight, bias, upstream = (array.astype(float) for array in (x, weight, bias, upstream))
    distance = x - x.mean(1, keepdims=True) * centered
    scale = 1 / np.sqrt((distance**2).mean(1, keepdims=True) + eps)
    unit, inner = distance * scale, upstream * weight
    along = (inner * unit).mean(1, keepdims=True)
    of_x = scale * (inner - inner.mean(1, keepdims=True) * centered - unit * along)
    return unit * weight + bias, of_x, (upstream * unit).sum(0), upstream.sum(0)


def sample(rng, shape, dtype):
    x, upstream = rng.standard_normal((2, *shape), float32).astype(dtype)
    weight, bias = rng.standard_normal((2, shape[1])).astype(dtype)
    return x, weight, bias, upstream


def by_kernels(x, weight, bias, upstream, centered=True, **options):
    specs = [(array.shape, x.dtype) for array in (x, weight, bias)]
    options |= {"eps": 1e-5, "centered": centered}
    return [
        *run(norm.forward, specs[:1], x, weight, bias, **options),
        *run(norm.backward, specs, upstream, x, weight, wanted=EVERY_GRADIENT, **options),
    ]


def check(*arrays, centered=True, **options):
    tolerance = TOLERANCES[arrays[0].dtype]
    found = by_kernels(*arrays, centered, **options)
    for result, expected in zip(found, by_formula(*arrays, centered), strict=True):
        margin = tolerance * max(abs(expected).max(), 1)
        assert_allclose(result.astype(float), expected, rtol=tolerance, atol=margin)


@pytest.mark.parametrize("shape", [(5, 1), (37, 7), (33, 64), (700, 45), (19, 1533), (3, 70_001)])
def test_rows_of_any_length(shape):
    check(*sample(np.random.default_rng(0), shape, float32))


@pytest.mark.parametrize("dtype", [float64, float16, bfloat16])
def test_the_other_dtypes(dtype):
    check(*sample(np.random.default_rng(1), (21, 77), dtype))


def test_rms_norm():
    check(*sample(np.random.default_rng(2), (21, 77), float32), centered=False)


def test_strided_operands():
    rng = np.random.default_rng(3)
    for _ in range(4):
        check(*(random_layout(rng, array) for array in sample(rng, (21, 77), float32)))


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_narrower_vectors(name):
    target = replace(TARGETS[name], architecture=jit.host()[0].architecture)
    check(*sample(np.random.default_rng(4), (21, 77), float32), target=target)


def test_rows_far_from_zero_beside_ordinary_ones():
    x, *others = sample(np.random.default_rng(5), (40, 77), float32)
    x[::3] += np.geomspace(1, 1e6, 14, dtype=float32)[:, None]
    check(x, *others)


@pytest.mark.parametrize(
    ("shape", "dtype", "name"),
    [((1600, 1003), float32, None), ((2600, 624), float32, "avx2"), ((3200, 1001), float16, None),
     ((6000, 133), float64, None)],
)  # fmt: skip
def test_a_result_that_bypasses_the_cache_at_any_alignment(shape, dtype, name):
    host = jit.host()[0]
    target = replace(TARGETS[name], architecture=host.architecture) if name else host
    x, weight, bias, upstream = sample(np.random.default_rng(6), shape, dtype)
    check(x, weight, bias, upstream, target=target)
    room = np.zeros(x.size + 6, dtype)
    result = room[3:-3].reshape(x.shape)
    program = build(norm.forward, [result], x, weight, bias, eps=1e-5, centered=True, target=target)
    assert dict(program.steps[0].code.constants)["layout"].is_streamed
    CpuExecutable(program)([x, weight, bias, result])
    expected, tolerance = by_formula(x, weight, bias, upstream)[0], TOLERANCES[dtype]
    assert_allclose(result, expected, rtol=tolerance * (dtype == float16), atol=tolerance)
    assert_array_equal(room[[0, 1, 2, -3, -2, -1]], 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_row_spoils_gradients_only_if_it_is_used(bad):
    x, weight, bias, upstream = sample(np.random.default_rng(7), (21, 77), float32)
    upstream[4] = 0
    expected = by_formula(x, weight, bias, upstream)
    x[4, 9] = bad
    output, *gradients = by_kernels(x, weight, bias, upstream)
    assert_array_equal(np.isnan(output).any(1), np.arange(21) == 4)
    for gradient, right in zip(gradients, expected[1:], strict=True):
        assert_allclose(gradient, right, atol=1e-5)
    upstream[4, -1] = 1
    assert np.isnan(by_kernels(x, weight, bias, upstream)[1][4]).all()
