"""Arithmetic on a matrix's entries that reads the same whether they are real or complex."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add
from typing import Any, TypeAlias

from pullback.codegen.formulas import complex_numbers
from pullback.codegen.language import Arithmetic, Complex, Value

Entry: TypeAlias = Any
"""A `Value` or a `Complex`. Each lane belongs to a matrix of its own."""

Vector: TypeAlias = list[Entry]
Matrix: TypeAlias = list[Vector]
"""A list of rows."""


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def parts(x: Entry) -> list[Value]:
    return [x.real, x.imag] if isinstance(x, Complex) else [x]


def each_part(function: Callable[[Value], Value], x: Entry) -> Entry:
    return Complex(function(x.real), function(x.imag)) if isinstance(x, Complex) else function(x)


def like(x: Entry, real: Value | float) -> Entry:
    """The real number `real`, as an entry of the same kind as `x`."""
    model = parts(x)[0]
    _, value, zero = model.k.unify(model, real, 0)
    return Complex(value, zero) if isinstance(x, Complex) else value


def total(terms: Iterable[Entry]) -> Entry:
    return reduce(add, terms)


def conjugate(x: Entry) -> Entry:
    return x.conjugate() if isinstance(x, Complex) else x


def select(k: Arithmetic, condition: Value, yes: Entry, no: Entry) -> Entry:
    if isinstance(yes, Complex):
        return complex_numbers.select(k, condition, yes, no)
    return k.select(condition, yes, no)


def divide(k: Arithmetic, x: Entry, y: Entry) -> Entry:
    if isinstance(y, Complex):
        return complex_numbers.FORMULAS["divide"](k, x, y)
    return each_part(lambda part: part / y, x)


def size(k: Arithmetic, x: Entry) -> Value:
    """The sum of the parts' magnitudes, by which LAPACK too chooses its pivots."""
    result: Value = total(k.exact("fabs", part) for part in parts(x))
    return result


def nan_unless_finite(matrix: Matrix) -> Value:
    """Zero if every entry is finite, and otherwise NaN."""
    result: Value = total(part - part for row in matrix for x in row for part in parts(x))
    return result
