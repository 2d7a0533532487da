"""The sizes for which an exported program is right.

PyTorch traces with symbols, and notes what the model's Python assumed of them. Here those notes
become plain arithmetic on sizes.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import sympy
import torch

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "And": lambda *parts: all(parts),
    "Or": lambda *parts: any(parts),
    "Not": operator.not_,
    "Max": max,
    "Min": min,
    "Abs": abs,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    **dict.fromkeys(("Pow", "PowByNatural"), operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
}
"""By the name of the class in SymPy or PyTorch."""

Shapes = Sequence[Sequence[int]]


class _Size(NamedTuple):
    tensor: int
    axis: int


class _Call(NamedTuple):
    function: Callable[..., Any]
    operands: list[Any]


class Conditions:
    """What must be true of the shapes of `inputs`, which are tensors as PyTorch traced them."""

    def __init__(self, inputs: Sequence[Any], examples: Shapes) -> None:
        sizes = {
            _Size(at, axis): size
            for at, tensor in enumerate(inputs)
            for axis, size in enumerate(tensor.shape)
        }
        try:
            self._conditions = _assumed(sizes)
        except KeyError:  # A function or a symbol that is unknown here.
            self._conditions = [_equals(size, examples[size.tensor][size.axis]) for size in sizes]

    def hold(self, shapes: Shapes) -> bool:
        try:
            return all(_value(condition, shapes) for condition in self._conditions)
        except ZeroDivisionError:
            return False


def _equals(first: Any, second: Any) -> _Call:
    return _Call(operator.eq, [first, second])


def _assumed(sizes: dict[_Size, Any]) -> list[Any]:
    nodes = {size: value.node for size, value in sizes.items() if isinstance(value, torch.SymInt)}
    conditions = [_equals(size, value) for size, value in sizes.items() if size not in nodes]
    if not nodes:
        return conditions
    environment = next(iter(nodes.values())).shape_env
    symbols = {node.expr: size for size, node in reversed(nodes.items()) if node.expr.is_Symbol}
    for size, node in nodes.items():
        if symbols.get(node.expr) != size:
            conditions.append(_equals(size, _formula(node.expr, symbols)))
    for symbol, size in symbols.items():
        bounds = environment.var_to_range[symbol]
        conditions.append(_Call(operator.ge, [size, int(bounds.lower)]))
        if isinstance(bounds.upper, sympy.Integer):
            conditions.append(_Call(operator.le, [size, int(bounds.upper)]))
    guards = dict.fromkeys(environment.replace(guard.expr) for guard in environment.guards)
    return conditions + [_formula(guard, symbols) for guard in guards]


def _formula(expression: Any, symbols: dict[Any, _Size]) -> Any:
    if expression.is_Symbol:
        return symbols[expression]
    if expression in (sympy.true, sympy.false):
        return bool(expression)
    if expression.is_Integer or expression.is_Float:
        return int(expression) if expression.is_Integer else float(expression)
    function = _FUNCTIONS[type(expression).__name__]
    return _Call(function, [_formula(operand, symbols) for operand in expression.args])


def _value(formula: Any, shapes: Shapes) -> Any:
    if type(formula) is _Size:
        return shapes[formula.tensor][formula.axis]
    if type(formula) is _Call:
        return formula.function(*(_value(operand, shapes) for operand in formula.operands))
    return formula
