"""Watching a function run on symbolic values, to get the graph of what it computes.

A recording never changes a tensor from outside. The first time that the function touches one, it
gets a *shadow*: a handle of the recording's own, on a new input of the graph. All later reads and
writes go to the shadow. So other threads see nothing, and an exception leaves nothing to undo.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from numpy.typing import NDArray

from pullback.core.errors import CompileError, user_site
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op
from pullback.core.spec import Spec
from pullback.core.tape import Leaf
from pullback.core.tensor import LITERAL, UNREAD, Tensor, wrap

if TYPE_CHECKING:
    from pullback.ir.scopes import Scope


class Capture(NamedTuple):
    """A tensor from outside, the graph's input for its value, and its shadow."""

    outer: Tensor
    input: Node
    shadow: Tensor

    @property
    def is_written(self) -> bool:
        return self.shadow._node is not self.input


class Recording:
    """A block in which this thread's operations only add to a graph. Recordings nest."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent = modes.recording
        self.captures: dict[int, Capture] = {}
        self.created: list[ref[Tensor]] = []
        self.ops: list[Op] = []
        """All that were recorded, whether or not anything uses their results."""
        self.refusal: CompileError | None = None
        """The last error from `refuse`, which the function may have caught."""
        self.arrays: dict[Node, NDArray[Any]] = {}
        """The constants that were copied from NumPy arrays, and those arrays."""
        self.read_grads: dict[int, Tensor | None] = {}
        """For each outer tensor whose `.grad` was read before being set: what it was."""
        self.scope: Scope | None = None
        """Holds the symbols for sizes, if there are any."""
        self.is_sized = False
        """Whether sizes that depend on values become symbols. Otherwise they are pinned."""
        self.measures = False
        """Whether it allows such sizes at all. See `pullback.core.measuring`."""
        self.measured: list[Node] = []
        """The scalars that give the scope's last sizes."""
        self.masks: dict[Any, int] = {}
        """The number of true elements in each mask that was measured."""
        self.peeked: set[Node] = set()
        """The inputs whose values the function depends on."""
        self.calls_backward = False
        self._capture_of: dict[Node, Capture] = {}
        self._outer_of: dict[int, Tensor] = {}

    def __enter__(self) -> Recording:
        modes.recording = self
        return self

    def __exit__(self, *exception: object) -> None:
        modes.recording = self.parent

    def input(self, spec: Spec) -> Tensor:
        """A new input of the graph. Call this inside the block."""
        return wrap(Node(spec))

    def resolve(self, tensor: Tensor) -> Tensor:
        """The handle that stands for `tensor` in this recording."""
        if tensor._scope is self or tensor._scope is LITERAL:
            return tensor
        if self.parent is not None:
            tensor = self.parent.resolve(tensor)
        capture = self.captures.get(id(tensor))
        if capture is None:
            with switched(recording=None):  # The current recording may be one inside this one.
                shadow = wrap(Node(tensor._node.spec), into=object.__new__(type(tensor)))
            shadow._scope = self
            shadow._link = None if tensor._link is None else Leaf(shadow)
            shadow._grad = UNREAD
            capture = self.captures[id(tensor)] = Capture(tensor, shadow._node, shadow)
            self._capture_of[capture.input], self._outer_of[id(shadow)] = capture, tensor
        return capture.shadow

    def outer_grad(self, shadow: Tensor) -> Tensor | None:
        """The `.grad` that the tensor behind `shadow` had when the recording began."""
        outer = self._outer_of[id(shadow)]
        grad = outer._grad
        if grad is UNREAD:
            assert self.parent is not None
            grad = self.parent.outer_grad(outer)
        self.read_grads[id(outer)] = grad
        return grad

    def is_leaf_outside(self, leaf: Tensor) -> bool:
        """False for a shadow that only looks like a leaf, because its tensor has a history."""
        outer = self._outer_of.get(id(leaf))
        if outer is None:
            return True
        is_leaf = isinstance(outer._link, Leaf)
        return is_leaf and (self.parent is None or self.parent.is_leaf_outside(outer))

    def note_backward(self, leaves: list[Tensor]) -> None:
        """Notes that `backward` gave these leaves their gradients."""
        self.calls_backward = True
        if not all(map(self.is_leaf_outside, leaves)):
            raise self.refuse(
                "backward reaches a tensor whose history began outside the function",
                "Compute that tensor inside the function, or detach() it.",
            )

    def open_scope(self) -> Scope:
        from pullback.ir.scopes import Scope

        self.scope = self.scope or Scope()
        return self.scope

    def peek(self, node: Node) -> Node:
        """The value behind an input, which the recording then depends on. Others are unchanged."""
        if node not in self._capture_of:
            return node
        self.peeked.add(node)
        for size in node.spec.shape:
            int(size)  # It pins a symbol.
        outer = self._capture_of[node].outer._node
        return outer if self.parent is None else self.parent.peek(outer)

    def refuse(self, what: str, way_out: str) -> CompileError:
        error = CompileError(f"{self.name}: {what}, at {user_site()}\n{way_out}")
        recording: Recording | None = self
        while recording is not None:  # A copy has no traceback, which would keep tensors alive.
            recording.refusal, recording = CompileError(*error.args), recording.parent
        return error
