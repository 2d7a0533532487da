"""Dropping from loops and branches the results that nothing reads, and the work behind them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pullback.compiler.repeated_loops import merged
from pullback.core.calls import Call, bind
from pullback.core.control import Body, Branching, Loop, Looping, Vectorizing
from pullback.core.graph import Graph
from pullback.core.node import Node, Op, leaves_behind


class _Narrowed(NamedTuple):
    """A call's new params, and the positions of the operands and results that it keeps."""

    params: dict[str, Any]
    operands: list[int]
    results: list[int]


def pruned(graph: Graph) -> Graph:
    """The same function, whose loops and branches compute only what its outputs need."""
    if not any(
        isinstance(op.call.primitive, Looping | Branching | Vectorizing) for op in graph.ops
    ):
        return graph
    graph = merged(graph)
    used: dict[Op | None, set[int]] = {}
    narrowed: dict[Op, _Narrowed] = {}

    def note(nodes: Sequence[Node]) -> None:
        for node in nodes:
            used.setdefault(node.op, set()).add(node.index)

    note(graph.outputs)
    for op in reversed(graph.ops):
        if op in used:
            narrowed[op] = _narrowed(op.call, sorted(used[op]))
            note([op.operands[at] for at in narrowed[op].operands])

    def on_op(op: Op, operands: list[Any]) -> list[Any]:
        results: list[Node | None] = [None] * len(op.call.results)
        if op in narrowed:
            params, taken, given = narrowed[op]
            nodes = tuple(operands[at] for at in taken)
            is_same = params is op.call.params
            call = op.call if is_same else bind(op.call.primitive, [x.spec for x in nodes], params)
            made = Op(call, nodes, op.passes_gradients, op.in_reverse, op.site).results()
            for at, node in zip(given, made, strict=True):
                results[at] = node
        return results

    return Graph(graph.inputs, graph.walk(graph.inputs, on_op, lambda node: node))


def _narrowed(call: Call, used: list[int]) -> _Narrowed:
    if isinstance(call.primitive, Looping):
        return _of_loop(call.params["loop"], used)
    if isinstance(call.primitive, Branching):
        return _of_branch(call.params["bodies"], used)
    operands = [*range(len(call.operands))]
    if isinstance(call.primitive, Vectorizing):
        body = call.params["body"]
        lean = Body(body.inputs, [body.outputs[at] for at in used])
        return _Narrowed(call.params | {"body": lean}, operands, used)
    return _Narrowed(call.params, operands, [*range(len(call.results))])


@lru_cache(64)
def _part(body: Body, outputs: tuple[int, ...]) -> tuple[Graph, frozenset[int]]:
    """The graph of some outputs, and the positions of the inputs that it reads."""
    graph = pruned(Graph(body.inputs, [body.outputs[at] for at in outputs]))
    read = set(leaves_behind(graph.outputs, graph.ops))
    return graph, frozenset(at for at, node in enumerate(graph.inputs) if node in read)


def _with_inputs(graph: Graph, positions: Sequence[int]) -> Body:
    return Body([graph.inputs[at] for at in positions], graph.outputs)


def _of_loop(loop: Loop, used: list[int]) -> _Narrowed:
    carry = set(range(loop.carried))
    kept = {*used, 0} if loop.length == "while" else set(used)
    while True:
        graph, read = _part(loop.body, tuple(sorted(kept)))
        if read & carry <= kept:
            break
        kept |= read & carry
    inputs = sorted(read | (kept & carry))
    sliced = sum(loop.carried <= at < loop.carried + loop.sliced for at in inputs)
    lean = loop._replace(body=_with_inputs(graph, inputs), carried=len(kept & carry), sliced=sliced)
    count = [len(loop.body.inputs)] if loop.length == "counted" else []
    return _Narrowed({"loop": lean}, inputs + count, sorted(kept))


def _of_branch(bodies: Sequence[Body], used: list[int]) -> _Narrowed:
    parts = [_part(body, tuple(used)) for body in bodies]
    inputs = sorted({at for _, read in parts for at in read})
    lean = tuple(_with_inputs(graph, inputs) for graph, _ in parts)
    return _Narrowed({"bodies": lean}, [0, *(at + 1 for at in inputs)], used)
