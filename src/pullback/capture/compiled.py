"""`compile`: when to record a function, when to audit it, and when to just run it."""

import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from pullback.capture.audit import difference, same_sizes
from pullback.capture.entry import RESIZED, UNAUDITED, Entry
from pullback.capture.guards import Miss
from pullback.capture.recovery import is_pending
from pullback.capture.trace import TracedCall
from pullback.compiler.explain import STAGES, describe_plan, describe_stage
from pullback.core import tree
from pullback.core.errors import CompileError
from pullback.core.modes import modes
from pullback.core.tensor import Tensor
from pullback.ops.operands import as_tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MOST_RECORDINGS = 32

# A recording costs one credit, and one that is used again earns more back. Without credit the
# function just runs, so one that never repeats a call costs little more than it would uncompiled.
_CREDIT, _REFUND, _TRICKLE = 6.0, 2.0, 1 / 512
_MISSES_BEFORE_WARNING = 20


class Compiled(Generic[Parameters, Result]):
    """What `compile` returns."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._entries: list[Entry] = []
        self._lock = threading.RLock()
        self._credit, self._misses, self._has_warned = _CREDIT, 0, False
        self._reason = "it had not been called before"
        self.recordings = 0
        """How often a new input or a changed value has made it record. Audits are not counted."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        owner: Any = sys.modules.get(self.__module__)
        is_decorated = (
            reduce(lambda x, part: getattr(x, part, None), name.split("."), owner) is self
        )
        return name if is_decorated else (compile, (self._function,))

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if modes.recording is not None or modes.observer is not None:
            return self._function(*args, **kwargs)
        entries = self._entries
        result: Result
        if not entries or type(result := entries[0].run(args, kwargs)) is Miss:
            result = self._call_slowly(args, kwargs)
        return result

    def _call_slowly(self, args: Any, kwargs: Any) -> Any:
        arrays: list[Tensor] = []
        if any(type(each) not in (Tensor, int, float) for each in (*args, *kwargs.values())):
            args, kwargs = _with_tensors((args, kwargs), arrays)
        reason, recordings = None, self.recordings
        for entry in self._entries:
            result = entry.run(args, kwargs)
            if type(result) is not Miss:
                self._put_first(entry)
                return result
            if result.may_fit and (result is UNAUDITED or self._credit >= 1):
                with self._lock:
                    audited = self._audit(entry, result, args, kwargs)
                return self._run_new(audited, args, kwargs)
            reason = reason or result.reason
        if any(isinstance(x, Tensor) and is_pending(x) for x in (*args, *kwargs.values())):
            return self._function(*args, **kwargs)
        if self._credit < 1:
            self._note_miss(reason)
            return self._function(*args, **kwargs)
        with self._lock:
            is_overtaken = self.recordings != recordings
            added = None if is_overtaken else self._record(reason, args, kwargs, arrays)
        if is_overtaken:  # What another thread has recorded meanwhile may fit.
            return self._call_slowly(args, kwargs)
        return self._run_new(added, args, kwargs) if added else self._function(*args, **kwargs)

    def _record(
        self, reason: str | None, args: Any, kwargs: Any, arrays: list[Tensor]
    ) -> Entry | None:
        """A new entry, unless the function uses an expression."""
        trace = TracedCall(self._function, self._name, args, kwargs, may_set_up=True)
        if trace.is_symbolic:
            return None
        _refuse_writes(trace, arrays)
        return self._add(trace, reason)

    def _run_new(self, entry: Entry, args: Any, kwargs: Any) -> Any:
        result = entry.run(args, kwargs, True)
        # Another thread may have changed what the function reads since it was recorded.
        return self._function(*args, **kwargs) if type(result) is Miss else result

    def _put_first(self, entry: Entry, replacing: Entry | None = None) -> None:
        self._misses = 0
        if not self._entries or self._entries[0] is not entry:
            others = [each for each in self._entries if each not in (entry, replacing)]
            self._entries = [entry, *others[: MOST_RECORDINGS - 1]]

    def _add(self, trace: TracedCall, reason: str | None) -> Entry:
        entry = Entry(trace)
        self.recordings += 1
        self._reason = reason or self._reason
        self._credit -= 1 + _REFUND * (len(self._entries) >= MOST_RECORDINGS)
        misses = self._misses
        self._put_first(entry)
        self._misses = misses
        return entry

    def _audit(self, entry: Entry, miss: Miss, args: Any, kwargs: Any) -> Entry:
        """Records again, and returns the entry that this call should run."""
        trace = TracedCall(self._function, self._name, args, kwargs, may_set_up=False)
        if entry.trace.change:  # The first call set things up, so this one is the first to count.
            settled = Entry(trace)
            self._put_first(settled, replacing=entry)
            return settled
        found = difference(entry.trace, trace) or entry.other_tensors(trace)
        if found and miss is not UNAUDITED:
            return self._add(trace, miss.reason)
        if found and not same_sizes(entry.trace, trace):
            return self._add(trace, RESIZED.reason)
        if found:
            raise CompileError(
                f"{self._name}: two calls with like arguments did different things: {found}\n"
                "It depends on something that changes by itself, such as a clock or an iterator. "
                "Pass that value as a tensor argument"
            )
        if not entry.is_approved or all(watch.matches > 1 for watch in entry.guards.watches):
            self._credit = min(self._credit + _REFUND, _CREDIT)
        else:  # A captured array changes with every call.
            self._credit -= 1
        entry.approve()
        self._put_first(entry)
        return entry

    def _note_miss(self, reason: str | None) -> None:
        self._credit += _TRICKLE
        self._misses += 1
        if self._misses != _MISSES_BEFORE_WARNING:
            return
        self._entries = [entry for entry in self._entries if entry.is_approved] or self._entries[:1]
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._name} is running uncompiled, because its calls never repeat: {reason}. "
                "Pass numbers and arrays that change as tensors, and pad inputs to a few shapes",
                stacklevel=4,
            )

    @property
    def latest(self) -> Entry | None:
        """The recording that was last used."""
        return self._entries[0] if self._entries else None

    def explain(self, stage: str | None = None) -> str:
        """Why it last recorded, and the kernels and buffers of the plan that it last ran.

        Or one `stage` of the compiler, in full: `"graph"` as it was recorded, `"simplified"`,
        `"groups"` or `"program"`. The text is for people, and may change between releases.
        """
        if stage not in (None, *STAGES):
            raise ValueError(f"explain: stage must be one of {STAGES}, got {stage!r}")
        if self.latest is None:
            return f"{self._name}: not called yet"
        count = f"{self.recordings} recording{'s' * (self.recordings != 1)}"
        title = f"{self._name}: {count}, the last because {self._reason}"
        if why := self.latest.why_plain:
            return f"{title}\nIt runs uncompiled, because {why}. Call backward inside it."
        if stage is not None:
            return describe_stage(stage, self.latest.trace.graph, self.latest.plan)
        return f"{title}\n{describe_plan(self.latest.plan)}"


