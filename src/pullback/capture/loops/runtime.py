"""All that rewritten code calls. `syntax` says which statement becomes which of these."""

import sys
from builtins import slice
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pullback.capture.loops import calls, library, sequences, views
from pullback.capture.loops.containers import mapped
from pullback.capture.loops.entries import evaluate
from pullback.capture.loops.errors import refusal, refusals_forgotten
from pullback.capture.loops.forms import Unset
from pullback.capture.loops.iteration import Frame
from pullback.capture.loops.logic import both, conditional, either, negation, truth
from pullback.capture.loops.operators import (
    OURS,
    as_numpy,
    as_python,
    augmented,
    binary,
    chain,
    compare,
    is_array,
    keyed_by_value,
    truncated,
    unary,
)
from pullback.capture.loops.sequences import each, unpacked
from pullback.capture.loops.session import (
    changing,
    in_staged_block,
    is_staged,
    made,
    needs_python,
    session,
)
from pullback.capture.loops.subscripts import get_item, set_item
from pullback.capture.loops.varying import Varying
from pullback.core.errors import CompileError
from pullback.core.modes import modes
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER

__all__ = [
    "as_python",
    "augmented",
    "binary",
    "both",
    "chain",
    "compare",
    "conditional",
    "each",
    "either",
    "evaluate",
    "keyed_by_value",
    "negation",
    "slice",
    "truth",
    "unary",
    "unpacked",
]
"""What is called here and defined elsewhere."""

_SELF = sys.modules[__name__]
_NOTHING: Any = object()


def run(body: Callable[[Frame], None]) -> Any:
    """Runs the body of a function, and returns its result."""

    def call() -> Any:
        body(frame := Frame())
        return frame.result

    return evaluate(call)


def callee(function: Any) -> Any:
    return calls.callee(function, _SELF)


def iterator(function: Any) -> Callable[..., Any]:
    """`range`, `zip` or their like, where a `for` calls it."""

    def call(*parts: Any, **options: Any) -> Any:
        found = sequences.iterator(function, list(parts), options)
        return callee(function)(*parts, **options) if found is None else found

    is_builtin = any(function is known for known in sequences.ITERATORS)
    return call if is_builtin else callee(function)


def summed(function: Any, source: Any, term: Callable[[Any], Any], keeps: Any) -> Any:
    """`function(term(x) for x in source if keeps(x))`, where `function` is named `sum`."""
    if function is not sum or modes.recording is None:
        return callee(function)(made(term(x) for x in each(source) if keeps(x)))
    frame, total = Frame(), 0

    def variables() -> Any:
        return total

    def add(item: Any) -> None:
        nonlocal total
        total = binary("add", total, term(item))

    def step(item: Any) -> None:
        frame.branch(keeps(item), partial(add, item), None, variables, variables)

    frame.iterate(source, step, None, False, *[variables] * 5)
    return total


def read(value: Any) -> Any:
    """A variable that a loop or a branch sets."""
    if type(value) is not Unset:
        return value
    if value.reason is None and session().made is None:
        raise UnboundLocalError("cannot access a local variable that has no value")
    raise refusal(
        f"{value.reason or 'a variable is not set yet'}, and is read",
        "Give it a value before that loop or branch.",
        may_pass=True,
    )


def item(owner: Any, key: Any) -> Any:
    if isinstance(owner, OURS):
        return get_item(owner, key)
    if type(owner) is np.ndarray and _holds(key, lambda x: isinstance(x, Varying) or is_staged(x)):
        return get_item(views.read_only(owner), key)
    method = calls.users_method(owner, "__getitem__", _SELF)
    return method(key) if method else owner[_python_key(owner, key)]


def _holds(key: Any, test: Callable[[Any], bool]) -> bool:
    if isinstance(key, slice):
        key = (key.start, key.stop, key.step)
    return any(_holds(part, test) for part in key) if isinstance(key, tuple) else test(key)


def _python_key(owner: Any, key: Any) -> Any:
    is_container = isinstance(owner, list | tuple | dict | str | range | np.ndarray)
    return mapped(as_python, key) if is_container else key


class Items:
    """The items of `owner`, as the target of an assignment or of `del`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __setitem__(self, key: Any, value: Any) -> None:
        owner = self._owner
        if isinstance(owner, OURS):
            set_item(owner, key, truncated(value) if owner.dtype in INTEGER else value)
        elif isinstance(owner, np.ndarray) and owner.dtype != object:
            changing(owner)[_python_key(owner, key)] = as_numpy(value)
        elif method := calls.users_method(owner, "__setitem__", _SELF):
            method(key, value)
        else:
            changing(owner)[_python_key(owner, key)] = value

    def __delitem__(self, key: Any) -> None:
        del changing(self._owner)[_python_key(self._owner, key)]


class Element:
    """The target of `owner[key] += value`, which is read before `value` is computed."""

    def __init__(self, owner: Any, key: Any) -> None:
        self.owner, self.key, self.old = owner, key, item(owner, key)


def update(name: str, element: Element, value: Any) -> None:
    owner, old = element.owner, vars(element).pop("old")
    if isinstance(owner, OURS):
        new = binary(name, old, value)
        if is_array(old):  # In place, a float does not go into integers.
            del old  # A view that still exists would be taken again after the write.
            set_item(owner, element.key, new)
            return
    else:
        new = augmented(name, old, value)
        if new is old and is_array(old) and isinstance(owner, list | dict):
            return
    Items(owner)[element.key] = new


def attribute_after(name: str, owner: Any, old: Any, value: Any) -> Any:
    """What `owner.attribute += value` assigns. Only a change in place leaves `owner` as it is."""
    new = augmented(name, old, value)
    if new is not old:
        changing(owner)
    return new


def setting(owner: Any, is_checked: bool = False) -> Any:
    """An object whose attribute is about to be set or deleted."""
    if isinstance(owner, Tensor):
        return _TensorAttributes(owner)
    return owner if is_checked else changing(owner)


def viewing(owner: Any) -> Any:
    """An object whose attribute, such as `T`, would be a view if it is an array."""
    return _TensorAttributes(owner) if isinstance(owner, OURS) else owner


class _TensorAttributes:
    def __init__(self, owner: Any) -> None:
        vars(self)["_owner"] = owner

    def __getattr__(self, name: str) -> Any:
        return library.attribute(self._owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        needs_python(f"it sets an array's .{name}")
        if name == "shape":
            views.set_shape(self._owner, value)
        else:
            library.call_function(setattr, self._owner, name, value)


def sharing(new: Any, old: Any = _NOTHING) -> Any:
    """The value for a `global` or `nonlocal` variable."""
    if new is not old:
        needs_python("it sets a global or nonlocal variable")
    return new


def trying() -> None:
    needs_python("it has a try statement")


def entering(context: Any) -> Any:
    """A context manager. Ours and NumPy's only set modes."""
    if type(context).__module__.partition(".")[0] not in ("pullback", "numpy"):
        needs_python(f"it enters a {type(context).__name__}")
    return context


def matched(subject: Any) -> Any:
    return mapped(as_python, subject)


def message(text: Callable[[], Any], source: str) -> Any:
    """An argument of an exception, or its `source` if that needs a staged value."""
    if not in_staged_block():
        return text()
    with refusals_forgotten(), suppress(CompileError):
        return mapped(as_python, text())
    return source


def raising(error: Any) -> Any:
    """An exception that a `raise` statement is about to raise."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    session().raised = error
    return error
