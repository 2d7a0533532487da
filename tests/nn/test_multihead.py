import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from tests.nn.peer import assert_agree, torch, twins


@pytest.mark.parametrize("need_weights", [True, False])
class TestAgainstPyTorch:
    def test_causal_self_attention(self, need_weights, rng):
        ours, peer = twins("MultiheadAttention", 8, 2, batch_first=True)
        x, future = rng.normal(size=(3, 5, 8)), ~np.tri(5, dtype=bool)
        assert_agree(
            ours, peer, x, x, x, attn_mask=future, is_causal=True, need_weights=need_weights
        )
        x = pb.tensor(x)
        masked, _ = ours(x, x, x, attn_mask=future, need_weights=need_weights)
        causal, _ = ours(x, x, x, is_causal=True, need_weights=need_weights)
        assert_allclose(causal.numpy(), masked.numpy())

    @pytest.mark.parametrize("options", [{}, {"kdim": 3, "vdim": 5, "bias": False}])
    def test_cross_attention_with_both_masks(self, need_weights, options, rng):
        ours, peer = twins("MultiheadAttention", 8, 2, **options)
        query = rng.normal(size=(4, 3, 8))
        key, value = (rng.normal(size=(6, 3, options.get(name, 8))) for name in ("kdim", "vdim"))
        assert_agree(
            ours, peer, query, key, value, need_weights=need_weights, average_attn_weights=False,
            attn_mask=rng.normal(size=(6, 4, 6)), key_padding_mask=rng.normal(size=(3, 6)),
        )  # fmt: skip

    def test_one_padded_sequence(self, need_weights, rng):
        ours, peer = twins("MultiheadAttention", 8, 4)
        x, padding = rng.normal(size=(5, 8)), np.arange(5) > 2
        assert_agree(ours, peer, x, x, x, key_padding_mask=padding, need_weights=need_weights)


@pytest.mark.parametrize("need_weights", [True, False])
def test_a_sequence_of_padding_gives_zeros(need_weights):
    x = pb.ones((3, 1, 4), requires_grad=True)
    y, _ = pb.nn.MultiheadAttention(4, 2)(x, x, x, pb.ones((1, 3), pb.bool), need_weights)
    assert not y.any()
    assert not y.backward()[x].any()


def test_dropout_acts_only_in_training():
    layer, x = pb.nn.MultiheadAttention(4, 2, dropout=1.0), pb.ones((3, 4))
    assert not layer(x, x, x, need_weights=False)[0].any()
    assert layer.eval()(x, x, x, need_weights=False)[0].any()


def test_mistakes_are_explained():
    layer, x = pb.nn.MultiheadAttention(4, 2), pb.ones((3, 2, 4))
    with pytest.raises(ValueError, match="3 heads do not divide 4"):
        pb.nn.MultiheadAttention(4, 3)
    with pytest.raises(ValueError, match=r"key_padding_mask of shape \(2, 3\)"):
        layer(x, x, x, pb.ones((3, 2)))
    with pytest.raises(TypeError, match="bool or float"):
        layer(x, x, x, pb.ones((2, 3), pb.int64))


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("mask_heads", [1, 6])
def test_grouped_queries(queries, groups, mask_heads, rng):
    def peer(q, k, v, mask):
        hidden = torch.ones(queries, 7, dtype=torch.bool).triu(8 - queries)
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask.masked_fill(hidden, -np.inf), enable_gqa=True
        )

    shapes = (6, queries, 4), (groups, 7, 4), (groups, 7, 3), (mask_heads, queries, 7)
    operands = [rng.normal(size=(2, *shape)) for shape in shapes]
    assert_agree(lambda *x: pb.nn.attention(*x[:3], mask=x[3], causal=True), peer, *operands)


def test_attention_drops_weights_and_scales_the_others(rng):
    q, k = rng.normal(size=(2, 1, 2, 40, 4))
    identity = pb.tensor(np.tile(np.eye(40), (1, 2, 1, 1)), requires_grad=True)
    expected = torch.softmax(torch.tensor(q @ k.mT / 2), -1).numpy()
    pb.seed(0)
    weights = pb.nn.attention(q, k, identity, dropout=0.25)
    is_kept = weights.numpy() != 0
    assert abs(is_kept.mean() - 0.75) < 0.03
    assert_allclose(weights.numpy(), is_kept * expected / 0.75)
    gradient = weights.sum().backward()[identity]
    assert_allclose(gradient[..., 0], weights.numpy().sum(-2))
    assert not pb.nn.attention(q, k, identity, dropout=1).any()
