"""Writing a small derivative element by element, so that `v[0]` and its neighbours come apart."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.simplify import tidied
from pullback.core.calls import bind
from pullback.core.graph import Graph, as_recorded, run_op
from pullback.core.handles import array_of, node_of, spec_of
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor, wrap
from pullback.ops.elementwise.arithmetic import ADD, CHAIN, CHAIN_DIVIDE, DIVIDE, MULTIPLY, SUBTRACT
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.products.matmul import MATMUL
from pullback.ops.reductions.basic import SUM
from pullback.ops.shapes.movement import BROADCAST, RESHAPE, TRANSPOSE, filled
from pullback.ops.shapes.slicing import CONCAT, SLICE, SPLIT, WRITE_SLICE, stack
from pullback.ops.values.conversion import IDENTITY

MOST_ELEMENTS = 36
_MOST_OPERATIONS = 400
"""A longer derivative is not for reading, and runs faster on whole tensors."""
_LONGEST_DOT_PRODUCT = 6

_MOVEMENTS = (BROADCAST, RESHAPE, TRANSPOSE, CONCAT, SLICE, SPLIT, WRITE_SLICE)

Elements = NDArray[Any]
"""An array of objects, each of which is a scalar expression."""


def readable(node: Node, since: float, *, is_table: bool = False) -> Node:
    """A derivative as a stack of scalars, if it is small and is a table or is built in slices.

    Operations older than `since` belong to the expression that was derived, and stay whole.
    Terms with a constant factor of 0, which stand for the elements that play no part, are left out.
    """
    ops = [op for op in Graph([], [node]).ops if op.order >= since]
    is_sliced = any(op.call.primitive in (WRITE_SLICE, CONCAT) for op in ops)
    is_short = 0 < node.spec.size <= MOST_ELEMENTS and len(ops) <= _MOST_OPERATIONS
    if not (is_short and (is_table or is_sliced)):
        return node
    known: dict[tuple[Op, int], Elements] = {}

    def elements_of(node: Node) -> Elements:
        if node.op is not None and (node.op, node.index) in known:
            return known[node.op, node.index]
        whole = wrap(node)
        return _array([whole[at] if at else whole for at in np.ndindex(whole.shape)], whole.shape)

    for op in filter(_comes_apart, ops):
        with as_recorded(op):
            results = _on_elements(op, list(map(elements_of, op.operands)))
        known.update({(op, at): each for at, each in enumerate(results)})
    if (node.op, node.index) not in known and node.op is not None:
        return node
    scalars = tidied(list(map(node_of, elements_of(node).flat)), since)
    return node_of(_stacked(_array([wrap(alias(x)) for x in scalars], node.spec.shape)))


def alias(node: Node) -> Node:
    """An expression of its own, with the value of `node`."""
    return Op(bind(IDENTITY, [node.spec], {}), (node,)).results()[0]


def _comes_apart(op: Op) -> bool:
    primitive, specs = op.call.primitive, (*op.call.operands, *op.call.results)
    is_known = primitive in (*_MOVEMENTS, SUM) or isinstance(primitive, Pointwise)
    is_known |= primitive is MATMUL and specs[0].shape[-1] <= _LONGEST_DOT_PRODUCT
    return is_known and op.passes_gradients and all(0 < x.size <= 4 * MOST_ELEMENTS for x in specs)


def _array(scalars: Sequence[Tensor], shape: tuple[int, ...]) -> Elements:
    return np.fromiter(scalars, object, len(scalars)).reshape(shape)


def _stacked(elements: Elements) -> Tensor:
    if not elements.ndim:
        scalar: Tensor = elements.item()
        return scalar
    return stack([_stacked(elements[at, ...]) for at in range(len(elements))])


def _is_zero(x: Tensor) -> bool:
    return array_of(x) is not None and x.item() == 0


def _plus(x: Tensor, y: Tensor) -> Tensor:
    return y if _is_zero(x) else x if _is_zero(y) else x + y


def _dot(row: Elements, column: Elements) -> Tensor:
    pairs = zip(row, column, strict=True)
    terms = [x * y for x, y in pairs if not (_is_zero(x) or _is_zero(y))]
    return reduce(_plus, terms, filled(spec_of(row[0]), 0))


def _on_scalars(op: Op, *operands: Tensor) -> Sequence[Tensor]:
    primitive, x, y = op.call.primitive, operands[0], operands[-1]
    if primitive is SUBTRACT and _is_zero(x) and not _is_zero(y):
        return [-y]
    if primitive in (ADD, SUBTRACT) and _is_zero(y):
        return [x]
    if primitive in (MULTIPLY, CHAIN) and _is_zero(y):
        return [y]
    if primitive in (MULTIPLY, CHAIN, DIVIDE, CHAIN_DIVIDE) and _is_zero(x):
        return [x]
    return run_op(op, operands)


def _on_elements(op: Op, operands: list[Elements]) -> list[Elements]:
    primitive, params, shape = op.call.primitive, op.call.params, op.call.results[0].shape
    if isinstance(primitive, Pointwise):
        flats = (np.broadcast_to(x, shape).flat for x in operands)
        results = zip(*map(partial(_on_scalars, op), *flats), strict=True)
        return [_array(each, shape) for each in results]
    if primitive is MATMUL:
        left, right = operands[0][..., None, :], operands[1].swapaxes(-1, -2)[..., None, :, :]
        left, right = np.broadcast_arrays(left, right)
        return [_array([_dot(left[at], right[at]) for at in np.ndindex(shape)], shape)]
    if primitive is SUM:
        last = range(-len(params["axes"]), 0)
        rows = np.moveaxis(operands[0], params["axes"], last).reshape(op.call.results[0].size, -1)
        return [_array([reduce(_plus, row) for row in rows], shape)]
    if params.get("mode") == "add":
        (window,) = _moved(SLICE, operands[:1], {"bounds": params["bounds"]})
        sums = _array(list(map(_plus, window.flat, operands[1].flat)), window.shape)
        operands = [operands[0], sums]
    return _moved(
        primitive, operands, {"bounds": params["bounds"]} if "bounds" in params else params
    )


def _moved(primitive: Any, operands: list[Elements], params: Any) -> list[Elements]:
    """The twin, run on the elements' numbers, tells where each goes."""
    pool = np.concatenate([x.ravel() for x in operands])
    pairs = zip(operands, accumulate(x.size for x in operands), strict=True)
    numbers = [np.arange(stop - x.size, stop).reshape(x.shape) for x, stop in pairs]
    moved = primitive.twin(np, *numbers, **params)
    return [
        pool[np.ravel(x)].reshape(np.shape(x)) for x in (moved if primitive is SPLIT else [moved])
    ]
