"""The Python values that a function can reach, as facts that can be checked again later.

The walk starts from the function and its arguments. It follows closures, the globals and modules
that the code names, whole lists and dicts, and those attributes whose names appear in any code that
it has reached. It does not follow the code of other installed packages: see `foreign.py`.
"""

import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod
from importlib.util import resolve_name
from threading import local
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pullback.capture.facts import Fact, attributes, contents, entry, is_plain, namespace_of
from pullback.capture.foreign import Foreign, is_log, package_of
from pullback.capture.names import REFLECTION, all_names_in, names_in
from pullback.core.errors import CompileError, is_our_file
from pullback.core.protocols import Container
from pullback.core.tensor import Tensor

MOST_FACTS, MOST_ARRAY_BYTES = 50_000, 1 << 30
"""Each call checks every fact, and compares every array with a copy. A layer has ten facts."""

_LIBRARIES = ("pullback", "collections")
"""Packages whose code is followed, and is known to read data only from objects of their own."""

_NOT_CALLED = {"__init__", "__new__", "__post_init__", "__repr__", "__init_subclass__", "__del__"}
_NAMESPACES = ("SimpleNamespace", "Namespace", "_local")
_BARE = ("builtins", "abc", "typing")
"""Modules whose base classes hold no data."""

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _derives_from(kind: type, packages: Iterable[str]) -> bool:
    return any(package_of(base.__module__) in packages for base in kind.__mro__)


