"""Carrying in a register the one element of a table that every step of a loop writes.

The element is still written at each step, since other reads of the table may meet it. But no step
waits to load what the one before has stored, which in `c[i, j] += ...` takes longer than the sum.
"""

from collections.abc import Sequence
from typing import Any

from pullback.core.calls import bind
from pullback.core.control import Body, Loop
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.ir.dtypes import HALF
from pullback.ops.elementwise.arithmetic import ADD
from pullback.ops.indexing.gather import GATHER, SCATTER


def fixed_writes(loop: Loop, body: Graph, tables: Sequence[int]) -> dict[int, Op]:
    """For those of the carried `tables` whose one write is to the same element, that write."""
    fixed, found = set(loop.parts(body.inputs)[2]), {}
    for at in tables:
        op, table = body.outputs[at].op, body.inputs[at]
        if op and op.call.primitive is SCATTER and op.operands[0] is table:
            _, value, *indices = op.operands
            is_fixed = all(node in fixed for node in indices) and not value.spec.ndim
            if is_fixed and table.spec.dtype not in HALF:
                found[at] = op
    return found


def promoted(loop: Loop, body: Graph, writes: Sequence[Op]) -> Loop:
    """The loop with these elements as its last carries. Each starts as its table has it."""
    elements = {write: Node(write.operands[1].spec) for write in writes}
    ends: dict[Op, Node] = {}

    def on_op(op: Op, operands: list[Node]) -> list[Node]:
        def made(primitive: Primitive, *nodes: Node, **params: Any) -> list[Node]:
            call = bind(primitive, [node.spec for node in nodes], params)
            return Op(call, nodes, op.passes_gradients, op.in_reverse, op.site).results()

        if op in elements:
            table, ends[op], *indices = operands
            if op.call.params["mode"] == "add":
                (ends[op],) = made(ADD, elements[op], ends[op])
            return made(SCATTER, table, ends[op], *indices, mode="set")
        for write, element in elements.items() if op.call.primitive is GATHER else ():
            if op.operands == (write.operands[0], *write.operands[2:]):
                return [element]
        return Op(op.call, tuple(operands), op.passes_gradients, op.in_reverse, op.site).results()

    inputs, outputs = list(body.inputs), body.walk(body.inputs, on_op, lambda node: node)
    inputs[loop.carried : loop.carried] = elements.values()
    outputs[loop.carried : loop.carried] = [ends[write] for write in writes]
    return loop._replace(body=Body(inputs, outputs), carried=loop.carried + len(writes))
