"""Random nests of loops and branches that move their carries about, to check where those lie.

`python -m tests.compiler.loops 500` checks that many.
"""

import sys

import numpy as np

import pullback as pb
from pullback.core.calls import use_kernels
from tests.compiler.seeds import check_seeds

SHAPES = [(3,), (7, 5), (23,), (40, 8), (300,)]


def _index(counter, x):
    return (counter * 7 + 1) % len(x) - len(x) * (counter % 2)


def _changed(seed, state, depth):
    """Three tensors of one shape and a counter, after a few random statements."""
    rng = np.random.default_rng(seed)
    *xs, counter = state
    is_by_index = rng.random() < 0.5
    for number in range(rng.integers(1, 4)):
        to, source = rng.integers(3, size=2)
        kind = rng.integers(4 * is_by_index, 10 if depth else 6)
        x, y, inner = xs[to], xs[source], [*seed, number]
        if kind == 0:
            xs[to], xs[source] = y, x
        elif kind == 1:
            xs[to] = x * 0.5 + pb.flip(y, 0) * 0.25
        elif kind == 2:
            xs[to] = y
        elif kind == 3:
            xs[to] = x * 0.75 + y[_index(counter, y)]
        elif kind == 4:
            xs[to] = x.copy()
            xs[to][_index(counter, x)] = y[_index(counter + 1, y)] * 0.5 + 1
        elif kind == 5:
            xs[to] = x.copy()
            xs[to][1:3] = y[:2] - x[-1]
        else:
            *xs, counter = _nested(rng, kind, inner, (*xs, counter), depth - 1)
        counter = counter + 1
    return (*xs, counter)


def _nested(rng, kind, seed, state, depth):
    def body(state, other=0):
        return _changed([*seed, other], state, depth)

    if kind == 6:
        branches = [body, lambda state: state, lambda state: body(state, 1)]
        return pb.switch(state[-1] % 3, branches, state)
    if kind == 7:
        return pb.fori_loop(0, state[-1] % 3, lambda _, state: body(state), state)
    if kind == 8:
        end = state[-1] + int(rng.integers(5))
        return pb.while_loop(lambda state: state[-1] < end, body, state)
    length, reverse, kept = int(rng.integers(4)), bool(rng.integers(2)), rng.integers(3)

    def step(state, row):
        new = body((state[0], state[1], state[2], state[3] + row))
        return new, [state[0], new[1], new[2][0]][kept]

    steps = pb.arange(length, device=state[0].device)
    (x, y, z, counter), rows = pb.scan(step, state, steps, reverse=reverse)
    return x, y, z + (rows * 0.125).sum(0) + rows[:1].sum(), counter


def check(seed, device="cpu"):
    rng = np.random.default_rng(seed)
    shape, mode = SHAPES[seed % len(SHAPES)], rng.integers(4)

    def values(x, y, z, counter):
        kinds = np.random.default_rng([seed, 1])
        state = (x * 2, y, z, counter)
        return _nested(kinds, kinds.integers(7, 10), [seed], state, kinds.integers(3))

    def total(*arguments):
        return sum((x * x).sum() for x in values(*arguments)[:3])

    function = [values, values, pb.value_and_grad(total, (0, 1, 2)), pb.vmap(values)][mode]
    batch = (int(rng.choice([1, 3, 21])),) * int(mode == 3)
    arrays = [*rng.standard_normal((3, *batch, *shape)), rng.integers(9, size=batch)]
    with use_kernels("twin"):
        expected = pb.core.tree.flatten(function(*map(pb.tensor, arrays)))[0]
    tensors = [pb.tensor(array, device=device) for array in arrays]
    with use_kernels("auto"):
        found = (pb.compile(function) if rng.random() < 0.7 else function)(*tensors)
    for got, wanted in zip(pb.core.tree.flatten(found)[0], expected, strict=True):
        scale = np.abs(wanted.numpy()).max()
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-10, 1e-10 * scale, strict=True)
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array)


if __name__ == "__main__":
    sys.exit(check_seeds(check))
