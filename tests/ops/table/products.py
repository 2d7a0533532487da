"""Matrix products and other contractions."""

from functools import partial

import numpy as np

import pullback as pb
from pullback.ir.dtypes import NUMERIC
from tests.ops.rows import Row, like_numpy

MATRICES = [
    [(2, 3), (3, 2)],
    [(2, 1, 2, 3), (2, 3, 1)],
    [(2, 2, 3), (3, 2)],
    [(3,), (3,)],
    [(3,), (2, 3, 2)],
    [(2, 2, 3), (3,)],
    [(2, 0), (0, 3)],
    [(0, 2), (2, 3)],
]


def einsum(subscripts, *samples):
    functions = partial(pb.einsum, subscripts), partial(np.einsum, subscripts)
    return Row(f"einsum {subscripts}", *functions, samples, NUMERIC, slack=2)


ROWS = [
    Row("matmul", pb.matmul, np.matmul, MATRICES, NUMERIC),
    Row(
        "matmul adjoint_a transpose_b",
        partial(pb.matmul, adjoint_a=True, transpose_b=True, transpose_output=True),
        lambda a, b: (a.conj().mT @ b.mT).mT,
        [[(3, 2), (1, 3)], [(2, 3, 2), (2, 3)]],
        NUMERIC,
    ),
    Row(
        "matmul transpose_a adjoint_b",
        partial(pb.matmul, transpose_a=True, adjoint_b=True, conjugate_output=True),
        lambda a, b: (a.mT @ b.conj().mT).conj(),
        [[(3, 2), (2, 3)], [(3, 2), (2, 1, 3)]],
        NUMERIC,
    ),
    like_numpy(
        "tensordot", [[(2, 3, 2), (3, 1, 2)], [(2, 0, 1), (0, 3, 2)]], NUMERIC, ([0, 1], [2, 0])
    ),
    like_numpy("vecdot", [[(3, 2), (3, 1)], [(0, 2), (0, 2)]], NUMERIC, axis=-2),
    like_numpy("dot", [[(2, 3), (2, 3, 2)], [(3,), (3,)], [(), (2,)]], NUMERIC),
    like_numpy("linalg.outer", [[(2,), (3,)]], NUMERIC),
    einsum("bij,jk,kbl->lbi", [(2, 2, 3), (3, 2), (2, 2, 1)], [(1, 2, 0), (0, 2), (2, 3, 1)]),
    einsum("...ii,...j", [(2, 2, 2), (3, 1, 2)], [(0, 0), (2,)]),
]
