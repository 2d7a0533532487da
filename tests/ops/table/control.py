"""The primitives that hold a function."""

import numpy as np

import pullback as pb
from pullback.ir.dtypes import HALF, INEXACT
from tests.ops.rows import Row

FULL = INEXACT - HALF


@pb.custom_vjp
def sine(x):
    return pb.sin(x)


sine.defvjp(lambda x: (pb.sin(x), x), lambda x, g: (g * pb.cos(x).conj(),))


def cond(flag, x):
    """Under `vmap` the flag is not known while the function is recorded."""
    return pb.vmap(lambda row: pb.cond(flag, pb.sin, pb.square, row))(x)


ROWS = [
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
