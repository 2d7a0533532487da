"""Putting other sizes in the place of a scope's, in anything that holds its symbols."""

from collections.abc import Iterable, Sequence
from copy import copy
from math import prod
from operator import is_
from typing import Any, TypeVar

from pullback.ir.symbols import Symbol, SymbolicShape, deferred, is_symbol

T = TypeVar("T")

_PLAIN = frozenset({int, float, bool, str, type(None)})


class Substitution:
    """Called on an item, it gives the same item for other `sizes`: numbers, or further symbols.

    It looks into tuples, lists, sets and dicts, and into any object that has a method
    `substituted(substitution)`. What holds no symbol is returned as it is, and an object that is
    met twice gives one result. With no sizes at all, each symbol that it meets is pinned.
    `known` has pairs of an item and what it becomes.
    """

    def __init__(
        self, sizes: Sequence[Any] | None = None, known: Iterable[tuple[Any, Any]] = ()
    ) -> None:
        self.sizes, self._done = sizes, {id(pair[0]): pair for pair in known}

    def __call__(self, item: T) -> T:
        if type(item) in _PLAIN:
            return item
        pair = self._done.get(id(item))
        if pair is None:
            pair = self._done[id(item)] = item, self._substituted(item)
        result: T = pair[1]
        return result

    def _substituted(self, item: Any) -> Any:
        kind = type(item)
        if kind is Symbol:
            return self._symbol(item)
        if hasattr(kind, "substituted"):
            return item.substituted(self)
        if kind is dict:
            values = list(map(self, item.values()))
            is_same = all(map(is_, values, item.values()))
            return item if is_same else dict(zip(item, values, strict=True))
        if not isinstance(item, tuple | list | frozenset):
            return item
        items = list(map(self, item))
        if kind is SymbolicShape and not any(map(is_symbol, items)):
            return tuple(items)
        return item if all(map(is_, items, item)) else getattr(kind, "_make", kind)(items)

    def _symbol(self, symbol: Symbol) -> Any:
        if self.sizes is None:
            return symbol.pin()
        if symbol.function is not None:
            arguments = self(symbol.arguments)
            is_operator = symbol.function.__module__ == "_operator"
            is_number = isinstance(symbol, int | float) and all(
                isinstance(each, int | float) for each in arguments
            )
            if is_operator and is_number:
                return symbol.function(*arguments)
            return deferred(symbol.function, *arguments)
        if symbol.arguments:
            return self.sizes[symbol.arguments[0]]
        known: list[Any] = symbol.scope.symbols
        return sum(
            factor * prod(self(known[at]) for at in each) for each, factor in symbol.terms.items()
        )

    def attributes(self, item: T, names: Sequence[str] | None = None) -> T:
        """For `substituted` methods: a copy of `item` with some attributes substituted, or all."""
        old = {name: getattr(item, name) for name in names or vars(item)}
        new = self(old)
        if new is old:
            return item
        result = copy(item)
        for name, value in new.items():
            object.__setattr__(result, name, value)
        return result


def pinned(item: T) -> T:
    """`item` with numbers in place of its symbols, whose scope then depends on them."""
    return Substitution()(item)
