"""Following a value through the writes that change it in part, which can all be made in place."""

from functools import lru_cache

from pullback.core.control import Branching, Looping
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import ADD
from pullback.ops.shapes.movement import Copy
from pullback.ops.shapes.writes import IndexedWrite
from pullback.ops.values.conversion import Identity


@lru_cache(256)
def updated_inputs(*bodies: Graph) -> list[tuple[int, int]]:
    """Each input and output where some body gives that input back, perhaps written in part."""
    return [
        (body.inputs.index(source), at)
        for body in bodies
        for at, node in enumerate(body.outputs)
        if (source := _written_from(node)) in body.inputs
    ]


def counters(body: Graph, carried: int) -> dict[int, int]:
    """The carried int64 scalars to which each step adds a constant, and that constant."""
    found = {}
    for at, (old, new) in enumerate(zip(body.inputs[:carried], body.outputs, strict=False)):
        if new.op and new.op.call.primitive is ADD and old.spec is old.spec.like((), int64):
            first, second = new.op.operands
            if first is old and second.data is not None:
                found[at] = int(second.spec.device.backend.to_host(second.data))
    return found


def updated_operands(op: Op) -> list[int]:
    """The operands that an op changes in part."""
    if isinstance(op.call.primitive, Copy | Identity):
        return []
    found = (_updated_operand(op, result) for result in range(len(op.call.results)))
    return [at for at in found if at is not None]


def _written_from(node: Node) -> Node:
    while node.op is not None and (position := _updated_operand(node.op, node.index)) is not None:
        node = node.op.operands[position]
    return node


def _updated_operand(op: Op, result: int) -> int | None:
    primitive, params = op.call.primitive, op.call.params
    if isinstance(primitive, Looping):
        loop = params["loop"]
        is_updated = result < loop.carried and (result, result) in updated_inputs(loop.body)
        return result if is_updated else None
    if isinstance(primitive, Branching):
        return next((at + 1 for at, to in updated_inputs(*params["bodies"]) if to == result), None)
    return 0 if isinstance(primitive, IndexedWrite | Copy | Identity) else None