class CompiledObject(Compiled[Parameters, Result]):
    """A compiled model or other callable object, whose attributes are those of that object."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "recordings":
            super().__setattr__(name, value)
        else:
            setattr(self._function, name, value)


def _with_tensors(arguments: Any, converted: list[Tensor]) -> Any:
    """The arguments with tensors in place of NumPy arrays."""
    leaves, structure = tree.flatten(arguments, keeps=_holds_no_array)
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, np.ndarray):
            leaves[at] = as_tensor(leaf)
            converted.append(leaves[at])
    return tree.unflatten(structure, leaves) if converted else arguments


def _holds_no_array(record: Any) -> bool:
    """Then the function is given the dataclass itself, which it may use as a key."""
    return not any(isinstance(leaf, np.ndarray) for leaf in tree.flatten(record)[0])


def _refuse_writes(trace: TracedCall, arrays: list[Tensor]) -> None:
    written = {id(known.tensor) for known in trace.inputs if known.written is not None}
    if not written.isdisjoint(map(id, arrays)):
        raise CompileError(f"{trace.name}: it writes to a NumPy argument. Pass a tensor instead")


def compile(function: Callable[Parameters, Result]) -> Compiled[Parameters, Result]:
    """`function` as one native call: it does what `function` does, records again, or raises.

    The tensors that it reads and writes are found by watching it run. It records again when a
    shape, or a Python value that it can reach, has changed. NumPy arguments arrive as tensors.

    >>> total = pb.zeros(())
    >>> @pb.compile
    ... def add_squares(x):
    ...     total.set(total + (x * x).sum())
    >>> for _ in range(3):
    ...     add_squares(pb.tensor([1.0, 2.0]))
    >>> total, add_squares.recordings
    (tensor(15.), 1)
    """
    if not callable(function):
        raise TypeError(f"compile: needs a function, got {type(function).__name__}")
    is_function = isinstance(function, FunctionType | MethodType | partial)
    return Compiled(function) if is_function else CompiledObject(function)
