"""Sums and products for a reader, with their constants collected. No computation changes."""

import math
from collections.abc import Hashable
from functools import reduce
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


Factors = tuple[tuple[Text, int], ...]
"""A product: each distinct factor, and how often it comes."""


class Term(NamedTuple):
    """`number` times the factors `above`, over `divisor` times the factors `below`."""

    number: float
    above: Factors = ()
    divisor: float = 1
    below: Factors = ()

    @property
    def key(self) -> Hashable:
        """Terms with one key differ only in their number."""
        sides = (
            frozenset((x.key, count) for x, count in side) for side in (self.above, self.below)
        )
        return self.divisor, *sides


Terms = tuple[Term, ...]


def as_terms(text: Text) -> Terms:
    return (Term(1, ((text, 1),)),)


def _joined(left: Factors, right: Factors) -> Factors:
    found = {x.key: (x, count) for x, count in left}
    for x, count in right:
        found[x.key] = x, count + found.get(x.key, (x, 0))[1]
    return tuple(found.values())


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

    def _product(self, number: float, factors: Factors) -> Text:
        parts = [
            x
            if count == 1
            else Text(self._notation.power(self.within(x, ATOM), str(count)), None, POWER)
            for x, count in factors
        ]
        if number != 1 or not parts:
            digits = self._digits(number)
            parts.insert(0, Text(digits, None, PRODUCT if " " in digits else ATOM))
        if len(parts) == 1:
            return parts[0]
        texts = [self.within(part, PRODUCT) for part in parts]
        return Text(reduce(lambda x, y: self._notation.infix(x, "*", y), texts), None, PRODUCT)

    def _unsigned(self, term: Term) -> Text:
        above = self._product(abs(term.number), term.above)
        if term.divisor == 1 and not term.below:
            return above
        below = self._product(term.divisor, term.below)
        if self._notation.has_fractions:
            return Text(self._notation.infix(above.text, "/", below.text), None, PRODUCT)
        text = self._notation.infix(self.within(above, PRODUCT), "/", self.within(below, SIGN))
        return Text(text, None, PRODUCT)

    def written(self, terms: Terms) -> Text:
        key = tuple((term.number, term.key) for term in terms)
        first = self._unsigned(terms[0])
        if terms[0].number < 0:
            binding = min(max(first.binding, PRODUCT), SIGN)
            first = Text(f"-{self.within(first, PRODUCT)}", None, binding)
        if len(terms) == 1:
            return first._replace(key=key)
        text = self.within(first, SUM)
        for term in terms[1:]:
            symbol = "-" if term.number < 0 else "+"
            text = self._notation.infix(text, symbol, self.within(self._unsigned(term), SUM + 1))
        return Text(text, key, SUM)

    def _whole(self, terms: Terms) -> Term:
        return as_terms(self.written(terms))[0]

    def _single(self, terms: Terms) -> Term:
        return terms[0] if len(terms) == 1 else self._whole(terms)

    def negative(self, terms: Terms) -> Terms:
        term = self._single(terms)
        return (term._replace(number=-term.number),)

    def add(self, left: Terms, right: Terms) -> Terms:
        terms = list(left)
        for new in right:
            at = next((at for at, old in enumerate(terms) if self._are_alike(old, new)), None)
            if at is None:
                terms.append(new)
            else:
                terms[at] = terms[at]._replace(number=terms[at].number + new.number)
        return tuple(terms)

    def _are_alike(self, old: Term, new: Term) -> bool:
        may_cancel = bool(old.above or old.below) and (old.number < 0) != (new.number < 0)
        return old.key == new.key and not may_cancel and self._is_ordinary(old.number + new.number)

    def subtract(self, left: Terms, right: Terms) -> Terms:
        return self.add(left, self.negative(right))

    def _times(self, x: Term, y: Term) -> Term | None:
        """Their product, unless one of its numbers would be 0, infinite or NaN."""
        number, divisor = x.number * y.number, x.divisor * y.divisor
        if not (self._is_ordinary(number) and self._is_ordinary(divisor)):
            return None
        if self._is_ordinary(number / divisor) and (number / divisor).is_integer():
            number, divisor = number / divisor, 1
        return Term(number, _joined(x.above, y.above), divisor, _joined(x.below, y.below))

    def multiply(self, left: Terms, right: Terms) -> Terms:
        product = self._times(self._single(left), self._single(right))
        return (product or Term(1, _joined(self._whole(left).above, self._whole(right).above)),)

    def divide(self, left: Terms, right: Terms) -> Terms:
        number, above, divisor, below = self._single(right)
        inverse = Term(math.copysign(divisor, number), below, abs(number), above)
        quotient = self._times(self._single(left), inverse)
        return (quotient or Term(1, self._whole(left).above, 1, self._whole(right).above),)
