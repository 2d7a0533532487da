"""Systems, factorizations and norms."""

from functools import partial
from math import inf

import numpy as np
import scipy.linalg

import pullback as pb
from pullback.ir.dtypes import HALF, INEXACT, NUMERIC
from tests.ops.rows import Draw, Row, like_numpy

FULL = INEXACT - HALF


def spread(*shape):
    """Matrices whose eigenvalues and singular values lie apart from each other and from 0."""
    rows, columns = shape[-2:]
    return Draw(shape, then=lambda x: x / 4 + np.eye(rows, columns) * np.arange(1, columns + 1) * 2)


def hermitian(a):
    return (a + a.conj().mT) / 2


def turned(vectors):
    """Complex columns, with the largest entry of each made real and positive."""
    if vectors.dtype.kind != "c" or not vectors.size:
        return vectors
    return vectors / np.sign(np.take_along_axis(vectors, abs(vectors).argmax(-2)[..., None, :], -2))


def eigh(a):
    values, vectors = np.linalg.eigh(hermitian(a))
    return values, turned(vectors)


def eig(a):
    values, vectors = np.linalg.eig(a)
    return values + 0j, turned(vectors + 0j)


def svd(a):
    if a.shape[-2] < a.shape[-1]:
        return tuple(x.conj().mT if x.ndim == a.ndim else x for x in svd(a.conj().mT)[::-1])
    _, values, vh = np.linalg.svd(a, False)
    v = turned(vh.conj().mT)
    return a @ v / values[..., None, :], values, v.conj().mT


def first_vectors(namespace):
    def function(a):
        u, _, vh = namespace.linalg.svd(a)
        q, r = namespace.linalg.qr(a, "complete")
        return u[:, :1] * vh[:1], q[:, :2], r

    return function


def each_matrix(function):
    return np.vectorize(function, signature="(n,n)->(n,n)")


def tridiagonal_solution(lower, diagonal, upper, b):
    side = diagonal.shape[-1]
    below = lower[..., None, :] @ np.eye(side - 1, side) * np.eye(side, k=-1)
    above = upper[..., None, :] @ np.eye(side - 1, side, 1) * np.eye(side, k=1)
    return np.linalg.solve(below + diagonal[..., None] * np.eye(side) + above, b)


def lu_factor(a):
    lu, pivots = scipy.linalg.lu_factor(a)
    return lu, pivots.astype(np.int64)


def least_squares(a, b):
    x, _, rank, values = np.linalg.lstsq(a, b)
    return x, np.atleast_1d((abs(a @ x - b) ** 2).sum(0)), np.int64(rank), values


PIVOTED = Draw((3, 3), then=lambda x: (x / 4 + np.diag([2, 4, 6]))[[1, 2, 0]])
LARGE_DIAGONAL = Draw((4,), 5, 6)
SQUARE = [[spread(3, 3)], [spread(2, 2, 2)], [spread(1, 1)], [spread(0, 2, 2)], [spread(0, 0)]]
ANY = [[spread(3, 2)], [spread(2, 2, 3)], *SQUARE, [spread(2, 0)]]
SINGULAR = Draw((3, 3), then=lambda x: np.stack([x[0], x[1], x[0] + x[1]]))
SYSTEMS = [
    [spread(3, 3), (3, 2)],
    [spread(2, 2, 2), (2,)],
    [spread(2, 2), (3, 2, 1)],
    [spread(2, 1, 2, 2), (2, 2, 1)],
    [spread(2, 2), (2, 0)],
]

