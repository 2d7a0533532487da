"""Merging a loop into a later one that computes the same carry, and more.

Forward mode leaves such pairs: the loop that gave the values, and one over values and tangents.
"""

from collections.abc import Sequence
from itertools import combinations

from pullback.core.calls import bind
from pullback.core.control import Body, Loop, Looping
from pullback.core.graph import Graph
from pullback.core.node import Node, Op, ops_behind


def merged(graph: Graph) -> Graph:
    """The same function, without loops that others repeat. Equal values must be one node."""
    alike: dict[tuple[object, ...], list[Op]] = {}
    for op in graph.ops:
        if isinstance(op.call.primitive, Looping) and (loop := op.call.params["loop"]).carried:
            count = op.operands[-1] if loop.length == "counted" else None
            alike.setdefault((loop.length, loop.reverse, count, op.operands[0]), []).append(op)
    for ops in alike.values():
        for first, second in combinations(ops, 2):
            if both := _joined(first, second):
                return merged(_replaced(graph, first, second, *both))
    return graph


def _copied(op: Op, operands: Sequence[Node]) -> list[Node]:
    return Op(op.call, tuple(operands), op.passes_gradients, op.in_reverse, op.site).results()


def _joined(first: Op, second: Op) -> tuple[Loop, list[Node]] | None:
    """`second` with the stacked results of `first` after its own, and its operands."""
    short, long = first.call.params["loop"], second.call.params["loop"]
    (start, read, given), (carry, sequences, fixed) = (
        short.parts(first.operands),
        long.parts(second.operands),
    )
    if start != carry[: short.carried] or first in ops_behind(second.operands):
        return None
    carry_inputs, row_inputs, fixed_inputs = long.parts(long.body.inputs)
    _, own_rows, own_fixed = short.parts(short.body.inputs)

    def shared(operands: list[Node], inputs: list[Node], operand: Node, own: Node) -> Node:
        if operand not in operands:
            operands.append(operand)
            inputs.append(Node(own.spec))
        return inputs[operands.index(operand)]

    inputs = carry_inputs[: short.carried]
    inputs += [shared(sequences, row_inputs, *pair) for pair in zip(read, own_rows, strict=True)]
    inputs += [shared(fixed, fixed_inputs, *pair) for pair in zip(given, own_fixed, strict=True)]
    outputs = short.body.walk(inputs, _copied, lambda node: node)
    body = Body([*carry_inputs, *row_inputs, *fixed_inputs], [*long.body.outputs, *outputs])
    own, added = body.outputs[: -len(outputs)], body.outputs[-len(outputs) :]
    if added[: short.carried] != own[: short.carried]:
        return None
    loop = long._replace(
        body=Body(body.inputs, own + added[short.carried :]), sliced=len(sequences)
    )
    return loop, [*carry, *sequences, *fixed, *second.operands[len(long.body.inputs) :]]


def _replaced(graph: Graph, first: Op, second: Op, loop: Loop, operands: list[Node]) -> Graph:
    """The graph with one loop in place of two. What it needs is moved before all the rest."""
    results: dict[Op, list[Node]] = {}

    def new(node: Node) -> Node:
        return node if node.op is None else results[node.op][node.index]

    before = {*ops_behind(operands), *graph.ops[: graph.ops.index(first)]}
    for op in (op for op in graph.ops if op in before):
        results[op] = _copied(op, list(map(new, op.operands)))
    call = bind(second.call.primitive, [node.spec for node in operands], {"loop": loop})
    made = Op(call, tuple(map(new, operands)), True, second.in_reverse, second.site).results()
    count = len(second.call.results)
    results[second] = made[:count]
    results[first] = made[: first.call.params["loop"].carried] + made[count:]
    for op in (op for op in graph.ops if op not in results):
        results[op] = _copied(op, list(map(new, op.operands)))
    return Graph(graph.inputs, list(map(new, graph.outputs)))
