"""Reading, writing and their gradients at any key, against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels

SEEDED = settings(max_examples=250, derandomize=True, deadline=None, database=None)


@st.composite
def shapes_and_keys(draw):
    """Keys that mix every kind of entry. Some do not fit, because their arrays do not broadcast."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3))
    entries = []
    for size in shape:
        kinds = [st.slices(size), arrays.arrays(bool, size)]
        if size:
            index = st.integers(-size, size - 1)
            several = arrays.arrays(int, st.sampled_from([(), (2,), (3, 1), (0,)]), elements=index)
            kinds += [index, several, st.lists(index, min_size=2, max_size=2)]
        entries.append(draw(st.one_of(kinds)))
    start, stop = sorted(draw(st.integers(0, len(shape))) for _ in range(2))
    span = draw(st.sampled_from(["entries", "ellipsis", "mask"]))
    if span != "entries":
        entries[start:stop] = [
            draw(arrays.arrays(bool, shape[start:stop])) if span == "mask" else ...
        ]
    for extra in draw(st.lists(st.sampled_from([None, None, True]), max_size=2)):
        entries.insert(draw(st.integers(0, len(entries))), extra)
    return shape, tuple(entries)


def numbered(shape, first=0):
    return np.arange(first, first + np.prod(shape), dtype=float).reshape(shape)


def or_none(x, key):
    try:
        return x[key]
    except IndexError:
        return None


@SEEDED
@given(shapes_and_keys())
def test_reading(case):
    shape, key = case
    array = numbered(shape)
    x = pb.tensor(array, requires_grad=True)
    with use_kernels("twin"):
        result, expected = or_none(x, key), or_none(array, key)
        assert (result is None) == (expected is None)
        if expected is not None:
            assert_array_equal(result.numpy(), expected, strict=True)
            weights = numbered(expected.shape, 1)
            gradient = np.bincount(expected.ravel().astype(int), weights.ravel(), array.size)
            assert_array_equal(result.backward(weights)[x].numpy().ravel(), gradient)


@SEEDED
@given(shapes_and_keys(), st.booleans())
def test_writing(case, is_scalar):
    """Each element has a number of its own, so the result shows where every gradient must go."""
    shape, key = case
    array = numbered(shape)
    if (region := or_none(array, key)) is None:
        return
    values = numbered(() if is_scalar else region.shape, array.size)
    x, v = pb.tensor(array, requires_grad=True), pb.tensor(values, requires_grad=True)
    array[key] = values
    weights = numbered(shape, 1)
    with use_kernels("twin"):
        result = x.copy()
        result[key] = v
        grads = result.backward(weights)
    assert_array_equal(result.numpy(), array, strict=True)
    gradient = np.bincount(array.ravel().astype(int), weights.ravel(), x.size + v.size)
    assert_array_equal(np.append(grads[x].numpy(), grads[v].numpy()), gradient)


def test_an_empty_mask_fits_an_axis_of_any_size():
    array = np.ones((2, 3))
    for shape in [(0,), (0, 3), (2, 0), (0, 0)]:
        mask, x = np.zeros(shape, bool), pb.tensor(array)
        assert x[mask].shape == array[mask].shape
        x[mask] = 7
        assert_array_equal(x.numpy(), array)


def test_a_difference_of_order_zero_adds_no_ends():
    ends = {"prepend": [9.0], "append": [5.0]}
    assert_array_equal(pb.diff([1.0, 2.0], n=0, **ends).numpy(), np.diff([1.0, 2.0], n=0, **ends))
