"""What Python values were when a function was recorded, in a form that can be checked again."""

from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache
from operator import is_
from threading import local
from types import MappingProxyType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

MISSING: Any = object()

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, range, Enum)
_LONGEST_SPELLED_OUT = 16
_SLOTS_OF_PYTHON = ("__dict__", "__weakref__")


class Fact(NamedTuple):
    """`expression`, with `{}` standing for `owner`, gave `value`. `label` names it for people."""

    expression: str
    owner: Any
    value: Any
    label: str

    def holds(self) -> bool:
        try:
            return same(_reader(self.expression)(self.owner), self.value)
        except (LookupError, AttributeError, ValueError):
            return False


@lru_cache(4096)
def _reader(expression: str) -> Callable[[Any], Any]:
    reader: Callable[[Any], Any] = eval(
        f"lambda owner: {expression.replace('{}', 'owner', 1)}", HELPERS
    )
    return reader


def same(new: Any, old: Any) -> bool:
    """Whether two values are one object, or are plain values that nothing can tell apart."""
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if isinstance(old, tuple):
        return len(new) == len(old) and (all(map(is_, new, old)) or all(map(same, new, old)))
    if isinstance(old, float | complex | np.generic | slice):
        return repr(new) == repr(old)
    return isinstance(old, (*_PLAIN, MethodType)) and bool(new == old)


def is_plain(value: Any) -> bool:
    return isinstance(value, (*_PLAIN, slice))


HELPERS = {"MISSING": MISSING, "same": same}
"""The names that facts' expressions use."""


def entry(mapping: Any, key: str | int, label: str) -> Fact:
    if key in mapping:
        return Fact(f"{{}}[{key!r}]", mapping, mapping[key], label)
    return Fact(f"{{}}.get({key!r}, MISSING)", mapping, MISSING, label)


def contents(value: Any, label: str) -> Iterator[Fact]:
    """Facts about all that is in a mutable container, if `value` is one."""
    if isinstance(value, dict | MappingProxyType):
        keys, is_short = tuple(value), len(value) <= _LONGEST_SPELLED_OUT
        if is_short and all(type(key) is str for key in keys):  # `same` takes five times as long.
            yield Fact(f"(tuple({{}}) == {keys!r})", value, True, f"the keys of {label}")
        else:
            yield Fact("tuple({})", value, keys, f"the keys of {label}")
        if is_short and all(type(key) in (str, int) for key in value):
            yield from (entry(value, key, f"{label}[{key!r}]") for key in value)
        else:
            yield Fact("tuple({}.values())", value, tuple(value.values()), label)
    elif isinstance(value, list) and len(value) <= _LONGEST_SPELLED_OUT:
        yield Fact("len({})", value, len(value), f"the length of {label}")
        for at, item in enumerate(value):
            yield Fact(f"{{}}[{at}]", value, item, f"{label}[{at}]")
    elif isinstance(value, list | deque | set | bytearray) or type(value).__module__ == "array":
        yield Fact("tuple({})", value, tuple(value), label)
    elif isinstance(value, ContextVar):
        yield Fact("{}.get(MISSING)", value, value.get(MISSING), label)
    elif type(value) is ref:
        yield Fact("{}()", value, value(), label)


def namespace_of(value: Any) -> Any:
    """`vars(value)`, or an empty dict, without running any code of its class."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return vars(value) if isinstance(value, local) else {}


def attributes(value: Any, label: str) -> Iterator[tuple[str, Fact]]:
    """A fact about each attribute that `value` itself holds, with the attribute's name."""
    namespace = namespace_of(value)
    looked_up = [
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and name not in _SLOTS_OF_PYTHON
    ]
    if isinstance(value, local):  # Its namespace is another in each thread.
        looked_up += namespace
    else:
        yield from ((name, entry(namespace, name, f"{label}.{name}")) for name in list(namespace))
    for name in looked_up:
        found = getattr(value, name, MISSING)
        yield name, Fact(f"getattr({{}}, {name!r}, MISSING)", value, found, f"{label}.{name}")
