"""Running the same user's code plain and compiled."""

import numpy as np
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core import tree

X = pb.tensor([1.0, 2.0])


def numbers(results):
    leaves = tree.flatten(results)[0]
    return np.concatenate([np.ravel(x.numpy() if isinstance(x, pb.Tensor) else x) for x in leaves])


def thrice(f, *args, **kwargs):
    return [f(*args, **kwargs) for _ in range(3)]


def assert_agrees(function, recordings):
    """`function(wrap)` yields the same whether `wrap` compiles or does nothing."""
    made = []

    def wrap(f):
        made.append(pb.compile(f))
        return made[-1]

    expected = [numbers(results) for results in function(lambda f: f)]
    assert expected
    for results, wanted in zip(function(wrap), expected, strict=True):
        assert_allclose(numbers(results), wanted, rtol=1e-5, atol=1e-6, strict=True)
    assert made[0].recordings == recordings


def scenario(recordings):
    """Makes a test of a generator of results."""
    return lambda function: lambda: assert_agrees(function, recordings)