class Reach:
    """Walks from `roots`, which are values with their labels."""

    def __init__(self, roots: list[tuple[Any, str]]) -> None:
        self.facts: list[Fact] = []
        self.tensors: set[int] = set()
        self.held: set[int] = set()
        """What is in tuples and containers, where no fact names it."""
        self.arrays: dict[int, tuple[Any, str]] = {}
        self.generators: list[tuple[Any, str]] = []
        """Iterators, and sources of random numbers."""
        self._seen: dict[Any, Any] = {}
        # A name comes with whether it is weak: only called, or only used by a library. That keeps
        # `optimizer.step()` from making a guard of the counter `trainer.step`.
        self._names: set[tuple[str, bool]] = set()
        self._unnamed: dict[tuple[str, bool], list[Fact]] = {}
        self._is_reflective = False
        self._users_names: set[str] = set()
        self._foreign: list[Foreign] = []
        # The function's own package is followed even if it is installed.
        self._home = {package_of(getattr(value, "__module__", None)) for value, _ in roots[:1]}
        self._home -= {"functools", "builtins", "pullback"}
        self._waiting = deque(roots)
        self._array_bytes = 0
        while self._waiting:
            value, label = self._waiting.popleft()
            self._visit(value, label)
            if not self._waiting:
                self._ask_foreign()
            if len(self.facts) > MOST_FACTS or self._array_bytes > MOST_ARRAY_BYTES:
                raise self._too_much(roots[0][1], label)

    def _too_much(self, name: str, label: str) -> CompileError:
        is_many = len(self.facts) > MOST_FACTS
        amount = f"{MOST_FACTS:,} Python values" if is_many else "1 GiB of NumPy arrays"
        return CompileError(
            f"{name}: it can reach more than {amount}, such as {label}, and every call would have "
            "to check them. Keep data sets out of its reach, and pass each batch as an argument"
        )

    def first_change(self) -> str | None:
        """The label of a value that is no longer what it was."""
        return next((fact.label for fact in self.facts if not fact.holds()), None)

    def has(self, value: Any) -> bool:
        return id(value) in self._seen

    def ids_of(self, kind: type) -> frozenset[int]:
        """The identities of the objects of this type that were reached."""
        return frozenset(id(value) for value in self._seen.values() if type(value) is kind)

    def _note(self, fact: Fact) -> None:
        if fact.expression:
            self.facts.append(fact)
        self._waiting.append((fact.value, fact.label))

    def _hold(self, items: Iterable[Any], label: str) -> None:
        for item in items:
            if not is_plain(item):
                self.held.add(id(item))
                self._waiting.append((item, label))

    def _note_if_named(self, name: str, fact: Fact, in_library: bool = False) -> None:
        value = fact.value
        is_code = callable(value) or hasattr(type(value), "__get__")
        key = name, in_library or is_code
        if key in self._names or self._is_reflective:
            self._note(fact)
        else:
            self._unnamed.setdefault(key, []).append(fact)

    def _learn(self, names: Iterable[str], *, weakly: bool) -> None:
        keys = {(name, is_weak) for name in names for is_weak in {True, weakly}}
        self._names |= keys
        for key in sorted(self._unnamed if self._is_reflective else keys & self._unnamed.keys()):
            for fact in self._unnamed.pop(key):
                self._note(fact)

    def _ask_foreign(self) -> None:
        """Notes what the names that are known by now may read from other packages."""
        for foreign in self._foreign:
            for fact in foreign.named_facts(self._users_names):
                self._note(fact)
            if foreign.becomes_whole(self._users_names, self._is_reflective):
                facts, followed = foreign.all_facts(self._is_foreign)
                self.facts += facts
                self.held.update(id(fact.value) for fact in facts)
                self._hold(followed, foreign.label)
            if len(self.facts) > MOST_FACTS:
                return

    def _is_foreign(self, module: str | None) -> bool:
        package = package_of(module)
        if package in self._home or package in (*_LIBRARIES, "__main__"):
            return False
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in sys.stdlib_module_names or path.startswith(_INSTALLED)

    def _is_users(self, module: str | None) -> bool:
        return package_of(module) not in _LIBRARIES and not self._is_foreign(module)

    def _visit(self, value: Any, label: str) -> None:
        if is_plain(value) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self.tensors.add(id(value))
        elif isinstance(value, np.ndarray):
            self.arrays[id(value)] = value, label
            self._array_bytes += value.nbytes
        elif isinstance(value, Container):
            self._hold(value.flatten()[0], label)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self._visit_namespace(vars(value), label)
            elif self._is_foreign(value.__name__):
                self._foreign.append(Foreign(value, label))
        elif isinstance(value, type):
            self._visit_foreign_bases(value, value, label)
            self._visit_class(value, is_called=True)
        elif not isinstance(type(value).__module__, str):
            pass  # A Cython function, whose class has a slot there. It is code, and holds nothing.
        elif type(value).__module__.startswith(("random", "numpy.random")):
            self.generators.append((value, label))
        else:
            self._hold(_parts_of(value), label)
            self._visit_items(value, label)
            self._visit_instance(value, label)

    def _visit_function(self, function: FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        if is_our_file(code.co_filename) or module == "collections":
            self._learn(all_names_in(code), weakly=True)
        elif not self._is_foreign(module):
            self._visit_code(function)
        elif module == "os" and code.co_name.startswith("getenv"):
            self._note(entry(vars(os), "environ", "os.environ"))
        else:  # Somebody's decorator: only what it wraps is of interest.
            closed_over = (fact.value for fact in _cells(function))
            wrapped = [each for each in closed_over if isinstance(each, FunctionType | MethodType)]
            self._hold(_parts_of(function) or wrapped, code.co_name)
            return
        for fact in _cells(function):
            self._note(fact)

    def _visit_code(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        names = names_in(code)
        self._is_reflective |= bool(names.reflection)
        self._users_names |= names.attributes | names.methods
        self._learn(names.attributes, weakly=False)
        self._learn(names.methods, weakly=True)
        self.facts.append(Fact("{}.__code__", function, code, f"the code of {code.co_name}"))
        globals_ = set(names.globals)
        if not globals_.isdisjoint(("globals", "eval")):
            globals_.update(name for name in namespace if not name.startswith("_"))
        for name in sorted(globals_):
            self._note(entry(namespace, name, name))
        for imported in sorted(names.modules):
            with suppress(ImportError):  # The function raises that itself, if it gets there.
                module = resolve_name(imported, namespace.get("__package__"))
                for name in dict.fromkeys([module, package_of(module)]):
                    if package_of(name) != "pullback":
                        self._note(entry(sys.modules, name, name))
        for kind in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, kind):
                self._note(Fact("{}." + kind, function, defaults, f"a default of {code.co_name}"))
        self._visit_namespace(vars(function), code.co_name)

    def _visit_namespace(self, namespace: Any, label: str) -> None:
        for name in list(namespace):
            if isinstance(name, str) and not name.startswith("__"):
                self._note_if_named(name, entry(namespace, name, f"{label}.{name}"))

    def _visit_class(self, kind: type, is_called: bool) -> None:
        if (id(kind), is_called) in self._seen:
            return
        self._seen[id(kind), is_called] = kind
        if self._is_foreign(kind.__module__) or kind.__module__.startswith("pullback.core"):
            return
        is_users, in_library = self._is_users(kind.__module__), _derives_from(kind, _LIBRARIES)
        for name, member in list(vars(kind).items()):
            if not name.startswith("__"):
                fact = entry(vars(kind), name, f"{kind.__name__}.{name}")
                if not is_users and isinstance(member, FunctionType | property):
                    fact = fact._replace(expression="")  # It is followed, but never changes.
                self._note_if_named(name, fact, in_library)
            elif isinstance(member, FunctionType) and (is_called or name not in _NOT_CALLED):
                self._is_reflective |= is_users and name in REFLECTION
                self._waiting.append((member, name))
        for base in kind.__mro__[1:]:
            self._visit_class(base, is_called)
            if self._is_users(base.__module__):  # What it inherits may be overridden later.
                for name in sorted(vars(base).keys() - vars(kind).keys()):
                    self._note_if_named(name, entry(vars(kind), name, f"{kind.__name__}.{name}"))

    def _visit_items(self, value: Any, label: str) -> None:
        if isinstance(value, tuple | frozenset):
            self._hold(value, f"an item of {label}")
        elif isinstance(value, Iterator):
            self.generators.append((value, label))
        elif isinstance(value, dict):  # State is often kept by `id(parameter)`.
            self.tensors.update(key for key in value if type(key) is int)
        for fact in contents(value, label):
            self._note(fact)

    def _visit_foreign_bases(self, value: Any, kind: type, label: str) -> None:
        bases = [base for base in kind.__mro__ if base.__module__ not in _BARE]
        if bases := [base for base in bases if self._is_foreign(base.__module__)]:
            self._foreign.append(Foreign(value, label, bases))

    def _visit_instance(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind.__module__.startswith(
            (
                "builtins",
                "pullback.core",
                "pullback.capture",
                "pullback.compiler",
                "pullback.symbolic",
                "pullback.profiling",
            )
        ):
            return
        is_foreign = self._is_foreign(kind.__module__) and kind.__name__ not in _NAMESPACES
        if is_foreign and (_parts_of(value) or is_log(value)):
            return
        if kind.__dictoffset__ and not isinstance(value, local):
            namespace = namespace_of(value)
            count = Fact("len({})", namespace, len(namespace), f"the attributes of {label}")
            self.facts.append(count)
        if kind.__name__ not in _NAMESPACES:
            self._visit_foreign_bases(value, kind, label)
        if is_foreign:
            return
        self._visit_class(kind, is_called=False)
        is_ours, in_library = _derives_from(kind, ["pullback"]), _derives_from(kind, _LIBRARIES)
        for name, fact in attributes(value, label):
            # A module finds its parameters and its layers without naming them.
            if is_ours and _holds_state(fact.value):
                self._note(fact)
            else:
                self._note_if_named(name, fact, in_library)


def _cells(function: FunctionType) -> Iterator[Fact]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet, so the function cannot have read it.
            if name != "__class__":
                yield Fact("{}.cell_contents", cell, cell.cell_contents, name)


def _parts_of(value: Any) -> list[Any]:
    """What a wrapper around functions holds. Those never change."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial | partialmethod):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
        return [value.__wrapped__]
    owner = getattr(value, "__self__", None) if type(value) is type(len) else None
    return [] if owner is None else [owner]


def _holds_state(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return depth < 8 and any(_holds_state(item, depth + 1) for item in items)
    held = _parts_of(value) if isinstance(value, FunctionType) else []
    return any(_derives_from(type(each), ["pullback"]) for each in (value, *held))
