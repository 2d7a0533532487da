"""The native Cholesky factor behind `solve`, against dense solutions and SuperLU."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.sparse import superlu
from pullback.sparse.orderings import minimum_degree
from tests.backends.cpu.kernels.sparse.patterns import sample
from tests.sparse.samples import holey


@pytest.fixture
def without_superlu(monkeypatch):
    monkeypatch.setattr(superlu, "Factor", None)


def laplacian(side):
    path = scipy.sparse.eye_array(side, k=1)
    links = scipy.sparse.kronsum(path + path.T, path + path.T, format="csr")
    return (scipy.sparse.diags_array(links.sum(axis=1)) - links).tocsr()


@pytest.mark.usefixtures("guard_pages", "without_superlu")
def test_random_definite_matrices_of_any_density_and_scale(rng):
    for size in [1, 2, 64, 65, 150, *rng.integers(3, 200, 25)]:
        half = holey(rng, (size, size), density=rng.choice([0.3, 1, 2, size]) / size)
        dense, scales = half @ half.T + np.eye(size), 10 ** rng.uniform(-50, 50, (size, 1))
        x = sample(rng, (size, rng.choice([1, 2, 3, 8, 11])), rng.choice(["float64", "complex128"]))
        A = pb.sparse.from_dense(dense * (scales * scales.T))
        with use_kernels("native"):
            found = pb.sparse.solve(A, scales * (dense @ x)).numpy()
        assert_allclose(found * scales, x, atol=1e-10)


@pytest.mark.usefixtures("without_superlu")
def test_a_large_grid_with_new_values_and_its_gradient(rng):
    matrix, b = laplacian(61), rng.normal(size=61 * 61)
    rows, columns = matrix.tocoo().coords
    for _ in range(2):
        shifted = matrix + scipy.sparse.diags_array(rng.random(len(b)))
        A = pb.sparse.from_scipy(shifted)
        A.values.requires_grad_()
        x, expected = pb.sparse.solve(A, b), scipy.sparse.linalg.spsolve(shifted, b)
        assert_allclose(x.numpy(), expected, atol=1e-11)
        (x @ b).backward()
        assert_allclose(A.values.grad.numpy(), -expected[rows] * expected[columns], atol=1e-11)


def test_what_only_looks_definite_is_left_to_superlu():
    singular, identity = laplacian(61), scipy.sparse.eye_array(61 * 61)
    x = np.linspace(1, 2, 61 * 61)
    skewed = singular + identity + 1e-7 * scipy.sparse.triu(singular, 1)
    for matrix in (singular - 0.1 * identity, skewed, -singular - identity):
        found = pb.sparse.solve(pb.sparse.from_scipy(matrix), matrix @ x)
        assert_allclose(found.numpy(), x, rtol=1e-10)
    for dtype in (np.float64, np.float32):
        with pytest.raises(LinAlgError, match="singular"):
            pb.sparse.solve(pb.sparse.from_scipy((singular / 3).astype(dtype)), x)


def test_a_crowded_row_is_ordered_last():
    arrow = scipy.sparse.eye_array(500, format="lil")
    arrow[7, :] = arrow[:, 7] = 1
    order = minimum_degree("ordering", arrow.tocsr().indptr, arrow.tocsr().indices)
    assert (sorted(order), order[-1]) == (list(range(500)), 7)
