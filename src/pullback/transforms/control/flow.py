"""Where gradients flow in a loop, and how the backward loop lays them out."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

from pullback.autodiff.reverse import scattered
from pullback.autodiff.trace import reached, reaching
from pullback.core.control import Loop
from pullback.core.spec import Spec, StackSpec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import HALF, float32
from pullback.ops.shapes.stacks import zeros
from pullback.ops.values.conversion import cast


class Flow:
    """`needs` flags the body's inputs on a path from a wanted operand to a result with a cotangent,
    and `is_seeded` its outputs on one.

    The backward loop carries the carry's cotangents and then the fixed operands' totals. It reads
    the cotangents of the stacked results, and stacks the gradients of the sequences.
    """

    def __init__(self, loop: Loop, needs: Sequence[bool], has_cotangent: Sequence[bool]) -> None:
        body, count = loop.body, loop.carried
        moves = loop.settled(needs, partial(reached, body))
        moved = reached(body, moves)
        of_rows = [a and b for a, b in zip(has_cotangent, moved, strict=True)][count:]
        of_carry = loop.settled(
            has_cotangent[:count], lambda flags: reaching(body, flags + of_rows)
        )
        matters = reaching(body, of_carry + of_rows)
        self.needs = [a and b for a, b in zip(moves, of_carry + matters[count:], strict=True)]
        self.is_seeded = self.needs[:count] + of_rows
        self._loop, (self.is_carried, self.is_sliced, self.is_summed) = loop, loop.parts(self.needs)
        self.carried, self.sliced = sum(self.is_carried), sum(self.is_sliced)
        # A total in half precision would stop growing, so it is kept in float32, outside the rules.
        self.has_total = [
            need and at >= count + loop.sliced and not _is_half(node.spec)
            for at, (node, need) in enumerate(zip(body.inputs, self.needs, strict=True))
        ]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Flow) and (self.needs, self.is_seeded) == (
            other.needs,
            other.is_seeded,
        )

    def __hash__(self) -> int:
        return hash((*self.needs, *self.is_seeded))

    def start(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor]:
        """The first carry of the backward loop."""
        loop, specs = self._loop, step.specs
        start = [
            zeros(spec) if g is None else g
            for spec, g in compress(zip(specs, gs, strict=False), self.is_carried)
        ]
        for at in compress(loop.parts(range(len(specs)))[2], self.is_summed):
            if not self.has_total[at]:
                start.append(zeros(specs[at].like(dtype=float32)))
            else:
                total = step.take_total(at)
                start.append(zeros(specs[at]) if total is None else total)
        return start

    def seeds(self, gs: Sequence[Tensor | None]) -> list[Tensor]:
        """The cotangents of the stacked results."""
        count = self._loop.carried
        return [g for g in compress(gs[count:], self.is_seeded[count:]) if g is not None]

    def given_totals(self, running: Sequence[Tensor]) -> list[Tensor]:
        """The totals in the backward loop's carry that the body's rules add to."""
        return list(compress(running[self.carried :], self._adds_itself()))

    def advanced(self, running: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
        """The backward loop's next carry and its rows, from the gradients of the body's inputs."""
        first = self.carried + self.sliced
        found = zip(running[self.carried :], gradients[first:], self._adds_itself(), strict=True)
        totals = [g if is_added else total + cast(g, float32) for total, g, is_added in found]
        return [*gradients[: self.carried], *totals, *gradients[self.carried : first]]

    def in_order(self, results: Sequence[Tensor], count: int) -> list[Tensor | None]:
        """The gradient of each of `count` operands, from the results of the backward loop."""
        rows = self.carried + sum(self.is_summed)
        ordered = [*results[: self.carried], *results[rows:], *results[self.carried : rows]]
        return scattered(self.needs, ordered) + [None] * (count - len(self.needs))

    def _adds_itself(self) -> list[bool]:
        return list(compress(self._loop.parts(self.has_total)[2], self.is_summed))


def _is_half(spec: Spec) -> bool:
    return spec.dtype in HALF and not isinstance(spec, StackSpec)
