"""Gathers, scatters, slices and joins against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.backends import indexing, portable
from pullback.ir.dtypes import bfloat16, float32, int64
from tests.backends.cpu.kernels.harness import random_layout, run


def gathered(x, *indices):
    shape = indices[0].shape + x.shape[len(indices) :]
    return run(indexing.gather, [(shape, x.dtype)], x, *indices)[0]


def scattered(x, values, *indices, mode):
    return run(indexing.scatter, [(x.shape, x.dtype)], x, values, *indices, mode=mode)[0]


def random_case(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 5, 19, 40], rng.integers(1, 4))
    dtype = ["float32", "float32", "complex128", "int8", "bool"][seed % 5]
    x = random_layout(rng, rng.integers(-3, 4, shape).astype(dtype))
    index_shape = rng.choice([1, 3, 21], rng.integers(0, 3))
    indices = [
        random_layout(rng, rng.integers(-size, size, index_shape, rng.choice(["i1", "i8"])))
        for size in shape[: rng.integers(1, x.ndim + 1)]
    ]
    return rng, x, tuple(indices)


@pytest.mark.parametrize("seed", range(15))
def test_gather_and_scatter_in_any_layout(seed):
    rng, x, indices = random_case(seed)
    assert_array_equal(gathered(x, *indices), x[indices], strict=True)

    values = random_layout(rng, rng.integers(-3, 4, x[indices].shape).astype(x.dtype))
    expected = x.copy()
    np.add.at(expected, indices, values)
    assert_array_equal(scattered(x, values, *indices, mode="add"), expected)

    expected = x.copy()
    for position in np.ndindex(indices[0].shape):
        expected[tuple(index[position] for index in indices)] = values[position]
    assert_array_equal(scattered(x, values, *indices, mode="set"), expected)


def test_an_embedding_gradient_rounds_once_on_many_chunks():
    rng = np.random.default_rng(0)
    index, values = rng.integers(301, size=(40, 50)), rng.standard_normal((40, 50, 131), float32)
    expected = np.zeros((301, 131))
    np.add.at(expected, index, values)
    expected = expected.astype(float32)
    zeros = np.broadcast_to(np.float32(0), expected.shape)
    assert_array_equal(scattered(zeros, values, index, mode="add"), expected)
    assert_array_equal(gathered(expected, index), expected[index])


@pytest.mark.parametrize("shape", [(2,), (2, 3)])
def test_half_precision_sums_of_a_broadcast_do_not_stall(shape):
    ones = np.broadcast_to(np.ones((), bfloat16), (1024, *shape[1:]))
    result = scattered(np.zeros(shape, bfloat16), ones, np.ones(1024, int64), mode="add")
    assert_array_equal(result.astype(float32).T, np.broadcast_to([0, 1024], shape[::-1]))


@pytest.mark.parametrize(
    ("bad", "dtype"), [(5, "i8"), (-6, "i8"), (-(2**63), "i8"), (2**64 - 1, "u8"), (255, "u1")]
)
@pytest.mark.parametrize("place", [0, 70_000])
def test_an_index_out_of_range_raises(bad, dtype, place):
    x, index = np.ones(5, float32), np.zeros(70_001, dtype)
    index[place] = bad
    with pytest.raises(IndexError, match="out of range for an axis of size 5"):
        gathered(x, index)
    with pytest.raises(IndexError, match="out of range for an axis of size 5"):
        scattered(x, np.ones(70_001, float32), index, mode="set")


def test_an_empty_axis_has_no_index_and_no_indices_change_nothing():
    with pytest.raises(IndexError, match="size 0"):
        gathered(np.ones((0, 3), float32), np.zeros(2, int64))
    x = np.arange(5, dtype=float32)
    assert_array_equal(scattered(x, x[:0], np.zeros(0, int64), mode="add"), x)


def test_write_slice_with_a_backward_step_and_broadcast_values():
    x, values = np.arange(70, dtype=float32).reshape(7, 10), -np.arange(3, dtype=float32)
    bounds = ((1, 4, 1), (8, 3, -3))
    (result,) = run(portable.write_slice, [(x.shape, float32)], x, values, bounds=bounds)
    x[1:5, 8::-3] = values
    assert_array_equal(result, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_concat_of_hundreds_with_empty_ones_among_them(axis):
    parts = [np.full((at % 3, 5), at, float32).swapaxes(0, axis) for at in range(400)]
    expected = np.concatenate(parts, axis)
    (result,) = run(portable.concat, [(expected.shape, float32)], *parts, axis=axis)
    assert_array_equal(result, expected)


@pytest.mark.parametrize("count", [1, 9, 100_003])
def test_iota(count):
    assert_array_equal(run(indexing.iota, [((count,), int64)], count=count)[0], np.arange(count))
