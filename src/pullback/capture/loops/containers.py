"""Looking inside the lists, tuples and dicts that cross the border of converted code."""

import operator
from collections.abc import Callable
from typing import Any

from pullback.capture.loops.varying import Varying
from pullback.core.tensor import Tensor

MOST_NESTING = 8


def mapped(function: Callable[[Any], Any], value: Any, depth: int = MOST_NESTING) -> Any:
    """`function` of each item of nested lists, tuples and dicts, which are copied if need be."""
    if not depth or not (type(value) in (list, dict) or isinstance(value, tuple)):
        return function(value)
    items = list(value.values() if isinstance(value, dict) else value)
    new = [mapped(function, item, depth - 1) for item in items]
    if all(map(operator.is_, new, items)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new, strict=True))
    return type(value)(*new) if hasattr(value, "_fields") else type(value)(new)


def arrays_in(value: Any) -> list[Any]:
    """The tensors and varying arrays in nested lists, tuples and dicts."""
    found = []

    def note(x: Any) -> Any:
        if isinstance(x, Tensor | Varying):
            found.append(x)
        return x

    mapped(note, value)
    return found
