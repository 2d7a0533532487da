"""The integers of a loop's body that grow by a constant at each step."""

from typing import NamedTuple

from pullback.core.node import Node, Op
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import ADD, MAXIMUM, MULTIPLY, NEGATIVE, SUBTRACT


class Progression(NamedTuple):
    """`first` at the first step, plus `base` if there is one, and `step` more at each.

    A base is the same at every step, and is known to be at least `floor`.
    """

    first: int
    step: int
    base: Op | None = None
    floor: int = 0

    @property
    def least_first(self) -> int:
        return self.first + self.floor


def constant_of(node: Node) -> int | None:
    is_known = node.data is not None and node.spec is node.spec.like((), int64)
    return int(node.spec.device.backend.to_host(node.data)) if is_known else None


class Progressions:
    """It is told the counters, and then each op in turn."""

    def __init__(self) -> None:
        self._found: dict[Node | Op, Progression] = {}

    def of(self, node: Node) -> Progression | None:
        number = constant_of(node)
        return self._found.get(node.op or node) if number is None else Progression(number, 0)

    def note_counter(self, node: Node, start: Node, step: int) -> None:
        if (first := constant_of(start)) is not None:
            self._found[node] = Progression(first, step)

    def note_invariant(self, op: Op) -> None:
        """`maximum(x, 0)` is how a body says that its range does not start below 0."""
        is_clamp = op.call.primitive is MAXIMUM and not op.call.results[0].ndim
        if is_clamp and (floor := constant_of(op.operands[1])) is not None:
            self._found[op] = Progression(0, 0, op, floor)

    def note(self, op: Op) -> None:
        primitive, x, y = op.call.primitive, self.of(op.operands[0]), self.of(op.operands[-1])
        if x is None or y is None:
            return
        if primitive is ADD and not (x.base and y.base):
            based = x if x.base else y
            self._found[op] = based._replace(first=x.first + y.first, step=x.step + y.step)
        elif primitive is SUBTRACT and not y.base:
            self._found[op] = x._replace(first=x.first - y.first, step=x.step - y.step)
        elif primitive is NEGATIVE and not x.base:
            self._found[op] = Progression(-x.first, -x.step)
        elif primitive is MULTIPLY and not (x.base or y.base or (x.step and y.step)):
            self._found[op] = Progression(x.first * y.first, x.step * y.first + y.step * x.first)
