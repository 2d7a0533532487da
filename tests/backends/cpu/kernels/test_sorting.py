"""Sorts against NumPy's stable ones, around the edges of lanes, runs and merged pieces."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.backends.cpu.kernels import sorting
from pullback.backends.cpu.kernels.sorting.networks import network
from pullback.codegen.targets import TARGETS
from pullback.ir.dtypes import FLOAT
from tests.backends.cpu.kernels.harness import assemblies, build, random_layout, run

pytestmark = pytest.mark.usefixtures("guard_pages")

DTYPES = [pb.float32, pb.float64, pb.bfloat16, pb.int64, pb.uint32, pb.int8, pb.bool]
SHAPES = [(1,), (3, 3, 2), (17, 129), (2, 256), (3, 257), (2, 1030), (1, 9001)]


def drawn(rng, shape, dtype):
    """Numbers with many ties, among them the extremes, whose keys are those of the padding."""
    if dtype == pb.bool:
        return rng.random(shape) < 0.5
    if dtype in FLOAT:
        corners = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40], dtype)
        usual = rng.standard_normal(shape).astype(dtype)
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        corners, usual = np.array([least, most, 0], dtype), rng.integers(least, most, shape, dtype)
    return np.where(rng.random(shape) < rng.choice([0.01, 0.6]), rng.choice(corners, shape), usual)


def comparable(x):
    return x.astype(float) if x.dtype in FLOAT else x


def stable_order(x, descending):
    ranks = np.unique(comparable(x), return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, stable=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorted_values(dtype, rng):
    for shape in SHAPES:
        x = random_layout(rng, drawn(rng, shape, dtype))
        for descending in [False, True]:
            (got,) = run(sorting.sort, [(shape, dtype)], x, descending=descending)
            expected = np.take_along_axis(x, stable_order(x, descending), -1)
            assert_array_equal(comparable(got), comparable(expected))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_first_positions_of_the_stable_order(dtype, rng):
    for shape in [*SHAPES, (140_001,)]:
        x, descending = drawn(rng, shape, dtype), bool(rng.integers(2))
        expected = stable_order(x, descending)
        for count in {min(count, shape[-1]) for count in [1, 7, 128, 300, 10_000]}:
            specs = [((*shape[:-1], count), np.int64)]
            (got,) = run(sorting.argsort, specs, x, descending=descending, count=count)
            assert_array_equal(got, expected[..., :count])


def test_a_network_sorts_every_row_of_zeros_and_ones():
    for length in range(1, 14):
        rows = np.arange(1 << length) >> np.arange(length)[:, None] & 1
        for low, high in network(length):
            rows[low], rows[high] = rows[low] & rows[high], rows[low] | rows[high]
        assert (np.diff(rows, axis=0) >= 0).all()


def test_sorting_keeps_the_signs_of_zeros():
    (got,) = run(sorting.sort, [((4,), np.float32)], np.float32([0, -0.0, 0, -1]), descending=False)
    assert np.signbit(got).sum() == 2


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_compiles(target):
    x = np.zeros(600, np.float32)
    assert all(assemblies(build(sorting.sort, [x], x, target=target, descending=False)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "length", "count"), [(1, 1, 5), (3, 8, 1), (5, 77, 333)])
def test_searching(rng, dtype, rows, length, count):
    ordered, values = drawn(rng, (rows, length), dtype), drawn(rng, (rows, count), dtype)
    ordered = np.take_along_axis(ordered, stable_order(ordered, False), -1)
    for side in ("left", "right"):
        search = pb.compile(pb.vmap(lambda x, y, side=side: pb.searchsorted(x, y, side)))
        pairs = zip(comparable(ordered), comparable(values), strict=True)
        assert_array_equal(search(ordered, values), [np.searchsorted(*x, side) for x in pairs])
        assert [step.name for step in search.latest.plan.steps] == ["search"]
