"""What is known of a staged integer: its range, and how it follows from others.

That proves most indices in range and most sums safe, and gives `x[i : i + 3]` its length.
"""

from __future__ import annotations

from typing import NamedTuple

LEAST, GREATEST = -(1 << 63), (1 << 63) - 1


class Unknown:
    """An integer of which only the range is known. Each equals only itself."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high


class Affine(NamedTuple):
    """`offset`, plus each unknown times its factor. It is at least `low` and at most `high`."""

    terms: dict[Unknown, int]
    offset: int
    low: int
    high: int

    @classmethod
    def constant(cls, value: int) -> Affine:
        return cls({}, value, value, value)

    @classmethod
    def between(cls, low: int = LEAST, high: int = GREATEST) -> Affine:
        return cls({Unknown(low, high): 1}, 0, low, high)

    def scaled(self, factor: int) -> Affine:
        terms = {unknown: own * factor for unknown, own in self.terms.items() if factor}
        low, high = sorted((self.low * factor, self.high * factor))
        return Affine(terms, self.offset * factor, low, high)

    def plus(self, other: Affine) -> Affine:
        keys, offset = self.terms | other.terms, self.offset + other.offset
        terms = {x: n for x in keys if (n := self.terms.get(x, 0) + other.terms.get(x, 0))}
        ends = [(x.low * n, x.high * n) for x, n in terms.items()]
        low, high = offset + sum(map(min, ends)), offset + sum(map(max, ends))
        return Affine(terms, offset, low, high).within(self.low + other.low, self.high + other.high)

    def minus(self, other: Affine) -> Affine:
        return self.plus(other.scaled(-1))

    def times(self, other: Affine) -> Affine:
        if not (self.terms and other.terms):
            return other.scaled(self.offset) if other.terms else self.scaled(other.offset)
        corners = [x * y for x in (self.low, self.high) for y in (other.low, other.high)]
        return Affine.between(min(corners), max(corners))

    def within(self, low: int, high: int) -> Affine:
        """The same, now that it is known to lie in this range too."""
        return self._replace(low=max(self.low, low), high=min(self.high, high))

    def fits(self, low: int = LEAST, high: int = GREATEST) -> bool:
        return low <= self.low and self.high <= high

    def may_be(self, value: int) -> bool:
        return self.low <= value <= self.high
