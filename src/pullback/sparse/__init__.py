"""Sparse matrices in CSR form, alone or in batches, whose gradients stay sparse."""

from pullback.sparse import arithmetic as arithmetic  # SparseTensor's operators call it.
from pullback.sparse.composition import diags, kron
from pullback.sparse.construction import (
    assembler,
    csr,
    eye,
    from_coo,
    from_dense,
    from_scipy,
    stack,
    zeros,
)
from pullback.sparse.direct import solve, solve_triangular
from pullback.sparse.eigenvalues import eigsh
from pullback.sparse.factor import cholesky, ordering
from pullback.sparse.iterative import bicgstab, cg, gmres
from pullback.sparse.jacobians import jacobian
from pullback.sparse.matmul import sampled_matmul
from pullback.sparse.matrix_market import read, write
from pullback.sparse.reductions import softmax
from pullback.sparse.tensor import SparseTensor

__all__ = [
    "SparseTensor",
    "assembler",
    "bicgstab",
    "cg",
    "cholesky",
    "csr",
    "diags",
    "eigsh",
    "eye",
    "from_coo",
    "from_dense",
    "from_scipy",
    "gmres",
    "jacobian",
    "kron",
    "ordering",
    "read",
    "sampled_matmul",
    "softmax",
    "solve",
    "solve_triangular",
    "stack",
    "write",
    "zeros",
]
