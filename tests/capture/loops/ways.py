"""Comparing a converted function, eager and compiled, with the same function on NumPy's arrays."""

import numpy as np

import pullback as pb
from pullback.core import tree


def _outcome(function, arguments, convert):
    given = [convert(x) if isinstance(x, np.ndarray) else x for x in arguments]
    leaves = tree.flatten((function(*given), given))[0]
    return [np.asarray(leaf) for leaf in leaves]


def agrees(function, *calls):
    """Checks the results and the writes of each call, and returns the compiled function."""
    compiled = pb.compile(pb.loops(function))
    for arguments in calls:
        expected = _outcome(function, arguments, np.copy)
        for way in (pb.loops(function), compiled):
            for got, right in zip(_outcome(way, arguments, pb.tensor), expected, strict=True):
                np.testing.assert_allclose(got, right, rtol=1e-6 if got.itemsize < 8 else 1e-12)
                assert got.shape == right.shape
    assert not compiled.latest.why_plain
    return compiled


def is_native(compiled):
    """Whether the recording kept a loop as such."""
    return any(op.call.primitive.name == "loop" for op in compiled.latest.trace.graph.ops)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def integer(value):
    return np.array(value)
