"""The Python values that the code which has run can have read, as facts to check again.

Code gets at a value through its arguments, its globals, its closure, the items of a container, or
an attribute that it names. So the walk follows those, and goes further whenever more code runs. A
value is noted before any code that names it has run, which also shows what the function changes.
"""

import builtins
import gc
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from threading import local
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from pullback.capture.attributes import Action, Attributes
from pullback.capture.contents import cached_by, contents, is_array, is_output, state_of
from pullback.capture.facts import (
    MISSING,
    ArrayWatch,
    Fact,
    UnnamedWatch,
    entry,
    is_plain,
    observe,
    same,
)
from pullback.capture.namespaces import Namespace, is_engine, stored_in
from pullback.capture.natives import (
    FRAME_VARIABLES,
    TRANSPARENT,
    is_pure,
    looks_up_names,
    native_base,
    package_of,
)
from pullback.core.errors import is_our_file
from pullback.core.protocols import Container

MOST_FACTS, MOST_ARRAY_BYTES = 50_000, 1 << 30
"""Each call checks every fact, and compares every array with a copy. A layer has ten facts."""

_ONLY_ATTRIBUTES = (object, ModuleType, SimpleNamespace, local)
_DECIMAL_SETTINGS = attrgetter("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_LAYOUT = attrgetter("shape", "dtype", "strides", "flags.writeable")
_FIELD_OF_FORMAT = re.compile(r"\{[^{}:!]*")


class Reach:
    """What was reached. `visit`, `run` and the `attributes` each take it further."""

    def __init__(self) -> None:
        self.facts: dict[tuple[Any, ...], Fact] = {}
        self.arrays: dict[int, ArrayWatch] = {}
        self.seen: dict[int, tuple[Any, str]] = {}
        """Each object and its label, by its `id`."""
        self.held: set[int] = set()
        """What is in tuples and other containers, where no fact names it."""
        self.keys: set[int] = set()
        """The integer keys of dicts, since state is often kept by `id(parameter)`."""
        self.codes: dict[int, CodeType] = {}
        """The code that has run."""
        self.unguarded: str | None = None
        """The first thing that it depends on, and that no fact can state."""
        self.excess: str | None = None
        """What there is too much of. The walk has stopped."""
        self.unnamed: list[UnnamedWatch] = []
        self.attributes = Attributes(self.note, self.hand_over, self._when_run)
        self.at_end: list[Action] = []
        self._strings: set[str] = set()
        self._on_code: dict[int, list[Action]] = defaultdict(list)
        self._waiting: deque[tuple[Any, str]] = deque()
        self._array_bytes, self._lists_members = 0, False

    def visit(self, value: Any, label: str) -> None:
        self._waiting.append((value, label))
        is_outermost = len(self._waiting) == 1
        while is_outermost and self._waiting and not self.excess:
            self._visit(*self._waiting[0])
            self._waiting.popleft()

    def note(self, fact: Fact, *, follow: bool = True, is_called: bool = False) -> None:
        """Keeps a fact, unless an older one is about the same place.

        A value that `is_called` is only called by Python code, which the hook reports.
        """
        if fact.value is MISSING:
            return self.cannot_guard(fact.label)
        key = fact.expression, *[x if type(x) in (str, int) else id(x) for x in fact.operands]
        self.facts.setdefault(key, fact)
        if len(self.facts) > MOST_FACTS:
            self.excess = self.excess or f"{MOST_FACTS:,} Python values, such as {fact.label}"
        if follow and not is_called:
            self.hand_over(fact.value, fact.label)
        return self.visit(fact.value, fact.label) if follow else None

    def cannot_guard(self, what: str) -> None:
        self.unguarded = self.unguarded or what

    def expects(self, code: CodeType) -> bool:
        """Whether `code` belongs to a function that was reached."""
        return id(code) in self._on_code

    def run(self, code: CodeType) -> None:
        """`code` is about to run."""
        self.codes[id(code)] = code
        while waiting := self._on_code.get(id(code)):
            waiting.pop()()

    def hand_over(self, value: Any, label: str) -> None:
        """`value` may be called by C code, which no hook reports."""
        is_native = issubclass(type(value), BuiltinFunctionType)
        if looks_up_names(value):
            self.attributes.open()
        elif value is globals or (is_native and not is_pure(value)):
            self.cannot_guard(label)

    def imported(self, name: str) -> None:
        self.note(entry(name, sys.modules, name))

    def format_with(self, template: str) -> None:
        """`template.format` may be called, which reads `a` and `b` for the field `{0.a.b}`."""
        for field in _FIELD_OF_FORMAT.findall(template):
            for name in field.split(".")[1:]:
                self.attributes.learn(name.partition("[")[0])

    def finish(self, probes: bool) -> None:
        """Adds the facts that depend on all the code that ran."""
        while self.at_end:
            self.at_end.pop()()
        if id(sys.modules) in self.seen:  # Too much to follow, but for the modules that are named.
            for name in sorted(self._strings):
                self.note(entry(name, sys.modules, name))
        for fact in self.attributes.absences(self._strings, probes, self._lists_members):
            self.note(fact, follow=False)
        self.unnamed = [] if self.unguarded else self.attributes.unnamed()
        if not FRAME_VARIABLES.isdisjoint(self.attributes.names):
            self.cannot_guard("the variables of a frame")

    def settle(self) -> str | None:
        """Brings the facts up to date, and names the first value that the function changed."""
        changes = []
        for key, fact in list(self.facts.items()):
            if not same((now := fact.now()).value, fact.value):
                changes.append(fact.label)
                self.facts[key] = now
                if now.value is MISSING or self.unguarded:
                    del self.facts[key]
        for watch in self.arrays.values():
            changes += [] if watch.holds() else [watch.label]
            watch.accept()
        return changes[0] if changes else None

    def _when_run(self, code: CodeType, action: Action) -> None:
        self._on_code[id(code)].append(action)
        if id(code) in self.codes:
            self.run(code)

    def _hold(self, items: Iterable[Any], label: str) -> None:
        for item in items:
            if type(item) is str or not is_plain(item):
                self.held.add(id(item))
                self.visit(item, label)
                self.hand_over(item, label)

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is str and value.replace(".", "_").isidentifier():
            self._strings.add(value)
        elif kind is str and "{" in value:
            self.format_with(value)
        if is_plain(value) or id(value) in self.seen:
            return
        self.seen[id(value)] = value, label
        if Container in kind.__mro__:
            self._hold(value.flatten()[0], label)
        if issubclass(kind, type):
            self._visit_class(value)
        elif kind is FunctionType:
            self._when_run(value.__code__, partial(self._visit_function, value))
            if not is_our_file(value.__code__.co_filename):
                self.attributes.add(Namespace(value, value.__name__))
        elif is_engine(kind):
            self._hold([stored_in(value).get("__wrapped__")], label)
        elif value is not sys.modules:
            is_wrapper = not is_output(value) and self._visit_native(value, label)
            if not is_array(value) or issubclass(kind, np.ndarray):
                self.visit(kind, kind.__name__)
                self.attributes.add(Namespace(value, label), is_native=is_wrapper)

    def _visit_function(self, function: FunctionType) -> None:
        code, title = function.__code__, function.__code__.co_name
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            emptiness = observe(name, "{0} == {1}", cell, CellType())
            self.note(emptiness if emptiness.value else observe(name, "{0}.cell_contents", cell))
        if is_our_file(code.co_filename):
            self._lists_members |= "vars" in code.co_names
            if code.co_varnames[:1] == ("path",) or title in ("get_num_threads", "kernel_stats"):
                self.cannot_guard(f"pb.{title}")
            return
        self.note(observe(f"the code of {title}", "{0}.__code__", function), follow=False)
        for kind in ("__defaults__", "__kwdefaults__"):
            if getattr(function, kind):
                self.note(observe(f"a default of {title}", "{0}." + kind, function))

    def _visit_class(self, kind: type) -> None:
        if native_base(kind) is not kind and not is_engine(kind):
            self._hold([type(kind), *kind.__bases__], kind.__name__)
            self.attributes.add(Namespace(kind, kind.__name__))
        elif kind.__module__ == "decimal":
            context = sys.modules["decimal"].getcontext
            self.note(observe("the decimal context", "{1}({0}())", context, _DECIMAL_SETTINGS))

    def _visit_native(self, value: Any, label: str) -> bool:
        """Notes the state that C code keeps in `value`. Returns whether its fields show more."""
        native, package = native_base(type(value)), package_of(value)
        facts = list(contents(value, label))
        for fact in facts:
            self.note(fact, follow=value is not vars(builtins))  # Every module's globals hold it.
        if issubclass(native, dict):
            self.keys.update(key for key in dict.keys(value) if type(key) is int and key >> 20)
        if native is np.ndarray:
            self._visit_array(value, label)
        elif issubclass(native, tuple | frozenset):
            self._hold(native.__iter__(value), f"an item of {label}")
        elif issubclass(native, BuiltinFunctionType):
            self._hold([] if type(value.__self__) is ModuleType else [value.__self__], label)
        elif native.__name__ == "_lru_cache_wrapper":
            self._visit_cache(value, label)
        elif package == "random" or str(native.__module__).startswith("numpy.random"):
            self._visit_generator(value, label)
        elif native is np.ufunc and value.__name__.endswith("(vectorized)"):
            self._hold(filter(callable, gc.get_referents(value)), label)
        elif package in TRANSPARENT and native.__name__ != "Context":
            return self._visit_wrapper(value, label, bool(facts))
        elif not (facts or (callable(value) and is_pure(value))):
            self.cannot_guard(f"{label}, a {type(value).__name__}")
        return False

    def _visit_wrapper(self, value: Any, label: str, has_contents: bool) -> bool:
        """Follows what a method, a `partial`, a view or an iterator refers to."""
        native = native_base(type(value))
        if package_of(value) == "operator":
            for path in re.findall(r"'(.*?)'", repr(value)):
                self.attributes.learn_path(path)
        elif native in (MemberDescriptorType, GetSetDescriptorType) and value.__name__[:2] != "__":
            self.attributes.learn(value.__name__)
        is_wrapper = not (has_contents or native in _ONLY_ATTRIBUTES)
        if is_wrapper or hasattr(native, "__next__"):
            parts = [part for part in gc.get_referents(value) if part is not stored_in(value)]
            self._hold(parts, label)
        return is_wrapper and native not in (CodeType, FrameType)

    def _visit_array(self, array: Any, label: str) -> None:
        bare = np.asarray(array)
        self._array_bytes += bare.nbytes
        if self._array_bytes > MOST_ARRAY_BYTES:
            self.excess = f"1 GiB of NumPy arrays, such as {label}"
            return
        self.arrays[id(array)] = ArrayWatch(array, label)
        self.note(observe(label, "{1}({0}) == {2}", array, _LAYOUT, _LAYOUT(bare)))
        if bare.dtype == object:
            self._hold(bare.flat, f"an item of {label}")
        elif bare.dtype.hasobject:
            self.cannot_guard(f"{label}, whose items lie outside it")

        def visit_base() -> None:
            if "base" in self.attributes.names:
                self.visit(array.base, f"{label}.base")

        self.attributes.when_read(array, "base", visit_base)

    def _visit_cache(self, function: Any, label: str) -> None:
        """A cache may grow, but it must keep what it had when the function returned."""

        def keep() -> None:
            kept = cached_by(function)
            self._hold(kept.values(), f"a result of {label}")
            is_kept = "{1}.keys() <= {2}({0}).keys()"
            self.note(observe(f"the cache of {label}", is_kept, function, kept, cached_by))

        if not str(function.__module__).startswith("pullback."):
            self._hold([function.__wrapped__], label)
            self._hold(cached_by(function).values(), f"a result of {label}")
            self.at_end.append(keep)

    def _visit_generator(self, generator: Any, label: str) -> None:
        """Other threads draw from it too, so it gets no fact. The function must leave it alone."""
        parts = [generator, *gc.get_referents(generator)]
        parts = [part for part in parts if package_of(part) == "numpy"]  # The hook sees `random`.
        fact = observe(f"the state of {label}", "tuple(map({1}, {0}))", parts, state_of)

        def compare() -> None:
            if not same(fact.now().value, fact.value) or "get_state" in self.attributes.methods:
                self.cannot_guard(fact.label)

        self.at_end.append(compare)
