"""What a function may read from the modules and objects of other packages.

Their code is not followed. A stored attribute is watched if the user's code names it. An object
that may compute what the user's code asks of it is watched whole, up to a limit.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cached_property
from io import IOBase
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pullback.capture.facts import Fact, attributes, contents, entry, is_plain, namespace_of

MOST_VALUES = 2000
"""How many values are watched inside one object, nearest first. Each costs time in every call."""

_HOOKS = {
    *("__getattr__", "__getattribute__", "__getitem__", "__contains__", "__iter__"),
    *("__call__", "__bool__", "__int__", "__float__"),
}
_CODE = (FunctionType, BuiltinFunctionType, MethodType, type, ModuleType)
_WITHOUT_SETTINGS = ("numpy", "math", "cmath", "operator", "itertools", "functools", "logging")


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_log(value: Any) -> bool:
    """Logs and streams change when they are written to, which like `print` is not replayed."""
    return package_of(type(value).__module__) == "logging" or isinstance(value, IOBase)


class Foreign:
    """A module, a class or an object, whose classes from other packages are `bases`."""

    def __init__(self, value: Any, label: str, bases: Sequence[type] = ()) -> None:
        self._value, self.label, self._bases = value, label, bases
        self._is_object = not isinstance(value, ModuleType | type)
        self._asked: set[str] = set()
        self._is_whole = False

    def named_facts(self, names: Set[str]) -> Iterator[Fact]:
        """Facts about the attributes of these `names`, but for those that were asked before."""
        new, self._asked = names - self._asked, set(names)
        namespaces = [vars(base) for base in self._bases]
        if self._is_object:
            yield from (fact for name, fact in attributes(self._value, self.label) if name in new)
        elif not self._bases and package_of(self._value.__name__) not in _WITHOUT_SETTINGS:
            namespaces = [vars(self._value)]
        for namespace in namespaces:
            for name in sorted(new & namespace.keys()):
                member = namespace[name]
                if name.startswith("__") or member is sys.modules or is_log(member):
                    continue
                fact = entry(namespace, name, f"{self.label}.{name}")
                if isinstance(member, _CODE):
                    yield fact._replace(expression="")  # It is followed, but never changes.
                elif not hasattr(type(member), "__get__"):
                    yield fact

    def becomes_whole(self, names: Set[str], is_reflective: bool) -> bool:
        """True once: when code with these `names` may first read any part of the object."""
        if self._is_whole or not self._is_object:
            return False
        wanted = _HOOKS | {name for name in names if not name.startswith("__")}
        members = (vars(base)[name] for base in self._bases for name in vars(base).keys() & wanted)
        self._is_whole = is_reflective or any(
            isinstance(member, FunctionType | property | cached_property) for member in members
        )
        return self._is_whole

    def all_facts(self, is_foreign: Callable[[str | None], bool]) -> tuple[list[Fact], list[Any]]:
        """Facts about all that the object holds, and the parts to follow in the usual way."""
        facts: list[Fact] = []
        followed = []
        waiting, seen, room = deque([self._value]), set(), MOST_VALUES
        while waiting:
            value = waiting.popleft()
            if is_plain(value) or id(value) in seen or is_log(value) or _size_of(value) > room:
                continue
            seen.add(id(value))
            room -= _size_of(value)
            is_code = isinstance(value, _CODE)
            home = getattr(value, "__module__", "builtins") if is_code else type(value).__module__
            is_users = value is not self._value and not is_foreign(home or "builtins")
            if is_users or isinstance(value, np.ndarray):
                followed.append(value)
            elif isinstance(value, tuple | frozenset):
                waiting += value
            elif not is_code:
                found = [fact._replace(label=self.label) for fact in _parts(value)]
                facts += found
                waiting += [fact.value for fact in found]
        return facts, followed


def _size_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, dict | list | set | deque | bytearray):
        return len(value)
    return 0 if isinstance(value, _CODE) else len(namespace_of(value))


def _parts(value: Any) -> Iterator[Fact]:
    yield from contents(value, "")
    if namespace := namespace_of(value):
        yield Fact("len({})", namespace, len(namespace), "")
    yield from (fact for _, fact in attributes(value, ""))
