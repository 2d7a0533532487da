"""`diags`, `kron`, selection and `solve_triangular`, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from tests.sparse.samples import check_through_values, dense_of, holey


def test_random_diagonals(rng):
    for shape in rng.integers(2, 7, (20, 2)).tolist():
        offsets = rng.permutation(np.arange(1 - shape[0], shape[1]))[:3].tolist()
        bands = [rng.random(len(np.diagonal(np.empty(shape), at))) for at in offsets[1:]]
        expected = scipy.sparse.diags([0.1, *bands], offsets, tuple(shape)).toarray()
        assert_array_equal(dense_of(pb.sparse.diags([0.1, *bands], offsets, shape)), expected)


def test_random_kronecker_products(rng):
    for shapes in rng.integers(0, 4, (20, 2, 2)).tolist():
        pair = [holey(rng, tuple(shape)) for shape in shapes]
        assert_array_equal(
            dense_of(pb.sparse.kron(*map(pb.sparse.from_dense, pair))), np.kron(*pair)
        )


def test_random_selections(rng):
    for _ in range(10):
        dense = holey(rng, (6, 6))
        A = pb.sparse.from_dense(dense)
        keys = [rng.integers(-6, 6, 8), rng.random(6) < 0.5, slice(None, None, -2), slice(2, 2)]
        for rows, columns in zip(keys, np.array(keys, object)[rng.permutation(4)], strict=True):
            assert_array_equal(dense_of(A[rows][:, columns]), dense[rows][:, columns])


@pytest.mark.parametrize("upper", [False, True])
def test_a_triangular_solve_reads_one_triangle(upper, rng):
    dense, b = holey(rng, (7, 7)) + 3 * np.eye(7), rng.random((7, 2))
    found = pb.sparse.solve_triangular(pb.sparse.from_dense(dense), b, upper=upper)
    assert_allclose(found.numpy(), scipy.linalg.solve_triangular(dense, b, lower=not upper))


def test_gradients_pass_through_all_of_them(rng):
    def composed(band, B):
        A = pb.sparse.kron(pb.sparse.diags([band, 1.0], [0, 1]), B)[[0, 1, 3]][:, [0, 1, 3]]
        return pb.sparse.solve_triangular(A, np.ones(3), upper=True)

    check_through_values(composed, np.array([2.0, 3]), pb.sparse.from_dense(rng.random((2, 2)) + 1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: A[[3]], IndexError, "out of bounds"),
        (lambda A: A[[True]], IndexError, "boolean index"),
        (lambda A: A[[0], [1]], IndexError, r"A\[rows\]\[:, columns\]"),
        (lambda A: pb.sparse.diags([1.0, 2.0], [0, 1]), ValueError, "needs a shape"),
        (lambda A: pb.sparse.diags([[1, 2], [1, 2]], [0, 1]), ValueError, "1 entries at"),
        (lambda A: pb.sparse.diags([[1], [1]], [0, 0]), ValueError, "different offset"),
        (lambda A: pb.sparse.kron(A, pb.sparse.stack([A])), ValueError, "single matrices"),
        (lambda A: pb.sparse.solve_triangular(A, [1, 1], upper=True), LinAlgError, "singular"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(pb.sparse.from_dense([[0.0, 1.0], [1.0, 1.0]]))
