"""Running one of our layers beside PyTorch's, on the same weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.tree import flatten, tree_map

torch = pytest.importorskip("torch")


def twins(name, *arguments, theirs=None, **options):
    """The layer of that name from both libraries, in float64, with equal random weights."""
    torch.manual_seed(0)
    peer = getattr(torch.nn, theirs or name)(*arguments, **options, dtype=torch.float64)
    for parameter in peer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours = getattr(pb.nn, name)(*arguments, **options, dtype=pb.float64)
    ours.load_state_dict({key: value.numpy() for key, value in peer.state_dict().items()})
    return ours, peer


def assert_agree(ours, peer, *inputs, call_peer=None, **options):
    """Results, and the gradients of inputs and parameters. An array given twice is one tensor."""
    found = []
    for library, layer, call in ((pb, ours, ours), (torch, peer, call_peer or peer)):
        made = {}

        def convert(value, library=library, made=made):
            if not isinstance(value, np.ndarray):
                return value
            if id(value) not in made:
                made[id(value)] = library.tensor(value, requires_grad=value.dtype.kind == "f")
            return made[id(value)]

        results, _ = flatten(call(*tree_map(convert, inputs), **tree_map(convert, options)))
        rng = np.random.default_rng(1)
        sum((y * library.tensor(rng.normal(size=tuple(y.shape)))).sum() for y in results).backward()
        leaves = [*made.values(), *(layer.parameters() if hasattr(layer, "parameters") else ())]
        values = [*results, *(leaf.grad for leaf in leaves if leaf.requires_grad)]
        found.append([value.detach().numpy() for value in values])
    for got, expected in zip(*found, strict=True):
        assert_allclose(got, expected, rtol=1e-8, atol=1e-10, strict=True)


def channels_last(function):
    """PyTorch's `function` of an image, for images whose channels come last."""
    return lambda x, *rest, **options: function(x.movedim(-1, 1), *rest, **options).movedim(1, -1)
