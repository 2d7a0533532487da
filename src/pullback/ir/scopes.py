"""A scope: some sizes, the symbols that follow from them, and the guards that they must pass."""

import operator
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from pullback.ir import polynomials
from pullback.ir.polynomials import Polynomial
from pullback.ir.symbols import SMALLEST, Symbol

INFIX: dict[Any, str] = {
    operator.add: "+",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.lt: "<",
    operator.eq: "==",
}

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def value_of(item: Any) -> Any:
    """`item` with each symbol's value in its place, through tuples and lists. It adds no guard."""
    if type(item) is Symbol:
        return item.value
    if isinstance(item, tuple | list):
        return getattr(type(item), "_make", tuple)(map(value_of, item))
    return item


def symbols_in(item: Any) -> list[Symbol]:
    if type(item) is Symbol:
        return [item]
    return [x for each in item for x in symbols_in(each)] if isinstance(item, tuple | list) else []


def parts_of(symbol: Symbol) -> list[Symbol]:
    """The symbols that it is computed from directly."""
    if symbol.arguments:
        return symbols_in(symbol.arguments)
    return [symbol.scope.symbols[at] for each in symbol.terms for at in each]


def sizes_behind(symbol: Symbol) -> set[int]:
    """The positions of the sizes that it follows from."""
    if symbol.function is None and symbol.arguments:
        return set(symbol.arguments)
    return set().union(*map(sizes_behind, parts_of(symbol)))


def _terms(number: Any) -> Polynomial:
    return number.terms if type(number) is Symbol else polynomials.constant(number)


def _key(item: Any) -> Any:
    if type(item) is Symbol:
        return item.number
    return (type(item), *map(_key, item)) if isinstance(item, tuple | list) else _leaf_key(item)


def _leaf_key(item: Any) -> Any:
    return type(item), repr(item) if type(item) is float else item


