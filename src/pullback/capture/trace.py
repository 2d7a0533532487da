"""One recording of a function: its graph, the tensors that it touched, and what it returned."""

import gc
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.capture.facts import is_plain
from pullback.capture.observer import Observer
from pullback.capture.reach import Reach
from pullback.capture.recovery import ArgumentWatch, is_pending
from pullback.core import tree
from pullback.core.dtypes import get_default_dtype
from pullback.core.errors import CompileError
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of
from pullback.core.modes import modes
from pullback.core.node import Node, leaves_behind, ops_behind
from pullback.core.recording import Recording
from pullback.core.tape import History, Leaf
from pullback.core.tensor import LITERAL, UNREAD, Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ir.symbols import Symbol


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
    """Runs `function` under `recording`. Nothing is computed, and no tensor changes."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, recording: Recording
    ) -> None:
        self.function, self.name = function, recording.name
        self.modes = modes.grad_enabled, modes.autocast, get_default_dtype()
        self.arguments, self.structure = tree.flatten((args, kwargs))
        self.reach = Reach()
        self.given = args, kwargs
        self._visit_argument(self.given)
        self.reach.visit(function, self.name)

        self._outputs: list[Node] = []
        self.ends: list[History | None] = []
        observer = Observer(self.reach)
        with recording, ArgumentWatch(self.name, args, kwargs):
            for leaf in self.arguments:
                if isinstance(leaf, Tensor):
                    recording.resolve(leaf)
            results = observer.call(lambda: tree.flatten(function(*args, **kwargs)))
            self._collect(recording, *results)
            del results  # Or they would count as tensors that it stored.
        self.catches = observer.catches
        """Whether the function might catch an error that only its plan will raise."""
        self.change = self.reach.settle()
        """Python state that the function changed, if any. Then this holds for one call only."""
        self.refusal = recording.refusal
        """An error of ours that the function caught. Then the graph is not what it does."""
        self._refuse_what_cannot_be_replayed()
        self._collect_escapes(recording, observer.is_debugged)
        if self.refusal and self.change:  # Too late to run it plainly instead.
            raise self.refusal
        self._finish(recording)

    def _visit_argument(self, value: Any) -> None:
        """Guards take an argument apart. The objects that it holds are watched like any others."""
        leaves, structure = tree.flatten(value, keeps=lambda record: True)
        for part in (*leaves, *tree.static_parts(structure)):
            if tree.is_record(part):
                self.reach.visit(type(part), "")
                for name, field in tree.fields_of(part).items():
                    visit = partial(self._visit_field, part, name, field)
                    self.reach.attributes.when_read(part, name, visit)
            else:
                watched = type(part) if isinstance(part, Tensor) else part
                self.reach.visit(watched, f"a {type(part).__name__} argument")

    def _visit_field(self, record: Any, name: str, field: Any) -> None:
        if not self.ignores(record, name):
            self._visit_argument(field)

    def ignores(self, record: Any, name: str) -> bool:
        """True of a mapping's unread attribute, such as the offsets in a tokenizer's batch."""
        return isinstance(record, Mapping) and not self.reach.attributes.may_read(record, name)

    def _output(self, tensor: Tensor, *, is_linked: bool = True) -> int:
        self._outputs.append(node_of(tensor))
        self.ends.append(history_of(tensor) if is_linked and not self.calls_backward else None)
        return len(self._outputs) - 1

    def _collect(self, recording: Recording, leaves: list[Any], structure: Any) -> None:
        self.calls_backward = recording.calls_backward
        self.result_structure: tree.Structure = structure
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

    def _collect_escapes(self, recording: Recording, is_debugged: bool) -> None:
        """Tensors that the function made and stored somewhere get their values from this call."""
        # Most that linger are in young cycles, and a full collection walks the whole heap.
        for generation in (1, 2):
            if not self.change and any(is_pending(handle()) for handle in recording.created):
                gc.collect(generation)
        self.escapes: list[tuple[Tensor, int]] = []
        for handle in recording.created:
            tensor = handle()
            if tensor is not None and tensor._scope is not LITERAL:
                tensor._scope = None
                if is_debugged and not self.change and id(tensor) not in self.reach.seen:
                    continue
                if is_pending(tensor) or isinstance(history_of(tensor), Leaf):
                    self.escapes.append((tensor, self._output(tensor)))
        if self.escapes and not self.change:
            self.change = "something that keeps a tensor made inside it"

    def _refuse_what_cannot_be_replayed(self) -> None:
        if self.reach.excess and self.reach.attributes.is_open():
            self.reach.cannot_guard("attributes whose names and owners are both computed")
        elif self.reach.excess:
            raise CompileError(
                f"{self.name}: it can reach more than {self.reach.excess}, and every call would "
                "have to check them. Keep data sets out of its reach, and pass each batch as an "
                "argument"
            )
        for result in self.results:
            is_ours = isinstance(result, Value | Held | Symbol) or is_plain(result)
            if not (is_ours or id(result) in self.reach.seen or self.change or self.reach.excess):
                kind = "NumPy array" if isinstance(result, np.ndarray) else type(result).__name__
                raise CompileError(
                    f"{self.name}: it returns a new {kind}, which a later call could not make. "
                    "Return tensors and numbers, in lists, tuples, dicts and dataclasses"
                )

    def _finish(self, recording: Recording) -> None:
        self.scope = recording.scope
        self.measured = range(len(self._outputs), len(self._outputs) + len(recording.measured))
        """The outputs that give the scope's last sizes."""
        self._outputs += recording.measured
        self.ends += [None] * len(recording.measured)
        if self.catches:  # An operation may be there only to fail: `try: cholesky(x)`.
            read = {node.op for op in recording.ops for node in op.operands}
            read.update(node.op for node in self._outputs)
            unread = [op.results()[0] for op in recording.ops if op not in read]
            self._outputs += unread
            self.ends += [None] * len(unread)
        used = leaves_behind(self._outputs, ops_behind(self._outputs))
        self.arrays: list[tuple[Node, NDArray[Any]]] = [
            (node, recording.arrays[node])
            for node in used
            if id(recording.arrays.get(node)) in self.reach.arrays and not self.change
        ]
        """Captured NumPy arrays that are operands. They are the graph's last inputs."""
        for node, _ in self.arrays:
            node.data = None
        inputs = [known.node for known in self.inputs]
        self.graph = Graph([*inputs, *(node for node, _ in self.arrays)], self._outputs)
        self.is_symbolic = any(array_of(known.tensor) is None for known in self.inputs)
        held = zip(self.arguments, tree.in_container(self.structure), strict=True)
        indices = {id(x) for x, is_held in held if is_held and x.dtype not in INEXACT}
        self.shared = {at for at, known in enumerate(self.inputs) if id(known.tensor) in indices}
        """The inputs that the function cannot tell apart by identity: arrays of sparse patterns."""

    def forget_handles(self) -> None:
        """Lets go of this call's tensors, so that a kept recording holds no batch of data."""
        self.arguments, self.given = [], ((), {})
        for known in self.inputs:
            del known.tensor
        for shadow in self.leaves:
            shadow._scope = None
