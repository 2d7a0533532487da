"""What is known of a region's int64 scalars: which are sums of others, and between what they lie.

That proves indices in range, and slices apart. A sum wraps round as the machine's does, so its
bounds count only where they show that it does not.
"""

from collections.abc import Sequence

from pullback.ir.sweep import ZERO, Affine

_LEAST, _GREATEST = -(1 << 63), (1 << 63) - 1
_LARGEST_FACTOR = 1 << 40

_ORDERS = {
    "less": (0, 1, 1),
    "less_equal": (0, 1, 0),
    "greater": (1, 0, 1),
    "greater_equal": (1, 0, 0),
}
"""For a comparison: which operand is the lower, which the higher, and by how much at least."""


def atom(number: int) -> Affine:
    return Affine(0, ((number, 1),))


class Integers:
    """A bool that is known counts as the constant 0 or 1."""

    def __init__(self) -> None:
        self._forms: dict[int, Affine] = {}
        self._bounds: dict[int, tuple[Affine, Affine]] = {}
        self._minima: dict[Affine, Sequence[Affine]] = {}

    def form(self, number: int) -> Affine:
        return self._forms.get(number) or atom(number)

    def define(self, number: int, form: Affine) -> None:
        numbers = [form.constant, *(factor for _, factor in form.factors)]
        if not form.factors or max(map(abs, numbers)) <= _LARGEST_FACTOR:
            self._forms[number] = form if self._fits(Affine(form.constant)) else atom(number)

    def bound(self, number: int, lower: Affine, upper: Affine) -> None:
        """Notes the range of a scalar, in terms of older ones."""
        if self._fits(lower) and self._fits(upper):
            self._bounds[number] = lower, upper

    def note_counter(self, number: int, start: Affine, step: int, turns: Affine) -> None:
        """A scalar that a loop of `turns` steps advances by `step`, as the body sees it."""
        if self._fits(turns):
            self.bound(number, *[start, start.plus(turns.plus(-1), step)][:: 1 if step > 0 else -1])

    def least(self, form: Affine) -> int:
        """The newest scalar is replaced by its bound, again and again, so that terms may cancel."""
        while form.factors:
            number, factor = form.factors[-1]
            bounds = self._bounds.get(number, (Affine(_LEAST), Affine(_GREATEST)))
            form = Affine(form.constant, form.factors[:-1]).plus(bounds[factor < 0], factor)
        return form.constant

    def greatest(self, form: Affine) -> int:
        return -self.least(ZERO.plus(form, -1))

    def _fits(self, form: Affine) -> bool:
        return self.least(form) >= _LEAST and self.greatest(form) <= _GREATEST

    def is_ordered(self, low: Affine, high: Affine, gap: int = 0) -> bool:
        """Whether `low + gap <= high` is certain."""
        if low == high:
            return gap <= 0
        if any(self.is_ordered(each, high, gap) for each in self._minima.get(low, ())):
            return True
        return self.least(high.plus(low, -1)) >= gap and self._fits(low) and self._fits(high)

    def outcome(self, name: str, operands: Sequence[Affine]) -> Affine | None:
        """The result of an elementwise primitive, if it is a sum of what is known."""
        x, y = operands[0], operands[-1]
        if name in ("add", "subtract"):
            return x.plus(y, 1 if name == "add" else -1)
        if name == "negative":
            return ZERO.plus(x, -1)
        if name == "multiply" and not (x.factors and y.factors):
            return ZERO.plus(x, y.constant) if x.factors else ZERO.plus(y, x.constant)
        if name == "where" and not x.factors:
            return operands[1 if x.constant else 2]
        if name in ("minimum", "maximum"):
            for low, high in ((x, y), (y, x)):
                if self.is_ordered(low, high):
                    return low if name == "minimum" else high
        if name in _ORDERS:
            lower, higher, gap = _ORDERS[name]
            if self.is_ordered(operands[lower], operands[higher], gap):
                return Affine(1)
            if self.is_ordered(operands[higher], operands[lower], 1 - gap):
                return ZERO
        if name in ("equal", "not_equal") and x == y:
            return Affine(int(name == "equal"))
        return None

    def note(self, number: int, name: str, operands: Sequence[Affine]) -> None:
        """Notes the result of an elementwise primitive."""
        if (form := self.outcome(name, operands)) is not None:
            self.define(number, form)
        elif name in ("minimum", "maximum", "where"):
            choices = operands[-2:]
            ranges = [self._range(choice) for choice in choices]
            lower = (max if name == "maximum" else min)(low for low, _ in ranges)
            upper = (min if name == "minimum" else max)(high for _, high in ranges)
            self.bound(number, Affine(lower), Affine(upper))
            if name == "minimum":
                self._minima[atom(number)] = choices
        elif name == "remainder" and not operands[1].factors and operands[1].constant > 0:
            self.bound(number, ZERO, operands[1].plus(-1))
        elif name == "bitwise_and" and not operands[1].factors and operands[1].constant >= 0:
            self.bound(number, ZERO, operands[1])

    def _range(self, form: Affine) -> tuple[int, int]:
        return (self.least(form), self.greatest(form)) if self._fits(form) else (_LEAST, _GREATEST)
