"""Logging the results of callbacks, so that recomputing a step does not call back again."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

from pullback.autodiff.attach import attach
from pullback.autodiff.trace import Trace
from pullback.core.calls import Call
from pullback.core.control import Body, Branching, Loop, Looping, bodies_of
from pullback.core.dispatch import apply_many
from pullback.core.graph import as_recorded, run_op
from pullback.core.modes import switched
from pullback.core.node import Op
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant
from pullback.ops.shapes.stacks import zeros
from pullback.ops.values.conversion import detach
from pullback.transforms.control.callback import CALLBACK, NoGradient
from pullback.transforms.control.staging import Schedule, choose, run_loop
from pullback.transforms.recompute import checkpointed


def _log_specs(call: Call) -> list[Spec]:
    """The specs of the results of the callbacks in a call, stacked by the loops around them."""
    if call.primitive is CALLBACK:
        return list(call.results)
    specs = [spec for body in bodies_of(call) for spec in log_specs(body)]
    is_loop = isinstance(call.primitive, Looping)
    return list(map(call.params["loop"].stacked, specs)) if is_loop else specs


def log_specs(body: Body) -> list[Spec]:
    return [spec for op in body.ops for spec in _log_specs(op.call)]


class _Logged(Body):
    """A body that returns its log last. It equals no other kind, so that it is not logged twice."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Logged) and super().__eq__(other)

    def __hash__(self) -> int:
        return ~super().__hash__()


def logged(body: Body) -> Body:
    """`body`, returning its log after its other outputs."""
    if isinstance(body, _Logged) or not log_specs(body):
        return body
    with switched(recording=None, grad_enabled=True):
        trace = Trace("grad", lambda *xs: _logged(body, xs), [x.spec for x in body.inputs])
    return _Logged(trace.inputs, trace.outputs)


def logged_loop(loop: Loop) -> Loop:
    return loop._replace(body=logged(loop.body))


def log_among(body: Body, results: Sequence[Tensor]) -> list[Tensor]:
    """The log, given the results of a `logged` body or loop."""
    return list(map(detach, results[len(results) - len(log_specs(body)) :]))


def _logged(body: Body, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of a body, and then its log."""
    log: list[Tensor] = []

    def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
        if not (entries := len(_log_specs(op.call))):
            return run_op(op, operands)
        with as_recorded(op):
            results = _logged_call(op.call, operands)
        log.extend(map(detach, results[-entries:]))
        return results[: len(op.call.results)]

    return body.walk(inputs, on_op, constant) + log


def _logged_call(call: Call, operands: list[Tensor]) -> list[Tensor]:
    bodies = bodies_of(call)
    if call.primitive is CALLBACK:
        return apply_many(CALLBACK, *operands, **call.params)
    if isinstance(call.primitive, Looping):
        return apply_many(call.primitive, *operands, loop=logged_loop(call.params["loop"]))
    if not isinstance(call.primitive, Branching):
        return apply_many(call.primitive, *operands, body=logged(bodies[0]))

    def branch(at: int) -> list[Tensor]:
        results, count = _logged(bodies[at], operands[1:]), len(call.results)
        logs = [list(map(zeros, log_specs(body))) for body in bodies]
        logs[at] = results[count:]
        return results[:count] + [entry for log in logs for entry in log]

    return choose(operands[0], [partial(branch, at) for at in range(len(bodies))])


def recalled(body: Body, log: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs of a body, with the results of its callbacks read from its log."""
    entries = iter(log)

    def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
        own = list(islice(entries, len(_log_specs(op.call))))
        if not own:
            return run_op(op, operands)
        with as_recorded(op):
            return _recalled_call(op.call, own, operands)

    return body.walk(inputs, on_op, constant)


def _recalled_call(call: Call, log: list[Tensor], operands: list[Tensor]) -> list[Tensor]:
    bodies = bodies_of(call)
    if call.primitive is CALLBACK:
        return attach(NoGradient(), log, operands, [], [])
    if isinstance(call.primitive, Looping):
        loop: Loop = call.params["loop"]
        carry, sequences, fixed = loop.parts(operands)

        def step(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
            return recalled(
                loop.body, rows[loop.sliced :], [*running, *rows[: loop.sliced], *fixed]
            )

        return run_loop(step, carry, sequences + log, Schedule.of(loop, operands))
    if not isinstance(call.primitive, Branching):
        return checkpointed(partial(recalled, bodies[0], log, operands))
    entries = iter(log)
    logs = [list(islice(entries, len(log_specs(body)))) for body in bodies]
    branches = [partial(recalled, *pair, operands[1:]) for pair in zip(bodies, logs, strict=True)]
    return choose(operands[0], branches)
