"""Plain `einops` gives on tensors what it gives on NumPy's arrays."""

import einops
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pullback as pb
from tests.backends.processes import output_of, start

USES = [
    lambda x: einops.rearrange(x, "b (h w) c -> b c w h", h=2),
    lambda x: einops.rearrange([x, 2 * x], "n b t c -> b (n t) c"),
    lambda x: einops.repeat(x, "b t c -> b (t 2) c r", r=3),
    lambda x: einops.reduce(x, "b (t 3) c -> b t", "max"),
    lambda x: einops.reduce(x, "b ... -> b", "mean"),
    lambda x: einops.einsum(x, x, "b i c, b j c -> b i j"),
    lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * c"), "b * c")[1],
]


@pytest.mark.parametrize("use", USES)
def test_eagerly_compiled_and_differentiated(use, rng):
    use(torch.ones(2, 6, 4))  # Einops then holds another library's backend too.
    x, step = rng.normal(size=(2, 2, 6, 4))
    compiled = pb.compile(use)
    for function in (use, compiled, compiled):
        assert_allclose(function(pb.tensor(x)).numpy(), use(x))
    assert compiled.recordings == 1
    slope = (use(x + 1e-6 * step) - use(x - 1e-6 * step)).sum() / 2e-6
    assert_allclose(
        np.sum(pb.grad(lambda x: use(x).sum())(pb.tensor(x)).numpy() * step), slope, 1e-6
    )


@pytest.mark.parametrize("imports", ["einops, pullback", "pullback, einops"])
def test_either_may_be_imported_first(imports):
    code = f"""
        import {imports}
        turn = pullback.compile(lambda x: einops.rearrange(x, "a b -> b a"))
        print([turn(pullback.ones((2, 3))).shape for _ in range(3)], turn.recordings)
    """
    assert output_of(start(code)) == "[(3, 2), (3, 2), (3, 2)] 1"
