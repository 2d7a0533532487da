"""Sizes: integers, and expressions of registers whose values are known only when a program runs.

An expression is kept as a constant plus multiples of its parts, so equal sums compare equal and
what can be proved is plain: `(24 * i + 8) % 8` is the integer 0. Any of its integers may be a
symbol, whose value is known before the program starts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias, overload

from pullback.ir.symbols import as_size, deferred

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

Size: TypeAlias = "int | Expression"

OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "<": operator.lt,
    "==": operator.eq,
}
"""What a runner can compute, on int64. A divisor must be positive, and a comparison is 0 or 1."""


class Expression:
    """An integer that depends on registers. `==` compares expressions, not their values."""

    def __add__(self, other: Size) -> Size:
        (first, terms), (second, others) = linear(self), linear(other)
        for part, factor in others.items():
            terms[part] = terms.get(part, 0) + factor
        return _total(first + second, terms)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Expression):
            return Operation("*", self, other)
        constant, terms = linear(self)
        return _total(constant * other, {part: factor * other for part, factor in terms.items()})

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        quotient, rest = _divided(self, other)
        return quotient + _apply("//", rest, other)

    def __mod__(self, other: Size) -> Size:
        return _apply("%", _divided(self, other)[1], other)

    def __rfloordiv__(self, other: int) -> Size:
        return Operation("//", other, self)

    def __rmod__(self, other: int) -> Size:
        return Operation("%", other, self)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known until the program runs")


class Register(Expression):
    """A variable of a running program, such as a loop's counter. The name is for people."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class _Compound(Expression):
    """Equal to any other of the same parts. Dataclasses would slow down importing the package."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Compound) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def substituted(self, substitute: Substitution) -> Expression:
        return substitute.attributes(self)


class Operation(_Compound):
    """One of `OPERATORS`, on operands that it cannot be distributed over."""

    def __init__(self, operator: str, left: Size, right: Size) -> None:
        self.operator, self.left, self.right = operator, left, right

    def __repr__(self) -> str:
        if self.operator.isalpha():
            return f"{self.operator}({self.left}, {self.right})"
        return f"({self.left} {self.operator} {self.right})"


class Sum(_Compound):
    """`constant`, plus each part times its factor."""

    def __init__(self, constant: int, terms: frozenset[tuple[Expression, int]]) -> None:
        self.constant, self.terms = constant, terms

    def __repr__(self) -> str:
        terms = sorted(f"{factor} * {part}".removeprefix("1 * ") for part, factor in self.terms)
        return f"({' + '.join([*terms, str(self.constant)] if self.constant else terms)})"


def linear(size: Size) -> tuple[int, dict[Expression, int]]:
    """The constant in `size`, and the factor of each register and operation."""
    if isinstance(size, Sum):
        return size.constant, dict(size.terms)
    return (0, {size: 1}) if isinstance(size, Expression) else (as_size(size), {})


def _total(constant: int, terms: Mapping[Expression, int]) -> Size:
    kept = [(part, as_size(factor)) for part, factor in terms.items() if factor]
    if not kept:
        return as_size(constant)
    if len(kept) == 1 and kept[0][1] == 1 and not constant:
        return kept[0][0]
    return Sum(as_size(constant), frozenset(kept))


def _divided(size: Expression, divisor: Size) -> tuple[Size, Size]:
    """A quotient and a rest that make up `size`. The rest has what may not divide exactly."""
    if isinstance(divisor, Expression):
        return 0, size
    constant, terms = linear(size)
    exact = {part: factor // divisor for part, factor in terms.items() if factor % divisor == 0}
    others = {part: factor for part, factor in terms.items() if part not in exact}
    return _total(constant // divisor, exact), _total(constant % divisor, others)


def _apply(name: str, left: Size, right: Size) -> Size:
    if type(left) is int and type(right) is int:
        return int(OPERATORS[name](left, right))
    if isinstance(left, Expression) or isinstance(right, Expression):
        return Operation(name, left, right)
    if name in ("min", "max"):
        return as_size(deferred(OPERATORS[name], left, right))
    return as_size(OPERATORS[name](left, right))


@overload
def smaller(left: int, right: int) -> int: ...
@overload
def smaller(left: Size, right: Size) -> Size: ...
def smaller(left: Size, right: Size) -> Size:
    """Unlike `min`, it takes expressions, and adds no guard for symbols. Nor does `larger`."""
    return _apply("min", left, right)


@overload
def larger(left: int, right: int) -> int: ...
@overload
def larger(left: Size, right: Size) -> Size: ...
def larger(left: Size, right: Size) -> Size:
    return _apply("max", left, right)


def less(left: Size, right: Size) -> Size:
    """1 where `left < right`, and else 0."""
    return _apply("<", left, right)


def equal(left: Size, right: Size) -> Size:
    """1 where the values are equal, and else 0."""
    return _apply("==", left, right)


@overload
def ceil_div(count: int, size: int) -> int: ...
@overload
def ceil_div(count: Size, size: Size) -> Size: ...
def ceil_div(count: Size, size: Size) -> Size:
    return -(-count // size)


def evaluate(size: Size, registers: Mapping[Register, int]) -> int:
    """The value of `size`, given those of its registers."""
    if isinstance(size, Register):
        return registers[size]
    if isinstance(size, Sum):
        return size.constant + sum(factor * evaluate(x, registers) for x, factor in size.terms)
    if isinstance(size, Operation):
        left, right = evaluate(size.left, registers), evaluate(size.right, registers)
        return int(OPERATORS[size.operator](left, right))
    assert not isinstance(size, Expression)
    return size
