"""Forward mode: one loop or branch that computes values and tangents together."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

from pullback.autodiff.forward import pushed_forward
from pullback.autodiff.reverse import scattered
from pullback.autodiff.trace import reached
from pullback.core.control import Body, Loop
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor
from pullback.ops.shapes.stacks import zeros
from pullback.transforms.control.staging import Schedule, choose, run_loop


def _present(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [x for x in tensors if x is not None]


def loop_tangents(
    loop: Loop, operands: Sequence[Tensor], tangents: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The tangents of the results. They are carried and stacked beside the values."""
    body, count = loop.body, loop.carried
    moves = loop.settled([x is not None for x in tangents], partial(reached, body))
    carry_moves, row_moves, _ = loop.parts(moves)
    result_moves = carry_moves + reached(body, moves)[count:]
    carry, sequences, fixed = loop.parts(operands)
    of_carry, of_sequences, of_fixed = loop.parts(tangents)

    def step(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        given = scattered(carry_moves, running[count:]) + scattered(row_moves, rows[loop.sliced :])
        values = [*running[:count], *rows[: loop.sliced], *fixed]
        outputs, pushed = pushed_forward(body.replay, values, given + of_fixed)
        return [*outputs[:count], *_present(list(compress(pushed, result_moves)))]

    pairs = compress(zip(carry, of_carry, strict=True), carry_moves)
    start = [zeros(spec_of(x)) if tangent is None else tangent for x, tangent in pairs]
    schedule = Schedule.of(loop, operands)
    results = run_loop(step, carry + start, sequences + _present(of_sequences), schedule)
    return scattered(result_moves, results[count:])


def branch_tangents(
    bodies: Sequence[Body], operands: Sequence[Tensor], tangents: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The tangents of the results, from the body that runs."""
    index, *values = operands
    flags = [reached(body, [x is not None for x in tangents[1:]]) for body in bodies]
    moves = list(map(any, zip(*flags, strict=True)))

    def pushed(body: Body) -> list[Tensor]:
        return _present(list(compress(pushed_forward(body.replay, values, tangents[1:])[1], moves)))

    return scattered(moves, choose(index, [partial(pushed, body) for body in bodies]))
