"""Singular matrices, repeated eigenvalues, and bad input. Ordinary matrices are in the table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import linalg
from pullback.linalg import LinAlgError

RANK_TWO = np.arange(1.0, 10).reshape(3, 3)
TIED = np.diag([1.0, 1.0, 3.0])
WEIGHTS = np.cos(RANK_TWO)


def test_the_gradient_of_a_determinant_is_its_cofactors_at_a_singular_matrix():
    assert_allclose(pb.grad(linalg.det)(RANK_TWO), [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]])
    curvature = pb.hessian(linalg.det)(np.zeros((2, 2))).reshape(4, 4)
    assert_allclose(curvature, np.fliplr(np.diag([1, -1, -1, 1])))


def third_derivative(a):
    return pb.jvp(pb.hessian(linalg.det), (pb.tensor(a),), (pb.tensor(WEIGHTS),))[1]


def logarithm(left, values, right):
    """At a value of 1 it gives the vectors a cotangent of 0, although they are in use."""
    return ((left * pb.log(values)) @ right).real


def of_eigenpairs(decompose):
    return lambda a: logarithm((pairs := decompose(a))[1], pairs[0], linalg.inv(pairs[1]))


NO_GRADIENT = {
    "eigh at a root": (of_eigenpairs(linalg.eigh), TIED),
    "eig at a root": (of_eigenpairs(linalg.eig), np.eye(2)),
    "svd at a root": (lambda a: logarithm(*linalg.svd(a)), TIED),
    "svd at 0": (lambda a: ((f := linalg.svd(a)).U * f.S) @ f.Vh, np.diag([2.0, 1, 0])),
    "eigh": (lambda a: linalg.eigh(a).eigenvectors * WEIGHTS, TIED),
    "eig": (lambda a: linalg.eig(a).eigenvectors.real * WEIGHTS, TIED),
    "defective": (lambda a: linalg.eigvals(a).real ** 2, np.array([[3.0, 1], [-1, 1]])),
    "svd": (lambda a: linalg.svd(a).Vh * WEIGHTS, TIED),
    "null vector": (lambda a: linalg.svd(a, full_matrices=False).U, np.diag([2.0, 1, 0])[:, 1:]),
    "svd basis": (lambda a: linalg.svd(a).U, WEIGHTS[:, :1]),
    "qr basis": (lambda a: linalg.qr(a, mode="complete").Q, WEIGHTS[:, :1]),
    "qr": (lambda a: linalg.qr(a).Q, RANK_TWO),
    "slogdet": (lambda a: linalg.slogdet(a).logabsdet, np.ones((2, 2))),
    "pinv": (lambda a: linalg.pinv(a, rtol=0.5), TIED),
    "second": (lambda a: pb.grad(lambda b: (linalg.eigvalsh(b) ** 2).sum())(a) * WEIGHTS, TIED),
}


@pytest.mark.parametrize("transform", [lambda f: f, pb.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", NO_GRADIENT)
def test_a_gradient_that_does_not_exist_raises(name, transform):
    function, a = NO_GRADIENT[name]
    with pytest.raises(LinAlgError, match="gradient"):
        transform(pb.grad(lambda x: function(x).sum()))(pb.tensor(a))


def test_the_third_derivative_of_a_singular_determinant_is_refused():
    with pytest.raises(LinAlgError, match="beyond the second"):
        third_derivative(RANK_TWO)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: pb.log(linalg.eigvalsh(a)).sum(),
        lambda a: linalg.eigh(a).eigenvectors[:, 2] ** 2 + linalg.eigh(a).eigenvalues[2],
        lambda a: linalg.svd(a).U[:, :1] * linalg.svd(a).Vh[:1],
        lambda a: linalg.matrix_norm(a, ord="nuc"),
        lambda a: linalg.eigvals(a).prod(),
        linalg.pinv,
        lambda a: (pairs := linalg.eigh(a))[1][:, 2] ** 2 * pairs[0][2] / linalg.eigvalsh(a).sum(),
    ],
)
def test_what_a_tie_leaves_differentiable_has_its_gradient(function, rng):
    basis = np.linalg.qr(rng.standard_normal((3, 3))).Q
    pb.testing.check_grads(function, (basis @ TIED @ basis.T,))


@pytest.mark.parametrize("transform", [lambda f: f, pb.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "function",
    [
        linalg.eigvalsh,
        linalg.svdvals,
        lambda a: linalg.eigh(a).eigenvalues,
        lambda a: linalg.svd(a).S,
        lambda a: pb.sort(linalg.eigvals(a).real),
    ],
)
@pytest.mark.parametrize("a", [TIED, np.diag([1.0, 2.0, 2.0]), np.eye(3) + 1])
def test_a_tied_pair_moves_at_its_central_difference(function, a, transform):
    direction = WEIGHTS + WEIGHTS.T
    ahead, behind = (function(a + step * direction).numpy() for step in (1e-6, -1e-6))
    rates = transform(lambda x: pb.jvp(function, (x,), (direction,))[1])(pb.tensor(a))
    assert_allclose(rates, (ahead - behind) / 2e-6, atol=1e-6)


def test_the_gradient_of_one_tied_value_does_not_depend_on_a_basis():
    assert_allclose(pb.grad(lambda a: linalg.eigvalsh(a)[0])(np.eye(3)), np.eye(3) / 3)
    projector = np.eye(3) - 1 / 3
    gradient = pb.grad(lambda a: linalg.eigvalsh(a)[0])(np.ones((3, 3)))
    assert_allclose(gradient, projector / 2)


@pytest.mark.parametrize("function", [linalg.eigvalsh, linalg.svdvals, linalg.eigvals])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_values_beside_a_huge_one_are_not_tied(function, dtype):
    sizes = np.array([1e20, 1, 2], dtype)
    gradient = pb.grad(lambda a: pb.log(function(a).real).sum())(np.diag(sizes))
    assert_allclose(gradient, np.diag(1 / sizes), rtol=1e-6)


OF_A_BATCH = {
    **{name: getattr(linalg, name) for name in ["inv", "det", "cholesky", "pinv"]},
    **{name: getattr(linalg, name) for name in ["eigvalsh", "svdvals"]},
    **{name: lambda a, name=name: getattr(linalg, name)(a)[1].real for name in ["eigh", "eig"]},
    "slogdet": lambda a: linalg.slogdet(a).logabsdet,
    "qr": lambda a: linalg.qr(a).Q,
    "svd": lambda a: linalg.svd(a).U,
    "solve": lambda a: linalg.solve(a, a.mT),
}
SOUND = np.diag([1.0, 2.0, 4.0]) + WEIGHTS / 4


def first_of(function):
    return lambda a: (
        pb.where(np.array([True, False]), pb.moveaxis(function(a), 0, -1), 0) ** 3
    ).sum()


@pytest.mark.parametrize("name", OF_A_BATCH)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_unused_matrix_that_is_not_finite_gets_a_gradient_of_zero(name, bad):
    spoiled = SOUND.copy()
    spoiled[0, 0] = bad
    first = pb.grad(first_of(OF_A_BATCH[name]))
    second = pb.grad(lambda a: (first(a) * WEIGHTS).sum())
    for derivative in [first, second, lambda a: pb.jvp(first, (a,), (pb.ones_like(a),))[1]]:
        found = derivative(pb.tensor(np.stack([SOUND, spoiled]))).numpy()
        alone = derivative(pb.tensor(np.stack([SOUND, SOUND]))).numpy()[0]
        assert_allclose(found, [alone, np.zeros((3, 3))], atol=1e-13, equal_nan=False)


@pytest.mark.parametrize("name", OF_A_BATCH)
def test_a_used_matrix_of_nan_gets_nan_in_both_modes(name):
    function, a = OF_A_BATCH[name], pb.tensor(SOUND * np.nan)
    assert np.isnan(pb.grad(lambda a: function(a).sum())(a).numpy()).all()
    assert np.isnan(pb.jvp(function, (a,), (WEIGHTS,))[1].numpy()).all()


def test_a_compiled_inverse_spares_an_unused_matrix():
    a = pb.tensor([[[2.0]], [[np.nan]], [[1e-320]]], float)
    gradient = pb.compile(pb.grad(lambda a: linalg.inv(a)[0].sum()))(a)
    assert gradient.flatten().tolist() == [-0.25, 0, 0]
    assert np.isnan(pb.compile(pb.grad(lambda a: linalg.inv(a).sum()))(a).numpy()[1])


def test_an_unused_right_side_that_is_not_finite_is_left_out():
    sides = np.array([[4.0, np.nan]])
    gradient = pb.grad(lambda a: linalg.solve(a, sides)[0, 0])(np.array([[2.0]]))
    assert gradient.tolist() == [[-1]]


@pytest.mark.parametrize("name", ["slogdet", "qr"])
def test_an_unused_singular_matrix_is_no_error(name):
    gradient = pb.grad(first_of(OF_A_BATCH[name]))(np.stack([SOUND, np.zeros((3, 3))]))
    assert not gradient.numpy()[1].any()


def test_the_null_vector_of_a_tall_matrix_has_a_gradient():
    tall = np.vstack([RANK_TWO, RANK_TWO[0] - RANK_TWO[2]])
    pb.testing.check_grads(lambda a: linalg.svd(a).Vh[-1] ** 2, (tall,))


def test_forward_mode_marks_tied_vectors_with_nan():
    assert_allclose(pb.jvp(linalg.eigh, (TIED,), (np.eye(3),))[1][0], 1)
    assert pb.isnan(pb.jvp(of_eigenpairs(linalg.eigh), (TIED,), (WEIGHTS,))[1]).any()
    vectors = pb.jvp(lambda a: linalg.eigh(a)[1], (pb.tensor(TIED),), (pb.ones((3, 3), float),))[1]
    assert np.isnan(vectors.numpy()[:, :2]).all()
    assert_allclose(vectors[:, 2], [0.5, 0.5, 0], atol=1e-15)


@pytest.mark.parametrize("order", [0, 0.5, 1, 2, 3, -1, np.inf])
def test_a_norm_has_gradient_zero_at_zero(order):
    value, gradient = pb.value_and_grad(lambda x: linalg.vector_norm(x, ord=order))(pb.zeros(2))
    assert (value.item(), gradient.tolist()) == (0, [0, 0])


def test_a_high_norm_does_not_overflow():
    assert_allclose(linalg.vector_norm(pb.tensor([1e6, 1e6]), ord=50), 1e6 * 2**0.02, rtol=1e-6)


@pytest.mark.parametrize("name", ["svdvals", "eigvalsh", "eigvals", "pinv"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch(name, bad):
    spoiled = TIED.copy()
    spoiled[0, 0] = bad
    result = getattr(linalg, name)(np.stack([spoiled, TIED])).numpy()
    assert np.isnan(result[0]).all()
    assert_allclose(result[1], getattr(np.linalg, name)(TIED))


def test_autocast_does_not_narrow_a_factorization():
    a = pb.tensor(WEIGHTS + TIED, pb.float32)
    with pb.autocast(pb.bfloat16):
        q, r = linalg.qr(a[:2])
    assert_allclose(q @ r, a[:2], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(pb.ones((2, 2))), "inv: the matrix is singular"),
        (lambda: linalg.solve(pb.ones((2, 2)), pb.ones(2)), "solve: the matrix is singular"),
        (lambda: linalg.cholesky(-pb.eye(2)), "not positive definite"),
        (lambda: linalg.solve(pb.eye(2), pb.ones((3, 2))), r"2 rows, got \(2, 2\) and \(3, 2\)"),
        (lambda: linalg.det(pb.ones((2, 3))), "det: needs square"),
        (lambda: linalg.svd(pb.ones(3)), "svd: needs a matrix"),
        (lambda: linalg.qr(pb.eye(2), mode="r"), "qr: the mode"),
        (lambda: linalg.matrix_norm(pb.eye(2), ord=3), "matrix_norm: ord"),
        (lambda: linalg.cross(pb.ones(2), pb.ones(2)), "cross: needs vectors of 3"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile])
@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_the_top_vector_and_the_sum_of_values_that_tie_elsewhere(rng, wrap, name):
    def explained(xp, a):
        a = (a + a.T) / 2
        if name == "eigh":
            values, vectors = xp.linalg.eigh(a)
            return (vectors[:, -1] ** 4).sum() * values[-1] / values.sum()
        left, values, right = xp.linalg.svd(a)
        return (left[:, 0] ** 3 * right[0]).sum() * values[0] / values.sum()

    direction, change = rng.standard_normal(4), rng.standard_normal((4, 4))
    a = np.eye(4) + np.outer(direction, direction)
    found = wrap(pb.grad(lambda a: explained(pb, a)))(pb.tensor(a)).numpy()
    expected = (explained(np, a + 1e-6 * change) - explained(np, a - 1e-6 * change)) / 2e-6
    assert (found * change).sum() == pytest.approx(expected, rel=1e-6)
