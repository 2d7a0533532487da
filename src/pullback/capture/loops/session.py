"""What one call of a converted function keeps track of, and the errors that it raises.

A value is *staged* if it is known only when a plan runs. A block is staged while it is recorded as
the body of a native loop or branch. It may then run any number of times, and so must change nothing
but tensors and its function's variables.
"""

from __future__ import annotations

import threading
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from pullback.capture.loops.aliases import Aliases
from pullback.capture.loops.errors import refusal
from pullback.core.devices import CPU, Device
from pullback.core.handles import node_of
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, resolve

T = TypeVar("T")


class Session:
    """Lasts for a call from outside, or from a transform that records by itself, such as `vmap`."""

    def __init__(self, outer: Session | None = None) -> None:
        self.root = self.recording = modes.recording
        """The recording in which it began, and that of the innermost staged block."""
        self.aliases: Aliases = outer.aliases if outer else Aliases()
        self.scalars: WeakValueDictionary[int, Tensor] = (
            outer.scalars if outer else WeakValueDictionary()
        )
        """The tensors without axes that stand for NumPy's immutable scalars, and not for arrays."""
        self.frozen: dict[int, Any] = outer.frozen if outer else {}
        """Lists and dicts that were taken apart or put together, and so may have unseen copies."""
        self.device: Device = outer.device if outer else CPU
        self.has_tensors: bool = outer.has_tensors if outer else False
        """Whether a tensor was passed in."""
        self.made: dict[int, Any] | None = outer.made if outer else None
        """The Python objects that the innermost staged block has made, if there is such a block."""
        self.depth: int = outer.depth if outer else 0
        self.raised: BaseException | None = None
        """The exception of the latest `raise` statement."""
        self.passed: Tensor | None = None
        """True, once all staged `raise` statements have been passed. None if there are none."""


class _Current(threading.local):
    session: Session | None = None


current = _Current()


def session() -> Session:
    """The running session. A generator that is resumed outside one gets a blank one."""
    return current.session or Session()


def is_staged(value: Any) -> bool:
    """Whether `value` is a tensor that follows from the inputs of a recording."""
    if modes.recording is None or not isinstance(value, Tensor):
        return False
    waiting, seen = [node_of(resolve(value))], set()
    while waiting:
        node = waiting.pop()
        if node.op is None and node.data is None:
            return True
        if node.op is not None and node.op not in seen:
            seen.add(node.op)
            waiting += node.op.operands
    return False


def in_staged_block() -> bool:
    return session().made is not None


def produced(value: T) -> T:
    """The result of an operation. Without axes it is a scalar, which `+=` does not change."""
    if isinstance(value, Tensor) and not value.ndim:
        session().scalars[id(value)] = value
    return value


def is_scalar(value: Tensor) -> bool:
    return not value.ndim and id(value) in session().scalars


def made(value: T) -> T:
    """A new Python object, which the block that made it is free to change."""
    if (objects := session().made) is not None:
        objects[id(value)] = value
    return value


def needs_python(what: str) -> None:
    """Raises if a block is being staged, since `what` would happen once and not at each step."""
    if in_staged_block():
        raise refusal(
            f"{what} in a loop or a branch that depends on a tensor's value",
            "Only tensors and local variables can change there. Write into a tensor by index, "
            "move this outside, or give the loop Python numbers as bounds, so that it is unrolled.",
        )


def changing(value: T, what: str = "changes") -> T:
    """A Python object that is about to be changed."""
    state = session()
    if state.made is not None and id(value) not in state.made:
        needs_python(f"it {what} a Python {type(value).__name__}")
    if id(value) in state.frozen:
        raise refusal(
            f"it {what} a {type(value).__name__} that a loop or a branch on a tensor's value may "
            "have given another name",
            "Make a copy of it first.",
        )
    if isinstance(value, np.ndarray):
        state.aliases.written(state.aliases.stand_in(value))
    return value
