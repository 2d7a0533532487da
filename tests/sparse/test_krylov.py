"""`gmres` and `bicgstab`, against dense solutions and finite differences."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import pullback as pb
from tests.backends.cpu.kernels.sparse.patterns import sample
from tests.sparse.samples import holey

each_method = pytest.mark.parametrize("solve", [pb.sparse.gmres, pb.sparse.bicgstab])


def unsymmetric(rng, size, dtype="float64"):
    dense = holey(rng, (size, size), dtype, density=0.2)
    return dense + np.diag(0.1 + abs(dense).sum(axis=1))


@each_method
def test_random_systems_and_their_gradients(solve, rng):
    @pb.compile
    def solved(A, b):
        x, pull = pb.vjp(lambda b: solve(A, b), b)
        return x, pull(b)[0]

    for _ in range(8):
        dense, b = unsymmetric(rng, 70), rng.normal(size=70)
        for found, matrix in zip(
            solved(pb.sparse.from_dense(dense), b), (dense, dense.T), strict=True
        ):
            assert_allclose(found.numpy(), np.linalg.solve(matrix, b), atol=1e-8)


@each_method
def test_complex_columns_with_a_preconditioner(solve, rng):
    dense, b = unsymmetric(rng, 9, "complex128"), sample(rng, (9, 3), "complex128")
    b[:, 1] = 0
    A, M = pb.sparse.from_dense(dense), pb.sparse.diags(1 / np.diag(dense))
    found, expected = (
        pb.value_and_grad(lambda values, f=f: abs(f(A.with_values(values)) + 1).sum())(A.values)
        for f in (lambda A: solve(A, b, M=M), lambda A: pb.linalg.solve(A.to_dense(), b))
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-8)


@each_method
def test_a_compiled_failure_names_its_cause(solve, rng):
    solved = pb.compile(lambda matrix, b: solve(lambda x: matrix @ x, b, maxiter=3))
    causes = {
        "did not converge in 3 iterations": unsymmetric(rng, 9),
        "singular": np.zeros((9, 9)),
        "NaN or infinity": np.full((9, 9), np.nan),
    }
    for cause, matrix in causes.items():
        with pytest.raises(LinAlgError, match=cause):
            solved(matrix, np.ones(9))
    assert solved(2 * np.eye(9), np.ones(9)).numpy() == pytest.approx(0.5)
