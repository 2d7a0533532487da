"""Cross-entropy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.core.modes import switched
from pullback.ops.networks.cross_entropy import cross_entropy
from tests.ops.against_torch import assert_agrees_with_torch


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_option(rng, reduction, smoothing, is_weighted):
    logits, probabilities = rng.standard_normal((3, 4, 9)), rng.dirichlet(np.ones(9), (3, 4))
    labels, weight = rng.integers(0, 9, (3, 4)), [rng.random(9)] * is_weighted
    options = {"reduction": reduction, "label_smoothing": smoothing}

    def theirs(logits, target, **more):
        target = target.mT if target.ndim == 3 else target
        return functional.cross_entropy(
            logits.mT, target, *map(torch.tensor, weight), **options, **more
        )

    assert_agrees_with_torch(
        lambda x: cross_entropy(x, labels, *weight, ignore_index=labels[0, 0], **options),
        lambda x: theirs(x, torch.tensor(labels), ignore_index=labels[0, 0]),
        logits,
    )
    assert_agrees_with_torch(
        lambda x, target: cross_entropy(x, target, *weight, **options),
        theirs,
        logits,
        probabilities,
    )


def test_huge_logits():
    loss = cross_entropy(pb.full((1, 3), 1e8), pb.tensor([0]))
    assert_allclose(loss.item(), np.log(3), rtol=1e-6)


@pytest.mark.parametrize("target", [0, np.uint8(0), [1.0, 0.0, 0.0]])
def test_one_row_with_an_impossible_class(target):
    logits = pb.tensor([0.0, 0.0, -pb.inf], requires_grad=True)
    loss = cross_entropy(logits, target)
    assert_allclose(loss.item(), np.log(2), rtol=1e-6)
    assert_allclose(loss.backward()[logits].numpy(), [-0.5, 0.5, 0], rtol=1e-6)


@pytest.mark.parametrize("rows", [0, 2])
def test_with_no_label_to_count_the_mean_is_nan_and_the_gradient_zero(rows):
    logits = pb.full((rows, 3), pb.nan).requires_grad_()
    loss = cross_entropy(logits, pb.full((rows,), -100))
    assert np.isnan(loss.item())
    assert loss.backward()[logits].tolist() == [[0, 0, 0]] * rows


def test_autocast_gives_a_loss_that_can_be_scaled():
    with switched(autocast=pb.float16):
        assert cross_entropy(pb.ones((2, 3), dtype=pb.float16), [0, 1]).dtype == pb.float32


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("weight", [None, [1, 2, 3]])
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(kernels, weight, label):
    with use_kernels(kernels), pytest.raises(IndexError, match="out of range"):
        cross_entropy(pb.ones((2, 3)), [0, label], weight)


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ([[0], [1]], {}, ValueError, r"labels of shape \(2,\), got \(2, 1\)"),
        ([0.0, 1.0], {}, ValueError, "astype"),
        ([True, False], {}, TypeError, "integers"),
        ([0, 1], {"weight": [1.0]}, ValueError, "each of 3 classes"),
        ([0, 1], {"reduction": "average"}, ValueError, "average"),
        ([0, 1], {"label_smoothing": 2}, ValueError, "from 0 to 1"),
        ([0, 1], {"ignore_index": None}, TypeError, "ignore_index"),
    ],
)
def test_mistakes_are_explained(target, options, error, message):
    with pytest.raises(error, match=message):
        cross_entropy(pb.ones((2, 3)), target, **options)
