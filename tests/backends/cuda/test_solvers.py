"""Compiled solvers and Python loops on a GPU, against their closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels

pytestmark = pytest.mark.usefixtures("backend")


def check(function, x, value, gradient):
    results = pb.compile(pb.value_and_grad(function))(pb.tensor(np.array(x), device="cuda"))
    for got, expected in zip(results, (value, gradient), strict=True):
        assert got.device.kind == "cuda"
        assert_allclose(got.numpy(), expected, 1e-6)


@use_kernels("twin")
def test_a_start_of_numbers_follows_the_arguments():
    def square_roots(squares):
        return pb.optimize.root(lambda x, a: x * x - a, [1.0, 1.0], args=(squares,)).x.sum()

    check(square_roots, [4.0, 25.0], 7, [1 / 4, 1 / 10])


def test_a_python_loop_that_returns_early():
    def squares_before_a_negative(x):
        total = 0.0
        for i in range(len(x)):
            if x[i] < 0:
                return total
            total += i * x[i] ** 2
        return total

    check(pb.loops(squares_before_a_negative), [1.0, 2.0, 3.0, -1.0, 5.0], 22, [0, 4, 12, 0, 0])


@use_kernels("twin")
def test_a_list_follows_a_slice_whose_length_varies():
    def weighted_pairs(x):
        total, starts = 0.0, (x > 1).astype(pb.int64)
        for i in range(2):
            total += (x[starts[i] : starts[i] + 2] * [1, 2]).sum()
        return total

    check(pb.loops(weighted_pairs), [1.0, 2.0, -3.0], 1, [1, 3, 2])
