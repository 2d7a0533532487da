"""Reverse mode through a branch: it returns residuals, and a second branch reads them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pullback.autodiff.reverse import scattered
from pullback.autodiff.trace import Trace, reached, reaching
from pullback.compiler.updates import updated_inputs
from pullback.core.control import Body
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ops.shapes.stacks import zeros
from pullback.transforms.control.reversal import Reversal
from pullback.transforms.control.staging import choose


def with_residuals(bodies: tuple[Body, ...], needs: Sequence[bool]) -> tuple[Body, ...]:
    """The bodies, returning all that their gradients will read."""
    if modes.expects_reverse:
        # A rule that fails must do so when a gradient is asked of it, which may be never.
        with suppress(Exception):
            saving = []
            for body in bodies:
                reversal = Reversal(body, needs, reached(body, needs), [False] * len(needs))
                if reversal.constants:
                    return bodies
                free = {*reversal.inputs, *reversal.outputs}
                for at, to in updated_inputs(*bodies):
                    # A loop around would have to keep each version of a table that is written.
                    if any(each.outputs[to] is not each.inputs[at] for each in bodies):
                        free -= {reversal.inputs[at], reversal.outputs[to]}
                saving.append(reversal.forward(reversal.residuals(free)))
            return _padded(saving, len(bodies[0].outputs))
    return bodies


def _padded(bodies: Sequence[Body], count: int) -> tuple[Body, ...]:
    """Bodies that differ after their first `count` outputs, made to agree by adding zeros.

    They share places for values of one spec, so that few zeros are ever written.
    """
    places: dict[tuple[Spec, int], None] = {}
    placed: list[dict[tuple[Spec, int], Node]] = []
    for body in bodies:
        placed.append({})
        for node in body.outputs[count:]:
            placed[-1][node.spec, sum(spec is node.spec for spec, _ in placed[-1])] = node
        places |= dict.fromkeys(placed[-1])

    def filled_in(body: Body, own: dict[tuple[Spec, int], Node]) -> Body:
        absent = [place for place in places if place not in own]
        trace = Trace("branch", lambda: [zeros(spec) for spec, _ in absent])
        nodes = own | dict(zip(absent, trace.outputs, strict=True))
        return Body(body.inputs, [*body.outputs[:count], *(nodes[place] for place in places)])

    return tuple(map(filled_in, bodies, placed))


def branch_gradients(step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
    bodies: tuple[Body, ...] = step.params["bodies"]
    index, *operands = step.operands
    is_seeded, seeds = [g is not None for g in gs], [g for g in gs if g is not None]
    matters = map(any, zip(*(reaching(body, is_seeded) for body in bodies), strict=True))
    needs = [a and b for a, b in zip(step.needs[1:], matters, strict=True)]
    totals = [step.take_total(at) if need else None for at, need in enumerate(needs, 1)]
    has_total = [total is not None for total in totals]

    def backward(body: Body) -> list[Tensor]:
        reversal = Reversal(body, needs, is_seeded, has_total)
        known = dict(zip(reversal.outputs, step.results, strict=True))
        known = {node: x for node, x in known.items() if node.op and not _is_padding(node)}
        known |= zip(reversal.inputs, operands, strict=True)
        known |= zip(reversal.cotangents, seeds, strict=True)
        known |= zip(reversal.totals, (x for x in totals if x is not None), strict=True)
        return reversal.backward(reversal.gradients, reversal.values(known))

    return [None, *scattered(needs, choose(index, [partial(backward, body) for body in bodies]))]


def _is_padding(node: Node) -> bool:
    """Whether a value is a broadcast constant, which is cheaper to make than to read."""
    return (
        node.op is not None
        and node.op.call.primitive.is_view
        and node.op.operands[0].data is not None
    )
