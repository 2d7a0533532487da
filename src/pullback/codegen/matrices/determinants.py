"""Determinants of small matrices, and their first two derivatives, which hold at singular ones."""

from collections.abc import Callable
from functools import cache, reduce
from itertools import accumulate
from math import log
from operator import mul, xor

from pullback.codegen.formulas import angles, logarithm
from pullback.codegen.formulas.floats import bits_of, clamp, nearest_power
from pullback.codegen.language import Arithmetic, Complex, Value
from pullback.codegen.matrices import factors
from pullback.codegen.matrices.entries import (
    Entry,
    Matrix,
    divide,
    each_part,
    like,
    select,
    size,
    total,
)
from pullback.ir.dtypes import float64, int32

_STEP = 120
"""Powers of two are split off in multiples of this. Eight of what is left multiply safely."""

LARGEST_EXPANDED = 3
"""Up to this size, cofactors are expanded in minors."""


def _times_power(k: Arithmetic, x: Entry, exponent: Value) -> Entry:
    _, power = nearest_power(k, exponent, 1)
    return each_part(lambda part: part * power, x)


def split_exponent(k: Arithmetic, x: Entry) -> tuple[Entry, Value]:
    """A number of moderate size, and the exponent of the power of two that makes it `x`."""
    exponent = ((bits_of(size(k, x)) >> 52).to(int32) - 1023).to(float64)
    exponent = k.exact("trunc", exponent * (1 / _STEP)) * _STEP
    return _times_power(k, x, -exponent), exponent


def joined(k: Arithmetic, fraction: Entry, exponent: Value) -> Entry:
    """`fraction` times two to the `exponent`, which may be far outside the range of floats."""
    for _ in range(3):
        share = clamp(k, exponent, -1000, 1000)
        fraction, exponent = _times_power(k, fraction, share), exponent - share
    return fraction


def sign_and_logarithm(k: Arithmetic, fraction: Entry, exponent: Value) -> tuple[Entry, Value]:
    """Those of `fraction` times two to the `exponent`."""
    if isinstance(fraction, Complex):
        length = angles.hypot(k, fraction.real, fraction.imag)
        sign = divide(k, fraction, k.select(length == 0, 1, length))
    else:
        length = k.exact("fabs", fraction)
        sign = k.select(fraction < 0, -1, (length != 0).to(float64))
    return sign, logarithm.log(k, length) + exponent * log(2)


def _with_parity(k: Arithmetic, factored: factors.Lu, x: Entry) -> Entry:
    return select(k, reduce(xor, factored.swaps.values()), -x, x) if factored.swaps else x


def determinant(k: Arithmetic, a: Matrix) -> tuple[Entry, Value]:
    """The determinant as a fraction and an exponent, so that no partial product overflows."""
    factored = factors.lu(k, a)
    fractions, exponents = zip(*(split_exponent(k, x) for x in factored.pivots), strict=True)
    product = _with_parity(k, factored, reduce(mul, fractions))
    is_singular = factors.is_singular(k, factored.factors)
    return select(k, is_singular, like(product, 0), product), total(exponents)


def _signed(x: Entry, count: int) -> Entry:
    return -x if count % 2 else x


def _without(positions: tuple[int, ...], at: int) -> tuple[int, ...]:
    return positions[:at] + positions[at + 1 :]


def _cofactors_within(a: Matrix) -> Callable[..., Entry]:
    """`cofactor(rows, columns, i, j)`, in the submatrix of those rows and columns."""

    @cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Entry:
        if len(rows) <= 1:
            return a[rows[0]][columns[0]] if rows else like(a[0][0], 1)
        return total(a[rows[0]][j] * cofactor(rows, columns, 0, at) for at, j in enumerate(columns))

    def cofactor(rows: tuple[int, ...], columns: tuple[int, ...], i: int, j: int) -> Entry:
        return _signed(minor(_without(rows, i), _without(columns, j)), i + j)

    return cofactor


def cofactors(k: Arithmetic, a: Matrix) -> Matrix:
    """The derivative of the determinant by each entry."""
    every = tuple(range(len(a)))
    if len(a) <= LARGEST_EXPANDED:
        cofactor = _cofactors_within(a)
        return [[cofactor(every, every, i, j) for j in every] for i in every]
    # The adjugate of a product is the product of the adjugates, in the opposite order.
    factored, one, zero = factors.lu(k, a), like(a[0][0], 1), like(a[0][0], 0)
    adjugate, signed_one = _upper_adjugate(factored), _with_parity(k, factored, one)
    units = [[signed_one if i == j else zero for j in every] for i in every]
    columns = [factors.eliminated(k, factored, unit) for unit in units]
    return [[total(map(mul, adjugate[j], column[j:])) for j in every] for column in columns]


def _upper_adjugate(factored: factors.Lu) -> Matrix:
    """Each row of U's adjugate from the diagonal on, by back substitution without division."""
    upper, pivots, one = factored.factors, factored.pivots, like(factored.pivots[0], 1)
    before = list(accumulate(pivots[:-1], mul, initial=one))
    after = list(accumulate(pivots[:0:-1], mul, initial=one))[::-1]
    rows: Matrix = [[] for _ in upper]
    for j in range(len(upper)):
        # An entry of U's inverse, times the pivots from its row to its column.
        scaled = {j: one}
        for i in reversed(range(j)):
            rest = upper[i][j]
            for step in reversed(range(i + 1, j)):
                rest = upper[i][step] * scaled[step] + pivots[step] * rest
            scaled[i] = -rest
        for i, entry in scaled.items():
            rows[i].append(before[i] * after[j] * entry)
    return rows


def cofactor_rates(a: Matrix, direction: Matrix) -> Matrix:
    """The derivative of the cofactors in a direction."""
    every, cofactor = tuple(range(len(a))), _cofactors_within(a)

    def rate(i: int, j: int) -> Entry:
        rows, columns = _without(every, i), _without(every, j)
        terms = [
            direction[row][column] * cofactor(rows, columns, down, across)
            for down, row in enumerate(rows)
            for across, column in enumerate(columns)
        ]
        return _signed(total(terms), i + j) if terms else like(a[0][0], 0)

    return [[rate(i, j) for j in every] for i in every]
