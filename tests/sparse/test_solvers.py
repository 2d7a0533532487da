import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import pullback as pb
from pullback.sparse import factorizations, superlu
from pullback.sparse.krylov.primitive import CG
from tests.backends.cpu.kernels.sparse.patterns import sample
from tests.sparse.samples import check_through_values, dense_of, holey, positive_definite


def tight_cg(matrix, b, **options):
    return pb.sparse.cg(matrix, b, rtol=1e-14, **options)


def grid_laplacian(rng, side):
    path = scipy.sparse.diags_array(rng.random(side - 1) + 0.1, offsets=1)
    return scipy.sparse.csgraph.laplacian(scipy.sparse.kronsum(path + path.T, path + path.T))


@pytest.mark.parametrize("solve", [pb.sparse.solve, tight_cg])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("c16", "c16"), ("f8", "c16")])
@pytest.mark.parametrize(
    ("batch", "shape"), [((), (5,)), ((2,), (5,)), ((), (2, 5, 3)), ((2,), (5, 3))]
)
def test_solutions_match_numpy(rng, solve, dtypes, batch, shape):
    dense, b = positive_definite(rng, 5, dtypes[0], batch), sample(rng, shape, dtypes[1])
    result = solve(pb.sparse.from_dense(dense), b).numpy()
    assert_allclose(result, np.linalg.solve(dense, b), atol=1e-12, strict=True)


@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("c16", "c16"), ("f8", "c16")])
def test_gradients_of_solve(rng, dtypes):
    matrix = pb.sparse.from_dense(holey(rng, (2, 4, 4), dtypes[0]) + 3 * np.eye(4))
    check_through_values(pb.sparse.solve, matrix, sample(rng, (4, 2), dtypes[1]))


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_gradients_of_cg(rng, dtype):
    matrix = pb.sparse.from_dense(positive_definite(rng, 4, dtype))
    check_through_values(lambda a, b: tight_cg(a + a.mT.conj(), b), matrix, sample(rng, 4, dtype))


def test_cg_differentiates_what_a_function_reads(rng):
    def solve(shift, b):
        return tight_cg(lambda x: shift.exp() * x + x.sum(), b, M=lambda x: x / shift.exp())

    shift, b = rng.random((2, 2, 2))
    expected = np.linalg.solve(np.diag(np.exp(shift).ravel()) + 1, b.ravel())
    assert_allclose(solve(pb.tensor(shift), b).numpy().ravel(), expected)
    check_through_values(solve, shift, b)


def test_cg_takes_a_first_guess_and_a_preconditioner():
    diagonal, b = np.arange(1.0, 30), np.ones(29)
    matrix, inverse = (pb.sparse.from_dense(np.diag(each)) for each in (diagonal, 1 / diagonal))
    assert_allclose(pb.sparse.cg(matrix, b, x0=1 / diagonal, maxiter=0).numpy(), 1 / diagonal)
    assert_allclose(pb.sparse.cg(matrix, b, M=inverse, maxiter=1).numpy(), 1 / diagonal)
    with pytest.raises(LinAlgError, match="did not converge in 3 iterations"):
        pb.sparse.cg(matrix, b, maxiter=3)


def test_cg_solves_columns_of_any_scale():
    b = np.float32([[0, 1e-30, 1e30], [0, 4e-30, 0]])
    assert_allclose(pb.sparse.cg(pb.sparse.from_dense([[1.0, 0], [0, 2]]), b), b / [[1], [2]], 1e-5)


def test_a_matrix_is_factored_once_until_its_values_change(rng, monkeypatch):
    calls, read = [], superlu.square_matrix
    monkeypatch.setattr(superlu, "square_matrix", lambda *given: calls.append(1) or read(*given))
    monkeypatch.setattr(factorizations, "_RECENT_BYTES", 0)
    first, second = (pb.sparse.from_dense(positive_definite(rng, 17)) for _ in range(2))
    first.values.requires_grad_()
    b = rng.random(17)
    pb.sparse.solve(second, pb.sparse.solve(first, b)).backward()
    before = pb.sparse.solve(first, b.astype("f4")).numpy()
    assert len(calls) == 2
    with pb.no_grad():
        first.values[:] = 2 * first.values
    assert_allclose(pb.sparse.solve(first, b).numpy(), before / 2, rtol=1e-5)
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("dense", "cause"),
    [
        ([[1.0, 1], [0, 0]], "pattern has rank 1 of 2"),
        ([[1.0, 2], [2, 4]], "singular"),
        (np.arange(1, 10).reshape(3, 3) / 10, "singular"),
        (grid_laplacian(np.random.default_rng(0), 20).toarray(), "zero to within rounding"),
        ([[np.nan]], "NaN"),
    ],
)
def test_a_singular_matrix_is_refused(dense, cause):
    with pytest.raises(LinAlgError, match=cause):
        pb.sparse.solve(pb.sparse.from_dense(dense), np.ones(len(dense)))


