"""Summing a weight's gradient over all steps as one large product, after the backward loop."""

from typing import NamedTuple

from pullback.core.node import Node
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import ADD
from pullback.ops.products.matmul import MATMUL, product
from pullback.ops.shapes.movement import TRANSPOSE, reshaped

_FEWEST_ELEMENTS = 256
"""A smaller weight is summed in registers."""


class Product(NamedTuple):
    """`left @ right`, or its transpose: one term of a gradient at one step."""

    left: Node
    right: Node
    is_turned: bool

    def rows(self, left: Tensor, right: Tensor) -> list[Tensor]:
        """What a step stacks. The axis that is summed over comes first in both."""
        return [left.mT, right]

    def summed(self, lefts: Tensor, rights: Tensor) -> Tensor:
        """The sum over all steps, from their stacked `rows`."""
        lefts, rights = (reshaped(x, (len(x) * x.shape[1], x.shape[2])) for x in (lefts, rights))
        total = product(lefts.mT, rights)
        return total.mT if self.is_turned else total


def separated(gradient: Node) -> tuple[list[Node], list[Product]]:
    """The terms of a sum that are added at each step, and those that had better wait."""
    terms, products, waiting = [], [], [gradient]
    while waiting:
        node = waiting.pop()
        op = node.op
        if op and op.call.primitive is ADD and all(x.spec == node.spec for x in op.operands):
            waiting += op.operands[::-1]
        elif found := _as_product(node):
            products.append(found)
        else:
            terms.append(node)
    return (terms, products) if products else ([gradient], [])


def _as_product(node: Node) -> Product | None:
    """A product whose factors are smaller than it, so that stacking them moves less memory."""
    op, size = node.op, node.spec.size
    if op is None or node.spec.ndim != 2 or size < _FEWEST_ELEMENTS:
        return None
    is_turned = op.call.primitive is TRANSPOSE and op.call.params["order"] == (1, 0)
    op = op.operands[0].op if is_turned else op
    if op is None or op.call.primitive is not MATMUL:
        return None
    left, right = op.operands
    return Product(left, right, is_turned) if left.spec.size + right.spec.size <= size else None
