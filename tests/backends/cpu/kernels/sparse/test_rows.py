import numpy as np
import pytest
import scipy.special

from pullback.backends.cpu.kernels.sparse import rows
from tests.backends.cpu.kernels.harness import run
from tests.backends.cpu.kernels.sparse.patterns import KINDS, assert_close, matrix_of, sample


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize("kind", KINDS)
def test_row_sums(kind, dtype):
    matrix = matrix_of(np.random.default_rng(0), kind, dtype)
    operands = matrix.data.astype(dtype), matrix.indptr, matrix.indices
    assert_close(run(rows.row_sum, [((300,), dtype)], *operands)[0], matrix.sum(axis=1))


@pytest.mark.parametrize("dtype", ["int64", "float16", "complex64"])
@pytest.mark.parametrize("kind", KINDS[:3])
def test_spread_and_permute(kind, dtype):
    rng = np.random.default_rng(1)
    matrix, by_row = matrix_of(rng, kind, "float32"), (sample(rng, 300, dtype) * 3)
    specs, order = [((matrix.nnz,), dtype)], rng.permutation(matrix.nnz).astype("i4")
    (spread,) = run(rows.spread, specs, by_row, matrix.indptr, matrix.indices)
    np.testing.assert_array_equal(spread, np.repeat(by_row, np.diff(matrix.indptr)))
    np.testing.assert_array_equal(run(rows.permute, specs, spread, order)[0], spread[order])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", KINDS[:3])
def test_softmax(kind, dtype):
    matrix = matrix_of(np.random.default_rng(2), kind, dtype)
    values = (matrix.data * 4 - 1000).astype(dtype)
    pieces = np.split(values.astype(float), matrix.indptr[1:-1])
    expected = np.concatenate([scipy.special.softmax(piece) for piece in pieces if piece.size])
    (got,) = run(rows.softmax, [(values.shape, dtype)], values, matrix.indptr, matrix.indices)
    assert_close(got, expected)


def test_softmax_keeps_a_nan_to_its_own_row():
    values, indptr = np.float32([1, np.nan, -np.inf, 3, 5]), np.int32([0, 2, 4, 5])
    (got,) = run(rows.softmax, [((5,), "f4")], values, indptr, np.zeros(5, "i4"))
    np.testing.assert_array_equal(got, [np.nan, np.nan, 0, 1, 1])
