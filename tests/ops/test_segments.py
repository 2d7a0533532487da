"""Means, maxima and sums by index."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from tests.nn.peer import assert_agree, torch


@pytest.mark.parametrize(
    ("name", "theirs", "empty"), [("mean", "mean", 0), ("max", "amax", -np.inf)]
)
@pytest.mark.parametrize("wrap", [lambda f: f, pb.compile], ids=["eager", "compiled"])
def test_segments_agree_with_pytorch_where_values_tie(name, theirs, empty, wrap, rng):
    def peer(data, ids, count):
        start = torch.full((count, 2, 3), empty, dtype=data.dtype)
        places = ids[:, None, None].expand(data.shape)
        return start.scatter_reduce(0, places, data, theirs, include_self=False)

    data, ids = rng.integers(1, 5, (30, 2, 3)) * -0.1, rng.choice([0, 1, 3, 4], 30)
    with np.errstate(invalid="ignore"):
        assert_agree(wrap(getattr(pb, f"segment_{name}")), peer, data, ids, 6)


def test_segment_max_of_special_values():
    data = [np.nan, 1, np.inf, 2, -np.inf, 0.1, 0.1, 0.1]
    found = pb.segment_max(np.array(data), [0, 0, 1, 1, 2, 3, 3, 3], 4)
    assert_array_equal(found, [np.nan, np.inf, -np.inf, 0.1])
    assert pb.segment_max(np.int8([-5, -3]), [1, 1], 2).tolist() == [-128, -3]
    assert pb.segment_max(pb.zeros((0, 2)), [], 1).tolist() == [[-np.inf, -np.inf]]


def test_index_add(rng):
    x, source = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 4, 4))
    assert_agree(pb.index_add, torch.index_add, x, -2, np.array([2, 0, 2, 2]), source, alpha=0.3)


@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: pb.segment_max(x, ids, 3),
        lambda x, ids: pb.segment_mean(x, ids, 3),
        lambda x, ids: pb.index_add(x, 0, ids, x),
    ],
)
def test_an_index_out_of_range_raises_compiled_too(function, bad):
    for each in (function, pb.compile(function)):
        with pytest.raises(IndexError, match="out of range"):
            each(pb.ones(3), pb.tensor([0, bad, 1]))


def test_many_long_rows_are_added_in_order(rng):
    ids, g = rng.integers(-200, 200, (3, 100)), rng.normal(size=(3, 100, 20))
    found = pb.grad(lambda x: (x[ids] * g).sum())(pb.zeros((50_000, 20), pb.float64))
    expected = np.zeros(found.shape)
    np.add.at(expected, ids, g)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("width", [(), (3,), (40,)])
def test_segment_max_of_many_rows(width, rng):
    data, ids = rng.normal(size=(40_000, *width)).astype(np.float32), rng.integers(0, 900, 40_000)
    data[::5000], expected = np.nan, np.full((1000, *width), -np.inf, np.float32)
    with np.errstate(invalid="ignore"):
        np.maximum.at(expected, ids, data)
    assert_array_equal(pb.segment_max(data, ids, 1000), expected, strict=True)
