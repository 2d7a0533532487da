"""The primitives that hold a function."""

import numpy as np

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.ir.dtypes import HALF, INEXACT
from pullback.ops.shapes import stacks
from pullback.transforms.control.staging import Schedule, integer, run_loop
from tests.ops.rows import Draw, Row

FULL = INEXACT - HALF


@pb.custom_vjp
def sine(x):
    return pb.sin(x)


sine.defvjp(lambda x: (pb.sin(x), x), lambda x, g: (g * pb.cos(x).conj(),))


def cond(flag, x):
    """Under `vmap` the flag is not known while the function is recorded."""
    return pb.vmap(lambda row: pb.cond(flag, pb.sin, pb.square, row))(x)


@pb.custom_jvp
def square_by_numpy(x):
    return pb.pure_callback(np.square, x, x)


square_by_numpy.defjvp(lambda xs, ts: (square_by_numpy(*xs), 2 * xs[0] * ts[0]))


def squared_twice(x):
    def step(state):
        return state[0] + 1, square_by_numpy(state[1])

    return pb.while_loop(lambda state: state[0] < 2, step, (0, x), checkpoints=1)[1]


def through_stacks(x):
    """Stacks `x` and `2 * x`, adds an empty stack, repeats the rows, masks one copy, and sums."""
    schedule = Schedule("counted", integer(2, x))
    _, stack = run_loop(lambda carry, _: [2 * carry[0], carry[0]], [x], [], schedule)
    stack = stacks.spread(apply(stacks.ADD_STACKS, stack, stacks.zeros(spec_of(stack))), 2)
    stack = apply(stacks.MASK_ROWS, stack, pb.arange(2, device=x.device) == 1)
    return run_loop(lambda total, rows: [total[0] + rows[0].sum(0)], [x], [stack], schedule)[0]


ROWS = [
    Row(
        "stand_in",
        pb.vmap(lambda x: pb.cond(x > 0, pb.sqrt, pb.square, x)),
        lambda x: np.where(x > 0, np.sqrt(abs(x)), x * x),
        [[(4,)]],
        {pb.float64},
    ),
    Row(
        "lanes",
        pb.vmap(lambda x: pb.while_loop(lambda y: y < 3, lambda y: 2 * y, x)),
        lambda x: x * 2 ** np.ceil(np.log2(3 / x)),
        [[Draw((3,), 0.2, 1)]],
        {pb.float64},
    ),
    Row(
        "scan_lanes",
        pb.vmap(lambda x: pb.scan(lambda total, y: (total * y, None), x[0], x)[0]),
        lambda x: x[:, 0] * x.prod(1),
        [[(3, 2)]],
        FULL,
    ),
    Row("while_loop", squared_twice, lambda x: x**4, [[(2,)]], {pb.float64}, order=1),
    Row("stacks", through_stacks, lambda x: 4 * x, [[(2,)]], {pb.float64}),
    Row("custom_vjp", sine, np.sin, [[(3,)]], FULL),
    Row(
        "checkpoint",
        pb.checkpoint(lambda x, y: pb.sin(x * y)),
        lambda x, y: np.sin(x * y),
        [[(3,), ()]],
        FULL,
    ),
    Row(
        "branch",
        cond,
        lambda flag, x: np.sin(x) if flag else x * x,
        [[np.array(True), (2, 2)], [np.array(False), (2, 2)]],
        FULL,
    ),
    Row(
        "loop",
        lambda first, xs: pb.scan(lambda total, x: (total * x, total * x), first, xs),
        lambda first, xs: (first * xs.prod(0), first * xs.cumprod(0)),
        [[(2,), (3, 2)]],
        FULL,
    ),
]
