"""Where the result of a concatenation and its pieces lie, so that fewer of them are copied.

A model that cuts one projection into queries, keys and values has their gradients joined, then
transposed, then flattened. If the join is laid out in the transposed order, and the kernel that
makes each piece writes it there, none of that moves any data.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.ir.views import View
from pullback.ops.shapes.movement import RESHAPE, TRANSPOSE, inverse
from pullback.ops.shapes.slicing import CONCAT


class Placement:
    """The views that some results of a graph are given in place of buffers of their own."""

    def __init__(self, graph: Graph, program: Any) -> None:
        self.views: dict[tuple[Op, int], View] = {}
        """By op and by the number of its result."""
        self.copies: dict[Op, list[tuple[Node, View]]] = {}
        """For each join that is placed, the pieces that must still be copied, and where to."""
        readers: dict[Op | None, list[Op]] = defaultdict(list)
        for op in graph.ops:
            for operand in op.operands:
                readers[operand.op].append(op)
        for op in graph.ops:
            if op.call.primitive is CONCAT:
                whole = self.views[op, 0] = _laid_for(op, readers[op], program)
                self.copies[op] = [pair for pair in _slots(op, whole) if not self._place(*pair)]

    def _place(self, piece: Node, slot: View | None) -> bool:
        """Has the kernel behind `piece` write it to `slot`, if it can."""
        op = piece.op
        if op is None or slot is None or (op, piece.index) in self.views:
            return False
        if op.call.primitive is TRANSPOSE:
            return self._place(op.operands[0], slot.transpose(inverse(op.call.params["order"])))
        if op.call.primitive is RESHAPE:
            return self._place(op.operands[0], slot.reshape(op.call.operands[0].shape))
        if op.call.primitive.takes_spaced_rows and slot.strides[-1] == 1:
            self.views[op, piece.index] = slot
            return True
        return False


def _laid_for(join: Op, readers: list[Op], program: Any) -> View:
    """A buffer in the order of a lone transpose that reads it, if that keeps its rows whole."""
    spec = join.call.results[0]
    order = tuple(range(spec.ndim))
    if len(readers) == 1 and readers[0].call.primitive is TRANSPOSE:
        wanted = readers[0].call.params["order"]
        order = wanted if wanted[-1] == order[-1] else order
    buffer: View = program.scratch(tuple(spec.shape[axis] for axis in order), spec.dtype)
    return buffer.transpose(inverse(order))


def _slots(join: Op, whole: View) -> Iterator[tuple[Node, View]]:
    axis, first = join.call.params["axis"], 0
    for piece in join.operands:
        if piece.spec.size:
            yield piece, whole.narrow(axis, first, piece.spec.shape[axis])
        first += piece.spec.shape[axis]
