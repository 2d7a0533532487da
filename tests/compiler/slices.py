"""Random nests of loops that read and write slices at their counters, against NumPy.

`python -m tests.compiler.slices 500` checks that many. Gradients are checked by a complex step.
"""

import random
import sys

import numpy as np
from numpy.testing import assert_allclose

import pullback as pb
from pullback.ops.indexing.windows import Span, padded
from tests.compiler.seeds import check_seeds


class Plain:
    """How NumPy does it."""

    xp = np

    def span(self, start, count, most, step=1):
        stop = start + count * step
        return slice(start, None if stop < 0 else stop, step) if count > 0 else slice(0, 0)

    def padded(self, x, count, axis, fill=0):
        return x

    def largest(self, x, count):
        return x.max(initial=-9)

    def flipped(self, x, count):
        return x[::-1]

    def repeat(self, lower, upper, body, by_while):
        for at in range(lower, upper):
            body(at)

    def choose(self, flag, yes, no):
        (yes if flag else no)()


class Staged:
    xp, span, padded = pb, Span, staticmethod(padded)

    def largest(self, x, count):
        return pb.maximum(padded(x, count, 0, -9).max(), -9)

    def flipped(self, x, count):
        return x[Span(count - 1, count, len(x), -1)]

    def repeat(self, lower, upper, body, by_while):
        zero = pb.tensor(0, device=self.device)
        if by_while:
            start = zero + lower
            pb.while_loop(lambda at: at < upper, lambda at: (body(at), at + 1)[1], start)
        else:
            pb.fori_loop(lower, upper, lambda at, _: (body(at), zero)[1], zero)

    def choose(self, flag, yes, no):
        pb.cond(flag, yes, no)


