"""Strided, broadcast and transposed elementwise kernels against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.backends import portable
from pullback.backends.cpu import CpuBackend
from pullback.backends.cpu.runtime import memory
from pullback.ir.dtypes import float16, float32
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels.harness import build, evaluated, random_layout, run


def copy(program, results, source):
    program.copy(results[0], source)


@pytest.mark.parametrize("seed", range(20))
def test_any_layout_and_broadcast(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 16, 33, 70], rng.integers(0, 4))
    x = random_layout(rng, rng.standard_normal(shape, float32))
    y = random_layout(
        rng, rng.standard_normal(np.where(rng.random(x.ndim) < 0.4, 1, shape), float32)
    )
    assert_array_equal(evaluated(["subtract"], x, y)["subtract"], x - y)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex64", "complex128"])
def test_transposed_copies_of_every_size_of_element(dtype):
    rng = np.random.default_rng(0)
    for shape, order in [
        ((64, 128), (1, 0)),
        ((131, 333), (1, 0)),
        ((5, 1001), (1, 0)),
        ((3, 2000), (1, 0)),
        ((2000, 9), (1, 0)),
        ((17, 3, 2, 70), (1, 3, 2, 0)),
    ]:
        x = rng.integers(256, size=shape).astype(dtype)[::-1].transpose(order)
        assert_array_equal(run(copy, [(x.shape, dtype)], x)[0], x)


def test_a_copy_keeps_every_bit_of_a_nan():
    x = np.arange(1 << 16, dtype=np.uint16).view(float16)
    assert run(copy, [(x.shape, float16)], x)[0].tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", [float16, float32])
def test_fused_steps_round_as_separate_ones_do(dtype):
    x, y, z = np.random.default_rng(0).standard_normal((3, 70_001)).astype(dtype)
    steps = Instruction("multiply", dtype, (0, 1)), Instruction("add", dtype, (3, 2))
    formula = Formula((dtype,) * 3, steps, (4,))
    assert_array_equal(
        run(portable.fused, [(x.shape, dtype)], x, y, z, formula=formula)[0], x * y + z
    )


def test_new_sizes_need_no_new_kernel():
    def code(rows, columns):
        x = np.empty((rows, columns), float32)
        return build(portable.single, [x], x, x[0], name="add").steps[0].code

    assert code(7, 5) == code(1000, 64) == code(33, 4097)


@pytest.mark.parametrize("skip", [0, 1])
def test_a_result_too_large_for_the_cache_at_any_alignment(skip):
    x = np.arange((1 << 21) + 21, dtype=float32)
    result = memory.empty((x.size + skip,), float32)[skip:]
    CpuBackend().finish(build(portable.single, [result], x, name="negative"))([x, result])
    assert_array_equal(result, -x)
