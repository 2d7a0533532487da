"""Running a function under a profile hook, which tells a `Reach` what each frame may read.

Where a file lies does not matter. A frame is followed if it belongs to a function that was reached,
or if a followed frame calls or defines it. Only our own frames are trusted to read no state of
their own, and that goes for what they call, such as NumPy.
"""

import gc
import sys
from abc import ABCMeta
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from inspect import getattr_static, signature
from threading import get_ident
from types import FrameType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from pullback.capture import natives
from pullback.capture.bytecode import Operand, Path, Reads, nested_in, reads_of
from pullback.capture.contents import is_array
from pullback.capture.facts import MISSING, entry, observe
from pullback.capture.namespaces import code_of, stored_in
from pullback.capture.origins import origin_of
from pullback.capture.reach import Reach
from pullback.core import tree
from pullback.core.errors import is_our_file

_SKIPPED = {
    "logging": {"debug", "info", "warning", "error", "exception", "critical", "log", "getLogger"},
    "warnings": {"__enter__", "__exit__", "simplefilter", "filterwarnings"},
    "_py_warnings": {"__enter__", "__exit__", "simplefilter", "filterwarnings"},
    "importlib._bootstrap": {"_find_and_load", "_gcd_import", "_handle_fromlist"},
    "re": {"_compile"},
    "typing": {"inner"},
    "collections": {"namedtuple"},
    "pdb": {"set_trace"},
    "bdb": {"set_trace"},
}
"""Calls that only write messages, or whose state is only a cache. Their results are followed."""

_SKIPPED_NATIVES = {"builtins.print", "builtins.breakpoint", "warnings.warn"}
_LOOKUPS = (getattr, hasattr, setattr, delattr, vars, dir)


