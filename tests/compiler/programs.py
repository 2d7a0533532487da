"""Seeded random programs, and the check that plans and twins agree on them.

Run `python -m tests.compiler.programs 10000` for a long sweep.
"""

import sys
from unittest import mock

import numpy as np

import pullback as pb
from pullback.backends.cpu import program
from pullback.core.calls import use_kernels
from tests.compiler.indexed_steps import choose, indexed_step
from tests.compiler.seeds import check_seeds

# Each of these gives the same bits on twins and in kernels, so any difference is a fault.
UNARY = [pb.negative, pb.abs, pb.square, pb.floor, pb.sign, pb.nn.relu, lambda x: x.detach() + x]
BINARY = [pb.add, pb.subtract, pb.multiply, pb.maximum, pb.minimum]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]
SIZES = [1, 2, 3, 5, 17]
LONG_SHAPES = [(300,), (70, 3), (3, 130), (66, 2, 3), (140, 9), (18, 34), (4, 5, 40), (2, 1100)]
"""Those that reach unrolled axes, chosen borders, blocked sums and several tiles."""


def fitting(rng, values, x):
    def fits(y):
        return all(
            1 in pair or pair[0] == pair[1]
            for pair in zip(x.shape[::-1], y.shape[::-1], strict=False)
        )

    return choose(rng, [y for y in values if fits(y)])


def view(rng, x):
    axis = int(rng.integers(x.ndim))
    step = slice(int(rng.integers(x.shape[axis])), None, int(choose(rng, [1, 2, -1])))
    return choose(
        rng,
        [
            lambda: x.T,
            lambda: pb.flip(x, axis),
            lambda: x[(slice(None),) * axis + (step,)],
            lambda: x.reshape(-1) if x.size < 40 else x.reshape(x.shape[::-1]),
            lambda: pb.extend(x, [2], axis) if x.ndim < 3 else x[0],
            lambda: pb.unstack(x, axis)[-1],
        ],
    )()


def assigned(rng, x):
    y = x.copy()
    y[rng.integers(len(x), size=2)] = x[:1] * 2
    return y


def one_step(rng, values):
    x = values[-1] if rng.random() < 0.5 else choose(rng, values)
    y, kind = fitting(rng, values, x), rng.integers(23)
    if kind < 2:
        return choose(rng, UNARY)(x)
    if kind < 5:
        return choose(rng, BINARY)(x, y)
    if kind == 5:
        number = choose(rng, [0, 1, -1, 2, -3])
        return choose(
            rng, [lambda: x * number, lambda: number - x, lambda: x + number, lambda: x / 1]
        )()
    if kind == 6:
        return pb.where(x > y, x, choose(rng, [y, 0, x * y]))
    if kind == 7:
        return x.astype(
            choose(rng, [pb.float16, pb.bfloat16, pb.int8, pb.bool, pb.float32])
        ).astype(choose(rng, [pb.float32, pb.float64]))
    if x.ndim == 0:
        return pb.extend(x, [int(choose(rng, SIZES))])
    if kind > 12:
        return indexed_step(rng, x)
    if kind < 10:
        return view(rng, x)
    if kind == 10:
        axes = choose(rng, [None, 0, -1])
        return choose(rng, [pb.sum, pb.sum, pb.max, pb.min])(
            x, axes, keepdims=bool(rng.integers(2))
        )
    if kind == 11:
        return x @ x.mT if x.ndim > 1 and x.shape[-2] < 20 else pb.concat([x, -x], 0)
    return x[rng.integers(len(x), size=3)] if rng.random() < 0.5 else assigned(rng, x)


def make(seed):
    """A function of tensors that returns values and gradients, and arrays to call it on."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(choose(rng, SIZES)) for _ in range(rng.integers(1, 4)))
    is_long = seed % 2
    shape = choose(rng, LONG_SHAPES) if is_long else shape
    shapes = [
        shape,
        shape[rng.integers(len(shape) + 1) :],
        tuple(choose(rng, [1, n]) for n in shape),
    ]
    arrays = [rng.integers(-3, 4, each).astype(choose(rng, ["f4", "f4", "f8"])) for each in shapes]
    if rng.random() < 0.4:
        arrays = [
            np.where(rng.random(a.shape) < 0.15, rng.choice(SPECIAL, a.shape), a).astype(a.dtype)
            for a in arrays
        ]

    def function(*leaves):
        rng = np.random.default_rng([seed, 1])
        values = list(leaves)
        for leaf in leaves:
            leaf.grad = None
        for _ in range(rng.integers(3, 12)):
            values.append(one_step(rng, values))
        results = [values[-1], choose(rng, values[3:])]
        (results[0].sum() + results[1].sum() + leaves[0].sum()).backward()
        return [*results, *(leaf.grad for leaf in leaves if leaf.grad is not None)]

    return function, arrays


def on_threads(count, compiled, tensors):
    before = pb.get_num_threads()
    pb.set_num_threads(count)
    try:
        return [result.numpy().tobytes() for result in compiled(*tensors)]
    finally:
        pb.set_num_threads(before)


def check(seed, tensor=lambda array: pb.tensor(array, requires_grad=True), checks_threads=False):
    function, arrays = make(seed)
    with use_kernels("twin"):
        expected = function(*(pb.tensor(array, requires_grad=True) for array in arrays))
    with use_kernels("native"):
        compiled = pb.compile(function)
        # Small chunks give these small programs the tiles and partial results of large ones.
        with mock.patch.object(program, "WORK_PER_CHUNK", 256):
            found = compiled(*map(tensor, arrays))
            if checks_threads:
                rounding = [np.asarray(array * 0.37, array.dtype) for array in arrays]
                alone, together = (on_threads(n, compiled, map(tensor, rounding)) for n in (1, 8))
                assert alone == together, f"seed {seed}: the bits depend on the threads"
    assert len(found) == len(expected)
    for got, wanted in zip(found, expected, strict=True):
        got, wanted = got.numpy(), wanted.numpy()
        # Sums are ordered differently, which shows once ties have split a gradient into thirds.
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(
            got, wanted, 1e-5, 1e-5 * scale, err_msg=f"seed {seed}", strict=True
        )


if __name__ == "__main__":
    sys.exit(check_seeds(lambda seed: check(seed, checks_threads=True)))
