"""Sums and products for a reader, with their constants collected. No computation changes."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from pullback.ir.dtypes import DType
from pullback.ops.values.notations import Plain

ATOM, POWER, SIGN, PRODUCT, OTHER_PRODUCT, SUM, BITS, COMPARISON = range(8, 0, -1)
"""How tightly a piece of text binds. Factors cannot move across the other products, such as `%`."""


class Text(NamedTuple):
    """Equal keys mean equal values. Equal texts do not, since two variables may share a name."""

    text: str
    key: Hashable
    binding: int = ATOM


class Term(NamedTuple):
    """A number times a `factor`, or the number alone."""

    number: float
    factor: Text | None


Terms = tuple[Term, ...]


def as_terms(text: Text) -> Terms:
    return (Term(1, text),)


class Collector:
    """Arithmetic on the terms of one real dtype. It uses no identity that fails for infinity."""

    def __init__(self, notation: Plain, dtype: DType) -> None:
        self._notation, self._dtype = notation, dtype

    def within(self, text: Text, binding: int) -> str:
        return text.text if text.binding >= binding else self._notation.group(text.text)

    def _rounded(self, number: float) -> Any:
        with np.errstate(all="ignore"):
            return np.array(number).astype(self._dtype)[()]

    def _is_ordinary(self, number: float) -> bool:
        return 0 < abs(float(self._rounded(number))) < math.inf

    def _digits(self, number: float) -> str:
        return self._notation.number(str(self._rounded(number)).removesuffix(".0"))

    def _unsigned(self, term: Term) -> Text:
        size, factor = abs(term.number), term.factor
        if factor is None:
            return Text(self._digits(size), size, PRODUCT if " " in self._digits(size) else ATOM)
        if size == 1:
            return factor
        text = self._notation.infix(self._digits(size), "*", self.within(factor, PRODUCT))
        return Text(text, (size, factor.key), PRODUCT)

    def written(self, terms: Terms) -> Text:
        key = tuple((number, factor and factor.key) for number, factor in terms)
        first = self._unsigned(terms[0])
        if terms[0].number < 0:
            first = Text(
                f"-{self.within(first, PRODUCT)}", key, min(max(first.binding, PRODUCT), SIGN)
            )
        if len(terms) == 1:
            return first
        text = self.within(first, SUM)
        for term in terms[1:]:
            symbol = "-" if term.number < 0 else "+"
            text = self._notation.infix(text, symbol, self.within(self._unsigned(term), SUM + 1))
        return Text(text, key, SUM)

    def _single(self, terms: Terms) -> Term:
        return terms[0] if len(terms) == 1 else Term(1, self.written(terms))

    def negative(self, terms: Terms) -> Terms:
        number, factor = self._single(terms)
        return (Term(-number, factor),)

    def add(self, left: Terms, right: Terms) -> Terms:
        terms = list(left)
        for new in right:
            at = next((at for at, old in enumerate(terms) if self._are_alike(old, new)), None)
            if at is None:
                terms.append(new)
            else:
                terms[at] = Term(terms[at].number + new.number, new.factor)
        return tuple(terms)

    def _are_alike(self, old: Term, new: Term) -> bool:
        if not self._is_ordinary(old.number + new.number):
            return False
        if old.factor is None or new.factor is None:
            return old.factor is new.factor
        return old.factor.key == new.factor.key and (old.number < 0) == (new.number < 0)

    def subtract(self, left: Terms, right: Terms) -> Terms:
        return self.add(left, self.negative(right))

    def multiply(self, left: Terms, right: Terms) -> Terms:
        first, second = self._single(left), self._single(right)
        number, x, y = first.number * second.number, first.factor, second.factor
        if not self._is_ordinary(number):
            number, x, y = 1, self.written(left), self.written(right)
        if x is None or y is None:
            return (Term(number, x or y),)
        text = self._notation.infix(self.within(x, PRODUCT), "*", self.within(y, PRODUCT))
        return (Term(number, Text(text, ("*", x.key, y.key), PRODUCT)),)

    def divide(self, left: Terms, right: Terms) -> Terms:
        (number, x), (divisor, y) = self._single(left), self._single(right)
        if divisor and self._is_ordinary(number / divisor) and (number / divisor).is_integer():
            number, divisor = number / divisor, 1
        if y is None and divisor == 1:
            return (Term(number, x),)
        above, below = self._unsigned(Term(number, x)), self.written((Term(divisor, y),))
        if self._notation.has_fractions:
            text = self._notation.infix(above.text, "/", below.text)
        else:
            text = self._notation.infix(self.within(above, PRODUCT), "/", self.within(below, SIGN))
        return (Term(-1 if number < 0 else 1, Text(text, ("/", above.key, below.key), PRODUCT)),)
