"""What `torch.export` leaves out of a graph is either repeated or reported."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import pullback as pb
from tests.interop.pytorch.peer import check


class Stateful(nn.Module):
    calls = 0

    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.tensor([2.0, -3.0]))
        self.is_first, self.seen, self.total = True, [], torch.zeros(2)
        self.register_buffer("mean", torch.ones(2))

    def forward(self, x):
        result = self.function(self, x * self.weight)
        return x if result is None else result


def imported(function):
    return pb.from_torch(Stateful(function), (torch.ones(3, 2),))


def assigns_a_buffer(model, y):
    old = model.mean
    model.mean = 0.5 * old + y.detach().mean(0)
    return y * model.mean, old


def infers(model, y):
    with torch.inference_mode():
        z = y.sin()
    return y + z


@pytest.mark.parametrize(
    "function",
    [assigns_a_buffer, infers, lambda model, y: y * y.data, lambda model, y: y.max(1)],
)
def test_results_gradients_and_buffers_are_pytorchs(function):
    ours, theirs = imported(function), Stateful(function)
    for compiled in (False, True):
        check(ours, theirs, (torch.randn(4, 2),), compiled=compiled)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda model, y: setattr(model, "calls", model.calls + 1), "calls"),
        (lambda model, y: setattr(model, "is_first", False), "is_first"),
        (lambda model, y: setattr(model, "mean", y.detach()), "mean"),
        (lambda model, y: model.seen.append(1), "seen"),
        (lambda model, y: y + model.total.add_(1), "total"),
        (lambda model, y: y * random.random(), "the state of Python's random"),
        (lambda model, y: y * np.random.rand(), "the state of numpy.random"),
    ],
)
def test_other_state_is_reported(function, name):
    with pytest.warns(RuntimeWarning, match=f"forward changes {name},"):
        imported(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda model, y: model.weight.data.clamp_(-1, 1),
        lambda model, y: setattr(model.mean, "data", y[0]),
    ],
)
def test_writes_to_data_are_refused(function):
    with pytest.raises(NotImplementedError, match=r"writes to a tensor's \.data"):
        imported(function)


def test_hooks_on_tensors_are_not_lost_in_silence():
    def reverses(model, y):
        y.register_hook(torch.neg)
        return y

    with pytest.raises(NotImplementedError, match="no gradient through a tensor's hook"):
        imported(reverses)(pb.ones((3, 2)))
    theirs = nn.Linear(2, 2)
    theirs.bias.register_hook(torch.neg)
    with pytest.raises(NotImplementedError, match="no gradient through the hook of bias"):
        pb.from_torch(theirs, (torch.ones(2),))(pb.ones(2))


def test_a_written_argument_may_not_be_passed_twice():
    class Accumulate(nn.Module):
        def forward(self, x, y):
            return x.add_(1) + y

    ours, x = pb.from_torch(Accumulate(), (torch.ones(2), torch.ones(2))), pb.ones(2)
    with pytest.raises(ValueError, match="gets twice"):
        ours(x, x)
    assert ours(x, x.copy()).tolist() == [3, 3]
