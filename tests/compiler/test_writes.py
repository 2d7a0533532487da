"""Indexed writes in plans: they touch only what they write, and a failed call takes them back."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels


@pytest.fixture(autouse=True)
def native():
    with use_kernels("native"):
        yield


def elements_visited(compiled):
    groups = dict.fromkeys(compiled.latest.plan.origins)
    assert None not in groups, "an output is copied"
    return sum(group.nest.size if group.nest else group.results[0].size for group in groups)


def write_rows(table, rows, values):
    table[rows] = values


def add_to_rows(table, rows, values):
    table[rows] += values


def write_a_token(table, rows, values):
    table[:, rows[0] % 16] = values[0, 0]
    table[7:9] = values[:2]


@pytest.mark.parametrize("write", [write_rows, add_to_rows])
def test_a_write_costs_what_it_writes(rng, device, write):
    expected = np.zeros((50_000, 16), np.float32)
    table = pb.tensor(expected, device=device)
    compiled = pb.compile(lambda rows, values: write(table, rows, values))
    for _ in range(4):
        rows, values = rng.integers(50, size=20), rng.random((20, 16), np.float32)
        compiled(pb.tensor(rows, device=device), pb.tensor(values, device=device))
        write(expected, rows, values)
    assert_array_equal(table.numpy(), expected)
    assert elements_visited(compiled) <= 5 * 20 * 16


def test_a_cache_is_not_copied_for_each_token(rng):
    cache, expected = pb.zeros((4, 5000, 16)), np.zeros((4, 5000, 16), np.float32)

    @pb.compile
    def remember(position, key):
        old = cache[:, 3] * 2
        cache[:, position] = key
        return old + cache[:, position]

    for position in range(6):
        key, old = rng.random((4, 16), np.float32), expected[:, 3] * 2
        expected[:, position] = key
        assert_array_equal(remember(pb.tensor(position), key).numpy(), old + key)
    assert_array_equal(cache.numpy(), expected)
    assert elements_visited(remember) <= 10 * 4 * 16


@pytest.mark.parametrize("write", [write_rows, add_to_rows, write_a_token])
@pytest.mark.parametrize("repeats", [1, 3, 40], ids=["logged", "logged twice", "snapshot"])
def test_a_later_failure_takes_the_writes_back(rng, device, write, repeats):
    expected = rng.random((100, 16), np.float32)
    table = pb.tensor(expected, device=device)
    rows, values = np.array([3, 5, 3, -1]), rng.random((4, 16), np.float32)

    def update(table, rows, values, probe):
        for count in range(repeats):
            write(table, rows + count % 3, values + count)
        return table[probe]

    compiled = pb.compile(lambda *arguments: update(table, *arguments))
    for probe in (1, 2, 3, 100, 4):
        arguments = [pb.tensor(each, device=device) for each in (rows, values, [probe])]
        if probe == 100:
            with pytest.raises(IndexError):
                compiled(*arguments)
        else:
            found = compiled(*arguments).numpy()
            assert_array_equal(found, update(expected, rows, values, [probe]))
        assert_array_equal(table.numpy(), expected)


@pytest.mark.parametrize("length", [3, 999])
def test_a_write_that_overlaps_its_source(length):
    expected = np.arange(1000.0)
    state = pb.tensor(expected)

    def shift(x):
        x[1 : 1 + length] = x[:length] + 1

    compiled = pb.compile(lambda: shift(state))
    for _ in range(4):
        compiled(), shift(expected)
    assert_array_equal(state.numpy(), expected)


def test_an_earlier_copy_of_the_state_keeps_its_values():
    table = pb.zeros((1000, 8))
    compiled = pb.compile(lambda rows: write_rows(table, rows, table[rows] + 1))
    for _ in range(3):
        compiled(pb.tensor([1]))
    earlier = table.detach()
    compiled(pb.tensor([1]))
    assert (earlier.sum().item(), table.sum().item()) == (24, 32)


def test_the_gradient_of_a_loop_over_rows_is_linear_in_them(rng):
    def total(x):
        return sum((x[row] * x[row - 1]).sum() for row in range(1, len(x)))

    x = rng.integers(-3, 4, (40, 500)).astype(float)
    compiled = pb.compile(pb.grad(total))
    padded = np.pad(x, [(1, 1), (0, 0)])
    assert_array_equal(compiled(x).numpy(), padded[2:] + padded[:-2])
    assert elements_visited(compiled) <= 8 * x.size
