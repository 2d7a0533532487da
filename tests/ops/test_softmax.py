"""Softmax and its logarithm."""

from functools import partial

import pytest
import torch

import pullback as pb
from pullback.ops.networks.softmax import log_softmax, softmax
from tests.ops.against_torch import assert_agrees_with_torch


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("function", [softmax, log_softmax])
def test_any_axis(rng, function, axis):
    theirs = partial(getattr(torch, function.__name__), dim=axis)
    assert_agrees_with_torch(partial(function, axis=axis), theirs, rng.normal(size=(9, 11, 13)))


@pytest.mark.parametrize("function", [softmax, log_softmax])
def test_hidden_entries_and_unused_rows_get_no_gradient(function):
    x = pb.tensor([[0.0, -pb.inf], [-pb.inf, -pb.inf]], requires_grad=True)
    assert function(x)[0, 0].backward()[x].tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_input(shape):
    x = pb.ones(shape).requires_grad_()
    assert log_softmax(x).backward()[x].shape == shape


def test_integers_become_floats_and_a_bad_axis_is_refused():
    assert softmax([3, 3]).tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="softmax: axis 1"):
        softmax([3, 3], axis=1)
