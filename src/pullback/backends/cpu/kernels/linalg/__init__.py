"""Dense factorizations and solves. Like their twins, they compute in double precision.

| File | Job |
|---|---|
| `small` | Matrices that fit in registers, with vector lanes along the batch |
| `elimination` | Blocks of columns, and the routine that does most of the work on large matrices |
| `definite`, `pivoting` | Cholesky's factor and the LU factors, block by block |
| `substitution` | Solves with triangular factors |
| `complex_systems` | Large complex systems, as real ones |
| `tridiagonal` | Systems with three diagonals |
"""

from collections.abc import Sequence

import numpy as np

from pullback.backends.cpu.kernels.linalg import (
    complex_systems,
    definite,
    pivoting,
    small,
    substitution,
    tridiagonal,
)
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import COMPLEX
from pullback.ir.failures import Unsupported
from pullback.ir.views import View


def det(program: CpuProgram, results: Sequence[View], a: View) -> None:
    if small.suits("det", a):
        small.launch(program, "det", results, [a], {})
    else:
        pivoting.determinant(program, results, a)


def slogdet(program: CpuProgram, results: Sequence[View], a: View) -> None:
    if small.suits("slogdet", a):
        small.launch(program, "slogdet", results, [a], {})
    else:
        pivoting.determinant(program, results, a)


def cofactors(program: CpuProgram, results: Sequence[View], *operands: View) -> None:
    if not small.suits("cofactors", *operands):
        raise Unsupported("cofactors has a kernel for small matrices alone")
    small.launch(program, "cofactors", results, operands, {})


def cholesky(program: CpuProgram, results: Sequence[View], a: View) -> None:
    if small.suits("cholesky", a):
        small.launch(program, "cholesky", results, [a], {})
    else:
        definite.factor(program, results[0], a)


def solve(program: CpuProgram, results: Sequence[View], a: View, b: View, *, failure: str) -> None:
    if small.suits("solve", a):
        small.solve(program, results[0], a, b, None, failure)
    elif a.dtype in COMPLEX:
        complex_systems.solve(program, results[0], a, b, failure)
    else:
        substitution.with_lu(program, results[0], *pivoting.factor(program, a), b, failure)


def solve_triangular(
    program: CpuProgram, results: Sequence[View], a: View, b: View, *, upper: bool, failure: str
) -> None:
    if small.suits("solve_triangular", a):
        small.solve(program, results[0], a, b, upper, failure)
    else:
        substitution.with_triangle(program, results[0], a, b, upper, failure)


def solve_tridiagonal(
    program: CpuProgram, results: Sequence[View], bands: View, b: View, *, failure: str
) -> None:
    tridiagonal.solve(program, results[0], bands, b, failure)


def lu_factor(program: CpuProgram, results: Sequence[View], a: View) -> None:
    pivoting.factor_into(program, results, a)


def row_order(program: CpuProgram, results: Sequence[View], pivots: View) -> None:
    pivoting.row_order(program, results[0], program.contiguous(pivots))


def inv(program: CpuProgram, results: Sequence[View], a: View, *, failure: str) -> None:
    side = a.shape[-1]
    # The rows of the identity are windows on one vector, whose middle element is 1.
    spike = program.constant((np.arange(2 * side - 1) == side - 1).astype(a.dtype))
    solve(program, results, a, spike.restride((side, side), (-1, 1), side - 1), failure=failure)
