"""Multiplying the rows of all steps by a weight at once, before the loop.

In `x @ w + h @ u`, or in `concat([x, h]) @ w`, the part with `x` does not wait for the carry. One
tall product does it at twice the speed of many thin ones, and its gradient likewise.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, compress
from typing import NamedTuple

from pullback.autodiff.batching import Mapped, Role, map_first_axis
from pullback.core.control import Loop
from pullback.core.graph import as_recorded, run_op
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor, constant
from pullback.ir.dtypes import HALF
from pullback.ir.symbols import estimate
from pullback.ops.elementwise.arithmetic import add
from pullback.ops.products.matmul import MATMUL, product
from pullback.ops.shapes.movement import RESHAPE, reshaped
from pullback.ops.shapes.slicing import CONCAT, narrow
from pullback.transforms.control.graphs import computed
from pullback.transforms.control.invariants import Invariants, is_harmless

_FEWEST_WEIGHTS = 1 << 12
_THINNEST = 64
"""A product with more rows than this runs at full speed in the loop."""
_MOST_GROWTH = 8
"""The products of all steps may take this many times the memory of what they are made from."""


class _Projection(NamedTuple):
    """A product of an invariant weight and of `pieces` joined along the depth, on `side` 0 or 1."""

    op: Op
    side: int
    pieces: Sequence[Node]
    is_early: list[bool]

    def partial_sum(self, flags: Sequence[bool], known: dict[Node, Tensor]) -> Tensor:
        """The part of the product that comes from the flagged pieces."""
        whole = self.op.operands[self.side].spec
        weight, *pieces = computed(
            [self.op.operands[1 - self.side], *compress(self.pieces, flags)], known
        )
        depths = [piece.spec.size // whole.shape[self.side] for piece in self.pieces]
        spans = compress(zip(accumulate(depths), depths, strict=True), flags)
        terms = []
        with as_recorded(self.op):
            for piece, (stop, depth) in zip(pieces, spans, strict=True):
                part = weight if len(flags) == 1 else narrow(weight, self.side, stop - depth, depth)
                if self.side:
                    terms.append(product(part, reshaped(piece, (depth, whole.shape[1]))))
                else:
                    terms.append(product(reshaped(piece, (whole.shape[0], depth)), part))
            return reduce(add, terms)


class Projections:
    """The products in a loop of known length that are better made ahead."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        _, rows, fixed = loop.parts(loop.body.inputs)
        self._invariants, self._rows = Invariants(loop.body, fixed), set(rows)
        self._on_rows: set[Op] = set()
        self.found: dict[Op, _Projection] = {}
        for op in loop.body.ops:
            late = [x for x in op.operands if not self._is_early(x)]
            is_early = len(late) < len(op.operands) and all(map(self._invariants.includes, late))
            if op.call.primitive is MATMUL:
                if projection := self._projection(op, 0) or self._projection(op, 1):
                    self.found[op] = projection
            elif is_early and is_harmless(op):
                self._on_rows.add(op)

    def _is_early(self, node: Node) -> bool:
        """Whether a value differs from step to step, but does not depend on the carry."""
        return node in self._rows or node.op in self._on_rows

    def _projection(self, op: Op, side: int) -> _Projection | None:
        thin, weight, result = op.operands[side], op.operands[1 - side], op.call.results[0]
        if result.ndim != 2 or not 0 < estimate(thin.spec.shape[side]) <= _THINNEST:
            return None
        if estimate(weight.spec.size) < _FEWEST_WEIGHTS or not self._invariants.includes(weight):
            return None
        pieces = [thin] if self._is_early(thin) or result.dtype in HALF else _pieces(thin, 1 - side)
        is_early = list(map(self._is_early, pieces))
        early_size = sum(piece.spec.size for piece in compress(pieces, is_early))
        fits = result.size <= _MOST_GROWTH * early_size
        return _Projection(op, side, pieces, is_early) if fits else None

    def ahead(self, sequences: Sequence[Tensor], fixed: Sequence[Tensor]) -> list[Tensor]:
        """The early part of each product, for all steps."""
        inputs = self._loop.body.inputs[self._loop.carried :]

        def of_one(*rows: Tensor) -> list[Tensor]:
            known = dict(zip(inputs, [*rows, *fixed], strict=True))
            return [each.partial_sum(each.is_early, known) for each in self.found.values()]

        batches = [Mapped(sequence, Role.BATCHED) for sequence in sequences]
        return map_first_axis("scan", of_one, len(sequences[0]), batches)

    def step(self, inputs: Sequence[Tensor], early: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of the body, given one row of each result of `ahead`."""
        body = self._loop.body
        known, parts = (
            dict(zip(body.inputs, inputs, strict=True)),
            dict(zip(self.found, early, strict=True)),
        )
        results: dict[Op, list[Tensor]] = {}

        def value_of(node: Node) -> Tensor:
            if node not in known:
                known[node] = constant(node) if node.op is None else results[node.op][node.index]
            return known[node]

        for op in body.ops:
            operands = list(map(value_of, op.operands))
            if op not in self.found:
                results[op] = run_op(op, operands)
                continue
            late = [not flag for flag in self.found[op].is_early]
            results[op] = [
                parts[op] + self.found[op].partial_sum(late, known) if any(late) else parts[op]
            ]
        return list(map(value_of, body.outputs))


def _pieces(matrix: Node, axis: int) -> Sequence[Node]:
    """What a matrix was joined from along an axis. It may be a vector that was reshaped."""
    op = matrix.op
    if (
        op
        and op.call.primitive is RESHAPE
        and op.operands[0].spec.shape == (matrix.spec.shape[axis],)
    ):
        op, axis = op.operands[0].op, 0
    is_joined = op and op.call.primitive is CONCAT and op.call.params["axis"] == axis
    return op.operands if op and is_joined else [matrix]
