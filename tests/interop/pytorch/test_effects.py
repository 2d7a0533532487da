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


def doubles_in_secret(model, y):
    y.detach()[0].mul_(2)
    return y + 1


@pytest.mark.parametrize(
    "function", [doubles_in_secret, lambda model, y: model.weight.detach().clamp_(-1, 1)]
)
def test_a_write_through_detach_does_not_lose_a_gradient(function):
    with pytest.raises(NotImplementedError, match="in place through detach"):
        imported(function)


def test_a_write_to_a_detached_temporary_is_followed():
    def function(model, y):
        return y * y.sin().detach().mul_(2)

    check(imported(function), Stateful(function), (torch.randn(4, 2),))


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
def test_an_old_backward_hook_is_not_lost_in_silence():
    theirs = nn.Linear(2, 2)
    theirs.register_backward_hook(lambda module, inputs, outputs: None)
    with pytest.raises(NotImplementedError, match="the hook of the model"):
        pb.from_torch(theirs, (torch.ones(2),))(pb.ones(2))


def test_a_setting_cannot_be_changed_after_the_import():
    ours = pb.from_torch(nn.Dropout(0.5), (torch.ones(2),))
    with pytest.raises(TypeError, match="p was added, removed or replaced"):
        ours.p = 0.0


def test_a_models_own_train_method_is_followed():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[1].eval().requires_grad_(not mode)
            return self

    theirs = Frozen(nn.Linear(2, 2), nn.BatchNorm1d(2)).eval()
    ours = pb.from_torch(theirs, (torch.ones(3, 2),))
    pb.nn.Sequential(ours).train()
    assert not theirs.training and theirs[1].weight.requires_grad
    assert ours[0].training and not ours[1].weight.requires_grad
    check(ours, theirs.train(), (torch.randn(4, 2),))


def test_a_train_method_that_changes_weights_is_refused():
    class Merging(nn.Linear):
        @torch.no_grad()
        def train(self, mode=True):
            self.weight += 1

    with pytest.raises(NotImplementedError, match=r"Merging\.train changes weight"):
        pb.from_torch(Merging(2, 2), (torch.ones(2),)).eval()


def test_a_failed_export_names_the_shapes():
    ours = pb.from_torch(nn.Linear(2, 2), (torch.ones(3, 2),))
    with pytest.raises(RuntimeError, match=r"While exporting Linear for float32 \(3, 5\)"):
        ours(pb.ones((3, 5)))
