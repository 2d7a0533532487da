import copy
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.interop.pytorch.peer import error


@pytest.fixture
def backend():
    """What PyTorch finds under the name "pullback"."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))
    group = "torch_dynamo_backends"
    yield EntryPoint(
        "pullback", project["project"]["entry-points"][group]["pullback"], group
    ).load()
    torch.compiler.reset()


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2))

    def forward(self, x):
        y = self.stem(x)
        return nn.functional.scaled_dot_product_attention(y, y, y), y


def test_results_gradients_and_buffers_are_those_of_eager_pytorch(backend):
    torch.manual_seed(0)
    eager, x = Mixed(), torch.randn(3, 2, 8, 8)
    twin = copy.deepcopy(eager)
    compiled = torch.compile(twin, backend=backend, fullgraph=True)
    for _ in range(3):
        got, expected = compiled(x), eager(x)
        assert got[1].stride() == expected[1].stride()
        assert error(got[0], expected[0]) < 1e-5
        got[0].sin().sum().backward(), expected[0].sin().sum().backward()
    assert error(twin.stem[0].weight.grad, eager.stem[0].weight.grad) < 1e-4
    assert error(twin.stem[1].running_var, eager.stem[1].running_var) < 1e-5


def test_sizes_may_change_and_pytorchs_seed_decides_the_draws(backend):
    def noisy(x):
        return nn.functional.dropout(x, 0.5) * x.shape[0]

    compiled = torch.compile(noisy, backend=backend, dynamic=True, fullgraph=True)

    def draw(seed, size):
        torch.manual_seed(seed)
        return compiled(torch.ones(size)).tolist()

    assert draw(0, 60) == draw(0, 60) != draw(1, 60)
    assert set(draw(0, 50)) == {0, 100}


def test_numbers_among_the_arguments_may_change(backend):
    def function(x, scale, count):
        return x[:count] * scale + count

    compiled, x = torch.compile(function, backend=backend), torch.randn(7)
    for numbers in ((0.5, 2), (0.25, 3), (2.0, 4), (3.0, 5)):
        torch.testing.assert_close(compiled(x, *numbers), function(x, *numbers))
