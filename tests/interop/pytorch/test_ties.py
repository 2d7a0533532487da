"""Weights that are different objects in PyTorch, but share memory."""

import pytest
import torch
from torch import nn

import pullback as pb
from tests.interop.pytorch.peer import check, error


def layers(first=None, second=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    if first is not None:
        model[0].weight.data, model[2].weight.data = first, second
    return model


@pytest.mark.parametrize("copy", [True, False])
def test_weights_that_are_tied_through_data_train_as_one(copy):
    def tied():
        model = layers()
        model[2].weight.data = model[0].weight.data
        return model

    theirs, x = tied(), torch.randn(4, 3)
    ours = pb.from_torch(tied(), (x,), copy=copy)
    assert ours[0].weight is ours[2].weight
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for model, library in ((ours, pb), (theirs, torch)):
        optimizer = library.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()
    assert error(ours[2].weight, theirs[2].weight) < 1e-5


@pytest.mark.parametrize("axis", [0, 1])
def test_parts_of_one_storage_that_do_not_overlap_are_not_tied(axis):
    theirs = layers(*torch.cat([torch.randn(3, 3), torch.randn(3, 3)], axis).chunk(2, axis))
    check(pb.from_torch(theirs, (torch.ones(3),)), theirs, (torch.randn(3),))


@pytest.mark.parametrize("view", [lambda x: x[:3].T, lambda x: x[2:]])
def test_different_views_are_refused(view):
    whole = torch.randn(5, 3)
    with pytest.raises(NotImplementedError, match=r"0\.weight and 2\.weight .* different views"):
        pb.from_torch(layers(whole[:3], view(whole)), (torch.ones(3),))


def test_a_tie_that_would_change_the_gradient_is_refused():
    frozen, buffered = layers(*[torch.randn(3, 3)] * 2), layers()
    frozen[2].weight.requires_grad_(False)
    buffered.register_buffer("target", buffered[0].weight.data)
    for model, message in ((frozen, "requires grad"), (buffered, "is a parameter")):
        with pytest.raises(NotImplementedError, match=f"only one {message}"):
            pb.from_torch(model, (torch.ones(3),))


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: [x]])
def test_a_parameters_data_does_not_pass_for_the_parameter(keep):
    class Keeper(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.kept[0]

    theirs = Keeper(3, 3)
    theirs.kept = keep(theirs.bias.data)
    with pytest.raises(NotImplementedError, match="shares memory with bias"):
        pb.from_torch(theirs, (torch.ones(3),))


class Counters(nn.Module):
    def __init__(self, assigns):
        super().__init__()
        self.assigns = assigns
        self.register_buffer("written", torch.zeros(2))
        self.register_buffer("read", self.written.data)

    def forward(self, x):
        if self.assigns:
            self.written = self.written + 1
        else:
            self.written.add_(1)
        return x + self.read


def test_tied_buffers_follow_a_write_and_refuse_an_assignment():
    theirs, x = Counters(assigns=False), torch.ones(2)
    ours = pb.from_torch(theirs, (x,))
    for _ in range(2):
        assert ours(x).tolist() == theirs(x).tolist()
    with pytest.raises(NotImplementedError, match="untie it from read"):
        pb.from_torch(Counters(assigns=True), (x,))
