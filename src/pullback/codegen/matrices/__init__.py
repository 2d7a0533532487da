"""What each primitive of linear algebra computes for one small matrix, for any `Arithmetic`.

The code is straight: pivoting selects instead of branching, so each lane can hold another matrix.
Like the twins, it computes in double precision. It takes entries in their working dtype and gives
results in that, which for half precision are still to be rounded.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy.linalg import LinAlgError

from pullback.codegen.language import Arithmetic, Value
from pullback.codegen.matrices import determinants, factors
from pullback.codegen.matrices.entries import (
    Matrix,
    Vector,
    each_part,
    like,
    nan_unless_finite,
    parts,
    transposed,
)
from pullback.ir.dtypes import COMPLEX, DType, float64
from pullback.ir.failures import NOT_DEFINITE

NAMES = frozenset({"det", "slogdet", "cofactors", "cholesky", "inv", "solve", "solve_triangular"})
"""The primitives that `evaluate` knows."""

_LARGEST, _LARGEST_COSTLY = 8, 4


class Outcome(NamedTuple):
    results: list[Matrix]
    """A result that is one number is a matrix of one entry."""
    failed: Value | None = None
    """Where this is set, the results mean nothing and `error` is to be raised."""


def suits(name: str, side: int, dtype: DType, operands: int = 1) -> bool:
    """Whether there is a formula of reasonable length, for matrices with `side` rows."""
    is_costly = dtype in COMPLEX or (name == "cofactors" and operands > 1)
    return name in NAMES and 0 < side <= (_LARGEST_COSTLY if is_costly else _LARGEST)


def error(name: str, params: Mapping[str, Any]) -> tuple[type[Exception], str] | None:
    """What a primitive raises when it fails, or None if it never does."""
    message = NOT_DEFINITE if name == "cholesky" else params.get("failure")
    return (LinAlgError, message) if message else None


def _converted(vector: Vector, part: DType) -> Vector:
    return [each_part(lambda value: value.to(part), x) for x in vector]


def solver(
    k: Arithmetic, a: Matrix, upper: bool | None = None
) -> tuple[Callable[[Vector], Vector], Value]:
    """A function that solves for one right side, and whether `a` is singular.

    If `upper` is given, only that triangle of `a` is read.
    """
    part, wide = parts(a[0][0])[0].dtype, [_converted(row, float64) for row in a]
    factored = factors.lu(k, wide) if upper is None else None
    triangle = factored.factors if factored else wide
    substituted = partial(factors.substituted, k, triangle, upper=upper is not False)

    def solve(b: Vector) -> Vector:
        b = _converted(b, float64)
        return _converted(substituted(factors.eliminated(k, factored, b) if factored else b), part)

    return solve, factors.is_singular(k, triangle)


def _of_wide(k: Arithmetic, name: str, a: Matrix, direction: Matrix | None = None) -> Outcome:
    if name == "cholesky":
        lower, failed = factors.cholesky(k, a)
        return Outcome([lower], failed)
    if name == "cofactors":
        if direction is None:
            found = determinants.cofactors(k, a)
        else:
            found = determinants.cofactor_rates(a, direction)
        spoiler = like(a[0][0], nan_unless_finite(a))
        return Outcome([[[x + spoiler for x in row] for row in found]])
    fraction, exponent = determinants.determinant(k, a)
    if name == "det":
        return Outcome([[[determinants.joined(k, fraction, exponent)]]])
    return Outcome([[[x]] for x in determinants.sign_and_logarithm(k, fraction, exponent)])


def evaluate(
    k: Arithmetic, name: str, operands: Sequence[Matrix], params: Mapping[str, Any]
) -> Outcome:
    """Emits the primitive of that name, on one matrix for each of its operands."""
    a = operands[0]
    if name in ("inv", "solve", "solve_triangular"):
        solve, failed = solver(k, a, params.get("upper"))
        if name == "inv":
            sides = [[like(a[0][0], i == j) for i in range(len(a))] for j in range(len(a))]
        else:
            sides = transposed(operands[1])
        return Outcome([transposed([solve(side) for side in sides])], failed)
    wide = [[_converted(row, float64) for row in matrix] for matrix in operands]
    results, failure = _of_wide(k, name, *wide)
    part = parts(a[0][0])[0].dtype
    return Outcome([[_converted(row, part) for row in result] for result in results], failure)
