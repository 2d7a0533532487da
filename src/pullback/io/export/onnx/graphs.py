"""Translating a whole graph, with its loops and branches."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pullback.core.arrays import to_numpy
from pullback.core.calls import Call
from pullback.core.control import Loop
from pullback.core.graph import Graph
from pullback.core.node import Op
from pullback.core.tensor import constant
from pullback.io.export.onnx.builder import Builder, Value
from pullback.io.export.onnx.operators import OPERATORS, Translation, flipped
from pullback.ir.dtypes import bool_, int64


def translated(b: Builder, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    operators: dict[str, Translation] = {**OPERATORS, "loop": _loop, "branch": _branch}

    def on_op(op: Op, operands: list[Value]) -> Any:
        return operators[op.call.primitive.name](b, op.call, *operands)

    return graph.walk(inputs, on_op, lambda node: b.constant(to_numpy(constant(node))))


def first_that_holds(
    b: Builder, conditions: Sequence[Value], choices: Sequence[Callable[[], list[Value]]]
) -> list[Value]:
    """The results of the first choice whose condition holds. The last needs none."""
    if len(choices) == 1:
        return choices[0]()
    dtypes: list[Any] = []

    def declared(choice: Callable[[], list[Value]]) -> list[tuple[Value, None]]:
        results = choice()
        dtypes[:] = [result.dtype for result in results]
        return [(result, None) for result in results]

    otherwise = partial(first_that_holds, b, conditions[1:], choices[1:])
    then, rest = (b.subgraph([], partial(declared, each)) for each in (choices[0], otherwise))
    return b.node("If", conditions[:1], dtypes, then_branch=then, else_branch=rest)


def _branch(b: Builder, call: Call, index: Value, *operands: Value) -> list[Value]:
    choices = [partial(translated, b, body, operands) for body in call.params["bodies"]]
    return first_that_holds(b, [index.equals(at) for at in range(len(choices) - 1)], choices)


def _loop(b: Builder, call: Call, *operands: Value) -> list[Value]:
    loop: Loop = call.params["loop"]
    carry, sequences, fixed = loop.parts(operands)
    is_while = isinstance(loop.length, str) and loop.length == "while"
    steps = operands[-1] if isinstance(loop.length, str) else b.value(loop.length)
    number, goes_on = b.fresh(int64), b.fresh(bool_)
    carried = [b.fresh(value.dtype) for value in carry]
    shapes = [node.spec.shape for node in loop.body.outputs]

    def step() -> list[tuple[Value, Any]]:
        row = steps - 1 - number if loop.reverse else number
        rows = [sequence.then("Gather", row) for sequence in sequences]
        results = translated(b, loop.body, [*carried, *rows, *fixed])
        return [(results[0] if is_while else goes_on, ()), *zip(results, shapes, strict=True)]

    body = b.subgraph([(number, ()), (goes_on, ()), *zip(carried, shapes, strict=False)], step)
    limits = [None, carry[0]] if is_while else [steps, b.value(True, bool_)]
    results = b.node("Loop", [*limits, *carry], [spec.dtype for spec in call.results], body=body)
    for at in range(loop.carried, len(results)):
        results[at] = results[at].reshape(call.results[at].shape)  # A loop may take no step.
        if loop.reverse:
            results[at] = flipped(b, results[at], 0)
    return results
