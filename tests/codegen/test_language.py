"""The kernel language's control flow, memory and errors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.codegen.language import Builder
from pullback.codegen.routine import routine
from pullback.codegen.targets import AVX2
from pullback.ir.dtypes import float32, float64, int32, int64
from tests.backends.cpu.kernels.harness import run


def launched(kernel, spec, *arguments, chunks=1, **constants):
    """The result of `kernel(k, result, *arguments, **constants)`, where arrays come first."""
    arrays = [each for each in arguments if isinstance(each, np.ndarray)]

    def launcher(program, results, *views):
        step = program.launch(
            kernel, chunks, *results, *views, *arguments[len(arrays) :], **constants
        )
        step.error = ArithmeticError, "the kernel left early"

    return run(launcher, [spec], *arrays)[0]


def test_loops_branches_and_variables():
    def collatz_lengths(k, result, count):
        for start in k.range(1, count + 1):
            number, steps = k.variable(start), k.variable(0)
            with k.repeat_while(lambda number=number: number.value != 1):
                for is_even in k.either(number.value % 2 == 0):
                    number.value = number.value // 2 if is_even else 3 * number.value + 1
                steps.value += 1
            result[start - 1] = steps.value

    assert launched(collatz_lengths, (7, int64), 7).tolist() == [0, 1, 7, 2, 5, 8, 16]


def _scale_the_middle(k, result, x, count, factor, *, lanes):
    for at in k.range(40):
        result[at] = k.constant(-1, float32)
    for at in k.vectors(count, lanes, 3):
        result[at] = x[at] * factor.to(float32)


@pytest.mark.parametrize("lanes", [1, 4, 32])
def test_a_masked_vector_touches_only_its_lanes(lanes):
    x = np.arange(40, dtype=float32)
    for count in (3, 4, 7, 35, 38):
        got = launched(_scale_the_middle, (40, float32), x[:count], count, 0.5, lanes=lanes)
        assert_array_equal(got, np.where((x >= 3) & (x < count), x / 2, -1))


@pytest.mark.parametrize("lanes", [1, 2, 8, 32])
def test_lookup_uses_the_low_three_bits(lanes):
    def look_up(k, result, index):
        for at in k.vectors(37, lanes):
            result[at] = k.lookup([n * n for n in range(8)], index[at])

    index = np.arange(-17, 20, dtype=int32)
    assert_array_equal(launched(look_up, (37, float32), index), (index % 8) ** 2)


def test_rare_lanes_leave_their_neighbours_alone():
    def roots(k, result, x):
        for at in k.vectors(20, 8):
            value = x[at]
            result[at] = k.rarely(value > 99, lambda value=value: k.library("cbrt", value), value)

    x = np.where(np.arange(20) % 17 == 2, 512.0, 5)
    assert_array_equal(launched(roots, (20, float64), x), np.where(x == 512, 8, 5))


def test_a_routine_brings_its_own_arguments():
    def affine(k, x, scale, *, shift):
        k.leave(x * scale + shift)

    def each_chunk(k, result, function):
        result[k.chunk] = function(k.chunk)

    got = launched(each_chunk, (9, int64), routine(affine, (int,), 10, shift=3), chunks=9)
    assert_array_equal(got, 10 * np.arange(9) + 3)


def test_one_failing_chunk_raises_the_error_of_its_launch():
    def fail(k, result):
        k.leave((k.chunk == 5).to(int64))

    with pytest.raises(ArithmeticError, match="left early"):
        launched(fail, (1, int64), chunks=8)


def test_mistakes_in_a_kernel_are_named():
    k = Builder(AVX2)
    whole, real = k.index(1), k.constant(1, float32)
    with pytest.raises(TypeError, match="differ in dtype"):
        whole + real
    with pytest.raises(TypeError, match="not known while it is generated"):
        bool(whole < 2)
    with pytest.raises(TypeError, match="is not an int64"):
        whole * 0.5
    with pytest.raises(TypeError, match="cannot take float32"):
        k.variable(whole).value = real
