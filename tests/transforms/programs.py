"""Random programs of nested loops and branches, each run as such or as plain Python."""

import random
from types import SimpleNamespace

import numpy as np

import pullback as pb

ROWS, WIDTH = 4, 3


def plain_scan(step, carry, xs, reverse=False, checkpoints=None):
    ys = {}
    for at in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[at] = step(carry, xs[at])
    return carry, pb.stack([ys[at] for at in range(len(xs))])


def plain_while(goes_on, step, carry, checkpoints=None):
    while goes_on(carry):
        carry = step(carry)
    return carry


def plain_fori(lower, upper, step, carry):
    for at in range(int(lower), int(upper)):
        carry = step(pb.tensor(at), carry)
    return carry


@pb.custom_jvp
def sine_by_numpy(x):
    return pb.pure_callback(np.sin, x, x)


sine_by_numpy.defjvp(lambda xs, ts: (sine_by_numpy(*xs), pb.cos(*xs) * ts[0]))

PLAIN = SimpleNamespace(
    scan=plain_scan,
    while_loop=plain_while,
    fori_loop=plain_fori,
    cond=lambda flag, yes, no, x: (yes if flag else no)(x),
    switch=lambda at, branches, x: branches[min(max(int(at), 0), len(branches) - 1)](x),
    checkpoint=lambda f: f,
    sine=pb.sin,
)
STAGED = SimpleNamespace(
    **{name: getattr(pb, name) for name in vars(PLAIN) if name != "sine"}, sine=sine_by_numpy
)


def digit(x, count):
    """An integer below `count` that differs from one element of a batch to the next."""
    return pb.floor(x.detach() * 7.3 + 0.123).astype(pb.int64) % count


# A statement takes the library, the weights and the state `(x, table)`, and returns the next state.


def mix(lib, w, x, table):
    return pb.tanh(w @ x), table


def scale(lib, w, x, table):
    return pb.sin(x * pb.exp(-w[0] * w[1])) + 0.5 * x, table


def solve(lib, w, x, table):
    return pb.linalg.inv(w @ w.T + pb.eye(WIDTH, dtype=w.dtype)) @ x, table


def call_back(lib, w, x, table):
    return lib.sine(x + w[2]), table


def write_row(lib, w, x, table):
    table = table.astype(table.dtype)  # A handle of its own.
    table[digit(x[0], ROWS)] = x * x[1]
    return x, table


def write_column(lib, w, x, table):
    table = table.astype(table.dtype)  # A handle of its own.
    table[:, digit(x[1], WIDTH)] = pb.cos(x[2])
    table[0, 1:] = x[:2]
    return x, table


def read_row(lib, w, x, table):
    return pb.tanh(x * table[digit(x[2], ROWS)] + w[digit(x[0], WIDTH)]), table


def read_all(lib, w, x, table):
    return pb.sin(x + (table @ x) @ table), table


SIMPLE = [mix, scale, solve, call_back, write_row, write_column, read_row, read_all]


def a_scan(rng, block):
    body, options = (
        block(),
        {"reverse": rng.random() < 0.5, "checkpoints": rng.choice([None, None, 1, 2, 3])},
    )

    def statement(lib, w, *state):
        def step(state, row):
            x, table = body(lib, w, state[0] + row, state[1])
            return (x, table), x * row

        (x, table), ys = lib.scan(step, state, w, **options)
        return x + 0.3 * ys[0] - 0.2 * ys[-1], table

    return statement


def a_while(rng, block):
    body, checkpoints = block(), rng.choice([None, None, 1, 2, 40])

    def statement(lib, w, x, table):
        def step(state):
            x, table = body(lib, w, *state[1:])
            return state[0] - 1 - digit(x[0], 2), x, table

        start = (digit(x[1], 5), x, table)
        return lib.while_loop(lambda state: state[0] > 0, step, start, checkpoints=checkpoints)[1:]

    return statement


def a_fori(rng, block):
    body, is_fixed = block(), rng.random() < 0.3

    def statement(lib, w, x, table):
        def step(at, state):
            return body(lib, w, state[0] + 0.1 * w[at], state[1])

        bounds = (1, 3) if is_fixed else (digit(x[0], 2), digit(x[2], 4))
        return lib.fori_loop(*bounds, step, (x, table))

    return statement


def a_cond(rng, block):
    bodies = [block(), block()]

    def statement(lib, w, *state):
        yes, no = (lambda state, body=body: body(lib, w, *state) for body in bodies)
        return lib.cond(digit(state[0][0], 2) == 0, yes, no, state)

    return statement


def a_switch(rng, block):
    bodies = [block(), block(), lambda lib, w, *state: state]

    def statement(lib, w, *state):
        branches = [lambda state, body=body: body(lib, w, *state) for body in bodies]
        return lib.switch(digit(state[0][1], 5) - 1, branches, state)

    return statement


def a_checkpoint(rng, block):
    body = block()
    return lambda lib, w, *state: lib.checkpoint(lambda: body(lib, w, *state))()


NESTED = [a_scan, a_while, a_while, a_fori, a_cond, a_switch, a_checkpoint]


def random_block(rng, depth):
    statements = rng.choices(SIMPLE, k=rng.randint(0 if depth else 1, 2))
    if depth:
        nested = rng.choice(NESTED)(rng, lambda: random_block(rng, depth - 1))
        statements.insert(rng.randint(0, len(statements)), nested)

    def block(lib, w, *state):
        for statement in statements:
            state = statement(lib, w, *state)
        return tuple(state)

    return block


def random_program(seed, depth):
    """A scalar function of a vector and a matrix: first as staged, and then as plain Python."""
    block = random_block(random.Random(seed), depth)

    def run(lib, x, w):
        x, table = block(lib, w, x, pb.concat([w, x[None]]))
        return (x * x).sum() + pb.sin(table).sum()

    return (lambda x, w: run(STAGED, x, w)), (lambda x, w: run(PLAIN, x, w))