ROWS = [
    like_numpy("linalg.solve", SYSTEMS, INEXACT),
    *(
        Row(
            f"linalg.solve_triangular upper={upper}",
            partial(pb.linalg.solve_triangular, upper=upper),
            lambda a, b, triangle=triangle: np.linalg.solve(triangle(a), b),
            SYSTEMS,
            INEXACT,
        )
        for upper, triangle in [(True, np.triu), (False, np.tril)]
    ),
    Row("linalg.lu_factor", pb.linalg.lu_factor, lu_factor, [[PIVOTED], [spread(1, 1)]], FULL),
    Row(
        "linalg.lu_solve",
        lambda a, b: pb.linalg.lu_solve(pb.linalg.lu_factor(a), b),
        np.linalg.solve,
        [[PIVOTED, (3, 2)], *SYSTEMS[1:], [spread(0, 0), (0,)]],
        FULL,
    ),
    Row(
        "linalg.cholesky_solve",
        pb.linalg.cholesky_solve,
        lambda a, b: np.linalg.solve(np.tril(a) @ np.tril(a).conj().mT, b),
        SYSTEMS[:3],
        FULL,
    ),
    Row(
        "linalg.solve_tridiagonal",
        pb.linalg.solve_tridiagonal,
        tridiagonal_solution,
        [
            [Draw((3,), 7, 8), LARGE_DIAGONAL, Draw((3,), 0, 0.2), (4, 2)],
            [(2, 3), LARGE_DIAGONAL, (3,), (4,)],
            [(0,), Draw((1,), 1, 2), (0,), (2, 1, 1)],
        ],
        FULL,
        slack=4,
    ),
    Row(
        "linalg.lstsq",
        pb.linalg.lstsq,
        least_squares,
        [[spread(4, 2), (4, 2)], [spread(3, 1), (3,)]],
        FULL,
        slack=4,
    ),
    *(
        Row(
            f"linalg.{name}",
            getattr(pb.linalg, name),
            each_matrix(getattr(scipy.linalg, name)),
            [[spread(2, 2)], [spread(2, 1, 1)]],
            FULL,
            slack=4,
        )
        for name in ["expm", "sqrtm", "logm"]
    ),
    like_numpy("linalg.inv", SQUARE, INEXACT),
    like_numpy("linalg.det", SQUARE, INEXACT, order=3),
    Row(
        "linalg.det singular",
        lambda a: pb.linalg.det(a) + 1,
        lambda a: np.linalg.det(a) + 1,
        [[SINGULAR], [Draw((2, 2), then=np.zeros_like)]],
        FULL,
    ),
    like_numpy("linalg.det", [[(0, 0)]], FULL, order=3, label="of nothing"),
    like_numpy("linalg.slogdet", [[(3, 3)], *SQUARE], FULL, slack=4),
    like_numpy("linalg.qr", ANY, INEXACT),
    like_numpy("linalg.svdvals", ANY, INEXACT),
    like_numpy("linalg.pinv", ANY, FULL),
    like_numpy("linalg.matrix_rank", [[SINGULAR], [spread(2, 2, 3)]], FULL, rtol=1e-4, order=0),
    Row(
        "linalg.pinv of low rank",
        lambda a, b: pb.linalg.pinv(a @ b, rtol=1e-5),
        lambda a, b: np.linalg.pinv(a @ b, rtol=1e-5),
        [[spread(3, 2), spread(2, 4)]],
        FULL,
    ),
    Row(
        "linalg.cholesky",
        lambda a: (pb.linalg.cholesky(a), pb.linalg.cholesky(a, upper=True)),
        lambda a: (np.linalg.cholesky(hermitian(a)), np.linalg.cholesky(hermitian(a), upper=True)),
        SQUARE,
        INEXACT,
    ),
    Row("linalg.eigh", pb.linalg.eigh, eigh, SQUARE, FULL),
    Row("linalg.eigvalsh", pb.linalg.eigvalsh, lambda a: eigh(a)[0], SQUARE, INEXACT),
    Row("linalg.eig", pb.linalg.eig, eig, [[(3, 3)], *SQUARE], FULL, slack=4),
    Row("linalg.eigvals", pb.linalg.eigvals, lambda a: eig(a)[0], SQUARE, FULL),
    Row("linalg.svd", lambda a: pb.linalg.svd(a, full_matrices=False), svd, ANY, FULL),
    Row("linalg full bases", first_vectors(pb), first_vectors(np), [[spread(4, 2)]], FULL),
    *(
        like_numpy("linalg.matrix_power", SQUARE, dtypes, n, label=str(n), slack=2)
        for n, dtypes in [(0, NUMERIC), (5, FULL), (-2, FULL)]
    ),
    like_numpy("linalg.cross", [[(3, 2), (3, 1)], [(3,), (3,)]], NUMERIC, axis=0),
    *(
        like_numpy("linalg.vector_norm", [[(2, 3)], [(1,)]], INEXACT, ord=p, axis=-1, label=str(p))
        for p in [2, 1, 0, 3, -0.5, inf, -inf]
    ),
    *(
        like_numpy("linalg.matrix_norm", ANY[:2], FULL, ord=p, keepdims=True, label=str(p))
        for p in ["fro", "nuc", 2, -2, 1, -inf]
    ),
    like_numpy("linalg.norm", [[(2, 3, 2)]], FULL, 1, (2, 0), True),
]
