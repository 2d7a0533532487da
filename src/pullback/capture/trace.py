"""One recording of a function: its graph, the tensors that it touched, and what it returned."""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.capture.audit import hidden_states
from pullback.capture.facts import is_plain
from pullback.capture.reach import Reach
from pullback.capture.recovery import ArgumentWatch, give_values, is_pending
from pullback.core import tree
from pullback.core.dtypes import get_default_dtype
from pullback.core.errors import CompileError
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of
from pullback.core.modes import modes
from pullback.core.node import Node, leaves_behind, ops_behind
from pullback.core.recording import Capture, Recording
from pullback.core.tape import History, Leaf
from pullback.core.tensor import LITERAL, UNREAD, Tensor


class Value(NamedTuple):
    """A result or a `.grad` that is a new handle on the graph's output at this position."""

    output: int
    is_leaf: bool = False
    grad: "Value | Held | None" = None


class Held(NamedTuple):
    """A result or a `.grad` that is the very handle of the input at this position."""

    input: int


class Input:
    """A tensor that the function touched, and what became of it."""

    def __init__(self, tensor: Tensor, node: Node) -> None:
        self.tensor, self.node = tensor, node
        self.history = type(history_of(tensor))
        self.had_grad: bool | None = None
        """Whether it had a `.grad`, if the function looked."""
        self.grad_of: int | None = None
        """The input whose `.grad` this is."""
        self.peeked: Node | None = None
        self.written: int | None = None
        """The output that becomes its value."""
        self.grad: Value | Held | None = UNREAD
        self.requires_grad: bool | None = None
        """What the function changed that flag to."""
        self.loses_history = False

    @property
    def is_changed(self) -> bool:
        return self.written is not None or self.grad is not UNREAD or self.requires_grad is not None


