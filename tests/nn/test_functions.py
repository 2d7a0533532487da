"""Activations, losses, and the layers that only multiply or look up."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from tests.nn.peer import assert_agree, torch, twins

ACTIVATIONS = [
    ("relu", {}),
    ("gelu", {}),
    ("gelu", {"approximate": "tanh"}),
    ("silu", {}),
    ("leaky_relu", {"negative_slope": 0.2}),
    ("elu", {"alpha": 0.7}),
    ("softplus", {}),
]


def both(name):
    return getattr(pb.nn, name), getattr(torch.nn.functional, name)


@pytest.mark.parametrize(("name", "options"), ACTIVATIONS)
class TestActivation:
    def test_agrees_with_pytorch(self, name, options, rng):
        x = np.concatenate([[0, -800, 800, 1e100, -1e100], rng.normal(0, 3, 50)])
        assert_agree(*both(name), x, **options)

    def test_rounds_half_precision_once(self, name, options):
        x = np.linspace(-3, 3, 301).astype(np.float16)
        ours, theirs = both(name)
        expected = theirs(torch.tensor(x).double(), **options)
        assert_allclose(ours(x, **options), expected, rtol=1.5e-3, atol=1e-6)

    def test_keeps_nan(self, name, options):
        assert pb.isnan(both(name)[0](pb.tensor(pb.nan), **options))


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_distances(name, reduction, rng):
    assert_agree(*both(name), *rng.normal(size=(2, 4, 3)), reduction=reduction)


def test_binary_cross_entropy(rng):
    ours, theirs = both("binary_cross_entropy_with_logits")
    logits, target = np.array([[0, 900, -900], [0.5, -2, 3]]), rng.random((2, 3))
    assert_agree(ours, theirs, logits, target)
    weights = {"weight": [1.0, 2.0, 3.0], "pos_weight": [4.0, 0.5, 2.0]}
    expected = theirs(*map(torch.tensor, (logits, target)), **{
        name: torch.tensor(values) for name, values in weights.items()
    })  # fmt: skip
    assert_allclose(ours(logits, target, **weights), expected)


def test_mse_of_complex_numbers_is_real():
    assert pb.nn.mse_loss(pb.tensor([3 + 4j, 1j]), pb.zeros(2)).tolist() == 13


@pytest.mark.parametrize(
    "name", ["mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy_with_logits"]
)
def test_no_loss_broadcasts(name):
    with pytest.raises(ValueError, match=r"shape \(4, 1\), got \(4,\)"):
        getattr(pb.nn, name)(pb.ones((4, 1)), pb.ones(4))


@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 5, 3)])
def test_linear(shape, rng):
    assert_agree(*twins("Linear", 3, 4), rng.normal(size=shape))


def test_embedding_with_repeats_and_padding():
    assert_agree(*twins("Embedding", 5, 3, padding_idx=-1), np.array([[1, 4, 1], [0, 4, 2]]))


@pytest.mark.parametrize("bad", [-1, 5])
def test_embedding_refuses_ids_out_of_range(bad):
    with pytest.raises(IndexError):
        pb.nn.Embedding(5, 3)([0, bad])


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    pb.seed(0)
    x = pb.ones(40_000, requires_grad=True)
    y = pb.nn.dropout(x, 0.25)
    assert_allclose([(y == 0).mean().item(), y.mean().item()], [0.25, 1], atol=0.01)
    assert_array_equal(y.backward()[x], y.numpy())
    assert not pb.nn.dropout(x * pb.inf, 1).any()
    with pytest.raises(ValueError, match="from 0 to 1"):
        pb.nn.Dropout(1.5)


@pytest.mark.parametrize("dtype", [pb.float16, pb.bfloat16])
def test_autocast_narrows_products_only(dtype, rng):
    pb.seed(0)
    layer, x = pb.nn.Linear(6, 4), pb.tensor(rng.normal(size=(5, 6)), pb.float32)
    expected = pb.nn.mse_loss(layer(x), pb.zeros((5, 4))).backward()[layer.weight]
    with pb.autocast(dtype):
        y = layer(x)
        loss = pb.nn.mse_loss(y, pb.zeros_like(y))
        with pb.autocast(dtype, enabled=False):
            assert layer(x).dtype == pb.float32
    assert (y.dtype, loss.dtype, layer(x).dtype) == (dtype, pb.float32, pb.float32)
    assert_allclose(loss.backward()[layer.weight].numpy(), expected.numpy(), atol=0.01, strict=True)


def test_a_certain_and_right_prediction_costs_nothing():
    x = pb.tensor([pb.inf, -pb.inf], requires_grad=True)
    loss = pb.nn.binary_cross_entropy_with_logits(x, [1.0, 0.0])
    assert (loss.item(), loss.backward()[x].tolist()) == (0, [0, 0])


@pytest.mark.parametrize("name", ["weight", "pos_weight"])
def test_weights_cannot_widen_a_loss(name):
    x = pb.ones((3, 1))
    with pytest.raises(ValueError, match=r"widen it to \(3, 3\)"):
        pb.nn.binary_cross_entropy_with_logits(x, x, **{name: pb.ones(3)})


def test_a_negative_id_is_named():
    with pytest.raises(IndexError, match="from 0 to 3, got -1 to 2"):
        pb.nn.Embedding(4, 2)([2, -1])


def test_autocast_takes_no_device():
    with pytest.raises(TypeError, match="every device"):
        pb.autocast("cuda")


def test_one_hot():
    labels = [[2, 0], [1, 4]]
    assert_array_equal(pb.nn.one_hot(labels), np.eye(5, dtype=np.int64)[labels], strict=True)
    for function in (pb.nn.one_hot, pb.compile(pb.nn.one_hot)):
        with pytest.raises(IndexError, match="out of range"):
            function(pb.tensor(labels), 4)


@pytest.mark.parametrize("p", [1, 2, 3.5, np.inf])
def test_normalize(p, rng):
    x = rng.normal(size=(3, 4)) * [[1], [0], [1e-20]]
    assert_agree(*both("normalize"), x, p)


def test_cosine_similarity(rng):
    assert_agree(
        *both("cosine_similarity"), rng.normal(size=(3, 1, 4)), rng.normal(size=(5, 4)), -1
    )
    assert pb.nn.cosine_similarity(pb.zeros(2), pb.ones(2)).item() == 0
