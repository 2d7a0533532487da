"""Random nested loops and branches, against plain Python loops over the twins.

`PULLBACK_PROGRAMS=200` runs that many, each in every way.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels
from tests.transforms.programs import WIDTH, random_program

COUNT = int(os.environ.get("PULLBACK_PROGRAMS", "0"))


def plain_vmap(f, in_axes):
    return lambda xs, w: pb.stack([f(x, w) for x in xs])


def gradient(f):
    return lambda x, w: pb.ravel_tree(pb.value_and_grad(f, (0, 1))(x, w))[0]


def tangent(f):
    return lambda x, w: pb.jvp(f, (x, w), (pb.cos(x).detach(), pb.sin(w).detach()))[1]


def summed(f):
    return lambda x, w: pb.sin(f(x, w)).sum()


def on_first(f):
    return lambda xs, w: f(xs[0], w)


def on_each(vmap, f):
    return vmap(f, (0, None))


WAYS = {
    "value": lambda vmap, f: on_first(f),
    "reverse": lambda vmap, f: on_first(gradient(f)),
    "forward": lambda vmap, f: on_first(tangent(f)),
    "vmap": on_each,
    "vmap of reverse": lambda vmap, f: on_each(vmap, gradient(f)),
    "vmap of forward": lambda vmap, f: on_each(vmap, tangent(f)),
    "reverse of vmap": lambda vmap, f: gradient(summed(on_each(vmap, f))),
    "forward of reverse": lambda vmap, f: on_first(tangent(gradient(f))),
    "reverse of forward": lambda vmap, f: on_first(gradient(tangent(f))),
    "reverse of reverse": lambda vmap, f: on_first(gradient(summed(gradient(f)))),
}
CASES = [(seed, way) for seed in range(COUNT) for way in WAYS] or list(enumerate(WAYS, 1))


@pytest.mark.parametrize(("seed", "way"), CASES)
def test_a_random_program(seed, way):
    staged, plain = random_program(seed, depth=1 + seed % 3 if COUNT else 1 + (seed < 5))
    rng = np.random.default_rng(seed)
    xs, w = (pb.tensor(rng.uniform(-1, 1, (rows, WIDTH))) for rows in (3, WIDTH))
    f = WAYS[way](pb.vmap, staged)
    with use_kernels("twin"):
        expected = WAYS[way](plain_vmap, plain)(xs, w).numpy()
        assert_allclose(f(xs, w), expected, 1e-7, 1e-9)
    if COUNT or way in ("value", "reverse"):  # Compiling takes most of the time.
        assert_allclose((f if seed % 2 else pb.compile(f))(xs, w), expected, 1e-7, 1e-9)
