"""Factorizations and solves against LAPACK, around the edges of lanes, tiles and blocks."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.backends.cpu.kernels import linalg
from pullback.codegen.targets import TARGETS
from tests.backends.cpu.kernels.harness import assemblies, build, random_layout, run

pytestmark = pytest.mark.usefixtures("guard_pages")

SMALL = [((9,), 1, "f8"), ((2, 3), 2, "c16"), ((9,), 3, "f8"), ((), 4, "c8"), ((), 6, "f4")]
LARGE = [((2, 3), 9, "f8"), ((), 48, "f4"), ((2,), 49, "f8"), ((), 110, "f8"), ((), 247, "f8")]
for_sizes = pytest.mark.parametrize(("batch", "side", "dtype"), SMALL + LARGE)


def drawn(rng, shape, dtype):
    x = rng.standard_normal((2, *shape))
    return random_layout(rng, (x[0] + 1j * x[1] if dtype[0] == "c" else x[0]).astype(dtype))


def assert_near(got, expected):
    tolerance = max(np.finfo(got.dtype).eps, 1e-10)
    assert_allclose(got, expected, rtol=0, atol=tolerance * abs(expected).max())


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float64))


def one(launcher, shape, *operands, **params):
    return run(launcher, [(shape, operands[0].dtype)], *operands, **params)[0]


def slogdet(a):
    return run(linalg.slogdet, [(a.shape[:-2], a.dtype), (a.shape[:-2], a.real.dtype)], a)


@for_sizes
def test_solves_and_inverses(batch, side, dtype, rng):
    a = drawn(rng, (*batch, side, side), dtype)
    for columns in [1, 13, 401 if side > 100 else 2]:
        b = drawn(rng, (side, columns), dtype)
        expected = np.linalg.solve(wide(a), b)
        assert_near(one(linalg.solve, expected.shape, a, b, failure="?"), expected)
    assert_near(one(linalg.inv, a.shape, a, failure="?"), np.linalg.inv(wide(a)))


@pytest.mark.parametrize(("batch", "side", "dtype"), [((2, 3), 5, "c16"), ((), 70, "c8")])
def test_complex_systems_beyond_the_small_ones(batch, side, dtype, rng):
    a, b = drawn(rng, (*batch, side, side), dtype), drawn(rng, (side, 73), dtype)
    expected = np.linalg.solve(wide(a), b)
    assert_near(one(linalg.solve, expected.shape, a, b, failure="?"), expected)
    assert_near(one(linalg.inv, a.shape, a, failure="?"), np.linalg.inv(wide(a)))
    singular = np.eye(side, dtype=dtype)
    singular[:2, :2] = [[1, 1j], [1j, -1]]
    with pytest.raises(LinAlgError, match="no inverse"):
        one(linalg.inv, singular.shape, singular, failure="no inverse")


@for_sizes
@pytest.mark.parametrize("upper", [False, True])
def test_a_triangular_solve_reads_one_triangle(batch, side, dtype, upper, rng):
    a = drawn(rng, (side, side), dtype) + side**0.5 * 3 * np.eye(side, dtype=dtype)
    is_read = np.tri(side, dtype=bool).T if upper else np.tri(side, dtype=bool)
    for columns in [3, 53]:
        b = drawn(rng, (*batch, side, columns), dtype)
        spoiled = random_layout(rng, np.where(is_read, a, np.nan))
        got = one(linalg.solve_triangular, b.shape, spoiled, b, upper=upper, failure="?")
        assert_near(got, np.linalg.solve(wide(a) * is_read, b))


@for_sizes
def test_determinants(batch, side, dtype, rng):
    a = drawn(rng, (*batch, side, side), dtype) / side**0.4
    assert_near(one(linalg.det, batch, a), np.linalg.det(wide(a)))
    for got, expected in zip(slogdet(a), np.linalg.slogdet(wide(a)), strict=True):
        assert_near(got, expected)


@for_sizes
def test_cholesky(batch, side, dtype, rng):
    root = drawn(rng, (*batch, side, side), dtype)
    a = root @ root.conj().mT + np.eye(side, dtype=dtype)
    a = random_layout(rng, a + a.conj().mT)
    assert_near(one(linalg.cholesky, a.shape, a), np.linalg.cholesky(wide(a)))


def cofactors_by_minors(a):
    def cofactor(i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[cofactor(i, j) for j in range(len(a))] for i in range(len(a))])


@pytest.mark.parametrize(("side", "dtype"), [(1, "f8"), (3, "f8"), (4, "c16"), (6, "f8")])
def test_cofactors_hold_at_singular_matrices(side, dtype, rng):
    regular, repeated, hollow = matrices = drawn(rng, (3, side, side), dtype)
    repeated[0], hollow[:, 0] = repeated[-1], 0
    for a in matrices:
        assert_near(one(linalg.cofactors, a.shape, a), cofactors_by_minors(a))
    if side <= 4:
        ahead, behind = (cofactors_by_minors(hollow + h * regular) for h in (1e-5, -1e-5))
        got = one(linalg.cofactors, hollow.shape, hollow, regular)
        assert_allclose(got, (ahead - behind) / 2e-5, atol=1e-7)


@pytest.mark.parametrize("repeats", [1, 20])
def test_no_partial_product_of_a_determinant_overflows(repeats):
    a = np.diag(np.repeat([1e300, -1e300, 1e-310, 1e-290], repeats))
    assert_allclose(one(linalg.det, (), a), (-1) ** repeats, rtol=1e-11)
    huge = 1e300 * np.eye(4 * repeats)
    assert (one(linalg.det, (), huge), one(linalg.det, (), huge / 1e300 / 1e300)) == (np.inf, 0)
    assert_allclose(slogdet(huge), [1, 1200 * repeats * np.log(10)])


@pytest.mark.parametrize("side", [3, 110])
def test_one_bad_matrix_of_a_batch_raises(side):
    a = np.stack([np.eye(side)] * 9)
    a[8, -1, -1] = 0
    assert_array_equal(slogdet(a), [[1] * 8 + [0], [0] * 8 + [-np.inf]])
    with pytest.raises(LinAlgError, match="no inverse"):
        one(linalg.inv, a.shape, a, failure="no inverse")
    with pytest.raises(LinAlgError, match="no solution"):
        one(linalg.solve_triangular, a.shape, a, a, upper=False, failure="no solution")
    overflowing = np.stack([np.eye(side)] * 9)
    overflowing[4, 0, 0], overflowing[4, 0, -1], overflowing[4, -1, 0] = 1e-300, 1e300, 1e300
    for indefinite in [a, a - 0.5 * np.eye(side), overflowing]:
        with pytest.raises(LinAlgError, match="not positive definite"):
            one(linalg.cholesky, a.shape, indefinite)


@pytest.mark.parametrize("side", [3, 110])
def test_nan_is_no_error_and_stays_in_its_matrix(side):
    a = np.stack([np.eye(side)] * 9)
    a[1, 0, 0] = np.nan
    inverses = one(linalg.inv, a.shape, a, failure="?")
    for got in [inverses, one(linalg.cholesky, a.shape, a)]:
        assert np.isnan(got[1, 0, 0])
        assert_array_equal(np.delete(got, 1, 0), np.delete(a, 1, 0))


def test_an_ill_conditioned_system_has_a_small_residual():
    for side in [6, 110]:
        a, b = scipy.linalg.hilbert(side)[::-1], np.ones((side, 1))
        x = one(linalg.solve, b.shape, a, b, failure="?")
        assert abs(a @ x - b).max() < 1e-15 * side * abs(x).max()


def test_the_same_bits_on_any_number_of_threads(rng):
    a = rng.standard_normal((300, 300))
    a, found, before = a @ a.T, [], pb.get_num_threads()
    try:
        for threads in [1, 5]:
            pb.set_num_threads(threads)
            inverse = one(linalg.inv, a.shape, a, failure="?")
            found.append([inverse, one(linalg.cholesky, a.shape, a)])
    finally:
        pb.set_num_threads(before)
    assert_array_equal(*found)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_compiles(target):
    for a in [np.zeros((9, 2, 2)), np.zeros((50, 50))]:
        assert all(assemblies(build(linalg.inv, [a], a, target=target, failure="?")))


def test_a_plan_for_small_matrices_has_no_step_in_python(rng):
    def loss(a, b):
        logarithms = pb.linalg.slogdet(a).logabsdet + pb.linalg.det(a)
        solved = pb.linalg.solve(pb.linalg.cholesky(a), b)
        return logarithms.sum() + (solved * pb.linalg.inv(a)).sum()

    a, b = pb.tensor(np.eye(3) + 0.1 * rng.random((9, 3, 3))), pb.tensor(rng.random((3, 3)))
    compiled = pb.compile(pb.grad(loss))
    assert_allclose(compiled(a, b), pb.grad(loss)(a, b), atol=1e-12)
    assert "kernels" in compiled.explain()
    assert "in Python" not in compiled.explain()


def test_a_compiled_call_that_fails_changes_nothing():
    count = pb.zeros(())

    @pb.compile
    def counted(a):
        count[...] += 1
        return pb.linalg.inv(a)

    counted(pb.eye(2))
    with pytest.raises(LinAlgError, match="inv: the matrix is singular"):
        counted(pb.ones((2, 2)))
    assert count.item() == 1
