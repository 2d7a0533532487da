"""Symbols: numbers that remember how they follow from some sizes, so that work can be reused.

A symbol has a value, and behaves like that `int` or `float`. Arithmetic gives another symbol.
Whatever else looks at the value, such as a comparison or `range`, adds a *guard* to the symbol's
scope. So code that was written for integers runs on symbols unchanged, and what it makes is right
for all sizes that pass the guards. To the type checker a symbol is an `int`.
"""

from __future__ import annotations

import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from numbers import Number
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

if TYPE_CHECKING:
    from pullback.ir.polynomials import Polynomial
    from pullback.ir.scopes import Scope

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SMALLEST = 2
"""As a rule no smaller size is a symbol, since 0 and 1 change what broadcasting and indexing do."""

_printing = threading.local()

_STANDARD = (os.path.dirname(threading.__file__), "<frozen ")
"""How the standard library's file names begin. A user's module may be called `wave` too."""


class Symbol:
    """One of a scope's sizes, `function(*arguments)`, or a polynomial of those two kinds.

    It is no subclass of `int`, whose value C code would read without a guard. A scope makes each
    expression once, so `is` compares expressions, while `==` compares values.
    """

    __slots__ = ("arguments", "function", "least", "level", "number", "scope", "terms", "value")
    scope: Scope
    number: int
    value: Any
    function: Callable[..., Any] | None
    arguments: tuple[Any, ...]
    terms: Polynomial
    level: int
    """How many of the scope's first sizes it takes to compute this."""
    least: float
    """A bound below its value, for any sizes."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this when the real type does not match."""
        return type(self.value)

    def pin(self) -> Any:
        """The value, which the scope then depends on."""
        return self.scope.pin(self)

    def __hash__(self) -> int:
        """Our own caches tell expressions apart. A user's dict must find the number."""
        if self.scope.is_private or _is_ours(sys._getframe(1)):
            return id(self) >> 4
        return hash(self.pin())

    def __bool__(self) -> bool:
        return bool(self.scope.apply(operator.ne, self, 0))

    def __neg__(self) -> Any:
        return self.scope.apply(operator.mul, self, -1)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self.least >= 0 else self.scope.derive(abs, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # Asking for what no number has pins nothing.
        return getattr(self.pin(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.value), (self.pin(),)

    def __repr__(self) -> str:
        is_named = self.scope.prints_names or getattr(_printing, "names", False)
        return self.scope.name(self) if is_named else repr(self.pin())

    def __format__(self, style: str) -> str:
        return format(self.pin(), style) if style else repr(self)


def _is_ours(frame: Any) -> bool:
    """Whether this frame runs our code, or is the standard library's and was called by ours."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_standard = frame.f_code.co_filename.startswith(_STANDARD)
        if not (is_standard and package in sys.stdlib_module_names):
            return package == "pullback"
        frame = frame.f_back
    return False


def _binary(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    def method(self: Symbol, other: Any) -> Any:
        if type(other) is Symbol and other.scope is not self.scope:
            other = other.pin()
        left, right = (other, self) if is_reflected else (self, other)
        if type(other) in (int, Symbol, float, bool, complex):
            return self.scope.apply(function, left, right)
        # An `IntEnum`, say, would not know a symbol, and Python would then call the two unequal.
        return guarded(function, left, right) if isinstance(other, Number) else NotImplemented

    return method


def _rounding(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Symbol, *digits: int) -> Any:
        is_whole = type(self.value) is int and not digits
        return self if is_whole else self.scope.derive(function, self, *digits)

    return method


def _conversion(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: function(self.pin())


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Symbol, f"__{_name}__", _binary(getattr(operator, f"__{_name}__"), False))
    setattr(Symbol, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Symbol, f"__{_name}__", _binary(getattr(operator, _name), False))
for _function in (math.floor, math.ceil, math.trunc, round):
    setattr(Symbol, f"__{_function.__name__}__", _rounding(_function))
_CONVERSIONS: list[Any] = [operator.index, operator.invert, int, float, complex]
for _convert in _CONVERSIONS:
    setattr(Symbol, f"__{_convert.__name__}__", _conversion(_convert))


def is_symbol(value: object) -> bool:
    return type(value) is Symbol


def as_size(value: Any) -> int:
    """`operator.index`, except that a symbol for an integer stays as it is."""
    size: int = value if is_symbol(value) and isinstance(value, int) else operator.index(value)
    return size


def first_symbol(values: Any) -> Symbol | None:
    """A symbol among `values`, which may hold further tuples and lists, if there is one."""
    for value in values:
        if type(value) is Symbol:
            return value
        if (
            type(value) is not int
            and isinstance(value, (tuple, list))
            and (found := first_symbol(value)) is not None
        ):
            return found
    return None


def estimate(size: int) -> int:
    """The value without a guard, for a choice that changes the speed but no result."""
    symbol: Any = size
    return int(symbol.value) if is_symbol(size) else size


def deferred(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`, or if there are symbols among those, a symbol for that."""
    symbol = first_symbol(arguments)
    result: Result = (
        function(*arguments) if symbol is None else symbol.scope.derive(function, *arguments)
    )
    return result


def guarded(function: Callable[..., Result], *arguments: Any) -> Result:
    """A pure function's result. For symbols, the only guard is that it stays the same."""
    result: Any = deferred(function, *arguments)
    return result.pin() if is_symbol(result) else result  # type: ignore[no-any-return]


def on_values(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes a pure function run anew for each set of sizes, so that its branches add no guards.

    It returns an integer, or tuples of them that are always arranged alike. Those become symbols.
    """

    def unpacked(result: Any) -> Any:
        if isinstance(result.value, tuple):
            items = [deferred(operator.getitem, result, at) for at in range(len(result.value))]
            return getattr(type(result.value), "_make", tuple)(map(unpacked, items))
        assert type(result.value) is int
        return result

    @wraps(function)
    def wrapper(*arguments: Any) -> Any:
        if first_symbol(arguments) is None:
            return function(*arguments)  # type: ignore[call-arg]
        return unpacked(deferred(function, *arguments))

    return wrapper  # type: ignore[return-value]


@contextmanager
def printing_names() -> Iterator[None]:
    """A block in which this thread prints a symbol as its expression, and adds no guard."""
    before, _printing.names = getattr(_printing, "names", False), True
    try:
        yield
    finally:
        _printing.names = before


class SymbolicShape(tuple[int, ...]):
    """A shape that holds symbols. It is compared with as few guards as can settle the matter."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple) or len(self) != len(other):
            return False
        pairs = [(x, y) for x, y in zip(self, other, strict=True) if x is not y]

        def order(pair: tuple[Any, Any]) -> tuple[bool, bool]:
            x, y = (each.value if is_symbol(each) else each for each in pair)
            return x == y, any(map(is_symbol, pair))

        return all(x == y for x, y in sorted(pairs, key=order))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return SymbolicShape(found) if type(key) is slice else found
