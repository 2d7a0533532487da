"""Losses on probabilities and their logarithms, beside PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import nn
from tests.nn.peer import assert_agree, torch

F = torch.nn.functional
reductions = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


@reductions
def test_nll_loss(reduction, rng):
    x, labels, weight = rng.normal(size=(5, 3)), np.array([2, 0, -100, 1, 2]), [0.5, 2.0, 3.0]
    x[2] = -np.inf
    assert_agree(nn.nll_loss, F.nll_loss, x, labels, reduction=reduction)
    assert_agree(
        lambda x, labels: nn.nll_loss(x, labels, weight, reduction=reduction),
        lambda x, labels: F.nll_loss(x, labels, x.new_tensor(weight), reduction=reduction),
        x,
        labels,
    )


@pytest.mark.parametrize("reduction", ["batchmean", "sum", "none"])
@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div(reduction, log_target, rng):
    options = {"reduction": reduction, "log_target": log_target}
    assert_agree(nn.kl_div, F.kl_div, rng.normal(size=(4, 3)), rng.random((4, 3)), **options)


def test_an_impossible_outcome_adds_nothing_to_kl_div():
    x, target = pb.tensor([-pb.inf, -1.0], requires_grad=True), pb.tensor([0.0, 1.0])
    loss = nn.kl_div(x, target, reduction="sum")
    assert (loss.item(), loss.backward()[x].tolist()) == (1, [0, -1])


@reductions
def test_binary_cross_entropy(reduction, rng):
    ours, theirs = nn.binary_cross_entropy, F.binary_cross_entropy
    assert_agree(ours, theirs, *rng.random((2, 4, 3)), reduction=reduction)
    certain = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1], [1, 2, 3, 4]])
    expected = theirs(*torch.tensor(certain), reduction=reduction)
    assert_allclose(ours(*certain, reduction=reduction), expected)


def ctc_of_logits(library):
    """PyTorch's gradient is right only through a `log_softmax`."""
    return lambda x, *rest, **options: library.ctc_loss(
        library.log_softmax(x, -1), *rest, **options
    )


@reductions
@pytest.mark.parametrize("is_joined", [False, True])
def test_ctc_loss(reduction, is_joined, rng):
    targets = np.array([[1, 1, 2], [3, 9, 9], [9, 9, 9], [2, 2, 2]])  # The last does not fit.
    frames, lengths = np.array([6, 4, 3, 4]), np.array([3, 1, 0, 3])
    arguments = rng.normal(size=(6, 4, 4)), targets[targets < 9] if is_joined else targets
    options = {"reduction": reduction, "zero_infinity": True}
    assert_agree(ctc_of_logits(nn), ctc_of_logits(F), *arguments, frames, lengths, **options)


def test_ctc_loss_compiles_with_another_blank(rng):
    x, rest = rng.normal(size=(7, 2, 3)), ([[0, 1], [1, 1]], [7, 5], [2, 2])
    found = pb.compile(pb.grad(ctc_of_logits(nn)))(pb.tensor(x), *map(pb.tensor, rest), blank=2)
    peer = torch.tensor(x, requires_grad=True)
    ctc_of_logits(F)(peer, *map(torch.tensor, rest), blank=2).backward()
    assert_allclose(found, peer.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "arguments", "error", "message"),
    [
        (nn.nll_loss, ([[0.0, 0.0]], [-1]), IndexError, "out of range"),
        (nn.nll_loss, ([[0.0, 0.0]], [0, 1]), ValueError, "a label for each row"),
        (nn.binary_cross_entropy, ([1.5], [1.0]), ValueError, "For logits"),
        (nn.ctc_loss, ([[[0.0, 0.0]]], [[0]], [1], [1]), ValueError, "holds the blank"),
        (nn.ctc_loss, ([[[0.0, 0.0]]], [[1]], [2], [1]), ValueError, "an input length"),
    ],
)
def test_mistakes_raise_compiled_too(loss, arguments, error, message):
    for function in (loss, pb.compile(loss)):
        with pytest.raises(error, match=message):
            function(*map(pb.tensor, arguments))
