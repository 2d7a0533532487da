"""Running bodies from Python: the twins of loops and branches."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count, takewhile
from typing import Any

from pullback.backends import settings
from pullback.compiler.plan import compiled_graph, plan_of
from pullback.core.calls import Call
from pullback.core.control import Body, Loop
from pullback.core.handles import array_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node
from pullback.core.tensor import wrap
from pullback.ops.shapes.stacks import new_stack, row_of

ArrayFunction = Callable[[list[Any]], Sequence[Any]]


def plans_are_on() -> bool:
    """False if bodies must run one operation at a time, to be watched or to use the twins."""
    return modes.observer is None and settings.kernels != "twin"


def on_arrays(body: Body) -> ArrayFunction:
    """The body as a function of arrays."""
    return compiled_graph(body) if plans_are_on() else partial(_interpreted, body)


def planned(call: Call, twin: Callable[..., Any]) -> Callable[..., Any]:
    """A function of arrays that does `call` as one program where it can, and else by `twin`."""

    def run(*arrays: Any) -> Any:
        plan = plan_of(call) if plans_are_on() else None
        return twin(*arrays) if plan is None else plan(arrays)

    return run


def _interpreted(body: Body, arrays: list[Any]) -> list[Any]:
    with switched(recording=None):
        pairs = zip(body.inputs, arrays, strict=True)
        results = body.replay([wrap(Node(node.spec, array)) for node, array in pairs])
    return list(map(array_of, results))


def drive(xp: Any, loop: Loop, arrays: Sequence[Any]) -> list[Any]:
    """Runs a loop, with one call of its body for each step."""
    carry, sequences, fixed = loop.parts(arrays)
    read = loop.parts([node.spec for node in loop.body.inputs])[1]
    written = [node.spec for node in loop.body.outputs[loop.carried :]]
    steps: Iterable[int]
    if loop.length == "while":
        length, steps = 0, takewhile(lambda _: bool(carry[0]), count())
    else:
        length = max(int(arrays[-1]), 0) if loop.length == "counted" else loop.length
        steps = range(length)[:: -1 if loop.reverse else 1]
    stacks, run = [new_stack(xp, spec, length) for spec in written], on_arrays(loop.body)
    for at in steps:
        rows = [
            row_of(xp, sequence, spec, at) for sequence, spec in zip(sequences, read, strict=True)
        ]
        results = run([*carry, *rows, *fixed])
        carry, length = list(results[: loop.carried]), max(length, at + 1)
        for which, row in enumerate(results[loop.carried :]):
            if at == len(stacks[which]):
                larger = new_stack(xp, written[which], 2 * at + 1)
                larger[:at] = stacks[which]
                stacks[which] = larger
            stacks[which][at] = row
    return carry + [stack[:length] for stack in stacks]
