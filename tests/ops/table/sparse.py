"""Sparse operations, on the entries of dense operands that a fixed mask keeps."""

import numpy as np
import scipy.special

import pullback as pb
from pullback.ir.dtypes import FLOAT, INEXACT
from tests.ops.rows import Draw, Row

MASK = np.array([[1, 1, 1], [1, 1, 0], [1, 0, 1]], bool)
LOCATIONS = np.argwhere(MASK)
DEFINITE = Draw((3, 3), -0.5, 0.5, then=lambda values: values + 4 * np.eye(3))


def masked(dense):
    return pb.sparse.from_dense(dense, LOCATIONS)


def hermitian(dense):
    return dense + dense.mT.conj()


def row(name, function, reference, sample, dtypes=INEXACT, **options):
    return Row(
        f"sparse {name}",
        lambda a, *others: function(masked(a), *others),
        lambda a, *others: reference(a * MASK, *others),
        [sample],
        dtypes,
        **options,
    )


ROWS = [
    row("matmul", pb.matmul, np.matmul, [(3, 3), (3, 2)]),
    row("product", lambda a: (a @ a.mT).to_dense(), lambda a: a @ a.mT, [(3, 3)]),
    row("sum", lambda a: a.sum(0), lambda a: a.sum(0), [(3, 3)]),
    Row(
        "sparse sampled_matmul",
        lambda a, b: pb.sparse.sampled_matmul(a, b, masked(a @ b)).values,
        lambda a, b: (a @ b)[MASK],
        [[(3, 2), (2, 3)]],
        INEXACT,
    ),
    row(
        "softmax",
        lambda a: pb.sparse.softmax(a).values,
        lambda a: scipy.special.softmax(np.where(MASK, a, -np.inf), axis=1)[MASK],
        [(3, 3)],
        FLOAT,
    ),
    Row(
        "sparse jacobian",
        lambda x: pb.sparse.jacobian(pb.sin, x, pattern=pb.sparse.eye(3, device=x.device)).values,
        np.cos,
        [[(3,)]],
        FLOAT,
    ),
    row("solve", pb.sparse.solve, np.linalg.solve, [DEFINITE, (3, 2)]),
    row(
        "cg",
        lambda a, b: pb.sparse.cg(hermitian(a), b),
        lambda a, b: np.linalg.solve(hermitian(a), b),
        [DEFINITE, (3,)],
    ),
    row("gmres", pb.sparse.gmres, np.linalg.solve, [DEFINITE, (3,)], dtypes=[pb.float64]),
    row("bicgstab", pb.sparse.bicgstab, np.linalg.solve, [DEFINITE, (3,)], dtypes=[pb.float64]),
    row(
        "eigsh",
        lambda a: pb.sparse.eigsh(hermitian(a), 2, which="LA")[0],
        lambda a: np.linalg.eigvalsh(hermitian(a))[1:],
        [DEFINITE],
        dtypes=FLOAT,
    ),
    row(
        "cholesky",
        lambda a: pb.sparse.cholesky(hermitian(a)).to_dense(),
        lambda a: np.linalg.cholesky(hermitian(a)),
        [DEFINITE],
    ),
]
