"""A model of PyTorch's, imported and moved to a GPU, against PyTorch on the CPU."""

import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("backend")


class Model(torch.nn.Module):
    """It has weights, a buffer that it writes, a constant, and tensors that `forward` makes."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)
        self.register_buffer("calls", torch.zeros(()))
        self.scale = torch.tensor([2.0, -1.0])

    def forward(self, x):
        self.calls += 1
        rows = torch.arange(x.shape[0])[:, None]
        return (self.layer(x) * self.scale + rows)[:, [1, 0]].tanh().sum() * self.calls


@use_kernels("twin")
def test_a_compiled_step_gives_pytorchs_loss_and_gradients():
    torch.manual_seed(0)
    theirs = Model()
    ours = pb.from_torch(theirs, (torch.ones(2, 3),)).to("cuda")

    @pb.compile
    def step(x):
        loss = ours(x)
        loss.backward()
        return loss

    for x in torch.randn(2, 4, 3):
        got, expected = step(pb.tensor(x, device="cuda")), theirs(x)
        expected.backward()
        assert got.device.kind == ours.calls.device.kind == "cuda"
        assert_allclose(got.item(), expected.item(), 1e-5)
        assert_allclose(ours.layer.weight.grad.numpy(), theirs.layer.weight.grad, 1e-5, 1e-6)