def test_bad_scaling_is_not_singularity():
    scales = np.array([1e-150, 1, 1e150])
    assert_allclose(pb.sparse.solve(pb.sparse.from_dense(np.diag(scales)), scales), 1)


@pytest.mark.parametrize("dense", [[[1.0, 2], [2, 1]], [[0.0, 1], [1, 0]], [[1.0, 1], [1, 1]]])
def test_an_indefinite_matrix_is_refused(dense):
    matrix = pb.sparse.from_dense(dense)
    for attempt in (pb.sparse.cholesky, lambda each: pb.sparse.cg(each, [1.0, -1.0])):
        with pytest.raises(LinAlgError, match="not positive definite"):
            attempt(matrix)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_cholesky(rng, dtype, batch):
    dense, order = positive_definite(rng, 9, dtype, batch), rng.permutation(9)
    matrix = pb.sparse.from_dense(dense)
    assert_allclose(dense_of(pb.sparse.cholesky(matrix)), np.linalg.cholesky(dense), atol=1e-14)
    expected = np.linalg.cholesky(dense[..., order, :][..., order])
    factor = pb.sparse.cholesky(matrix, order)
    assert_allclose(dense_of(factor), expected, atol=1e-14)
    assert factor.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_gradients_of_cholesky(rng, dtype):
    matrix = pb.sparse.from_dense(positive_definite(rng, 6, dtype))
    check_through_values(lambda a: pb.sparse.cholesky(a + a.mT.conj()), matrix, order=3)


def test_the_gradient_of_a_log_determinant_is_the_inverse(rng):
    dense = positive_definite(rng, 30)
    matrix = pb.sparse.from_dense(dense)
    matrix.values.requires_grad_()
    diagonal = pb.sparse.cholesky(matrix, pb.sparse.ordering(matrix)) * pb.sparse.eye(30)
    (2 * diagonal.values.log()).backward()
    assert_allclose(matrix.values.grad.numpy(), np.linalg.inv(dense)[dense != 0])


def test_cholesky_refuses_one_triangle_and_a_false_permutation():
    with pytest.raises(LinAlgError, match="not symmetric"):
        pb.sparse.cholesky(pb.sparse.from_dense([[2.0, 0], [1, 2]]))
    with pytest.raises(ValueError, match=r"each of range\(2\) once"):
        pb.sparse.cholesky(pb.sparse.eye(2), [1, 1])


def test_ordering_reduces_fill(rng):
    matrix = pb.sparse.from_scipy(grid_laplacian(rng, 25)) + pb.sparse.eye(625)
    batch = pb.sparse.stack([matrix, pb.sparse.eye(625)])
    assert (
        pb.sparse.cholesky(batch, pb.sparse.ordering(batch)).nnz < pb.sparse.cholesky(batch).nnz / 2
    )


@pytest.mark.parametrize("solve", [pb.sparse.solve, pb.sparse.cg])
def test_shapes_are_checked(solve):
    with pytest.raises(ValueError, match="square"):
        solve(pb.sparse.zeros((2, 3)), pb.ones(2))
    with pytest.raises(ValueError, match=r"needs b of shape \(2,\)"):
        solve(pb.sparse.eye(2), pb.ones(3))
    assert solve(pb.sparse.eye(0), pb.ones(0)).shape == (0,)


@pytest.mark.parametrize("side", [2, 5, 20])
def test_a_laplacian_is_singular_in_single_precision_too(rng, side):
    matrix = pb.sparse.from_scipy(grid_laplacian(rng, side)).astype(pb.float32)
    with pytest.raises(LinAlgError, match="singular"):
        pb.sparse.solve(matrix, pb.ones(side**2))
    with pytest.raises(LinAlgError, match="not positive definite"):
        pb.sparse.cholesky(matrix)
    shifted = matrix + 1e-5 * pb.sparse.eye(side**2)
    assert_allclose(pb.sparse.solve(shifted, pb.ones(side**2)).numpy(), 1e5, rtol=2e-2)


def test_cg_does_not_trust_the_residual_that_it_updates():
    laplacian = np.array([[0.3, -0.1, -0.2], [-0.1, 0.8, -0.7], [-0.2, -0.7, 0.9]])
    b = np.array([1.0, 2.0, 3.0])
    with pytest.raises(LinAlgError):
        pb.sparse.cg(pb.sparse.from_dense(laplacian), b)
    with pytest.raises(LinAlgError, match="not linear"):
        pb.sparse.cg(lambda x: 2 * x + 0.1 * x**3, b)


def test_mapped_cg_is_one_iteration_for_the_whole_batch(rng, monkeypatch):
    shapes, iterate = [], CG._iterate

    def watched(systems):
        shapes.append(systems.b.shape)
        return iterate(systems)

    monkeypatch.setattr(CG, "_iterate", watched)
    diagonals, b = rng.random((5, 2, 3)) + 1, rng.random((2, 3))
    solved = pb.vmap(lambda d: tight_cg(lambda x: d * x, b))(diagonals)
    assert_allclose(solved.numpy(), b / diagonals)
    assert shapes == [(5, 2, 3)]
