"""Loops that become operations on whole slices, and loops that must not."""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.ops.indexing.windows import Span

SIDE = 20


def plain(lower, upper, body):
    for at in range(lower, upper):
        body(at)


def staged(lower, upper, body):
    pb.fori_loop(lower, upper, lambda at, _: body(at), None)


def random_nest(seed, repeat, *given):
    """Two loops of statements on elements, whose indices are mostly, but not always, their own."""
    tables = [x.copy() for x in given]

    def element(rng, i, j):
        def index(own, other):
            odd = [own - 1, own + 1, 2 * own, -own, 9 - own, own - 5, other, 3, own * own % SIDE]
            return own if rng.random() < 0.75 else rng.choice(odd)

        return rng.choice(tables), (index(i, j), index(j, i))

    def statements(i, j):
        rng = random.Random(seed)
        for _ in range(rng.randint(1, 2)):
            (x, to), (y, first), (z, second) = (element(rng, i, j) for _ in range(3))
            x[to] = rng.choice([x[to], i / 8]) + y[first] * z[second] / (j + 1)

    def row(i):
        if seed % 3 == 2:  # The count varies, and the start is known not to be negative.
            at_least = np.maximum if repeat is plain else pb.maximum
            repeat(0, 8 - i, lambda j: statements(i, j + at_least(i, 0)))
        else:
            repeat(1, i if seed % 3 else 9, lambda j: statements(i, j))

    repeat(1, 10, row)
    return sum((x * x).sum() for x in tables)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PULLBACK_PROGRAMS", "15"))))
def test_a_random_nest_and_its_gradient(seed):
    tables, direction = np.random.default_rng(seed).uniform(-1, 1, (2, 3, SIDE, SIDE))
    expected = random_nest(seed, plain, *(tables + 1e-30j * direction))
    both = pb.value_and_grad(lambda x: random_nest(seed, staged, *x))
    with use_kernels("auto" if seed % 4 == 1 else "twin"):
        value, slope = pb.compile(both)(tables)
    assert_allclose(value, expected.real, 1e-12)
    assert_allclose((slope.numpy() * direction).sum(), expected.imag * 1e30, 1e-9)


def test_a_stencil_over_elements_leaves_no_loop(rng):
    @pb.compile
    def smooth(a):
        b = pb.zeros_like(a)

        def point(i, j):
            b[i, j] = a[i - 1, j] + a[i + 1, j] - a[i, j - 1] * i

        staged(1, SIDE - 1, lambda i: staged(1, SIDE, lambda j: point(i, j)))
        return b

    a = rng.standard_normal((SIDE, SIDE))
    inside = a[:-2, 1:] + a[2:, 1:] - a[1:-1, :-1] * np.arange(1, SIDE - 1)[:, None]
    assert_allclose(smooth(a), np.pad(inside, [(1, 1), (1, 0)]))
    assert "loop" not in smooth.explain("graph")


def test_an_index_that_leaves_its_axis_still_raises():
    def step(at, x):
        x[at] = 1.0
        return x

    with pytest.raises(IndexError):
        pb.compile(lambda x: pb.fori_loop(0, 21, step, x))(pb.zeros(SIDE))


def test_a_counted_loop_raises_only_for_the_steps_that_it_takes():
    @pb.compile
    def scale(x, count, at):
        def step(i, y):
            y[i] *= x[at]
            return y

        return pb.fori_loop(0, count, step, x)

    x = pb.full(SIDE, 3.0)
    assert scale(x, pb.tensor(2), pb.tensor(0)).tolist() == [9, 9] + [3] * (SIDE - 2)
    assert scale(x, pb.tensor(0), pb.tensor(SIDE)).tolist() == x.tolist()
    assert "loop" not in scale.explain("graph")
    for count, at in [(SIDE + 1, 0), (1, SIDE)]:
        with pytest.raises(IndexError):
            scale(x, pb.tensor(count), pb.tensor(at))


def test_a_carry_that_is_never_read_ends_as_the_last_step_leaves_it():
    x = pb.arange(10.0)
    assert pb.fori_loop(0, 9, lambda at, _: 2 * x[at], 0.0).item() == 16


@pytest.mark.parametrize("mirrored", [False, True])
def test_products_of_fixed_lines_come_from_one_product(rng, mirrored):
    def upper_products(x, y):
        found = pb.zeros((50, 50), x.dtype)

        def row(i):
            rest = Span(i, 50 - i, 50)
            found[i, rest] = y[1:, rest].T @ x[i, 1:] if mirrored else x[i, 1:] @ y[1:, rest]

        staged(0, 50, row)
        return found

    x, y = rng.standard_normal((50, 41)), rng.standard_normal((41, 50))
    compiled = pb.compile(upper_products)
    assert_allclose(compiled(x, y), np.triu(x[:, 1:] @ y[1:]), atol=1e-12)
    before_loop, _ = compiled.explain("graph").split("loop(")
    assert "float64[50, 50] = matmul" in before_loop
    slope = pb.grad(lambda x: upper_products(x, pb.tensor(y)).sum())(x)
    assert_allclose(slope[:, 1:], np.triu(np.ones((50, 50))) @ y[1:].T, atol=1e-12)
