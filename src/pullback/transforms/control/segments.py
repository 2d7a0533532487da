"""Loops with checkpoints as segments within segments, each computed again for its gradient.

Each level costs one more forward pass. In a scan the first pass leaves the outermost carries
behind, and the innermost segments store residuals as any loop does. That is faster than the
binomial schedule if there is room for it, which for 100,000 steps takes 72 carries.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil

from pullback.autodiff.trace import Trace
from pullback.core.calls import Call
from pullback.core.control import bodies_of
from pullback.core.tensor import Tensor
from pullback.ir.sizes import ceil_div
from pullback.ir.symbols import estimate
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.shapes.movement import Movement, reshaped
from pullback.ops.shapes.slicing import concat, narrow
from pullback.transforms.control.staging import (
    FLAG,
    STEPS,
    Schedule,
    StepFunction,
    run_loop,
    run_trace,
    run_while,
)
from pullback.transforms.recompute import checkpointed

_MOST_LEVELS = 4
_SHORTEST_SPAN = 4
_USUAL_STEPS = 100
"""A guess at the length of an inner loop that does not say."""


def scan_with_checkpoints(
    trace: Trace,
    carry: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int,
    reverse: bool,
    room: int,
) -> list[Tensor]:
    """`run_trace`, for a loop whose gradient may keep about `room` carries."""
    weight = _weight(trace, len(carry))
    if length * weight <= room or length <= 1:
        return run_trace(trace, carry, sequences, Schedule(length, None, reverse))
    spans = _spans(length, room, weight)
    if spans is None:
        return run_trace(
            trace, carry, sequences, Schedule(length, None, reverse, min(room, length))
        )
    return _in_segments(partial(_replayed, trace), spans, length, reverse, carry, sequences)


def while_with_checkpoints(trace: Trace, carry: Sequence[Tensor], room: int) -> list[Tensor]:
    """Likewise. Half of the room holds a segment's residuals, and half the carries between them."""
    span = int(room // 2 / _weight(trace, len(carry)))
    if span < _SHORTEST_SPAN:
        return run_trace(trace, carry, [], Schedule("while", checkpoints=room))

    def segment(running: Sequence[Tensor]) -> list[Tensor]:
        stop = running[STEPS] + span
        return run_while(
            lambda now: now[FLAG] & (now[STEPS] < stop),
            lambda now: _replayed(trace, now, []),
            running,
        )

    return run_while(lambda running: running[FLAG], segment, carry, room // 2)


def _replayed(trace: Trace, carry: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
    return trace.finish(trace.graph().replay([*carry, *rows, *trace.captured]))


def _weight(trace: Trace, carried: int) -> float:
    """At most how many carries' worth of memory a gradient saves for one step."""
    carry_bytes = sum(node.spec.nbytes for node in trace.inputs[:carried])
    stored_bytes = sum(_stored_bytes(op.call) for op in trace.graph().ops)
    return 1 + estimate(stored_bytes) / max(estimate(carry_bytes), 1)


def _stored_bytes(call: Call) -> int:
    """At most what a gradient saves of a call."""
    if isinstance(call.primitive, Pointwise | Movement):
        return 0
    inner = sum(_stored_bytes(op.call) for body in bodies_of(call) for op in body.ops)
    results = sum(spec.nbytes for spec in call.results)
    if "loop" not in call.params:
        return inner + results
    length = call.params["loop"].length
    return (inner + results) * (length if isinstance(length, int) else _USUAL_STEPS)


def _spans(length: int, room: int, weight: float) -> list[int] | None:
    """The steps in a segment of each level, outermost first, with as few levels as fit.

    A step of an innermost segment takes the memory of `weight` carries.
    """
    for levels in range(2, _MOST_LEVELS + 1):
        even = (length * weight) ** (1 / levels)
        innermost = _near_divisor(length, max(int(min(even, room / levels) / weight), 1))
        count = ceil(ceil_div(length, innermost) ** (1 / (levels - 1)))
        if (levels - 1) * count + (innermost - 1) * weight <= room:
            spans = [innermost]
            for _ in range(levels - 2):
                spans.insert(0, spans[0] * _near_divisor(length // spans[0], count))
            return spans
    return None


def _near_divisor(length: int, most: int) -> int:
    """`most`, or a little less if that leaves no remainder, which would be one more loop."""
    return next((size for size in range(most, most * 4 // 5, -1) if not length % size), most)


def _in_segments(
    step: StepFunction,
    spans: Sequence[int],
    length: int,
    reverse: bool,
    carry: Sequence[Tensor],
    sequences: Sequence[Tensor],
) -> list[Tensor]:
    if not spans:
        return run_loop(step, carry, sequences, Schedule(length, None, reverse))

    def segment(steps: int, running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        return checkpointed(partial(_in_segments, step, spans[1:], steps, reverse, running, rows))

    span, carried = spans[0], len(carry)
    count, rest = divmod(length, span)
    if not count:
        return _in_segments(step, spans[1:], length, reverse, carry, sequences)
    first, first_left = (rest, 0) if reverse else (0, length - rest)
    blocks = [
        reshaped(narrow(x, 0, first, count * span), (count, span, *x.shape[1:])) for x in sequences
    ]
    results = run_loop(partial(segment, span), carry, blocks, Schedule(count, None, reverse))
    carry = results[:carried]
    stacks = [reshaped(y, (count * span, *y.shape[2:])) for y in results[carried:]]
    if not rest:
        return carry + stacks
    results = segment(rest, carry, [narrow(x, 0, first_left, rest) for x in sequences])
    pairs = zip(stacks, results[carried:], strict=True)
    return results[:carried] + [concat(pair[::-1] if reverse else pair) for pair in pairs]
