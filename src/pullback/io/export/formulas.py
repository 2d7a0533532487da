"""Arithmetic on sizes as plain data, with the conditions under which a graph is right.

A row is `["size", i]` for one of the given sizes, the name of a function with its operands, or
`["expect", operand, value]`. An operand is a number, or `{"size": n}` for the value of row `n`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.ir.scopes import Scope, symbols_in
from pullback.ir.symbols import is_symbol

Row: TypeAlias = list[Any]

_OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{each.__name__: each for each in (abs, min, max, round, math.floor, math.ceil, math.trunc)},
}
_MOST_EXPONENT, _MOST_VALUE = 64, 1 << 256

_ADVISORY = {
    "pullback.ops.products.einsum._order",  # Any order gives the product.
    "pullback.ops.networks.pooling._check_cells",  # The shape rule checks again.
}
"""Functions whose guards a file need not keep."""


class Formulas:
    """The rows for the guards that `scope` has now, and then for any symbols that are asked for.

    With `loosely` only comparisons count, and sizes of 0 and 1. An error's message pins the sizes
    that it prints, though the error does not depend on them.
    """

    def __init__(self, scope: Scope, *, loosely: bool = False) -> None:
        self.rows: list[Row] = []
        self._scope, self._operands = scope, dict[int, Any]()
        for guard in list(scope.guards.values()):
            function = guard.function
            if loosely and guard.value not in (0, 1):
                continue
            if function is None or _FUNCTIONS.get(function.__name__) is function:
                self._expect(guard)
            elif f"{function.__module__}.{function.__name__}" not in _ADVISORY:
                self._fix(guard.arguments)

    def operand(self, number: Any) -> Any:
        """What stands for a number or a symbol in a row."""
        if not is_symbol(number):
            return number
        if number.number not in self._operands:
            self._operands[number.number] = self._computed(number)
        return self._operands[number.number]

    def _computed(self, symbol: Any) -> Any:
        function = symbol.function
        if function is not None and _FUNCTIONS.get(name := function.__name__) is function:
            return self._row(name, *map(self.operand, symbol.arguments))
        if function is not None:  # A file cannot compute it, so it holds for this value alone.
            self._fix(symbol.arguments)
            return symbol.value
        if symbol.arguments:
            return self._row("size", symbol.arguments[0])
        terms = []
        for variables, factor in symbol.terms.items():
            factors = [self.operand(self._scope.symbols[at]) for at in variables]
            factors += [factor] if factor != 1 or not factors else []
            terms.append(reduce(partial(self._row, "mul"), factors))
        return reduce(partial(self._row, "add"), terms)

    def _row(self, *row: Any) -> Any:
        self.rows.append(list(row))
        return {"size": len(self.rows) - 1}

    def _expect(self, symbol: Any) -> None:
        self._row("expect", self.operand(symbol), symbol.value)

    def _fix(self, arguments: Any) -> None:
        for symbol in symbols_in(arguments):
            if isinstance(operand := self.operand(symbol), dict):
                self._row("expect", operand, symbol.value)


def evaluate(rows: Sequence[Row], sizes: Sequence[int]) -> list[Any] | None:
    """The value of each row, or None if these sizes, which may be symbols, fail a condition."""
    values: list[Any] = []
    for name, *given in rows:
        operands = [values[each["size"]] if type(each) is dict else each for each in given]
        if name == "size":
            values.append(sizes[operands[0]])
        elif name != "expect":
            values.append(_applied(name, operands))
        elif operands[0] == operands[1]:
            values.append(None)
        else:
            return None
    return values


def passing(rows: Sequence[Row], table: NDArray[Any]) -> NDArray[np.bool_]:
    """For many sets of sizes at once, one to a row of `table`: whether they pass the conditions."""
    passes, values = np.ones(len(table), bool), list[Any]()
    for name, *given in rows:
        operands = [values[each["size"]][passes] if type(each) is dict else each for each in given]
        column = np.empty(len(table), object)  # Python's own integers do not overflow.
        if name == "size":
            column[:] = table[:, operands[0]].tolist()
        elif name == "expect":
            passes[passes] = operands[0] == operands[1]
        else:
            column[passes] = np.frompyfunc(_FUNCTIONS[name], len(operands), 1)(*operands)
        values.append(column)
    return passes


def _applied(name: str, operands: list[Any]) -> Any:
    for operand in operands:
        is_number = isinstance(operand, int | float)
        if not is_number or (type(operand) is int and abs(operand) > _MOST_VALUE):
            raise ValueError(f"a size cannot be computed from {type(operand).__name__} or so large")
    if name == "pow" and type(operands[1]) is int and operands[1] > _MOST_EXPONENT:
        raise ValueError(f"a size may be raised to at most the power of {_MOST_EXPONENT}")
    return _FUNCTIONS[name](*operands)
