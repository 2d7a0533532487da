"""What the rest of the package may know of a Tensor. Only `core` and generated code use its slots.

None of these looks for a recording's shadow. Call `resolve` first where one may be on.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tape import History
from pullback.core.tensor import Tensor

spec_of: Callable[[Tensor], Spec] = attrgetter("_node.spec")
"""A tensor's shape, dtype and device."""

array_of: Callable[[Tensor], Any] = attrgetter("_node.data")
"""The backend's array that holds a tensor's elements, or None if the tensor is symbolic."""

node_of: Callable[[Tensor], Node] = attrgetter("_node")
"""The immutable value that a tensor points at now."""

history_of: Callable[[Tensor], History | None] = attrgetter("_link")
"""A tensor's place on the tape, or None if no gradient can flow through it."""

scope_of: Callable[[Tensor], object] = attrgetter("_scope")
"""The recording that a handle was made in, if any."""


def set_node(x: Tensor, node: Node) -> None:
    """Points `x` at another value, after which it is a view of nothing. It keeps its history."""
    x._node, x._base = node, None


def set_history(x: Tensor, history: History | None) -> None:
    x._link = history


def is_view(x: Tensor) -> bool:
    """Whether `x` looks like a window on a tensor that still exists."""
    return x._base is not None and x._base() is not None


def viewed(x: Tensor) -> Tensor | None:
    """The tensor that `x` is a view of, if there is one."""
    return None if x._base is None else x._base()