class TracedCall:
    """Runs `function` under a recording. Nothing is computed, and no tensor changes.

    Unless it `may_set_up`, a function that changes Python state is refused.
    """

    def __init__(
        self, function: Callable[..., Any], name: str, args: Any, kwargs: Any, *, may_set_up: bool
    ) -> None:
        self.function = function
        self.name, self.modes = name, (modes.grad_enabled, modes.autocast, get_default_dtype())
        self.arguments, self.structure = tree.flatten((args, kwargs))
        others = [leaf for leaf in self.arguments if not isinstance(leaf, Tensor)]
        roots = [
            (function, name),
            *((leaf, f"a {type(leaf).__name__} argument") for leaf in others),
            *((kind, kind.__name__) for kind in dict.fromkeys(tree.named_types(self.structure))),
        ]
        self.reach = Reach(roots)
        arrays = [(array, label, array.tobytes()) for array, label in self.reach.arrays.values()]
        states, containers = hidden_states(self.reach), ArgumentWatch(name, args, kwargs)

        self._outputs: list[Node] = []
        self.ends: list[History | None] = []
        recording = Recording(name)
        try:
            with recording, containers:
                for leaf in self.arguments:
                    if isinstance(leaf, Tensor):
                        recording.resolve(leaf)
                self._collect(recording, function(*args, **kwargs))
            now = hidden_states(self.reach)
            self.change = (
                self.reach.first_change()
                or next((label for label in now if states.get(label) != now[label]), None)
                or next((label for array, label, held in arrays if array.tobytes() != held), None)
            )
            """Python state that the function changed, if any."""
            if self.change:
                self.reach = Reach(roots)
            records = tree.records_in((args, kwargs))
            self.reached_records = [each if self.reach.has(each) else None for each in records]
            """Each dataclass in the arguments if the function can reach it another way, or None."""
            self._collect_escapes(recording)
            self._refuse_what_cannot_be_replayed(may_set_up)
        except Exception:
            give_values(recording)
            raise
        self._finish(recording)

    def _output(self, tensor: Tensor, *, is_linked: bool = True) -> int:
        self._outputs.append(node_of(tensor))
        self.ends.append(history_of(tensor) if is_linked and not self.calls_backward else None)
        return len(self._outputs) - 1

    def _collect(self, recording: Recording, returned: Any) -> None:
        self.calls_backward = recording.calls_backward
        leaves, self.result_structure = tree.flatten(returned)
        handles = [recording.resolve(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
        for handle in handles + [capture.shadow for capture in recording.captures.values()]:
            if isinstance(handle._grad, Tensor):
                recording.resolve(handle._grad)
        captures = list(recording.captures.values())
        positions = {id(capture.shadow): at for at, capture in enumerate(captures)}
        handed: dict[int, Value | Held] = {key: Held(at) for key, at in positions.items()}

        def described(value: Any, *, with_grad: bool = False) -> Any:
            if not isinstance(value, Tensor):
                return value
            inner = recording.resolve(value)
            if id(inner) not in handed:
                grad = described(inner._grad) if with_grad else None
                is_leaf = isinstance(history_of(inner), Leaf)
                handed[id(inner)] = Value(self._output(inner), is_leaf, grad)
            return handed[id(inner)]

        self.results = [described(leaf, with_grad=True) for leaf in leaves]
        self.inputs = [Input(capture.outer, capture.input) for capture in captures]
        self.leaves = [capture.shadow for capture in captures]
        """For each input, the handle on which the tape of this recording begins."""
        for known, capture in zip(self.inputs, captures, strict=True):
            shadow = capture.shadow
            known.grad = described(shadow._grad)
            if capture.is_written:
                known.loses_history = not isinstance(history_of(shadow), Leaf)
                known.written = self._output(shadow, is_linked=known.loses_history)
            if not known.loses_history and (history_of(shadow) is None) != (
                history_of(capture.outer) is None
            ):
                known.requires_grad = history_of(shadow) is not None
            if capture.input in recording.peeked:
                known.peeked = node_of(capture.outer)
        for at, known in enumerate(self.inputs):
            self.leaves[at]._grad = None
            if id(known.tensor) in recording.read_grads:
                grad = recording.read_grads[id(known.tensor)]
                known.had_grad = grad is not None
                if id(grad) in recording.captures:
                    self.inputs[positions[id(recording.captures[id(grad)].shadow)]].grad_of = at

    def _collect_escapes(self, recording: Recording) -> None:
        """Tensors that the function made and stored somewhere get their values from this call."""
        if not self.change and any(is_pending(handle()) for handle in recording.created):
            gc.collect()
        self.escapes: list[tuple[Tensor, int]] = []
        for handle in recording.created:
            tensor = handle()
            if tensor is not None and tensor._scope is not LITERAL:
                tensor._scope = None
                if is_pending(tensor) or isinstance(history_of(tensor), Leaf):
                    self.escapes.append((tensor, self._output(tensor)))
        if self.escapes and not self.change:
            self.change = "something that keeps a tensor made inside it"

    def _refuse_what_cannot_be_replayed(self, may_set_up: bool) -> None:
        if self.change and not may_set_up:
            raise CompileError(
                f"{self.name}: it changes {self.change} on every call, and a compiled function "
                "replays only what it does to tensors. Move that outside the function, keep the "
                "state in a tensor and update it with .set(), or draw with pb.random"
            )
        for result in self.results:
            is_ours = isinstance(result, Value | Held) or is_plain(result)
            if not (is_ours or self.reach.has(result)):
                kind = "NumPy array" if isinstance(result, np.ndarray) else type(result).__name__
                raise CompileError(
                    f"{self.name}: it returns a new {kind}, which a later call could not make. "
                    "Return tensors and numbers, in lists, tuples, dicts and dataclasses"
                )

    def _finish(self, recording: Recording) -> None:
        used = leaves_behind(self._outputs, ops_behind(self._outputs))
        kept = {node_of(tensor) for handle in recording.created if (tensor := handle()) is not None}
        self.arrays: list[tuple[Node, NDArray[Any]]] = [
            (node, recording.arrays[node])
            for node in used
            if id(recording.arrays.get(node)) in self.reach.arrays and node not in kept
        ]
        """Captured NumPy arrays that are operands. They are the graph's last inputs."""
        for node, _ in self.arrays:
            node.data = None
        inputs = [known.node for known in self.inputs]
        self.graph = Graph([*inputs, *(node for node, _ in self.arrays)], self._outputs)
        self.is_symbolic = any(array_of(known.tensor) is None for known in self.inputs)
        held = zip(self.arguments, tree.in_container(self.structure), strict=True)
        loose = {id(leaf) for leaf, is_held in held if is_held}
        if any(self.ends) and any(map(_was_frozen_or_thawed, recording.captures.values())):
            loose = set()  # Resizing replays the graph, which does not say when that happened.
        fixed = recording.pinned | recording.peeked
        self.resizable = [
            at
            for at, known in enumerate(self.inputs)
            if id(known.tensor) in loose and known.node not in fixed
        ]
        """The inputs whose sizes may change without a new recording."""

    def forget_handles(self) -> None:
        """Lets go of this call's tensors, so that a kept recording holds no batch of data."""
        self.arguments = []
        for known in self.inputs:
            del known.tensor
        for shadow in self.leaves:
            shadow._scope = None


def _was_frozen_or_thawed(capture: Capture) -> bool:
    link = history_of(capture.shadow)
    return link is not capture.first_link and isinstance(link, Leaf | None)
