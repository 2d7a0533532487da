"""The attributes that one object, class or module stores, as facts. No code of its own is run."""

import re
from collections.abc import Iterator, Set
from functools import lru_cache, partial
from threading import local
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from pullback.capture.bytecode import nested_in
from pullback.capture.facts import MISSING, Fact, UnnamedWatch, is_plain, observe, same
from pullback.capture.natives import native_base
from pullback.core.protocols import Container
from pullback.core.tensor import Tensor

_ENGINE = re.compile(
    r"pullback\.(backends|capture|compiler|core|ir|ops|profiling|symbolic"
    r"|interop\.pytorch\.(programs|interpreter))\b"
)
_NO_DICT: dict[str, Any] = {}
_UNSET = object()
_NO_FIELDS = {"__dict__", "__weakref__", "__class__", "__annotate__"}


def stored_in(value: Any) -> Any:
    """`vars(value)`, or an empty dict."""
    base: Any = local if issubclass(type(value), local) else object
    try:
        return base.__getattribute__(value, "__dict__")
    except AttributeError:
        return _NO_DICT


def is_ours(kind: type) -> bool:
    return str(kind.__module__).startswith("pullback.")


def is_engine(kind: type) -> bool:
    """Whether this is a class of ours whose objects hold no settings, such as `Tensor`."""
    is_data = Tensor in kind.__mro__ or Container in kind.__mro__
    return bool(_ENGINE.match(str(kind.__module__))) or (is_data and is_ours(kind))


def code_of(member: Any) -> CodeType | None:
    """The code that runs when a method or a property is used."""
    if type(member) in (staticmethod, classmethod, property, MethodType):
        member = member.fget if type(member) is property else member.__func__
    return member.__code__ if type(member) is FunctionType else None


@lru_cache(1024)
def _fields_of(classes: tuple[type, ...]) -> dict[str, Any]:
    """The descriptors of slots, and of the attributes that a C type stores or computes."""
    return {
        name: member
        for base in reversed(classes)
        if base is not np.ndarray and not is_engine(base)
        for name, member in vars(base).items()
        if type(member) in (MemberDescriptorType, GetSetDescriptorType) and name not in _NO_FIELDS
    }


@lru_cache(1024)
def used_by_library(classes: tuple[type, ...]) -> frozenset[str]:
    """The attributes that our own code may read from an instance: those that its class names."""
    bases = [base for base in classes if is_ours(base) and base is not Tensor]
    names = {name for base in bases for name in getattr(base, "__dataclass_fields__", ())}
    names |= {name for base in bases for name in vars(base) if not name.startswith("__")}
    members = [stored_in(x).get("__wrapped__", x) for base in bases for x in vars(base).values()]
    codes = [code for member in members if (code := code_of(member))]
    for code in codes:
        names.update(name for name in code.co_names if not name.startswith("__"))
        codes += nested_in(code)
    return frozenset(names)


def holds_state(value: Any, depth: int = 8) -> bool:
    """Whether a `Module` would find a tensor or a layer in an attribute with this value."""
    if issubclass(type(value), list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(holds_state(x, depth - 1) for x in items if type(x) is not float)
    inner = stored_in(value).get("__wrapped__", value)
    return any(map(is_ours, type(inner).__mro__))


class Namespace:
    """The attributes of `owner`, of which those that no fact is about yet are `unread`."""

    def __init__(self, owner: Any, label: str) -> None:
        kind = type(owner)
        self.owner, self.label, self.stored = owner, label, stored_in(owner)
        self.is_class, self.is_module = issubclass(kind, type), issubclass(kind, ModuleType)
        package = str(self.stored.get("__name__")).partition(".")[0]
        self.is_our_module = self.is_module and package == "pullback"
        self._order, self._fields = tuple(self.stored), _fields_of(kind.__mro__)
        self._keys = frozenset(self._order)
        self.unread = {name for name in (*self._keys, *self._fields) if type(name) is str}
        # An instance's dict can be replaced, and that of a `threading.local` varies by thread.
        self._dict, self._source = "{0}.__dict__", owner
        if self.is_class or self.is_module:
            self._dict, self._source = "{0}", self.stored
        elif code_of(kind.__getattribute__):
            self._dict, self._source = "{0}()", lambda: stored_in(owner)

    def read(self, name: str) -> Fact:
        self.unread.discard(name)
        if name in self._fields:
            return self._field(name)
        return observe(f"{self.label}.{name}", self._dict + "[{1}]", self._source, name)

    def _field(self, name: str) -> Fact:
        """Its value is `MISSING` if each reading makes a new object."""
        label = f"{self.label}.{name}"
        fact = observe(label, "{1}({0}, {2})", self.owner, _field, self._fields[name])
        return fact if same(fact.now().value, fact.value) else fact._replace(value=MISSING)

    def is_internal(self, name: str) -> bool:
        """Whether this attribute is Python's own or ours, and no part of the owner's state."""
        if self.is_our_module:
            return True
        if name in self._keys and not (self.is_class or self.is_module):
            return False
        return name.startswith("__") or type(self._fields.get(name)) is GetSetDescriptorType

    def native_fields(self) -> list[str]:
        """The attributes that show what a C object holds, such as the `args` of an exception."""
        names = [name for name in self._fields if name[0] != "_" or name == "__func__"]
        return [name for name in names if self._field(name).value is not MISSING]

    def unnamed(self) -> Iterator[UnnamedWatch]:
        """A watch on what else an instance of a user's class stores."""
        is_skipped = self.is_class or self.is_module or is_ours(type(self.owner))
        names = [x for x in self._order if x in self.unread or type(x) is not str]
        if names and not is_skipped:
            yield UnnamedWatch(
                partial(stored_in, self.owner), names, f"an attribute of {self.label}"
            )

    def absences(self, names: Set[str] | None) -> Iterator[Fact]:
        """That no attribute has been added, and that the owner's classes are the same."""
        owner, label = self.owner, f"the attributes of {self.label}"
        if self.is_module and names is not None:  # Modules grow as programs run.
            yield observe(label, "{0}.isdisjoint({1})", self.stored.keys(), names - self._keys)
        elif self.is_class and is_ours(owner):
            yield Fact("len({0})", (self.stored,), len(self._keys), label)
        elif self.stored is not _NO_DICT and names is None:
            yield Fact(f"tuple({self._dict}) == {{1}}", (self._source, self._order), True, label)
        elif self.stored is not _NO_DICT:
            yield Fact(f"{{1}}.issuperset({self._dict})", (self._source, self._keys), True, label)
        if self.is_class and not is_ours(owner):
            yield observe(f"the bases of {self.label}", "{0}.__mro__", owner)
        elif not self.is_class and native_base(type(owner)) is not type(owner):
            yield observe(f"the class of {self.label}", "type({0})", owner)

    def stateless(self) -> Iterator[Fact]:
        """That the attributes which nothing read have not become tensors or layers."""
        for name in sorted(self.unread & self._keys):
            label, read = f"{self.label}.{name}", self._dict + "[{1}]"
            if is_plain(self.stored.get(name)):
                yield observe(label, f"type({read})", self._source, name)
            else:
                yield observe(label, f"{{2}}({read})", self._source, name, holds_state)


def _field(owner: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError, NameError):  # Annotations may be evaluated only now.
        return _UNSET