class Program:
    """Runs the statements that a seed stands for, on two square tables and a vector."""

    def __init__(self, lib, tables, vector, order):
        self.lib, self.tables, self.vector, self.order = lib, tables, vector, order
        self.side = len(vector)

    def index(self, rng, counters):
        """An index from 0 up. All counters are such."""
        at, last = rng.choice(counters), self.side - 1
        return rng.choice([at, at, last - at, (3 * at + 1) % self.side, rng.randint(0, last)])

    def length(self, rng, counters):
        """A length, and the most that it can be."""
        fixed = rng.choice([2, self.side - 1, self.side // 2])
        at = rng.choice(counters)
        return rng.choice([(fixed, fixed), (at, self.side), (self.side - at, self.side)])

    def span(self, rng, counters, count, most):
        room = self.side - count
        start = rng.choice([0, 0, room, self.index(rng, counters) % (room + 1)])
        if rng.random() < 0.15:
            return self.lib.span(start + count - 1, count, most, -1)
        return self.lib.span(start, count, most)

    def line(self, rng, counters, length):
        """A tensor and the key of a row or a column in it."""
        span, at = self.span(rng, counters, *length), self.index(rng, counters)
        at = at - self.side if rng.random() < 0.2 else at
        table = rng.choice(self.tables)
        return rng.choice([(table, (at, span)), (table, (span, at)), (self.vector, span)])

    def values(self, rng, counters, length, depth=2):
        lib, kind = self.lib, rng.randrange(9 if depth else 1)
        if kind < 2:
            x, key = self.line(rng, counters, length)
            return x[key] * 1
        x = self.values(rng, counters, length, depth - 1)
        if kind == 2:
            return lib.xp.sin(x + 0.5)
        if kind == 3:
            return x * self.scalar(rng, counters, depth - 1)
        if kind == 4:
            return lib.flipped(x, length[0])
        if kind == 5:
            other = self.length(rng, counters)
            key = self.span(rng, counters, *other), self.span(rng, counters, *length)
            factor = lib.padded(self.values(rng, counters, other, 0), other[0], 0)
            return factor @ rng.choice(self.tables)[key] / self.side + x / 2
        if kind == 6:
            return self.vector[self.order[self.span(rng, counters, *length)]] * x
        y = self.values(rng, counters, length, depth - 1)
        return x * y if kind == 7 else (x - y) / 2

    def scalar(self, rng, counters, depth=2):
        lib, kind = self.lib, rng.randrange(4 if depth else 1)
        if kind == 0:
            return rng.choice(self.tables)[self.index(rng, counters), self.index(rng, counters)]
        length = self.length(rng, counters)
        x, y = (self.values(rng, counters, length, depth - 1) for _ in range(2))
        if kind == 1:
            return lib.largest(x, length[0]) / 9
        x, y = (lib.padded(each, length[0], 0) for each in (x, y))
        return (x @ y if kind == 2 else x.sum()) / self.side

    def block(self, seed, counters, depth):
        rng = random.Random(seed)
        for _ in range(rng.randint(1, 3)):
            self.statement(random.Random(rng.random()), counters, depth)

    def statement(self, rng, counters, depth):
        lib, kind, table = self.lib, rng.randrange(9 if depth else 6), rng.choice(self.tables)
        length, seed = self.length(rng, counters), rng.random()
        if kind == 0:
            key = self.index(rng, counters), self.index(rng, counters)
            table[key] = table[key] / 2 + self.scalar(rng, counters) / 2
        elif kind < 4:
            x, key = self.line(rng, counters, length)
            new = self.values(rng, counters, length)
            x[key] = [new, x[key] * new, x[key] + new / self.side**2][kind - 1]
        elif kind == 4:
            other = self.length(rng, counters)
            key = self.span(rng, counters, *length), self.span(rng, counters, *other)
            left, right = (
                self.values(rng, counters, length, 1),
                self.values(rng, counters, other, 1),
            )
            table[key] = (table[key] + left[:, None] * right) / 2
        elif kind == 5:
            row = table[self.index(rng, counters)] * 1
            table[1:, self.index(rng, counters)] = self.vector[:-1]
            self.vector[...] = (row + self.vector) / 2
        elif kind == 6:
            yes, no = (lambda n=n: self.block(seed + n, counters, depth - 1) for n in (0, 1))
            lib.choose(rng.choice(counters) % 3 == 1, yes, rng.choice([no, lambda: None]))
        else:
            self.loop(rng, counters, depth - 1)

    def loop(self, rng, counters, depth):
        seed, at = rng.random(), rng.choice(counters or [3])
        bounds = rng.choice(
            [(0, at % 5), (at // 2, at // 2 + 2), (self.side - 3, self.side), (0, 3)]
        )
        body = lambda inner: self.block(seed, [*counters, inner], depth)  # noqa: E731
        self.lib.repeat(*bounds, body, rng.random() < 0.2)


def run(lib, seed, a, b, vector, order):
    rng, arrays = random.Random(seed), [x.copy() for x in (a, b, vector)]
    lib.device = getattr(a, "device", None)
    Program(lib, arrays[:2], arrays[2], order).loop(rng, [], rng.randrange(3))
    return arrays


class Case:
    """One program with its data. Each method checks it in one way."""

    def __init__(self, seed, device, dtype="f8"):
        rng = np.random.default_rng(seed)
        side = int(rng.choice([5, 13, 19, 37, 70]))
        shapes = [(side, side), (side, side), (side,)]
        self.seed, self.device, self.order = seed, device, rng.integers(-side, side, side)
        self.arrays = [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
        self.weights = [rng.uniform(-1, 1, shape) for shape in shapes]
        self.tensors = [pb.tensor(array, device=device) for array in self.arrays]

    def plain(self, *arrays):
        return run(Plain(), self.seed, *arrays, self.order)

    def staged(self, *tensors):
        return run(Staged(), self.seed, *tensors, pb.tensor(self.order, device=self.device))

    def total(self, results):
        return sum((x * x * w).sum() for x, w in zip(results, self.weights, strict=True))

    def loss(self, *tensors):
        return self.total(self.staged(*tensors))

    def slope(self, at, shift=0.0):
        """Along the weights of one argument, after a `shift` of all along theirs."""
        pairs = enumerate(zip(self.arrays, self.weights, strict=True))
        moved = [x + (shift + 1e-30j * (n == at)) * w for n, (x, w) in pairs]
        return self.total(self.plain(*moved)).imag * 1e30

    def compare(self, found):
        tolerance = 1e-4 if self.arrays[0].dtype == "f4" else 1e-10
        for got, wanted in zip(found, self.plain(*self.arrays), strict=True):
            assert_allclose(got.numpy(), wanted, tolerance, tolerance, strict=True)

    def value(self):
        self.compare(pb.compile(self.staged)(*self.tensors))

    def vmap(self):
        found = pb.compile(pb.vmap(self.staged))(*(pb.stack([-x, x]) for x in self.tensors))
        self.compare([batch[1] for batch in found])

    def gradient(self, prepare=pb.compile):
        for at, gradient in enumerate(prepare(pb.grad(self.loss, (0, 1, 2)))(*self.tensors)):
            assert_allclose((gradient.numpy() * self.weights[at]).sum(), self.slope(at), 1e-9, 1e-9)

    def eager_gradient(self):
        self.gradient(lambda function: function)

    def tangent(self):
        tangents = tuple(pb.tensor(w, device=self.device) for w in self.weights)
        found = pb.compile(lambda *xs: pb.jvp(self.loss, xs, tangents)[1])(*self.tensors)
        assert_allclose(found.item(), sum(map(self.slope, range(3))), 1e-9, 1e-9)

    def curvature(self):
        def slope(*tensors):
            return (pb.grad(self.loss)(*tensors) * self.weights[0]).sum()

        found = pb.compile(pb.grad(slope, (0, 1, 2)))(*self.tensors)
        got = sum((x.numpy() * w).sum() for x, w in zip(found, self.weights, strict=True))
        assert_allclose(got, (self.slope(0, 1e-7) - self.slope(0, -1e-7)) / 2e-7, 1e-5, 1e-5)


WAYS = ["value", "gradient"] * 3 + ["vmap", "eager_gradient", "tangent", "curvature"]


def check(seed, device="cpu"):
    case = Case(seed, device, "f4" if seed % len(WAYS) == 2 else "f8")
    getattr(case, WAYS[seed % len(WAYS)])()
    for tensor, array in zip(case.tensors, case.arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array)


if __name__ == "__main__":
    sys.exit(check_seeds(check))
