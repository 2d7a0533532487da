"""A write costs what it writes, and so does the gradient of a read."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core import dispatch
from pullback.core.calls import use_kernels
from pullback.ops.shapes import writes

SHAPE = (70, 80)


@pytest.fixture(autouse=True)
def in_place_at_any_size(monkeypatch):
    monkeypatch.setattr(writes, "IN_PLACE_FROM", 0)


@pytest.fixture
def large_arrays(monkeypatch):
    """Weak references to every array that an operation makes, if it is as large as `SHAPE`."""
    made, holding = [], dispatch.holding

    def counting(spec, array):
        is_large = array.base is None and array.size >= np.prod(SHAPE)
        if is_large and not any(each() is array for each in made):
            made.append(weakref.ref(array))
        return holding(spec, array)

    monkeypatch.setattr(dispatch, "holding", counting)
    monkeypatch.setattr(dispatch, "_native", None)
    with use_kernels("twin"):
        yield made


KEYS = {
    "row": lambda i: i,
    "column": lambda i: (slice(None), i),
    "element": lambda i: (i, -i),
    "tensor": lambda i: pb.tensor(i),
    "rows": lambda i: pb.tensor([i, -i]),
    "points": lambda i: (pb.tensor([i, 0, i]), pb.tensor([1, i, 1])),
    "tensor column": lambda i: (slice(None), pb.tensor(i)),
    "part of a row": lambda i: (i, [3, i]),
}


def recurrence(x, key, steps):
    x = x.copy()
    for i in range(1, steps):
        before = x[key(i - 1)]
        x[key(i)] += before * before
    return x.sum()


@pytest.mark.parametrize("dtype", [pb.float32, pb.bfloat16])
@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_loop_and_its_gradient_copy_the_whole_only_a_few_times(key, dtype, large_arrays):
    pb.grad(recurrence)(pb.full(SHAPE, 0.01, dtype), key, 20)
    assert 0 < len(large_arrays) <= 6


def test_a_row_can_be_set_from_another_row(large_arrays):
    x = pb.tensor(np.eye(*SHAPE))
    for i in range(1, 20):
        x[i] = x[i - 1]
    assert len(large_arrays) <= 2
    assert_array_equal(x[:20].numpy(), np.eye(*SHAPE)[[0] * 20])


def random_key(rng, shape):
    def entry(size):
        first = int(rng.integers(size))
        return [
            first,
            slice(None),
            slice(first, None, int(rng.choice([1, -1, 3]))),
            rng.integers(-size, size, 3),
            np.array(first),
        ][rng.integers(5)]

    key = [entry(size) for size in shape[: rng.integers(1, len(shape) + 1)]]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def run(xp, x, steps):
    """Reads, writes and snapshots, in which NumPy's copies stand for our values."""
    read = np.copy if xp is np else lambda x: x
    x, kept = x * 1, []
    for kind, key in steps:
        part = read(x[key])
        if kind == 0:
            x[key] = xp.sin(part) + x[0, 0, 0]
        elif kind == 1:
            x[key] += part * 0.5
        elif kind == 2:
            kept.append(part)
        else:
            kept.append(read(x[...]))
    return sum((each * each).sum() for each in [x, *kept])


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_agree_with_numpy_and_with_differences(seed):
    rng, shape = np.random.default_rng(seed), (4, 100, 3)
    steps = [(rng.choice(4, p=[0.4, 0.3, 0.2, 0.1]), random_key(rng, shape)) for _ in range(6)]
    point, direction = rng.standard_normal((2, *shape))

    def function(x):
        return run(pb, x, steps)

    ahead, here, behind = (run(np, point + h * direction, steps) for h in (1e-4, 0, -1e-4))
    x, along = pb.tensor(point), pb.tensor(direction)
    value, gradient = pb.value_and_grad(function)(x)
    assert_allclose(value.item(), here)
    assert_allclose((gradient * along).sum().item(), (ahead - behind) / 2e-4, 1e-5)
    curvature = pb.grad(lambda x: (pb.grad(function)(x) * along).sum())(x)
    assert_allclose((curvature * along).sum().item(), (ahead - 2 * here + behind) / 1e-8, 1e-4)
    assert_allclose(pb.jvp(function, (x,), (along,))[1].item(), (ahead - behind) / 2e-4, 1e-5)
    assert_allclose(pb.vmap(pb.grad(function))(x[None])[0].numpy(), gradient.numpy(), atol=1e-9)
    if seed < 2:
        assert_allclose(pb.compile(pb.grad(function))(x).numpy(), gradient.numpy(), atol=1e-9)
    assert_array_equal(x.numpy(), point)


@pytest.mark.parametrize("dtype", [pb.float32, pb.float16])
def test_gradients_of_overlapping_reads_add_up(dtype, device):
    def function(x):
        return x[pb.tensor([1, 1], device=device)].sum() + x[:2].sum() + x[1:].sum()

    assert pb.grad(function)(pb.ones(99, dtype=dtype, device=device))[:3].tolist() == [1, 4, 1]


def test_a_cotangent_that_two_operands_share_is_not_written_over():
    def function(x, y):
        first = x[0]
        y = y * 1
        y[1] = 0
        return ((x + y) * pb.tensor([2.0, 3.0])).sum() + first

    to_x, to_y = pb.grad(function, (0, 1))(pb.ones(2), pb.ones(2))
    assert (to_x.tolist(), to_y.tolist()) == ([3, 3], [2, 0])


def test_a_seed_is_not_written_over():
    x, seed = pb.ones(3, requires_grad=True), pb.tensor([1.0, 2.0, 3.0]).copy()
    y = x * 1
    y[0] = 5
    assert y.backward(seed)[x].tolist() == [0, 2, 3]
    assert pb.vjp(lambda x: (x[0], x), x)[1]((pb.tensor(1.0), seed))[0].tolist() == [2, 2, 3]
    assert seed.tolist() == [1, 2, 3]


def test_a_bad_index_in_a_column_changes_nothing():
    x = pb.zeros(SHAPE).copy()
    with pytest.raises(IndexError, match="80"):
        x[:, [0, 80]] = 1
    assert not x.any()


def test_a_sparse_jacobian_follows_added_slices():
    gradient = pb.grad(lambda x: ((x[1:] - x[:-1]) ** 2).sum() / 2)
    expected = 2 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1) - np.diag([1, 0, 0, 0, 1])
    assert_array_equal(pb.sparse.jacobian(gradient, pb.ones(5)).to_dense().numpy(), expected)
