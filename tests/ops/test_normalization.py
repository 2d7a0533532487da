"""Layer norm and RMS norm."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import pullback as pb
from pullback.ops.networks.normalization import layer_norm, rms_norm
from tests.backends.cpu.kernels.test_norm import by_formula
from tests.ops.against_torch import assert_agrees_with_torch


@pytest.mark.parametrize("names", [(), ("weight",), ("bias",), ("weight", "bias")])
def test_layer_norm_over_two_axes(rng, names):
    def through(norm, **usual):
        return lambda x, *affine: norm(x, (3, 7), **usual | dict(zip(names, affine, strict=True)))

    # PyTorch has no second derivative for a bias without a weight.
    theirs = through(functional.layer_norm, weight=torch.ones(3, 7, dtype=torch.float64))
    arrays = rng.standard_normal((2, 4, 3, 7)), *rng.standard_normal((len(names), 3, 7))
    assert_agrees_with_torch(through(layer_norm), theirs, *arrays)


def test_rms_norm_of_a_single_row(rng):
    def through(norm):
        return lambda x, weight: norm(x, (21,), weight)

    arrays = rng.standard_normal((2, 21))
    assert_agrees_with_torch(through(rms_norm), through(functional.rms_norm), *arrays)


def test_the_default_eps_of_rms_norm_in_half_precision():
    x = np.full((1, 4), 1e-3, np.float16)
    assert_array_equal(rms_norm(x, 4).numpy(), functional.rms_norm(torch.tensor(x), (4,)).numpy())


@pytest.mark.parametrize(
    ("dtype", "shape", "tolerance"),
    [("float32", (13, 499), 1e-5), ("float16", (13, 499), 1e-2), ("float16", (4, 1 << 18), 1e-2)],
)
def test_layer_norm_and_its_gradients(device, rng, dtype, shape, tolerance):
    x, upstream = rng.standard_normal((2, *shape)).astype(dtype)
    weight, bias = rng.standard_normal((2, shape[1])).astype(dtype)
    leaves = [pb.tensor(array, device=device, requires_grad=True) for array in (x, weight, bias)]
    y = layer_norm(leaves[0], shape[1:], *leaves[1:])
    y.backward(pb.tensor(upstream, device=device))
    results = [y, *(leaf.grad for leaf in leaves)]
    for result, expected in zip(results, by_formula(x, weight, bias, upstream), strict=True):
        assert result.dtype == dtype
        assert_allclose(result.numpy(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("rows", [1, 50_000])
def test_hard_rows(device, rows):
    def norm(row, dtype, eps):
        x = pb.tensor(np.tile(row, (rows, 1)), dtype=dtype, device=device)
        return layer_norm(x, (4,), eps=eps).numpy()[-1]

    far_from_zero = norm(30000 + np.arange(4), pb.float32, 1e-5)
    assert_allclose(far_from_zero, [-1.341635, -0.447212, 0.447212, 1.341635], atol=1e-5)
    assert_array_equal(norm([-400, 400, -400, 400], pb.float16, 1e-5), [-1, 1, -1, 1])
    assert_array_equal(norm([0, 0, 0, 0], pb.float16, 1e-12), [0, 0, 0, 0])


def test_the_weights_train_on_a_frozen_input():
    weight, bias = (pb.tensor(values, requires_grad=True) for values in ([2.0, 5.0], [0.0, 0.0]))
    grads = layer_norm(pb.tensor([[1.0, 3.0]]), (2,), weight, bias).backward([[1.0, 2.0]])
    assert_allclose(grads[weight].numpy(), [-0.999995, 1.99999], rtol=1e-6)
    assert grads[bias].tolist() == [1, 2]


def test_an_unused_row_of_nan_leaves_the_gradients_clean():
    x = pb.tensor([[1.0, 3.0], [np.nan, 0.0]], requires_grad=True)
    weight = pb.ones(2).requires_grad_()
    grads = layer_norm(x, 2, weight, eps=0)[0].sum().backward()
    assert (grads[x].tolist(), grads[weight].tolist()) == ([[0, 0], [0, 0]], [-1, 1])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_input(shape):
    x, weight = pb.ones(shape).requires_grad_(), pb.ones(shape[1]).requires_grad_()
    grads = layer_norm(x, shape[1], weight).backward()
    assert (grads[x].shape, grads[weight].tolist()) == (shape, [0] * shape[1])


def test_mistakes_are_explained():
    x = pb.ones((2, 3))
    with pytest.raises(ValueError, match=r"layer_norm.*\(2,\) for shape \(2, 3\)"):
        layer_norm(x, (2,))
    with pytest.raises(ValueError, match=r"rms_norm.*\(3,\), got \(1, 3\)"):
        rms_norm(x, 3, pb.ones((1, 3)))
    with pytest.raises(ValueError, match="eps"):
        layer_norm(x, 3, eps=-1)
    with pytest.raises(TypeError, match="complex64"):
        layer_norm(x * 1j, 3)
