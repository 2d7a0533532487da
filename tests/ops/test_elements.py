"""Keys of integers and slices, which eager code takes straight to the array."""

import linecache
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import known


def random_key(rng, shape):
    def integer(size):
        return [int, np.int64, np.int16][rng.integers(3)](rng.integers(-size, size))

    def entry(size):
        bounds = [rng.choice([None, integer(size + 2)]) for _ in range(2)]
        return integer(size) if rng.random() < 0.6 else slice(*bounds, rng.choice([None, -1, 2]))

    return tuple(entry(size) for size in shape[: rng.integers(1, len(shape) + 1)])


def run(x, steps):
    """Writes of each kind, between which some parts are kept as they were."""
    x, kept = x * 1, []
    for kind, key in steps:
        if kind == 0:
            x[key] = 0.25
        elif kind == 1:
            x[key] = x[1, 2] * x[0, -1]
        elif kind == 2:
            x[key] += x[key] * x[key] / 4
        else:
            kept.append(x[key] if isinstance(x, pb.Tensor) else x[key].copy())
    return sum((each * each).sum() for each in [x, *kept])


@pytest.mark.parametrize("shape", [(4, 5), (40, 50)])
@pytest.mark.parametrize("seed", range(10))
def test_random_programs_agree_with_numpy_and_with_differences(seed, shape):
    rng = np.random.default_rng(seed)
    steps = [(rng.integers(4), random_key(rng, shape)) for _ in range(12)]
    point, direction = rng.standard_normal((2, *shape))
    ahead, here, behind = (run(point + h * direction, steps) for h in (1e-6, 0, -1e-6))
    value, gradient = pb.value_and_grad(run)(pb.tensor(point), steps)
    assert_allclose([value.item(), run(pb.tensor(point), steps).item()], here)
    assert_allclose((gradient * direction).sum().item(), (ahead - behind) / 2e-6, 1e-5, 1e-5)


def test_new_indices_bind_no_new_calls():
    def loop(x, count):
        y = x * 1
        for i in range(1, count):
            y[i, pb.tensor(i)] += x[i - 1, i] * y[i - 1, i - 1]
        return y.sum()

    known.clear()
    pb.grad(loop)(pb.ones((60, 60)), 60)
    assert len(known) < 30


def test_an_index_may_change_after_it_was_used():
    x, at = pb.ones(3, requires_grad=True), pb.tensor(0)
    picked = x[at] + x[at:].sum()
    at += 2
    assert picked.backward()[x].tolist() == [2, 1, 1]


@pytest.mark.parametrize("has_threads", [False, True])
@pytest.mark.parametrize("size", [3, 3000])
def test_a_write_changes_nothing_that_another_can_see(size, has_threads):
    done = threading.Event()
    if has_threads:
        threading.Thread(target=done.wait).start()
    try:
        for look in (pb.Tensor.numpy, pb.Tensor.detach, lambda x: x[:], lambda x: x[1]):
            x = pb.zeros(size)
            seen = look(x)
            x[1] = 5
            x[2] = x[1]
            assert not seen.any() and x[:3].tolist() == [0, 5, 5]
    finally:
        done.set()
    borrowed = np.zeros(size)
    x = pb.asarray(borrowed)
    x[0] = 1
    assert not borrowed.any()


@pytest.mark.parametrize(
    ("dtype", "key", "value", "error"),
    [
        (pb.float64, 3, 1.0, IndexError),
        (pb.float64, (0, 0), 1.0, IndexError),
        (pb.float64, 2**70, 1.0, IndexError),
        (pb.float64, slice(2), pb.ones(3, pb.float64), ValueError),
        (pb.float64, 0, pb.ones(2, pb.float64), ValueError),
        (pb.int64, 0, 1.5, TypeError),
        (pb.int32, 0, 2**31, OverflowError),
    ],
)
def test_a_mistake_raises_and_writes_nothing(dtype, key, value, error):
    x = pb.zeros(3, dtype)
    with pytest.raises(error):
        x[key] = value
    assert_array_equal(x.numpy(), 0)


def test_a_number_that_is_too_large_becomes_infinite_in_silence():
    x = pb.zeros(2)
    x[0], x[1] = 1e300, float("nan")
    assert_array_equal(x.numpy(), [np.inf, np.nan])


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_write_into_a_view_warns_at_its_line_unless_the_view_is_read(shape):
    a = pb.ones(shape)
    with pytest.warns(UserWarning, match="did not reach") as caught:
        for row in a:
            row *= 2
    assert linecache.getline(caught[0].filename, caught[0].lineno).strip() == "row *= 2"
    assert len(caught) == 1 and row.max() == 2
    a[1] *= 3
    assert a.sum() == 5 * a[0].size
