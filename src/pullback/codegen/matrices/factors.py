"""LU and Cholesky factors of a small matrix, and substitution with triangular ones.

No product is fused with a sum, and multipliers come from a division. So a row that repeats another
is eliminated to exact zeros, and the matrix is found to be singular.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

from pullback.codegen.language import Arithmetic, Value
from pullback.codegen.matrices.entries import (
    Entry,
    Matrix,
    Vector,
    conjugate,
    divide,
    like,
    nan_unless_finite,
    parts,
    select,
    size,
)


class Lu(NamedTuple):
    """Gaussian elimination with partial pivoting."""

    factors: Matrix
    """U, and below its diagonal each multiplier in the row where it was at that step."""
    swaps: dict[tuple[int, int], Value]
    """For a step and a later row, whether that row changed places with the step's own."""

    @property
    def pivots(self) -> Vector:
        return [row[at] for at, row in enumerate(self.factors)]


def is_better_pivot(k: Arithmetic, rival: Entry, pivot: Entry) -> Value:
    """NaN is better than any number, so that it is never mistaken for a singular matrix."""
    own = size(k, rival)
    return (own > size(k, pivot)) | (own != own)


def _swap(k: Arithmetic, condition: Value, x: Vector, y: Vector) -> tuple[Vector, Vector]:
    pairs = list(zip(x, y, strict=True))
    return [select(k, condition, b, a) for a, b in pairs], [select(k, condition, *p) for p in pairs]


def lu(k: Arithmetic, a: Matrix) -> Lu:
    """The factors of any square matrix. Those of a singular one have a pivot of 0."""
    rows, swaps = [list(row) for row in a], {}
    for step, top in enumerate(rows[:-1]):
        for at, row in enumerate(rows[step + 1 :], step + 1):
            swaps[step, at] = is_better_pivot(k, row[step], top[step])
            top[step:], row[step:] = _swap(k, swaps[step, at], top[step:], row[step:])
        pivot = select(k, size(k, top[step]) == 0, like(top[step], 1), top[step])
        for row in rows[step + 1 :]:
            row[step] = divide(k, row[step], pivot)
            for column in range(step + 1, len(a)):
                row[column] -= row[step] * top[column]
    return Lu(rows, swaps)


def is_singular(k: Arithmetic, triangle: Matrix) -> Value:
    """Whether there is a zero on the diagonal."""
    return reduce(or_, (size(k, row[at]) == 0 for at, row in enumerate(triangle)))


def eliminated(k: Arithmetic, factored: Lu, b: Vector) -> Vector:
    """A right side after the swaps and the row operations that made U."""
    x = list(b)
    for step in range(len(x)):
        for at in range(step + 1, len(x)):
            (x[step],), (x[at],) = _swap(k, factored.swaps[step, at], [x[step]], [x[at]])
        for at in range(step + 1, len(x)):
            x[at] -= factored.factors[at][step] * x[step]
    return x


def substituted(k: Arithmetic, a: Matrix, b: Vector, *, upper: bool) -> Vector:
    """The `x` for which one triangle of `a`, times `x`, is `b`."""
    x, order = list(b), range(len(b))[:: -1 if upper else 1]
    for count, row in enumerate(order):
        for known in order[:count]:
            x[row] -= a[row][known] * x[known]
        x[row] = divide(k, x[row], a[row][row])
    return x


def cholesky(k: Arithmetic, a: Matrix) -> tuple[Matrix, Value]:
    """The lower factor of a Hermitian matrix, and whether that is not positive definite.

    As in LAPACK, NaN in the matrix is no failure, and spreads through the factor.
    """
    lower = [[like(x, 0) for x in row] for row in a]
    squares = []
    for at, row in enumerate(lower):
        for column, above in enumerate(lower[: at + 1]):
            rest = a[at][column]
            for step in range(column):
                rest -= row[step] * conjugate(above[step])
            if column < at:
                row[column] = divide(k, rest, parts(above[column])[0])
            else:
                squares.append(parts(rest)[0])
                row[column] = like(rest, k.exact("sqrt", squares[-1]))
    has_overflowed = (squares[-1] != squares[-1]) & (nan_unless_finite(a) == 0)
    return lower, reduce(or_, (square <= 0 for square in squares), has_overflowed)
