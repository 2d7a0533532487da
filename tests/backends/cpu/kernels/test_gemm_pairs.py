"""Products by the instruction that multiplies pairs of bfloat16."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback.backends.cpu.kernels import gemm
from pullback.backends.cpu.runtime import jit
from pullback.backends.cpu.runtime.guard import GuardedExecutable
from pullback.codegen.targets import AVX512, BFLOAT16_PAIRS
from pullback.ir.dtypes import bfloat16
from tests.backends.cpu.kernels import harness
from tests.backends.cpu.kernels.test_gemm import LAYOUTS, check, expected, product, whole_numbers

needs_pairs = pytest.mark.skipif(
    not jit.host()[0].has(BFLOAT16_PAIRS), reason="this processor does not multiply pairs"
)


def test_only_a_target_with_the_instruction_gets_it():
    a = np.empty((300, 300), bfloat16)
    for target, has_it in [(AVX512, False), (AVX512.extended(BFLOAT16_PAIRS), True)]:
        text = "".join(harness.assemblies(harness.build(gemm.matmul, [a], a.T, a, target=target)))
        assert (len(re.findall(r"vdpbf16ps.*zmm", text)) >= 24) == has_it


@needs_pairs
def test_random_shapes_and_layouts():
    rng = np.random.default_rng(0)
    for _ in range(150):
        shape = (np.array([25, 8, 17]) * 2 ** rng.uniform(0, [3, 8, 3])).astype(int).tolist()
        batch = rng.integers(1, 3, rng.integers(3)).tolist()
        check(rng, shape, bfloat16, rng.choice(LAYOUTS, 2), batch)


@needs_pairs
@pytest.mark.parametrize("depth", [8, 33, 2050, 2051])
@pytest.mark.parametrize("side", ["before", "after"])
def test_nothing_outside_the_operands_is_read(depth, side):
    rng = np.random.default_rng(1)
    for left, right in np.ndindex(3, 3):
        a = whole_numbers(rng, (27, depth), bfloat16, LAYOUTS[left])
        b = whole_numbers(rng, (depth, 75), bfloat16, LAYOUTS[right])
        result = np.empty((27, 75), bfloat16)
        GuardedExecutable(harness.build(gemm.matmul, [result], a, b), side)([a, b, result])
        assert_array_equal(result, expected(a, b))


@needs_pairs
@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
def test_an_infinite_last_step_of_an_odd_depth_gives_no_nan(order):
    a, b = np.ones((30, 21), bfloat16, order[0]), np.ones((21, 19), bfloat16, order[1])
    a[29, 20] = b[20, 18] = np.inf
    right = np.full((30, 19), 21.0)
    right[29] = right[:, 18] = np.inf
    assert_array_equal(product(a, b), right)


@needs_pairs
def test_operands_that_are_broadcast():
    rng = np.random.default_rng(2)
    a = np.broadcast_to(whole_numbers(rng, (3, 1, 30, 11), bfloat16), (3, 4, 30, 11))
    b = np.broadcast_to(whole_numbers(rng, (4, 11, 20), bfloat16, "scattered"), (3, 4, 11, 20))
    assert_array_equal(product(a, b), expected(a, b))
    for depth, strides in [(40, (0, 0)), (40, (0, 2)), (41, (2, 0)), (40, (4, 2)), (40, (2, 2))]:
        numbers = whole_numbers(rng, (1, 200), bfloat16)
        x = np.ndarray((30, depth), bfloat16, numbers, 2, strides)
        assert_array_equal(product(x, x.T), expected(x, x.T))


@needs_pairs
def test_sums_are_kept_in_float32():
    a, b = np.random.default_rng(3).random((2, 40, 20_000), np.float32).astype(bfloat16)
    assert_allclose(product(a, b.T).astype(float), a.astype(float) @ b.T.astype(float), rtol=2**-8)
