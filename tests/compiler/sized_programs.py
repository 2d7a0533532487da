"""Seeded random programs that are compiled once, and called on many sizes.

Run `PULLBACK_GUARD=after python -m tests.compiler.sized_programs 500` for a long sweep, and again
without guard pages, since launchers then have tables of their own.
"""

import sys
import warnings
from unittest import mock

import numpy as np

import pullback as pb
from pullback.backends.cpu import program
from pullback.core.calls import use_kernels
from pullback.core.errors import UncompiledWarning
from tests.compiler.indexed_steps import choose
from tests.compiler.seeds import check_seeds

SIZES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64, 70, 130, 300]
MOST_ELEMENTS = 12_000


def _written(x, axis):
    y = x + 0
    y[(slice(None),) * axis + (slice(1, None, 2),)] *= 3
    return y


def _masked_write(x):
    y, mask = x + 0, x > 0.5
    y[mask] = pb.cumulative_sum(x[mask])
    return y


def _scanned(x):
    def step(carry, row):
        carry = pb.tanh(carry + row) / x.shape[0]
        return carry, carry * row

    return pb.scan(step, pb.zeros(x.shape[1:], x.dtype), x)[1]


def _halved(x):
    return pb.while_loop(lambda y: (y * y).sum() > 1.7, lambda y: y / 2, x)


def one_step(rng, values):
    """What it does depends on ranks alone, as in most programs."""
    x = values[-1] if rng.random() < 0.6 else choose(rng, values)
    if not x.ndim:
        return x * values[0]
    axis, shift = int(rng.integers(x.ndim)), int(rng.integers(-3, 4))
    size, before = x.shape[axis], (slice(None),) * axis
    cut = slice(*(choose(rng, [None, None, 1, -1, 2, -3]) for _ in "ab"), choose(rng, [1, 2, -1]))
    matrix = x.reshape(x.size // max(x.shape[-1], 1), x.shape[-1]) if x.ndim != 2 else x
    steps = [
        lambda: pb.tanh(x) * x,
        lambda: pb.where(x > 0.25, x, -x / 2) + size,
        lambda: x / (size + 1) ** 0.5,
        lambda: x - x.mean(axis, keepdims=True),
        lambda: x.sum(axis),
        lambda: x.max(axis, keepdims=True) - x,
        lambda: x.var(axis, keepdims=True) + x,
        lambda: pb.nn.softmax(x, axis),
        lambda: pb.nn.layer_norm(x, x.shape[-1:]),
        lambda: x.T,
        lambda: x.reshape(-1),
        lambda: x.T.reshape(x.shape) + x,
        lambda: x[(*before, cut)],
        lambda: x[(*before, slice(size // 2, None))],
        lambda: x[(*before, -1)],
        lambda: pb.flip(x, axis) * x,
        lambda: pb.roll(x, shift, axis) - x,
        lambda: pb.diff(x, axis=axis),
        lambda: pb.pad(x, abs(shift)),
        lambda: pb.concat([x, x[(*before, cut)] * 2], axis),
        lambda: pb.stack([x, -x], -1) if x.ndim < 3 else x,
        lambda: x * pb.arange(x.shape[-1]) / 100,
        lambda: x[(*before, pb.arange(size) * 7 % max(size, 1))],
        lambda: pb.segment_sum(x, pb.arange(x.shape[0]) // 3, x.shape[0] // 3 + 1),
        lambda: pb.cumulative_sum(x, axis=axis) / 10,
        lambda: pb.sort(x + pb.arange(x.shape[-1]) / 1024),
        lambda: matrix @ (matrix.T @ matrix[:, :5]) / 100,
        lambda: matrix @ pb.ones((matrix.shape[1], 24), x.dtype) / 10,
        lambda: pb.tril(matrix),
        lambda: _written(x, axis),
        lambda: x[x > 0.25],
        lambda: _masked_write(x),
        lambda: _scanned(x),
        lambda: _halved(x),
        lambda: pb.vmap(lambda row: row * row.sum() / 10)(x),
        lambda: pb.cond(x.sum() > 0.3, lambda: x * size / 50, lambda: x - 1),
        lambda: x + values[1],
    ]
    return choose(rng, steps)()


def make(seed):
    """A function that returns values and gradients, and the arguments of each of its calls."""
    rng = np.random.default_rng(seed)
    shape = [int(choose(rng, SIZES[2:12])) for _ in range(rng.integers(1, 4))]
    varying = [at for at in range(len(shape)) if rng.random() < 0.7] or [0]

    def function(x, offset):
        rng = np.random.default_rng([seed, 1])
        x, offset = values = [leaf.detach().requires_grad_() for leaf in (x, offset)]
        for _ in range(rng.integers(2, 7)):
            values.append(one_step(rng, values))
        results = [values[-1], choose(rng, values[2:])]
        gradients = (results[0].sum() + pb.sin(results[1]).sum() + x.sum()).backward()
        return *results, gradients[x], results[0].shape

    calls = []
    while len(calls) < 10:
        for at in varying:
            shape[at] = int(choose(rng, SIZES if len(calls) > 5 else SIZES[2:]))
        if np.prod(shape) <= MOST_ELEMENTS:
            calls.append([rng.standard_normal(shape), rng.standard_normal(1)])
    return function, calls


def outcome(function, arrays):
    try:
        *results, shape = function(*map(pb.tensor, arrays))
    except (ValueError, IndexError, ZeroDivisionError) as error:
        return error
    assert all(type(size) is int for size in shape)
    return [np.array(shape), *(result.numpy() for result in results)]


def check(seed, *, compares_bits=False):
    """Returns how often the program was recorded."""
    function, calls = make(seed)
    with use_kernels("twin"):
        expected = [outcome(function, arrays) for arrays in calls]
    compiled = pb.compile(function, dynamic=bool(seed % 2) or None)
    # Small chunks give these small programs the tiles and partial results of large ones.
    with use_kernels("native"), mock.patch.object(program, "WORK_PER_CHUNK", 256):
        for arrays, wanted in zip(calls, expected, strict=True):
            note = f"seed {seed}, shape {arrays[0].shape}"
            with warnings.catch_warnings(action="ignore", category=UncompiledWarning):
                found = outcome(compiled, arrays)
            if isinstance(wanted, Exception) or isinstance(found, Exception):
                assert repr(found) == repr(wanted), f"{note}: {found!r:.200} for {wanted!r:.200}"
                continue
            for got, each in zip(found, wanted, strict=True):
                scale = np.abs(each[np.isfinite(each)]).max(initial=1)
                np.testing.assert_allclose(got, each, 1e-7, 1e-7 * scale, err_msg=note, strict=True)
            if compares_bits and arrays is calls[5]:
                fixed = outcome(pb.compile(function, dynamic=False), arrays)
                for got, each in zip(found, fixed, strict=True):
                    np.testing.assert_array_equal(got, each, err_msg=f"{note}: other bits")
    return compiled.recordings


if __name__ == "__main__":
    recordings = []
    status = check_seeds(lambda seed: recordings.append(check(seed, compares_bits=True)))
    print(f"Ten calls took {np.mean(recordings):.1f} recordings")
    sys.exit(status)