class Scope:
    """What is made with a scope's symbols holds wherever each of `guards` keeps its value.

    No user's code ever sees the symbols of a scope that `is_private`.
    """

    def __init__(self, *, is_private: bool = False, prints_names: bool = False) -> None:
        self.is_private, self.prints_names = is_private, prints_names
        self.is_sealed = False
        """Whether the guards have been collected, so that another would come too late."""
        self.sizes: list[Symbol] = []
        self.symbols: list[Symbol] = []
        """By number. Each follows from earlier ones."""
        self.guards: dict[int, Symbol] = {}
        self.solved: dict[int, Any] = {}
        """The positions of sizes that the guards tie to earlier ones, or fix, and what to."""
        self._made: dict[Any, Any] = {}

    def size(self, value: int, *, is_free: bool = True, least: int = SMALLEST) -> Any:
        """A symbol for one more size. If that is not free, or is too small, it is pinned."""
        symbol: Any = self._new(value, None, (len(self.sizes),))
        self.sizes.append(symbol)
        symbol.level = len(self.sizes)
        if value < least or not is_free:
            return self.pin(symbol)
        self.apply(operator.ge, symbol, least)
        symbol.least, (symbol - least).least = least, 0
        return symbol

    def pin(self, symbol: Symbol) -> Any:
        if symbol.number in self.guards:
            return symbol.value
        assert not self.is_sealed, "a template holds a symbol that is not filled in"
        self.guards[symbol.number] = symbol
        if type(symbol.value) is int:
            self._solve(polynomials.added(symbol.terms, _terms(symbol.value), -1))
        return symbol.value

    def derive(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The symbol for `function(*arguments)`, about which nothing else is known."""
        key = ("call", function, _key(arguments))
        if key not in self._made:
            symbol = self._new(function(*value_of(arguments)), function, arguments)
            symbol.level = max(each.level for each in symbols_in(arguments))
            self._made[key] = symbol
        return self._made[key]

    def apply(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        """One of Python's operators. At least one operand is a symbol."""
        key = (function, _key(left), _key(right))
        result = self._made.get(key)
        if result is None:
            result = self._made[key] = self._applied(function, left, right)
        return result

    def _applied(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        value = function(value_of(left), value_of(right))
        are_whole = isinstance(left, int) and isinstance(right, int)
        if function in _COMPARISONS:
            if are_whole:
                self._guard_comparison(function, left, right)
            else:
                self.pin(self.derive(function, left, right))
            return value
        if function in _DIVISIONS and type(right) is Symbol:
            self.apply(operator.ne, right, 0)
        if are_whole and function is operator.mul:
            return self._polynomial(polynomials.multiplied(_terms(left), _terms(right)))
        if are_whole and function in (operator.add, operator.sub):
            sign = 1 if function is operator.add else -1
            return self._polynomial(polynomials.added(_terms(left), _terms(right), sign))
        if are_whole and function in (operator.floordiv, operator.mod):
            return self._divided(function, left, right)
        if function is operator.pow:  # The signs decide whether it is an int, a float or complex.
            for operand in (x for x in (left, right) if type(x) is Symbol):
                self.apply(operator.gt, operand, 0)
            if are_whole and type(right) is int and 0 <= right <= 4:
                return prod([left] * right)
        result = self.derive(function, left, right)
        return result if type(value) in (int, float) else result.pin()

    def _divided(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        quotient, rest = map(self._polynomial, polynomials.divided(_terms(left), _terms(right)))
        if type(rest) is int and (rest == 0 or type(right) is not Symbol):
            part = function(rest, right) if rest else 0
        else:
            part = self.derive(function, rest, right)
            if _least(right) > 0 and (function is operator.mod or _least(rest) >= 0):
                part.least = 0
        return part if function is operator.mod else quotient + part

    def _guard_comparison(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> None:
        """Each comparison becomes `a < b` or `a == b`, unless bounds settle it for all sizes."""
        if function in (operator.gt, operator.le):
            left, right = right, left
        is_equality = function in (operator.eq, operator.ne)
        gap = left - right
        if type(gap) is not Symbol or gap.least >= is_equality or _least(-gap) > 0:
            return
        test = self.derive(operator.eq if is_equality else operator.lt, gap, 0)
        if self.pin(test) and is_equality:
            self._solve(gap.terms)

    def _solve(self, zero: Polynomial) -> None:
        """Notes what the last size in an equation equals, if the equation plainly says."""
        level = max(self.symbols[number].level for monomial in zero for number in monomial)
        own = (self.sizes[level - 1].number,)
        others = {monomial: factor for monomial, factor in zero.items() if monomial != own}
        if own in zero and all(self.symbols[at].level < level for each in others for at in each):
            quotient, rest = polynomials.divided(others, {(): -zero[own]})
            if not rest:
                self.solved.setdefault(level - 1, self._polynomial(quotient))

    def _polynomial(self, terms: Polynomial) -> Any:
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self._made:
            rows = [(factor, [self.symbols[at] for at in each]) for each, factor in terms.items()]
            value = sum(factor * prod(x.value for x in parts) for factor, parts in rows)
            symbol = self._new(value, None, (), terms)
            symbol.level = max(x.level for _, parts in rows for x in parts)
            symbol.least = sum(_least_term(factor, parts) for factor, parts in rows)
        return self._made[key]

    def _new(
        self,
        value: Any,
        function: Callable[..., Any] | None,
        arguments: tuple[Any, ...],
        terms: Polynomial | None = None,
    ) -> Symbol:
        symbol = Symbol()
        symbol.scope, symbol.number, symbol.value = self, len(self.symbols), value
        symbol.function, symbol.arguments, symbol.least = function, arguments, -inf
        symbol.terms = terms or {(symbol.number,): 1}
        self.symbols.append(symbol)
        self._made[frozenset(symbol.terms.items())] = symbol
        return symbol

    def name(self, symbol: Symbol) -> str:
        """The expression, for people. Call this where symbols print as their names."""
        if symbol.function is not None:
            arguments = list(map(str, symbol.arguments))
            if symbol.function in INFIX:
                return f"({arguments[0]}) {INFIX[symbol.function]} {arguments[1]}"
            return f"{symbol.function.__name__}({', '.join(arguments)})"
        if symbol.arguments:
            return f"n{symbol.arguments[0]}"
        return polynomial_text(symbol, lambda x: f"({x})" if x.function in INFIX else str(x))


def polynomial_text(symbol: Symbol, name: Callable[[Symbol], str]) -> str:
    """A polynomial in Python, given the name of each of its variables."""
    rows = [
        [str(factor)] * (factor != 1 or not each) + [name(symbol.scope.symbols[at]) for at in each]
        for each, factor in sorted(symbol.terms.items(), reverse=True)
    ]
    return " + ".join(map("*".join, rows)).replace("+ -", "- ")


def _least(number: Any) -> float:
    least: float = number.least if type(number) is Symbol else number
    return least


def _least_term(factor: int, parts: Sequence[Symbol]) -> float:
    if parts and (factor < 0 or any(part.least < 0 for part in parts)):
        return -inf
    return factor * prod(part.least for part in parts)
