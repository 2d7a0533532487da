"""The rule that lets memory be written in place: nothing else can see it.

Whatever can see a tensor's memory holds its node, as other handles and the tape do, or its array,
as views and exported arrays do. So two reference counts decide. This module measures what they
should be when it is imported. If counts do not behave as it expects, every write makes a copy.
"""

import os
import threading
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any, TypeVar

import numpy as np

from pullback.core.devices import CPU
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant
from pullback.ir.dtypes import uint8

T = TypeVar("T")

IN_PLACE_FROM = 1 << 10
"""Copying fewer elements is quicker than binding a call that overwrites them."""

_SMALL_PART = 4
"""A part is small if the whole has this many times its elements."""


_data_of: Callable[[Node], Any] = vars(Node)["data"].__get__
"""A node's array, even while that node is claimed."""


def _counts(x: Tensor) -> tuple[int, int]:
    # Attributes are counted, since Python 3.14 passes a variable without a reference.
    return getrefcount(x._node), getrefcount(_data_of(x._node))


def _measure() -> tuple[int, int] | None:
    """The counts of a tensor that nothing else can see, if each further holder adds one to them."""
    probe = constant(Node(Spec((2,), uint8, CPU), np.zeros(2, uint8)))
    nodes, arrays = _counts(probe)
    holders: list[Any] = [probe._node]
    sees_handles = _counts(probe) == (nodes + 1, arrays)
    holders.append(probe._node.data[1:])
    sees_views = _counts(probe) == (nodes + 1, arrays + 1)
    return (nodes, arrays) if sees_handles and sees_views else None


_ALONE = _measure()


def _are_sole_owners(tensors: Sequence[Tensor], claims: int = 0) -> bool:
    """Whether only each tensor, and that many references from here to its node, see its memory."""
    if _ALONE is None or modes.recording is not None:
        return False
    alone = _ALONE[0] + claims, _ALONE[1]
    for x in tensors:
        if _counts(x) != alone:  # So it is for a symbolic tensor, since None has many holders.
            return False
        if not x._node.spec.device.backend.is_ours(_data_of(x._node)):
            return False
    return True


def sharing_test(tensor: str, node: str, name: Callable[[Any], str], is_ours: Any) -> str:
    """The same rule for generated code: an expression that is true if the memory may be shared.

    That code holds the node in the variable `node`, and its array in one other variable. `name`
    gives the name by which it sees a value, and `is_ours` is the backend's.
    """
    if _ALONE is None:
        return "True"
    count, (nodes, arrays) = name(getrefcount), _ALONE
    return (
        f"{count}({tensor}._node) != {nodes + 1} or {count}({node}.data) != {arrays + 1} "
        f"or not {name(is_ours)}({node}.data)"
    )


_writers: dict[int, threading.RLock] = {}
"""The lock that a writer holds, by the id of each node that it has claimed."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_writers.clear)


class _Claimed(Node):
    """What a node is while its memory may be written. Other threads wait for its array."""

    __slots__ = ()

    @property
    def data(self) -> Any:
        if (lock := _writers.get(id(self))) is not None:
            with lock:
                pass
        return _data_of(self)  # By now it may be a plain node again.


class Contested(Node):
    """The value of a tensor that had to be copied for a write, because its memory was shared."""

    __slots__ = ()


def _claim(node: Node, lock: threading.RLock, claimed: list[tuple[Node, type]]) -> bool:
    kind = type(node)
    if kind not in (Node, Contested) or _writers.setdefault(id(node), lock) is not lock:
        return False
    claimed.append((node, kind))
    node.__class__ = _Claimed
    return True


def overwriting(tensors: Sequence[Tensor], write: Callable[[bool], T]) -> T:
    """Calls `write` with whether it may overwrite the memory of all of `tensors`.

    Nodes are claimed before they are counted. So another thread either has one already, and the
    count shows that, or gets its array only when the write is over.
    """
    if threading.active_count() == 1:
        return write(_are_sole_owners(tensors))
    claimed: list[tuple[Node, type]] = []
    lock = threading.RLock()
    with lock:
        try:
            for x in tensors:
                if not _claim(x._node, lock, claimed):
                    break
            if len(claimed) == len(tensors) and _are_sole_owners(tensors, 1):
                return write(True)
        finally:
            for node, kind in claimed:
                node.__class__ = kind
                _writers.pop(id(node), None)
    return write(False)


def overwrite_part(x: Tensor, key: Any, new: Any) -> bool:
    """Assigns `new` to a part of the NumPy array of `x`, if nothing else can see that."""
    if threading.active_count() > 1:
        return overwriting([x], lambda is_alone: is_alone and _assigned(x, key, new))
    if _counts(x) != _ALONE or not CPU.backend.is_ours(x._node.data):
        return False
    x._node.data[key] = new
    return True


def _assigned(x: Tensor, key: Any, new: Any) -> bool:
    _data_of(x._node)[key] = new
    return True


def is_small_part(part: int, whole: int) -> bool:
    """Whether copying a part of this size is worth keeping the whole free to be overwritten."""
    return whole >= IN_PLACE_FROM and whole >= part * _SMALL_PART


def note_write(x: Tensor, result: Tensor) -> None:
    """Makes `result` contested if `x` is, or if only sharing kept a write into `x` out of place."""
    old, new = x._node, result._node
    if old.data is None or new.data is None:
        return
    was_shared = new.data is not old.data and old.spec.device.backend.is_ours(old.data)
    if was_shared or type(old) is Contested:
        new.__class__ = Contested


def is_contested(x: Tensor) -> bool:
    """Whether a view of `x` is likely to make a later write copy all of it."""
    return type(x._node) is Contested
