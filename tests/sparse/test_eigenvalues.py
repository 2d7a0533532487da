"""`eigsh`, against dense eigenvalues and finite differences."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import pullback as pb
from tests.sparse.samples import holey

RANKS = {"LM": lambda w: -abs(w), "SM": abs, "LA": np.negative, "SA": np.positive}


def symmetric(rng, size):
    half = holey(rng, (size, size), density=4 / size)
    return half + half.T + np.diag(rng.normal(size=size))


def dense_pairs(dense, k, which):
    w, vectors = np.linalg.eigh(dense)
    chosen = np.sort(np.argsort(RANKS[which](w))[:k])
    return w[chosen], vectors[:, chosen]


@pytest.mark.parametrize("size", [12, 230])
@pytest.mark.parametrize("which", RANKS)
def test_pairs_and_their_gradients(which, size, rng):
    def score(w, vectors):
        return (w * w).sum() + ((weights @ vectors) ** 2 * np.arange(3)).sum()

    dense, weights = symmetric(rng, size), rng.normal(size=size)
    A = pb.sparse.from_dense(dense)
    A.values.requires_grad_()
    w, vectors = pb.sparse.eigsh(A, 3, which=which)
    assert_allclose(w.numpy(), dense_pairs(dense, 3, which)[0], atol=1e-10)
    assert_allclose(dense @ vectors.numpy(), (vectors * w).numpy(), atol=1e-10)
    score(w, vectors).backward()
    nudge = 1e-7 * np.sin(5 * dense)
    after, before = (score(*dense_pairs(dense + x, 3, which)) for x in (nudge, -nudge))
    assert_allclose(A.values.grad.numpy() @ nudge[dense != 0], (after - before) / 2, rtol=1e-4)


def test_the_least_modes_of_a_singular_laplacian():
    def spread(links):
        degrees = pb.pad(links, (0, 1)) + pb.pad(links, (1, 0))
        w, vectors = pb.sparse.eigsh(
            pb.sparse.diags([-links, degrees, -links], [-1, 0, 1]), 2, which="SM"
        )
        return vectors[0, 1] ** 2, w

    def expected(links):
        differences = np.diff(np.eye(300), axis=0)
        return dense_pairs(differences.T * links @ differences, 2, "SM")[1][0, 1] ** 2

    (_, w), gradient = pb.value_and_grad(spread, has_aux=True)(np.ones(299))
    assert_allclose(w.numpy(), [0, 2 - 2 * np.cos(np.pi / 300)], atol=1e-10)
    nudge = np.linspace(0, 1e-3, 299)
    assert_allclose(gradient.numpy() @ nudge, (expected(1 + nudge) - expected(1 - nudge)) / 2, 1e-4)


def test_a_batch_of_values_compiles():
    def least(diagonal):
        return pb.sparse.eigsh(pb.sparse.diags(diagonal), 1, which="SA")[0][0]

    values, gradients = pb.compile(pb.vmap(pb.value_and_grad(least)))(np.array([[3.0, 1], [2, 5]]))
    assert (values.tolist(), gradients.tolist()) == ([1, 2], [[0, 1], [1, 0]])


def test_bad_input():
    with pytest.raises(LinAlgError, match="not symmetric"):
        pb.sparse.eigsh(pb.sparse.from_dense([[1.0, 2.0], [0.0, 1.0]]), 1)
    with pytest.raises(ValueError, match="k must be from 1 to 2"):
        pb.sparse.eigsh(pb.sparse.eye(2), 3)
    with pytest.raises(ValueError, match="which must be one of"):
        pb.sparse.eigsh(pb.sparse.eye(2), 1, which="BE")
    with pytest.raises(LinAlgError, match="repeated eigenvalue"):
        pb.grad(lambda d: pb.sparse.eigsh(pb.sparse.diags(d), 2)[1][1].sum())(np.array([1.0, 2, 2]))


@pytest.mark.parametrize(("which", "sign"), [("SA", 1), ("SM", 1), ("LA", -1), ("LM", 1)])
def test_no_copy_of_a_repeated_eigenvalue_is_missed(which, sign):
    path = np.diag(np.r_[1, np.full(38, 2.0), 1]) - np.eye(40, k=1) - np.eye(40, k=-1)
    laplacian = sign * np.kron(np.eye(6), path)  # Of a graph with six components.
    w, v = (x.numpy() for x in pb.sparse.eigsh(pb.sparse.from_dense(laplacian), 6, which=which))
    assert_allclose(w, 2 + 2 * np.cos(np.pi / 40) if which == "LM" else 0, atol=1e-13)
    assert_allclose(v.T @ v, np.eye(6), atol=1e-12)
    assert_allclose(laplacian @ v, v * w, atol=1e-12)


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_an_eigenvalue_of_zero_and_any_scale(scale):
    matrix = pb.sparse.diags(np.arange(250.0) * scale)
    for which, expected in (("SA", [0, 1]), ("LM", [248, 249])):
        found = pb.sparse.eigsh(matrix, 2, which=which)[0]
        assert_allclose(found, scale * np.array(expected), atol=1e-12 * scale)


@pytest.mark.parametrize("rank", [1, 3])
def test_a_matrix_of_low_rank(rank):
    matrix = pb.sparse.diags(1.0 * (np.arange(250) < rank))
    w, v = (x.numpy() for x in pb.sparse.eigsh(matrix, 3))
    assert_allclose(w, [0] * (3 - rank) + [1] * rank, atol=1e-13)
    assert_allclose(v.T @ v, np.eye(3), atol=1e-12)
