"""Transformers, bags and smaller layers, beside PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback import nn
from tests.nn.peer import assert_agree, channels_last, torch, twins


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": True, "norm_first": True, "activation": "gelu", "bias": False}],
)
def test_transformer(options, rng):
    ours, peer = twins("Transformer", 4, 2, 2, 1, 6, 0.0, **options)
    source, target = (rng.normal(size=(3, length, 4)) for length in (5, 4))
    if not options:
        source, target = source.swapaxes(0, 1), target.swapaxes(0, 1)
    padding = np.arange(5) >= np.array([[5], [2], [3]])
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    later = ~np.tri(4, dtype=bool)

    def in_order_of_ours():
        named = dict(torch.nn.Module.named_parameters(peer))
        return [named[name] for name, _ in ours.named_parameters()]

    peer.parameters = in_order_of_ours
    assert_agree(ours, peer, source, target, tgt_mask=later, **masks)
    ours.requires_grad_(False)
    square = nn.Transformer.generate_square_subsequent_mask(4)
    assert_allclose(ours(source, target, tgt_is_causal=True), ours(source, target, tgt_mask=square))


def test_a_transformer_layer_drops_only_in_training():
    layer, x = nn.TransformerEncoderLayer(4, 2, 6, 0.5), pb.random.normal((5, 4))
    assert not pb.allclose(layer(x), layer(x))
    assert pb.allclose(layer.eval()(x), layer(x))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 1}, {"include_last_offset": True}])
def test_embedding_bag(mode, options, rng):
    ours, peer = twins("EmbeddingBag", 6, 3, mode=mode, **options)
    ids, offsets = np.array([4, 1, 4, 1, 0, 5, 2, 3]), np.array([0, 3, 3, 4, 8])
    assert_agree(ours, peer, ids, offsets)
    assert_agree(ours, peer, ids.reshape(2, 4))
    if mode == "sum":
        assert_agree(ours, peer, ids, offsets, rng.normal(size=8))


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4]])
def test_bad_offsets_raise_compiled_too(offsets):
    bag = nn.EmbeddingBag(6, 3)
    for function in (bag, pb.compile(bag)):
        with pytest.raises(ValueError, match="offsets must rise"):
            function(pb.tensor([1, 2, 3]), pb.tensor(offsets))


@pytest.mark.parametrize(
    ("name", "theirs", "channels", "options"),
    [
        ("InstanceNorm", "InstanceNorm2d", 3, {}),
        ("InstanceNorm", "InstanceNorm2d", 3, {"affine": True}),
        ("PReLU", "PReLU", 1, {}),
        ("PReLU", "PReLU", 3, {}),
    ],
)
def test_layers_on_channels(name, theirs, channels, options, rng):
    ours, peer = twins(name, channels, theirs=theirs, **options)
    assert_agree(ours, peer, rng.normal(size=(2, 4, 5, 3)), call_peer=channels_last(peer))


def test_dropout2d_drops_whole_channels():
    pb.seed(0)
    layer, x = nn.Dropout2d(0.75), pb.ones((40, 2, 3, 50))
    y = layer(x).numpy()
    assert_array_equal(y, np.broadcast_to(y[:, :1, :1], y.shape))
    assert set(y.flat) == {0, 4} and abs(y.mean() - 1) < 0.15
    assert_array_equal(layer.eval()(x), x)


def test_module_dict():
    heads = nn.ModuleDict([("a", nn.Linear(1, 2)), ("b", nn.PReLU())])
    heads.b = nn.Linear(1, 1, bias=False)
    assert list(heads.state_dict()) == ["a.weight", "a.bias", "b.weight"]
    assert heads.a is heads["a"] and "b" in heads and len(heads) == 2
    del heads["a"]
    assert list(heads.eval().values()) == [heads.b] and not heads.b.training
    with pytest.raises(KeyError, match="without dots"):
        heads["a.b"] = nn.ReLU()


def test_skipped_weights_take_no_memory_and_no_draws():
    def build():
        layers = nn.Embedding(5, 4, 0), nn.TransformerEncoderLayer(4, 2, 6, 0.0), nn.Linear(4, 2)
        nn.init.trunc_normal_(layers[2].weight)
        return nn.Sequential(*layers)

    drawn, state, ids = build(), pb.random.get_state(), pb.arange(5)
    with nn.skip_init():
        skipped = build()
        nn.Conv2d(1 << 20, 1 << 20, 3), nn.LSTM(1 << 20, 1 << 20)
    assert_array_equal(pb.random.get_state(), state)
    assert pb.isnan(skipped(ids)).all()
    skipped.load_state_dict(drawn.state_dict())
    assert skipped(ids).tolist() == drawn(ids).tolist()
