"""A scope's guards and some of its symbols, as one generated function of the sizes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pullback.ir.scopes import INFIX, Scope, parts_of, polynomial_text, symbols_in
from pullback.ir.symbols import Symbol

Evaluator: TypeAlias = Callable[[Sequence[int]], list[Any] | None]
"""From sizes to the values of some symbols, or to None if a guard fails."""


def evaluator(scope: Scope, wanted: Sequence[Any] = (), level: int | None = None) -> Evaluator:
    """The function that gives `wanted`. With a `level`, it knows only so many of the sizes."""
    writer = _Writer()
    for guard in list(scope.guards.values()):  # In order, since one may protect a later division.
        if level is None or guard.level <= level:
            writer.require(guard)
    writer.lines.append(f"return [{', '.join(map(writer.text, wanted))}]")
    # A function that raises for these sizes counts as a guard that fails.
    body = "\n  ".join(writer.lines)
    exec(f"def evaluate(sizes):\n try:\n  {body}\n except errors: return None", writer.globals)
    function: Evaluator = writer.globals.pop("evaluate")
    return function


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {"errors": (ArithmeticError, ValueError)}
        self._written: set[int] = set()

    def require(self, guard: Symbol) -> None:
        if type(guard.value) is bool:
            self._write_parts(guard)
            fails = f"not ({self._formula(guard)})" if guard.value else self._formula(guard)
        else:
            fails = f"{self.text(guard)} != {self.text(guard.value)}"
        self.lines.append(f"if {fails}: return None")

    def text(self, item: Any) -> str:
        """An expression for `item`, after any lines that this takes."""
        if type(item) is Symbol:
            if item.number not in self._written:
                self._write_parts(item)
                self._write(item)
            return f"v{item.number}"
        if type(item) is int:
            return f"({item})"
        if symbols_in(item):
            items = "".join(f"{self.text(each)}, " for each in item)
            return f"{self.text(type(item)) if hasattr(item, '_make') else ''}({items})"
        name = f"constant{len(self.globals)}"
        self.globals[name] = item
        return name

    def _write_parts(self, symbol: Symbol) -> None:
        """Writes all that `symbol` follows from, without recursion: a chain may be long."""
        found: dict[int, Symbol] = {}
        waiting = parts_of(symbol)
        while waiting:
            part = waiting.pop()
            if part.number not in self._written and part.number not in found:
                found[part.number] = part
                waiting += parts_of(part)
        for number in sorted(found):
            self._write(found[number])

    def _write(self, symbol: Symbol) -> None:
        self.lines.append(f"v{symbol.number} = {self._formula(symbol)}")
        self._written.add(symbol.number)

    def _formula(self, symbol: Symbol) -> str:
        if symbol.function is None:
            is_size = bool(symbol.arguments)
            return (
                f"sizes[{symbol.arguments[0]}]" if is_size else polynomial_text(symbol, self.text)
            )
        arguments = list(map(self.text, symbol.arguments))
        if symbol.function in INFIX:
            return f" {INFIX[symbol.function]} ".join(arguments)
        if symbol.function is operator.getitem:
            return f"{arguments[0]}[{arguments[1]}]"
        return f"{self.text(symbol.function)}({', '.join(arguments)})"
