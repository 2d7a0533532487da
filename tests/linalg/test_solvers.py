"""Factored, tridiagonal and least-squares solves, and matrix functions, against SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback import linalg
from pullback.core.calls import use_kernels
from pullback.linalg import LinAlgError

JORDAN = np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]])
WEIGHTS = np.cos(np.arange(9.0)).reshape(3, 3)


@pytest.fixture(params=["twin", "native"])
def _either_way(request, guard_pages):
    with use_kernels(request.param):
        yield


@pytest.mark.usefixtures("_either_way")
def test_lu_factors_are_scipys(rng):
    a, b = rng.standard_normal((2, 70, 70))
    lu, pivots = scipy.linalg.lu_factor(a)
    assert_allclose(linalg.lu_factor(a).lu, lu, atol=1e-11)
    assert_array_equal(linalg.lu_factor(a).pivots, pivots)
    assert_allclose(linalg.lu_solve((lu, pivots), b), np.linalg.solve(a, b), atol=1e-9)
    with pytest.raises(IndexError, match="count rows from 0"):
        linalg.lu_solve((lu, pivots + 1), b)


@pytest.mark.usefixtures("_either_way")
def test_a_triangular_solve_by_halves(rng):
    a, b = rng.standard_normal((2, 70, 70)) + 20 * np.eye(70)
    expected = scipy.linalg.solve_triangular(a, b, lower=True)
    assert_allclose(linalg.solve_triangular(a, b, upper=False), expected, atol=1e-13)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("unit", [0, 1j])
def test_a_tridiagonal_solve_pivots(unit, rng):
    lower, diagonal, upper, b = rng.standard_normal((4, 40)) + unit * rng.standard_normal((4, 40))
    diagonal[::3], lower[0], upper[-1] = 0, np.nan, np.nan
    a = np.diag(lower[1:], -1) + np.diag(diagonal) + np.diag(upper[:-1], 1)
    assert_allclose(linalg.solve_tridiagonal(lower, diagonal, upper, b), np.linalg.solve(a, b))
    for singular in [([1.0], [1.0, 1.0], [1.0]), ([0.0], [0.0, 1.0], [1.0])]:
        with pytest.raises(LinAlgError, match="solve_tridiagonal: the matrix is singular"):
            linalg.solve_tridiagonal(*singular, [1.0, 2.0])


def test_an_unused_tridiagonal_system_of_nan_gets_a_gradient_of_zero():
    def first(diagonal):
        return linalg.solve_tridiagonal([0.0], diagonal, [0.0], [4.0, 4.0])[0].sum()

    assert pb.grad(first)(np.array([[2.0, 1], [np.nan, 1]])).tolist() == [[-1, -4], [0, 0]]


def test_the_other_triangle_has_no_part_in_the_gradient():
    def total(a):
        return linalg.solve_triangular(a, np.ones(2), upper=True).sum()

    assert pb.grad(total)(np.array([[1.0, 0], [np.nan, 1]])).tolist() == [[-1, -1], [0, -1]]


def test_least_squares_of_low_rank_gives_the_shortest_solution():
    found = linalg.lstsq(np.ones((3, 2)), np.arange(3.0))
    assert_allclose(found.solution, [0.5, 0.5])
    assert_allclose(found.residuals, [2])
    assert found.rank.item() == 1


def test_many_rows_in_single_precision_do_not_lower_the_rank():
    x = np.linspace(0, 1000, 20_000, dtype=np.float32)
    line = np.stack([x, np.ones_like(x)], 1)
    assert_allclose(linalg.lstsq(line, 2 * x + 50).solution, [2, 50], rtol=1e-4)
    assert linalg.lstsq(np.stack([x, x / 3], 1), x).rank.item() == 1


def test_a_negative_rcond_means_machine_precision():
    assert linalg.lstsq(np.diag([1.0, 0.0]), np.ones(2), -1).solution.tolist() == [1, 0]


def test_an_ill_conditioned_fit_has_a_small_residual():
    a = np.vander(np.linspace(0, 1, 40), 13)
    b = a @ np.ones(13)
    assert abs(a @ linalg.lstsq(a, b).solution.numpy() - b).max() < 1e-13


@pytest.mark.parametrize("name", ["expm", "sqrtm", "logm"])
@pytest.mark.parametrize("a", [2 * np.eye(3), JORDAN], ids=["repeated", "defective"])
def test_a_matrix_function_has_a_gradient_at_repeated_eigenvalues(name, a):
    pb.testing.check_grads(getattr(linalg, name), (a,))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_derivative_does_not_depend_on_the_size_of_its_direction(scale):
    _, rate = pb.jvp(linalg.expm, (pb.tensor(JORDAN),), (pb.tensor(scale * WEIGHTS),))
    assert_allclose(rate / scale, scipy.linalg.expm_frechet(JORDAN, WEIGHTS)[1])
    _, rate = pb.jvp(linalg.sqrtm, (pb.tensor(scale * np.eye(3)),), (pb.tensor(WEIGHTS),))
    assert_allclose(rate, WEIGHTS / (2 * scale**0.5))


def test_a_matrix_function_spares_an_unused_matrix():
    a = np.stack([np.eye(3), np.full((3, 3), np.nan)])
    gradient = pb.grad(lambda a: linalg.logm(a)[0].sum())(a)
    assert_allclose(gradient, [np.ones((3, 3)), np.zeros((3, 3))])
    assert np.isnan(pb.grad(lambda a: linalg.logm(a).sum())(a).numpy()[1]).all()


def test_the_root_of_a_rounded_semidefinite_matrix_is_real(rng):
    factor = rng.standard_normal((8, 3)).astype(np.float32)
    root = linalg.sqrtm(factor @ factor.T)
    assert_allclose(root @ root, factor @ factor.T, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: linalg.sqrtm(-pb.eye(2)), LinAlgError, "Pass a complex matrix"),
        (lambda: linalg.logm(np.diag([1.0, -1e-30])), LinAlgError, "Pass a complex matrix"),
        (lambda: linalg.logm(np.diag([1.0, 0])), LinAlgError, "logm: the matrix is singular"),
        (
            lambda: pb.grad(lambda a: linalg.sqrtm(a).imag.sum())(-pb.eye(2) + 0j),
            LinAlgError,
            "no gradient",
        ),
        (
            lambda: linalg.lu_solve(linalg.lu_factor(pb.ones((2, 2))), pb.ones(2)),
            LinAlgError,
            "singular",
        ),
        (lambda: linalg.lu_solve(pb.eye(2), pb.ones(2)), TypeError, "the pair"),
        (lambda: linalg.lu_solve((pb.eye(2), [0]), pb.ones(2)), ValueError, "pivots of shape"),
        (
            lambda: linalg.solve_triangular(1 - pb.eye(2), pb.ones(2), upper=True),
            LinAlgError,
            "zero",
        ),
        (
            lambda: linalg.solve_tridiagonal(*[pb.ones(n) for n in (1, 3, 2, 3)]),
            ValueError,
            "2 entries",
        ),
        (lambda: linalg.lstsq(pb.ones((3, 2)), pb.ones(2)), ValueError, "lstsq: .* 3 rows"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
