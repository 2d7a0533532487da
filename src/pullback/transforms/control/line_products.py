"""Products of rows and columns that a loop picks from fixed matrices, as parts of one product.

`x[:, i] @ y[:, i:]` is `(x.T @ y)[i, i:]`. The whole product is the same at every step, so it moves
out of the loop, where register tiles compute it many times faster than the steps would.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.autodiff.trace import Trace
from pullback.core.control import Body, Loop
from pullback.core.dispatch import apply
from pullback.core.graph import as_recorded, run_op
from pullback.core.modes import switched
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor, constant
from pullback.ops.indexing.gather import GATHER
from pullback.ops.indexing.windows import PADDED, WINDOW, Place, by_axis, place_of
from pullback.ops.products.matmul import MATMUL, product
from pullback.ops.shapes.movement import RESHAPE, TRANSPOSE, swap_last_axes
from pullback.ops.shapes.slicing import SLICE
from pullback.transforms.control.invariants import Invariants

_FEWEST_TERMS = 1 << 16

_MOST_WASTE = 2
"""The whole product may have this many times the elements that the steps could ask for."""

_MOST_GROWTH = 4
"""And this many times those of its factors."""


class _Lines(NamedTuple):
    """A factor: some lines of a fixed `matrix`, which lie along its axis `depth`."""

    matrix: Node
    depth: int
    place: Place
    scalars: Sequence[Node]

    @property
    def choices(self) -> int:
        """How many lines the steps choose from."""
        across = 1 - self.depth
        is_fixed = self.place.moves[across] == "none"
        return self.place.bounds[across][1] if is_fixed else self.matrix.spec.shape[across]

    def all_rows(self, matrix: Tensor) -> Tensor:
        bounds = list(self.place.bounds)
        if self.scalars:
            bounds[1 - self.depth] = (0, self.choices, 1)
        lines = apply(SLICE, matrix, bounds=tuple(bounds))
        return lines if self.depth else swap_last_axes(lines)

    def in_product(self) -> tuple[tuple[int, int, int], str]:
        """The bounds and the move that take these lines from among all."""
        across = 1 - self.depth
        bounds = self.place.bounds[across] if self.scalars else (0, self.choices, 1)
        return bounds, self.place.moves[across]


def _lines(node: Node, depth: int, invariants: Invariants) -> _Lines | None:
    """What a factor is made of, if it is summed along its axis `depth`."""
    shape = node.spec.shape
    if invariants.includes(node):
        return _Lines(node, depth, Place(tuple((0, x, 1) for x in shape), ("none",) * 2), ())
    is_line = shape[1 - depth] == 1
    while (op := node.op) and op.passes_gradients and op.operands:
        primitive = op.call.primitive
        if primitive in (WINDOW, GATHER):
            matrix, *scalars = op.operands
            if matrix.spec.ndim != 2 or scalars[0].spec.ndim or not invariants.includes(matrix):
                return None
            place = place_of(op.call)
            sizes = [size for _, size, _ in place.bounds]
            depth = sizes.index(max(sizes)) if is_line else depth
            is_whole = place.moves[depth] == "none" and min(sizes) == min(shape)
            return _Lines(matrix, depth, place, scalars) if is_whole else None
        if primitive is TRANSPOSE and op.call.params["order"] == (1, 0):
            depth = 1 - depth
        elif not ((primitive is RESHAPE and is_line) or _pads_again(op)):
            return None
        node = op.operands[0]
    return None


def _pads_again(op: Op) -> bool:
    """Whether an op puts padding just where the window that it reads has it."""
    source = op.operands[0].op
    if op.call.primitive is not PADDED or not source or source.call.primitive is not WINDOW:
        return False
    spans = by_axis(source.call.params["moves"], source.operands[1:])
    return any(x == op.call.params["axis"] and z[1:] == op.operands[1:] for x, _, z in spans)


def _factors(op: Op, steps: int, invariants: Invariants) -> tuple[_Lines, _Lines] | None:
    if op.call.primitive is not MATMUL or op.call.results[0].ndim != 2:
        return None
    left, right = _lines(op.operands[0], 1, invariants), _lines(op.operands[1], 0, invariants)
    if not (left and right and (left.scalars or right.scalars)):
        return None
    size, depth = left.choices * right.choices, op.call.operands[1].shape[0]
    most = min(
        _MOST_WASTE * steps * op.call.results[0].size,
        _MOST_GROWTH * depth * (left.choices + right.choices),
    )
    return (left, right) if size <= most and size * depth >= _FEWEST_TERMS and depth > 1 else None


def with_whole_products(loop: Loop) -> Loop:
    body = loop.body
    if not isinstance(loop.length, int) or all(x.call.primitive is not MATMUL for x in body.ops):
        return loop
    invariants = Invariants(body, loop.parts(body.inputs)[2])
    found = {op: pair for op in body.ops if (pair := _factors(op, loop.length, invariants))}
    if not found:
        return loop

    def step(*inputs: Tensor) -> list[Tensor]:
        known: dict[tuple[Node | Op, int], Tensor] = {
            (node, 0): x for node, x in zip(body.inputs, inputs, strict=True)
        }

        def value_of(node: Node) -> Tensor:
            return constant(node) if node.data is not None else known[node.op or node, node.index]

        def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
            if op not in found:
                results = run_op(op, operands)
            else:
                with as_recorded(op):
                    left, right = (x.all_rows(value_of(x.matrix)) for x in found[op])
                    place = Place(*zip(*(x.in_product() for x in found[op]), strict=True))
                    scalars = [value_of(node) for x in found[op] for node in x.scalars]
                    results = [place.read(product(left, swap_last_axes(right)), scalars)]
            known.update(((op, at), x) for at, x in enumerate(results))
            return results

        return body.walk(inputs, on_op, constant)

    traced = switched(grad_enabled=True, in_reverse=False)(step)
    trace = Trace("loop", traced, [node.spec for node in body.inputs])
    return loop._replace(body=Body(trace.inputs, trace.outputs))
