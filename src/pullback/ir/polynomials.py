"""Polynomials with integer coefficients, whose variables are numbered."""

from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The variables that are multiplied, from the greatest number down."""

Polynomial: TypeAlias = dict[Monomial, int]
"""No coefficient is 0, so equal polynomials are equal dicts."""


def constant(number: int) -> Polynomial:
    return {(): int(number)} if number else {}


def added(first: Polynomial, second: Polynomial, factor: int = 1) -> Polynomial:
    """`first + factor * second`."""
    total = dict(first)
    for monomial, coefficient in second.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def multiplied(first: Polynomial, second: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, factor in first.items():
        row = {tuple(sorted(left + right, reverse=True)): each for right, each in second.items()}
        total = added(total, row, factor)
    return total


def divided(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest, such that `dividend == quotient * divisor + rest`."""
    leading, quotient, rest = max(divisor), {}, {}
    while dividend:
        monomial = max(dividend)
        term, others = {monomial: dividend[monomial]}, _without(monomial, leading)
        if others is None or term[monomial] % divisor[leading]:
            rest.update(term)
        else:
            quotient[others] = term[monomial] // divisor[leading]
            term = multiplied({others: quotient[others]}, divisor)
        dividend = added(dividend, term, -1)
    return quotient, rest


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    variables = list(monomial)
    for variable in factor:
        if variable not in variables:
            return None
        variables.remove(variable)
    return tuple(variables)
