"""What Python values were when a function was recorded, in a form that can be checked again."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import is_
from types import BuiltinMethodType, MethodType, MethodWrapperType, NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MISSING: Any = object()
UNREADABLE = (LookupError, AttributeError, ValueError, TypeError, ReferenceError, BufferError)
"""What a fact's expression raises if the thing that it reads is gone."""

_PLAIN = frozenset({NoneType, bool, int, float, complex, str, bytes, range})


class Fact(NamedTuple):
    """`expression`, with `{0}` and `{1}` standing for its `operands`, gave `value`."""

    expression: str
    operands: tuple[Any, ...]
    value: Any
    label: str
    """Names it for people."""

    def now(self) -> "Fact":
        return observe(self.label, self.expression, *self.operands)


def observe(label: str, expression: str, *operands: Any) -> Fact:
    """The fact that holds now. Its value is `MISSING` if the expression raises."""
    try:
        value = _reader(expression)(*operands)
    except UNREADABLE:
        value = MISSING
    return Fact(expression, operands, value, label)


@lru_cache(256)
def _reader(expression: str) -> Callable[..., Any]:
    reader: Callable[..., Any] = eval(f"lambda a, b=0, c=0: ({expression.format(*'abc')})")
    return reader


def entry(label: str, mapping: Any, key: Any) -> Fact:
    """What `mapping` has under `key`, or that it has nothing."""
    return observe(label, "{0}[{1}]" if key in mapping else "{1} in {0}", mapping, key)


def is_plain(value: Any) -> bool:
    """Whether `value` never changes, and refers to nothing that does."""
    kind = type(value)
    if kind in _PLAIN:
        return True
    if kind is slice:
        return all(map(is_plain, (value.start, value.stop, value.step)))
    if issubclass(kind, np.dtype):
        return value.names is None and value.metadata is None
    return issubclass(kind, np.generic) and kind is not np.void and not kind.__dictoffset__


def same(new: Any, old: Any) -> bool:
    """Whether two values are one object, or are plain values that nothing can tell apart."""
    kind = type(old)
    if new is old or type(new) is not kind:
        return new is old
    if issubclass(kind, tuple) and not kind.__dictoffset__:
        return len(new) == len(old) and (all(map(is_, new, old)) or all(map(same, new, old)))
    if issubclass(kind, float | complex | np.generic | range | slice):
        return is_plain(old) and is_plain(new) and repr(new) == repr(old)
    is_bound = issubclass(kind, MethodType | BuiltinMethodType | MethodWrapperType)
    return (is_bound or (is_plain(old) and is_plain(new))) and bool(new == old)


class ArrayWatch:
    """Compares an array with what it held when a function was last seen to give its graph.

    Python code may have read any element, and a change that left the graph alone says nothing of
    the next one: `if array[0] > 5` is false for a while. So every change needs an audit.
    """

    def __init__(self, array: NDArray[Any], label: str) -> None:
        self.array, self.label = array, label
        self.accept()

    def accept(self) -> None:
        """Notes that the graph is right for what the array holds now."""
        self._held = np.ndarray.tobytes(self.array)
        self.matches = 0
        """How many calls have found it so."""

    def holds(self) -> bool:
        is_same = np.ndarray.tobytes(self.array) == self._held
        self.matches += is_same
        return is_same


class UnnamedWatch:
    """Compares the attributes of an object that no Python code named with what they were.

    C code may have read them, as `np.dtype(x)` reads `x.dtype`. Most are counters and logs, so one
    whose change an audit finds to make no difference is watched no longer.
    """

    def __init__(
        self, read: Callable[[], Mapping[Any, Any]], names: Iterable[Any], label: str
    ) -> None:
        self._read, self.label = read, label
        stored = read()
        self._held = {name: stored.get(name) for name in names}

    def accept(self) -> None:
        """Notes that the graph is right for what the attributes are now."""
        stored = self._read()
        self._held = {name: x for name, x in self._held.items() if stored.get(name) is x}

    def holds(self) -> bool:
        held = self._held
        return all(map(is_, map(self._read().get, held), held.values()))
