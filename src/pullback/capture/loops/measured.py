"""Varying arrays as plain tensors, where `compile` can find their lengths before its plan runs.

That is so outside all staged blocks. It serves the operations that padding cannot.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

from pullback.capture.loops.aliases import View
from pullback.capture.loops.containers import arrays_in, mapped
from pullback.capture.loops.errors import refusals_forgotten
from pullback.capture.loops.numbers import tensor
from pullback.capture.loops.session import session
from pullback.capture.loops.varying import Mask, Varying, unsupported
from pullback.core.errors import CompileError
from pullback.core.modes import modes
from pullback.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def can_be_measured() -> bool:
    return modes.recording is not None and modes.recording.measures


def exact(x: Any) -> Any:
    """A varying array as a tensor of its real elements, which cannot be written into."""
    if not isinstance(x, Varying):
        return x
    if not can_be_measured():
        raise unsupported("it needs the exact shape of")
    source, extents = x.data, x.extents

    def read() -> Tensor:
        data = source
        for axis, extent in enumerate(extents):
            if extent is not None:
                entry = extent.picks if isinstance(extent, Mask) else slice(tensor(extent))
                data = data[(*[slice(None)] * axis, entry)]
        return data

    def write(_: Tensor) -> None:
        raise unsupported("it writes in this way into")

    return session().aliases.add_view(read(), View(source, read, write, None, False))


def or_measured(function: Function) -> Function:
    """`function`, which gets exact tensors if it refuses varying arrays and those can be had."""

    @wraps(function)
    def call(*args: Any) -> Any:
        if not (can_be_measured() and any(isinstance(x, Varying) for x in arrays_in(args))):
            return function(*args)
        with refusals_forgotten(), suppress(CompileError):
            return function(*args)
        return function(*mapped(exact, args))

    return cast(Function, call)
