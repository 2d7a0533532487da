"""Dense linear algebra on matrices and batches of them, real or complex.

Integers are computed as the default float. Where a gradient does not exist, asking for it raises
`LinAlgError`.
"""

from numpy.linalg import LinAlgError

from pullback.linalg.determinants import det, slogdet
from pullback.linalg.eigenvalues import eig, eigh, eigvals, eigvalsh
from pullback.linalg.functions import expm, logm, sqrtm
from pullback.linalg.lu import cholesky_solve, lu_factor, lu_solve
from pullback.linalg.norms import matrix_norm, norm, vector_norm
from pullback.linalg.products import cross, matrix_power
from pullback.linalg.pseudoinverse import lstsq, matrix_rank, pinv
from pullback.linalg.singular_values import svd, svdvals
from pullback.linalg.systems import inv, solve, solve_triangular
from pullback.linalg.triangular import cholesky, qr
from pullback.linalg.tridiagonal import solve_tridiagonal
from pullback.ops.products.contractions import outer, tensordot, vecdot
from pullback.ops.products.matmul import matmul
from pullback.ops.shapes.matrices import diagonal, trace
from pullback.ops.shapes.reshaping import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "logm",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "solve_tridiagonal",
    "sqrtm",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
