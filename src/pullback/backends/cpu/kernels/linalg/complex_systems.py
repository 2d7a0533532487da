"""A complex system as a real one of twice the size.

`(p + iq)(x + iy) = c + id` says that `px - qy = c` and `qx + py = d`. Each right side costs what it
would in complex arithmetic, and the factorization costs twice as much.
"""

from pullback.backends.cpu.kernels.linalg import pivoting, substitution
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import real_part
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

_MOST_ROWS = 16, 256
"""LAPACK is quicker beyond these, with fewer right sides than rows and with at least as many."""


def solve(program: CpuProgram, result: View, a: View, b: View, failure: str) -> None:
    side, columns = result.shape[-2:]
    if side > _MOST_ROWS[columns >= side]:
        raise Unsupported("a complex factorization is quicker for this system")
    a, b, dtype = a.distinct(), b.distinct(), real_part(a.dtype)
    matrix = program.scratch((*a.shape[:-2], 2 * side, 2 * side), dtype)
    sides, solved = (
        program.scratch((*x.shape[:-2], 2 * side, columns), dtype) for x in (b, result)
    )
    real, imaginary = _parts(a)
    left, right = _halves(matrix, -1)
    upper_right, lower_right = _halves(right, -2)
    program.single([upper_right], imaginary, name="negative")
    targets = [*_halves(left, -2), lower_right, *_halves(sides, -2)]
    for target, source in zip(targets, [real, imaginary, real, *_parts(b)], strict=True):
        program.copy(target, source)
    substitution.with_lu(program, solved, *pivoting.factor(program, matrix), sides, failure)
    for target, source in zip(_parts(result), _halves(solved, -2), strict=True):
        program.copy(target, source)


def _parts(view: View) -> list[View]:
    """The real parts, and the imaginary ones."""
    reals, strides = view.reinterpret(real_part(view.dtype)), [2 * x for x in view.strides]
    return [reals.restride(view.shape, strides, skip) for skip in (0, 1)]


def _halves(view: View, axis: int) -> list[View]:
    half = view.shape[axis] // 2
    return [view.narrow(view.ndim + axis, first, half) for first in (0, half)]
