"""`compile`: when to record a function, when to audit it, and when to just run it."""

import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from pullback.backends import settings
from pullback.capture.audit import difference, reads_more
from pullback.capture.axes import Axes, numbers_in
from pullback.capture.contents import is_array
from pullback.capture.entry import UNAUDITED, Entry
from pullback.capture.guards import Miss
from pullback.capture.recovery import give_values, is_pending
from pullback.capture.trace import TracedCall
from pullback.core import tree
from pullback.core.errors import CompileError, UncompiledWarning
from pullback.core.modes import modes
from pullback.core.recording import Recording
from pullback.core.tensor import Tensor
from pullback.ir.symbols import printing_names
from pullback.ops.operands import as_tensor
from pullback.ops.values.dlpack import from_dlpack

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MOST_RECORDINGS = 32

# A recording costs one credit, and one that is used again earns more back. Without credit the
# function just runs, so one that never repeats a call costs little more than it would uncompiled.
_CREDIT, _REFUND, _TRICKLE = 6.0, 2.0, 1 / 512
_MISSES_BEFORE_WARNING = 20


class Compiled(Generic[Parameters, Result]):
    """What `compile` returns."""

    def __init__(
        self,
        function: Callable[Parameters, Result],
        check: bool = False,
        dynamic: bool | None = None,
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._checks = function, check or settings.checks
        self._name = getattr(function, "__name__", type(function).__name__)
        self._entries: list[Entry] = []
        self._dynamic, self._axes, self._why_fixed = dynamic, Axes(dynamic), ""
        self._locks: dict[int, threading.RLock] = {}
        """One for each process, since the thread that held a lock is gone after a `fork`."""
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
        return (
            name if is_decorated else (partial(compile, dynamic=self._dynamic), (self._function,))
        )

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
                return self._record(partial(self._audit, entry, result), args, kwargs, arrays)
            reason = reason or result.reason
        if any(isinstance(x, Tensor) and is_pending(x) for x in (*args, *kwargs.values())):
            return self._function(*args, **kwargs)
        if self._credit < 1:
            self._note_miss(reason)
            return self._function(*args, **kwargs)
        return self._record(partial(self._add, reason), args, kwargs, arrays, recordings)

    def _record(
        self,
        entry_for: Callable[[TracedCall], Entry],
        args: Any,
        kwargs: Any,
        arrays: list[Tensor],
        recordings: int | None = None,
    ) -> Any:
        """Records this call, unless there are no longer so many `recordings`, and then runs it."""
        recording, entry = Recording(self._name), None
        recording.measures = True
        try:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                is_overtaken = recordings not in (None, self.recordings)
                if not is_overtaken:
                    trace = TracedCall(self._function, args, kwargs, recording)
                    _refuse_writes(trace, arrays)
                    entry = None if trace.is_symbolic else entry_for(trace)
            if entry and entry.is_approved and (entry.trace.refusal or entry.trace.reach.unguarded):
                self._warn(str(entry.why_plain))
            # Another thread may have changed what the function reads since it was recorded.
            if entry and type(result := entry.run(args, kwargs, recording)) is not Miss:
                return result
        except BaseException:
            give_values(recording)
            raise
        if is_overtaken:  # What another thread has recorded meanwhile may fit.
            return self._call_slowly(args, kwargs)
        give_values(recording)
        return self._function(*args, **kwargs)

    def _put_first(self, entry: Entry, replacing: Entry | None = None) -> Entry:
        self._misses = 0
        if not self._entries or self._entries[0] is not entry:
            others = [each for each in self._entries if each not in (entry, replacing)]
            self._entries = [entry, *others[: MOST_RECORDINGS - 1]]
        return entry

    def _add(self, reason: str | None, trace: TracedCall) -> Entry:
        entry = self._sized(trace) or Entry(trace)
        self.recordings += 1
        self._reason = reason or self._reason
        self._credit -= 1 + _REFUND * (len(self._entries) >= MOST_RECORDINGS)
        misses = self._misses
        self._put_first(entry)
        self._misses = misses
        return entry

    def _sized(self, fixed: TracedCall) -> Entry | None:
        """The entry for the same call with symbols for some sizes, if it should have one."""
        reachable = {*fixed.reach.seen, *fixed.reach.keys}
        skipped = reachable & {id(x) for x in fixed.arguments if isinstance(x, Tensor)}
        form, numbers, kinds = numbers_in(fixed.given, skipped)
        free = self._axes.free(form, numbers, kinds)
        if not (free or fixed.measured) or fixed.change or fixed.refusal or fixed.reach.unguarded:
            return None
        from pullback.capture.sizes import Disturbed, FixedSizes, sized_trace

        try:
            entry, self._why_fixed = Entry(sized_trace(fixed, numbers, free, skipped)), ""
        except FixedSizes as reason:
            self._why_fixed = f". Its sizes are fixed, because {reason}"
            if isinstance(reason, Disturbed):
                self._axes = Axes(dynamic=False)
            return None
        return entry if entry.run(*fixed.given) is UNAUDITED else None

    def _audit(self, entry: Entry, miss: Miss, trace: TracedCall) -> Entry:
        """The entry that a call should run, which fitted `entry` and was recorded again."""
        found = difference(entry.trace, trace, entry.sizes) or entry.other_tensors(trace)
        runs_plainly = trace.reach.unguarded and not (found or trace.escapes)
        if trace.change and not runs_plainly:
            sign = f" ({found})" if found else ""
            raise CompileError(
                f"{self._name}: it changes {trace.change} on every call{sign}, and a compiled "
                "function replays only what it does to tensors. Move that outside the function, "
                "keep the state in a tensor and update it with .set(), or draw with pb.random"
            )
        if entry.trace.change and not runs_plainly:
            # The first call set things up, so this one is the first to count.
            return self._put_first(self._sized(trace) or Entry(trace), replacing=entry)
        if found and miss is not UNAUDITED:
            return self._add(miss.reason, trace)
        if found and entry.trace.scope and not trace.reach.unguarded:
            self._entries = [each for each in self._entries if each is not entry]
            return self._add(f"with other sizes {found}", trace)
        if found:
            cause = trace.reach.unguarded or "something that changes unseen"
            raise CompileError(
                f"{self._name}: two calls with like arguments did different things: {found}\n"
                f"It depends on {cause}. Pass that value as an argument, or draw with pb.random"
            )
        watches = entry.trace.reach.arrays.values()
        if not entry.is_approved or all(watch.matches > 1 for watch in watches):
            self._credit = min(self._credit + _REFUND, _CREDIT)
        else:  # A captured array changes with every call.
            self._credit -= 1
        for watch in watches:
            watch.accept()
        for attributes in entry.trace.reach.unnamed:
            attributes.accept()
        if entry.trace.change or reads_more(entry.trace, trace):
            entry = self._put_first(self._sized(trace) or Entry(trace), replacing=entry)
        if not self._checks:
            entry.approve()
        return self._put_first(entry)

    def _note_miss(self, reason: str | None) -> None:
        self._credit += _TRICKLE
        self._misses += 1
        if self._misses == _MISSES_BEFORE_WARNING:
            self._entries = [x for x in self._entries if x.is_approved] or self._entries[:1]
            self._warn(
                f"its calls never repeat: {reason}{self._why_fixed}. Pass numbers and arrays that "
                "change as tensors, and read sizes from .shape"
            )

    def _warn(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"{self._name} is running uncompiled, because {why}"
            warnings.warn(message, UncompiledWarning, stacklevel=5)

    @property
    def latest(self) -> Entry | None:
        """The recording that was last used."""
        return self._entries[0] if self._entries else None

    def explain(self, stage: str | None = None) -> str:
        """Why it last recorded, and the kernels and buffers of the plan that it last ran.

        Or one `stage` of the compiler, in full: `"graph"` as it was recorded, `"simplified"`,
        `"groups"` or `"program"`. The text is for people, and may change between releases.
        """
        from pullback.compiler.explain import STAGES, describe_plan, describe_stage

        if stage not in (None, *STAGES):
            raise ValueError(f"explain: stage must be one of {STAGES}, got {stage!r}")
        if self.latest is None:
            return f"{self._name}: not called yet"
        count = f"{self.recordings} recording{'s' * (self.recordings != 1)}"
        title = f"{self._name}: {count}, the last because {self._reason}{self._why_fixed}"
        if why := self.latest.why_plain:
            return f"{title}\nIt runs uncompiled, because {why}."
        if stage is not None:
            with printing_names():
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
    """The arguments with tensors in place of other libraries' arrays."""
    # A record without arrays is passed on as it is, since the function may use it as a key.
    leaves, structure = tree.flatten(
        arguments, keeps=lambda record: not any(map(is_array, tree.flatten(record)[0]))
    )
    for at, leaf in enumerate(leaves):
        if is_array(leaf):
            is_numpy = isinstance(leaf, np.ndarray)
            leaves[at] = as_tensor(leaf) if is_numpy else from_dlpack(leaf, copy=True)
            converted.append(leaves[at])
    return tree.unflatten(structure, leaves) if converted else arguments


def _refuse_writes(trace: TracedCall, arrays: list[Tensor]) -> None:
    written = {id(known.tensor) for known in trace.inputs if known.written is not None}
    if not written.isdisjoint(map(id, arrays)):
        raise CompileError(
            f"{trace.name}: it writes to a NumPy argument, or to another library's array. "
            "Pass a tensor instead"
        )


def compile(
    function: Callable[Parameters, Result], *, check: bool = False, dynamic: bool | None = None
) -> Compiled[Parameters, Result]:
    """`function` as one native call: it does what `function` does, records again, or raises.

    The tensors that it reads and writes are found by watching it run. It records again when a
    Python value that it reads has changed. Arrays arrive as tensors. With `check`, every call runs
    `function` too, and raises if that does anything but what was recorded.

    An axis of an argument becomes a symbol when its size first changes, and that recording then
    serves other sizes. With `dynamic=True` every axis starts so, and with False none ever does.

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
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"compile: dynamic must be None, True or False, got {dynamic!r}")
    is_function = isinstance(function, FunctionType | MethodType | partial)
    return (Compiled if is_function else CompiledObject)(function, check, dynamic)
