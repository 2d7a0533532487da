"""Undo logs: a carry that is written by index saves only the elements that are overwritten.

The backward loop starts from the last value of that carry, and puts them back step by step. Where
an inner loop wrote the carry, the gradient of that loop has done so already, and hands it over.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pullback.core.calls import bind
from pullback.core.dispatch import apply
from pullback.core.modes import modes
from pullback.core.node import Node, Op
from pullback.core.recording import Recording
from pullback.core.tensor import Tensor
from pullback.ops.shapes.movement import COPY, TRANSPOSE, inverse, transposed
from pullback.ops.shapes.writes import IndexedWrite

_restored: dict[Recording | None, list[Tensor]] = {}


@contextmanager
def collecting_restored() -> Iterator[list[Tensor]]:
    """What `note_restored` is told in the current recording, as one list."""
    recording = modes.recording
    try:
        yield _restored.setdefault(recording, [])
    finally:
        del _restored[recording]


def note_restored(result: Tensor, restored: Tensor) -> None:
    """Says that a gradient has turned a loop's `result` back into its operand."""
    _restored.get(modes.recording, []).extend([result, restored])


class Change(NamedTuple):
    """One step of a carry to the version `after`. `sources` are what undoing it takes."""

    after: Node
    sources: Sequence[Node] = ()

    @property
    def op(self) -> Op:
        assert self.after.op is not None
        return self.after.op

    @property
    def is_write(self) -> bool:
        return isinstance(self.op.call.primitive, IndexedWrite)

    @property
    def is_loop(self) -> bool:
        return self.op.call.primitive.holds_function

    @property
    def before(self) -> Node:
        return self.op.operands[self.after.index]

    def overwritten(self) -> Node:
        """For a write, a new node that reads the elements which it is about to change."""
        op = self.op
        write, (target, _, *indices) = op.call.primitive, op.operands
        assert isinstance(write, IndexedWrite)
        specs = [node.spec for node in (target, *indices)]
        call = bind(write.reader, specs, write.place(op.call.params))
        read = Op(call, (target, *indices), site=op.site)
        read.order = op.order - 0.5  # Just before the write, which can then be made in place.
        return read.results()[0]

    def undone(self, value_of: Callable[[Node], Tensor]) -> Tensor:
        primitive, params = self.op.call.primitive, self.op.call.params
        if self.is_loop:
            return value_of(self.sources[0])
        if isinstance(primitive, IndexedWrite):
            operands = map(value_of, (self.after, *self.sources))
            return apply(primitive, *operands, **primitive.place(params), mode="set")
        table = value_of(self.after)
        return transposed(table, inverse(params["order"])) if primitive is TRANSPOSE else table


def changes_between(first: Node, last: Node, restored: Mapping[Node, Node]) -> list[Change]:
    """How `last` comes from `first`, or nothing unless all of that can be undone.

    The log of a write is not among its sources yet.
    """
    changes = []
    while op := last.op:
        if last in restored:
            changes.append(Change(last, [restored[last]]))
        elif isinstance(op.call.primitive, IndexedWrite) or op.call.primitive in (TRANSPOSE, COPY):
            changes.append(Change(last, op.operands[2:]))
        else:
            return []
        last = changes[-1].before
    return changes if last is first and any(x.is_write or x.is_loop for x in changes) else []
