"""Finding the work in a loop that is the same at every step."""

from collections.abc import Iterable

from pullback.core.control import Body, has_effects
from pullback.core.node import Node, Op
from pullback.core.spec import StackSpec
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.indexing.windows import WINDOW, WRITE_WINDOW
from pullback.ops.reductions.basic import Reduction
from pullback.ops.shapes.movement import Movement
from pullback.ops.shapes.slicing import SLICE, SPLIT
from pullback.ops.values.conversion import TRANSFER
from pullback.ops.values.creation import IOTA
from pullback.transforms.control.graphs import padded_ops

_MOST_FOLDED = 64
"""A constant with no more elements than this is left to the compiler, which folds it."""


class Invariants:
    """The ops of a body that depend on nothing but its `fixed` inputs."""

    def __init__(self, body: Body, fixed: Iterable[Node]) -> None:
        self._fixed, self._padded = set(fixed), padded_ops(body)
        self._ops: set[Op] = set()
        self._constant: set[Op] = set()
        self._fallible: set[Op] = set()
        for op in body.ops:
            if _can_move(op) and all(map(self.includes, op.operands)):
                self._ops.add(op)
                if all(x.data is not None or x.op in self._constant for x in op.operands):
                    self._constant.add(op)
                if not is_harmless(op) or any(map(self.may_fail, op.operands)):
                    self._fallible.add(op)

    def includes(self, node: Node) -> bool:
        """Whether a value is the same at every step."""
        return node in self._fixed or node.op in self._ops or node.data is not None

    def is_worth_moving(self, node: Node) -> bool:
        """Whether a step does better to read this value from memory than to compute it."""
        op = node.op
        if op is None or op not in self._ops:
            return node in self._fixed
        if op in self._padded:
            return False
        primitive, size = op.call.primitive, node.spec.size
        if primitive in (SLICE, SPLIT) and _MOST_FOLDED < size < op.operands[0].spec.size:
            return True  # Its gradient is then summed by itself, and put into the whole once.
        if (
            primitive.is_view
            or primitive is IOTA
            or (op in self._constant and size <= _MOST_FOLDED)
        ):
            return False
        is_wider = size > 2 * sum(_stored_size(operand) for operand in op.operands)
        return not (isinstance(primitive, Pointwise) and is_wider)

    def may_fail(self, node: Node) -> bool:
        """Whether computing a value for a loop that never runs could raise, or spoil a gradient."""
        return node.op in self._fallible


def _stored_size(node: Node) -> int:
    size = node.spec.size
    while node.op is not None and node.op.call.primitive.is_view:
        node = node.op.operands[0]
    return min(size, node.spec.size)


def _can_move(op: Op) -> bool:
    call = op.call
    makes_stack = any(isinstance(spec, StackSpec) for spec in call.results)
    return not (makes_stack or call.primitive is TRANSFER or has_effects(call))


def is_harmless(op: Op) -> bool:
    """Whether an op cannot raise, and passes on a zero cotangent as zeros."""
    primitive = op.call.primitive
    has_no_operands = primitive is IOTA or primitive.is_constant
    is_plain = has_no_operands or isinstance(primitive, Pointwise | Movement | Reduction)
    return is_plain and primitive not in (GATHER, SCATTER, WINDOW, WRITE_WINDOW)
