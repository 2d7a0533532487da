"""Attention."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import pullback as pb
from pullback.ops.networks.attention import attention
from tests.ops.against_torch import assert_agrees_with_torch


def in_torch(q, k, v, mask=None, **options):
    with sdpa_kernel(SDPBackend.MATH):  # The others have no second derivative.
        return functional.scaled_dot_product_attention(q, k, v, mask, **options)


def sample(rng, queries, keys, leading=(2, 3)):
    shapes = (queries, 8), (keys, 8), (keys, 5)
    return [rng.standard_normal((*leading, *shape)) for shape in shapes]


@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (9, 9), (6, 20), (20, 6)])
def test_causal_aligns_the_last_query_with_the_last_key(rng, queries, keys):
    allowed = torch.tensor(np.tri(queries, keys, keys - queries, bool))
    assert_agrees_with_torch(
        lambda *arrays: attention(*arrays, causal=True),
        lambda *arrays: in_torch(*arrays, allowed),
        *sample(rng, queries, keys),
    )


def test_a_boolean_mask_with_a_row_that_sees_nothing(rng):
    allowed = rng.random((2, 1, 7, 9)) < 0.6
    allowed[0, 0, 3] = False
    assert_agrees_with_torch(
        lambda *arrays: attention(*arrays, mask=allowed),
        lambda *arrays: in_torch(*arrays, torch.tensor(allowed)),
        *sample(rng, 7, 9),
    )


def test_a_learned_mask_and_a_scale(rng):
    assert_agrees_with_torch(
        lambda q, k, v, mask: attention(q, k, v, mask=mask, scale=0.7),
        lambda *arrays: in_torch(*arrays, scale=0.7),
        *sample(rng, 7, 9),
        rng.standard_normal((3, 1, 9)),
    )


def test_heads_that_share_their_keys_and_fewer_axes(rng):
    q, k, v = sample(rng, 7, 9)
    assert_agrees_with_torch(attention, in_torch, q, k[:, :1], v[:, :1])
    assert_agrees_with_torch(attention, in_torch, q[0, 0], k[0, 0], v[0, 0])


def test_decoding_from_a_cache_matches_the_whole_sequence(rng):
    q, k, v = (pb.tensor(array, dtype=pb.float32) for array in sample(rng, 40, 40))
    last = attention(q[:, :, 29:30], k[:, :, :30], v[:, :, :30], causal=True)
    assert_allclose(last.numpy(), attention(q, k, v, causal=True).numpy()[:, :, 29:30], atol=1e-6)


@pytest.mark.parametrize(("queries", "keys"), [(0, 4), (4, 0)])
def test_no_queries_or_no_keys(rng, queries, keys):
    leaves = [pb.tensor(array, requires_grad=True) for array in sample(rng, queries, keys)]
    output = attention(*leaves, causal=True)
    grads = output.backward()
    assert output.shape == (2, 3, queries, 5)
    assert not any(tensor.numpy().any() for tensor in (output, *(grads[leaf] for leaf in leaves)))


def test_mistakes_are_explained(rng):
    q, k, v = sample(rng, 7, 9)
    with pytest.raises(ValueError, match="one width"):
        attention(q, v, v)
    with pytest.raises(ValueError, match="one length"):
        attention(q, k, q)
    with pytest.raises(ValueError, match="broadcast"):
        attention(q, k[:, :2], v[:, :2])
    with pytest.raises(ValueError, match="padding mask"):
        attention(q, k, v, mask=np.ones((2, 9), bool))
    with pytest.raises(TypeError, match="mask != 0"):
        attention(q, k, v, mask=np.ones(9, int))