class Observer:
    """`call` runs a function, and then `reach` holds all that it can have read."""

    def __init__(self, reach: Reach) -> None:
        self._reach, self._thread = reach, get_ident()
        self.catches = False
        """Whether some frame could have gone on after an exception."""
        self.is_debugged = _has_debugger()
        """Whether a debugger may have stopped in the function. It keeps frames and their values."""
        self._handled = observe("the exception being handled", "{0}()", sys.exception)
        self._probes = self._is_collecting = False
        self._ours: set[int] = set()
        self._followed: dict[int, Reads] = {}
        self._defined: set[int] = set()
        self._scopes: dict[tuple[int, int], Any] = {}
        self._skipped: tuple[FrameType, tuple[str, ...]] | None = None
        """A frame, and the events in it that end the skipping."""

    def call(self, function: Callable[[], Any]) -> Any:
        previous: Any = sys.getprofile()
        hook = self._hook(previous if callable(previous) else None)
        gc.callbacks.append(self._note_collection)
        try:
            sys.setprofile(hook)
            result = function()
        finally:
            is_intact = sys.getprofile() is hook
            sys.setprofile(previous if callable(previous) else None)
            if hasattr(previous, "enable"):  # cProfile, before Python 3.12.
                previous.enable()
            gc.callbacks.remove(self._note_collection)
        if not (is_intact and self._ours):  # No hook is called at a debugger's prompt.
            self._reach.cannot_guard("code that ran while a debugger or a profiler had the hook")
        self._reach.finish(self._probes or self.catches)
        return result

    def _note_collection(self, phase: str, info: object) -> None:
        """The finalizers that the garbage collector runs are no part of the function."""
        if get_ident() == self._thread:
            self._is_collecting = phase == "start"

    def _hook(self, previous: Any) -> Callable[[FrameType, str, Any], None]:
        ours = self._ours

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            if previous is not None:
                previous(frame, event, argument)
            if id(frame.f_code) in ours or self._is_collecting:
                return
            try:
                self._handle(frame, event, argument)
            except Exception as error:  # It must not reach the function, which might catch it.
                self._reach.cannot_guard(f"something that raised {error!r} when it was looked at")

        return hook

    def _handle(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._skipped is not None:
            if frame is self._skipped[0] and event in self._skipped[1]:
                self._resume(frame, argument)
        elif event == "call":
            self._enter(frame)
        elif event == "c_call" and self._is_followed(frame):
            self._call_native(frame, argument)
        elif event == "return" and self._is_followed(frame):
            self._look_up_unseen(frame)

    def _is_followed(self, frame: FrameType | None) -> bool:
        return frame is not None and id(frame.f_code) in self._followed

    def _resume(self, frame: FrameType, result: Any) -> None:
        self._skipped = None
        if isinstance(result, ModuleType) and self._is_followed(frame.f_back):
            self._reach.imported(result.__name__)
        elif frame.f_code.co_name == "getLogger":
            self._reach.visit(result, "a logger")

    def _enter(self, frame: FrameType) -> None:
        code, reach = frame.f_code, self._reach
        if code is tree.fields_of.__code__:
            if tree.is_record(record := frame.f_locals["record"]):
                reach.attributes.open(record)
            return
        if is_our_file(code.co_filename):
            self._ours.add(id(code))
            reach.run(code)
            return
        module = str(frame.f_globals.get("__name__"))
        if module == "contextlib" and frame.f_back and is_our_file(frame.f_back.f_code.co_filename):
            return  # One of the library's own blocks, which a cache may skip the next time.
        if code is signature.__code__ and (described := code_of(frame.f_locals["obj"])):
            reach.run(described)  # It reads the code and the defaults, as a call does.
            self._skipped = frame, ("return",)
            return
        if code is getattr_static.__code__ and self._is_followed(frame.f_back):
            self._probes, self._skipped = True, (frame, ("return",))
            self._look_up(frame.f_locals["obj"], frame.f_locals["attr"])
            return
        if code.co_name in _SKIPPED.get(module, ()):
            self.is_debugged |= code.co_name == "set_trace"
            if code.co_name == "_gcd_import" and self._is_followed(frame.f_back):
                self._import(frame.f_locals["name"])  # It may fail.
            self._skipped = frame, ("return",)
            return
        if (id(code), id(frame.f_globals)) not in self._scopes:
            written = origin_of(code)
            is_known = reach.expects(written) or id(written) in self._defined
            if not (is_known or written is not code or self._is_followed(frame.f_back)):
                return
            reach.run(written)
            has_closure = bool(set(written.co_freevars) - {"__class__"})
            if has_closure and not is_known and module.partition(".")[0] not in natives.PURE:
                reach.cannot_guard(f"the closure of {code.co_qualname}")
            self._follow(frame)
        self._look_up_unseen(frame)

    def _follow(self, frame: FrameType) -> None:
        code, scope, reach = frame.f_code, frame.f_globals, self._reach
        reads = self._followed[id(code)] = reads_of(code)
        self._scopes[id(code), id(scope)] = scope
        self._defined.update(map(id, nested_in(code)))
        self.catches |= reads.catches
        reach.run(code)
        for name, is_method in sorted(reads.attributes):
            reach.attributes.learn(name, is_method)
        for constant in code.co_consts:
            reach.visit(constant if type(constant) is str else None, "")
        for path in dict.fromkeys(reads.globals):
            root = path.names[0]
            if root not in scope and root in reads.own:
                continue
            if root not in scope:
                reach.note(entry(root, scope, root))
            start = scope if root in scope else frame.f_builtins
            self._read_global(start, path, 0, root, path in reads.passed)
        for name in reads.imports:
            with suppress(ImportError):  # The function raises that itself, if it gets there.
                module = resolve_name(name, scope.get("__package__"))
                self._import(module)
                self._import(module.partition(".")[0])
        if reads.imports_all:
            reach.attributes.open()

    def _import(self, name: str) -> None:
        if name in sys.modules:
            self._reach.imported(name)
        self._reach.at_end.append(partial(self._reach.imported, name))

    def _read_global(self, scope: Any, path: Path, at: int, label: str, is_passed: bool) -> None:
        """Follows `np.linalg.norm` name by name, so that nothing else in those modules matters."""
        reach, name, rest = self._reach, path.names[at], path.names[at + 1 :]
        fact = entry(label, scope, name)
        if type(fact.value) is ModuleType and rest and not rest[0].startswith("__"):
            reach.note(fact, follow=False)
            inner, label = vars(fact.value), f"{fact.value.__name__}.{rest[0]}"
            step = partial(self._read_global, inner, path, at + 1, label, is_passed)
            if rest[0] in inner or "__getattr__" not in inner:
                step()
                return
            reach.visit(inner["__getattr__"], label)  # It may yet import the name, or compute it.
            reach.at_end.append(step)
        else:
            # `Reads` knows `attrgetter` and its like by their own names only.
            is_alias = natives.looks_up_names(fact.value) and fact.value.__name__ != name
            reach.note(fact, is_called=bool(rest) or not (is_passed or is_alias))
            if not (rest or is_passed) and natives.is_unknown_class(fact.value):
                reach.cannot_guard(label)
        for position, name in enumerate(rest, 1):
            reach.attributes.learn(name, path.is_method and position == len(rest))

    def _call_native(self, frame: FrameType, function: Any) -> None:
        reach, name, owner = self._reach, function.__name__, function.__self__
        title = f"{natives.package_of(function)}.{name}"
        arguments = self._followed[id(frame.f_code)].calls.get(frame.f_lasti, [None])
        if title in _SKIPPED_NATIVES:
            self.is_debugged |= name == "breakpoint"
            self._skipped = frame, ("c_return", "c_exception")
        elif function in _LOOKUPS and arguments:
            self._probes = True
            self._look_up(*(_evaluate(frame, x) for x in [*arguments, None][:2]))
        elif function is globals:
            reach.note(observe("the globals", "len({0})", frame.f_globals))
            for key in [key for key in frame.f_globals if not key.endswith("__")]:
                reach.note(entry(key, frame.f_globals, key))
        elif name in ("format", "format_map") and isinstance(owner, str):
            reach.format_with(owner)
        elif function in (sys.exception, sys.exc_info):
            reach.note(self._handled, follow=False)
        elif name == "__import__":
            reach.visit(sys.modules, "sys.modules")
        elif name in ("_abc_instancecheck", "_abc_subclasscheck"):
            base, value = (_evaluate(frame, x) for x in arguments)
            kind = type(value) if "instance" in name else value
            check = ABCMeta.__subclasscheck__  # `issubclass` refuses a protocol with data members.
            reach.note(observe(f"the subclasses of {base}", "{0}({1}, {2})", check, base, kind))
        elif name in natives.GETTERS and not arguments:
            reach.note(observe(f"{title}()", "{0}()", function))
        elif title.startswith("random.") and id(owner) in reach.seen:
            reach.cannot_guard(f"the state of {reach.seen[id(owner)][1]}")
        elif title.startswith("random."):  # A generator of the function's own.
            if name == "seed" and frame.f_locals.get("a") is None:
                reach.cannot_guard("a seed from the operating system")
        elif name in ("__reduce_ex__", "__reduce__", "__getstate__", "__replace__", "__dir__"):
            reach.attributes.open(owner)
        elif not natives.is_pure(function) and not is_array(owner):
            reach.cannot_guard(f"{title}, at {frame.f_code.co_filename}:{frame.f_lineno}")

    def _look_up(self, owner: Any, name: Any) -> None:
        """Code reads an attribute whose name is data. Either may be `MISSING`, for unknown."""
        if isinstance(name, str) and name != "__dict__":
            self._reach.attributes.learn_path(name)
        else:
            self._reach.attributes.open(owner)

    def _look_up_unseen(self, frame: FrameType) -> None:
        reads = self._followed[id(frame.f_code)]
        for pair in reads.lookups:
            roots = [x.names[0] for x in pair if isinstance(x, Path) and not x.is_global]
            if all(not root or root in frame.f_locals for root in roots):  # Or it has not run.
                self._look_up(*(_evaluate(frame, x) for x in pair))
        if id(SimpleNamespace) in self._reach.seen:  # Its `==` and its `repr` are written in C.
            shown = {id(value): value for value in (_evaluate(frame, x) for x in reads.shown)}
            waiting = [value for value in shown.values() if type(value) is SimpleNamespace]
            for value in waiting:
                self._reach.attributes.open(value)
                inner = [x for x in vars(value).values() if type(x) is SimpleNamespace]
                waiting += [x for x in inner if id(x) not in map(id, waiting)]


def _has_debugger() -> bool:
    monitoring = getattr(sys, "monitoring", None)
    tracer = type(getattr(sys.gettrace(), "__self__", None))
    is_tracing = any(base.__module__ == "bdb" for base in tracer.__mro__)
    return is_tracing or bool(monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID))


def _evaluate(frame: FrameType, operand: Operand) -> Any:
    """The value of an operand, or `MISSING` if only running code would tell."""
    if not isinstance(operand, Path):
        return MISSING if operand is None else operand
    scope = frame.f_globals if operand.is_global else frame.f_locals
    value = scope.get(operand.names[0], MISSING)
    for name in operand.names[1:]:
        owner, value = value, getattr_static(value, name, MISSING)
        if type(value) is MemberDescriptorType:
            value = getattr(owner, name, MISSING)
        elif hasattr(type(value), "__get__") and name not in stored_in(owner):
            return MISSING
    return value
