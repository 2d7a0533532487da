"""Undo logs: a carry that is written by index saves only the elements that are overwritten.

The backward loop starts from the last value of that carry, and puts them back step by step.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.core.calls import bind
from pullback.core.dispatch import apply
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor
from pullback.ops.shapes.movement import TRANSPOSE, inverse, transposed
from pullback.ops.shapes.writes import IndexedWrite
from pullback.transforms.control.graphs import computed


class Writes(NamedTuple):
    """The values that a carry takes in one step, from the first to the last."""

    versions: list[Node]

    @classmethod
    def between(cls, first: Node, last: Node) -> "Writes | None":
        """None unless `last` comes from `first` by writes and transposes alone."""
        versions = [last]
        while (op := versions[-1].op) and _is_undoable(op):
            versions.append(op.operands[0])
        return cls(versions[::-1]) if versions[-1] is first else None

    @property
    def updates(self) -> list[Op]:
        ops = [node.op for node in self.versions if node.op is not None]
        return [op for op in ops if op.call.primitive is not TRANSPOSE]

    def indices(self) -> list[Node]:
        return [index for op in self.updates for index in op.operands[2:]]

    def overwritten(self) -> list[Node]:
        """For each update, new nodes that read the elements which it is about to change."""
        return [_overwritten(op) for op in self.updates]

    def undone(self, last: Tensor, log: Sequence[Node], known: dict[Node, Tensor]) -> Tensor:
        """The first version, given the last. All versions are added to `known`."""
        logged = dict(zip(self.updates, log, strict=True))
        for version in self.versions[::-1]:
            known[version], op = last, version.op
            if op is None:
                break
            if op.call.primitive is TRANSPOSE:
                last = transposed(last, inverse(op.call.params["order"]))
            else:
                old, *indices = computed([logged[op], *op.operands[2:]], known)
                place = IndexedWrite.place(op.call.params)
                last = apply(op.call.primitive, last, old, *indices, **place, mode="set")
        return last


def _is_undoable(op: Op) -> bool:
    return isinstance(op.call.primitive, IndexedWrite) or op.call.primitive is TRANSPOSE


def _overwritten(update: Op) -> Node:
    target, _, *indices = update.operands
    write, specs = update.call.primitive, [node.spec for node in (target, *indices)]
    assert isinstance(write, IndexedWrite)
    call = bind(write.reader, specs, write.place(update.call.params))
    read = Op(call, (target, *indices), site=update.site)
    read.order = update.order - 0.5  # Just before the update, which can then be made in place.
    return read.results()[0]
