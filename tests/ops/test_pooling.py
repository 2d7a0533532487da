"""Max and average pooling, against PyTorch and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.ops.networks.pooling import avg_pool, max_pool
from tests.ops.test_convolution import both_ways, channels_first


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("pool", [max_pool, avg_pool])
def test_a_sweep_with_ties_agrees_with_pytorch(kernels, pool):
    import torch

    rng = np.random.default_rng(0)
    for _ in range(60):
        count = rng.integers(1, 4)
        window, stride, dilation = (rng.integers(1, most, count) for most in (5, 4, 3))
        options = {
            "kernel_size": window,
            "stride": stride,
            "padding": rng.integers(window // 2 + 1),
        }
        options |= {"dilation": dilation} if pool is max_pool else {}
        options = {name: tuple(values.tolist()) for name, values in options.items()}
        options["ceil_mode"] = bool(rng.integers(2))
        options |= {"count_include_pad": bool(rng.integers(2))} if pool is avg_pool else {}
        image = rng.integers(-2, 3, (2, *(window * dilation + rng.integers(0, 4, count)), 3)) * 1.0
        x = channels_first(torch, image)
        result = getattr(torch.nn.functional, f"{pool.__name__}{count}d")(x, **options)
        upstream = rng.standard_normal(result.movedim(1, -1).shape)
        result.backward(channels_first(torch, upstream))
        with use_kernels(kernels):
            ours = both_ways(pool, upstream, image, **options)
        for got, wanted in zip(ours, (result.detach(), x.grad), strict=True):
            assert_allclose(got, wanted.movedim(1, -1).numpy(), atol=1e-12, err_msg=str(options))


@pytest.mark.parametrize("kernels", ["twin", "native"])
def test_nan_wins_and_padding_never_does(kernels):
    image = np.array([-np.inf, -np.inf, 1, np.nan, 5, -3]).reshape(1, 6, 1)
    with use_kernels(kernels):
        result, gradient = both_ways(max_pool, np.ones((1, 4, 1)), image, kernel_size=2, padding=1)
    assert_array_equal(result.ravel(), [-np.inf, 1, np.nan, -3])
    assert_array_equal(gradient.ravel(), [1, 0, 1, 1, 0, 1])


@pytest.mark.parametrize("pool", [max_pool, avg_pool])
def test_second_derivatives_match_finite_differences(pool):
    x = pb.tensor(np.random.default_rng(1).permutation(24).reshape(1, 4, 3, 2) / 8)
    pb.testing.check_grads(lambda x: pool(x, 2, 1, 1) ** 3, [x], order=2)


@pytest.mark.parametrize("pool", [max_pool, avg_pool])
def test_vmap_of_the_gradient_equals_a_loop(pool):
    images = np.random.default_rng(2).standard_normal((3, 2, 5, 4, 2))
    gradient = pb.grad(lambda x: (pool(x, 3, 2, 1) ** 2).sum())
    apart = [gradient(pb.tensor(image)).numpy() for image in images]
    assert_allclose(pb.vmap(gradient)(pb.tensor(images)).numpy(), apart, atol=1e-12)


def test_integers_and_half_precision():
    x = pb.tensor([[[-7], [-2]]], dtype=pb.int8)
    assert (max_pool(x, 2).dtype, max_pool(x, 2).item()) == (pb.int8, -2)
    assert (avg_pool(x, 2).dtype, avg_pool(x, 2).item()) == (pb.float32, -4.5)
    mean = avg_pool(pb.full((1, 8, 8, 1), 60_000, dtype=pb.float16), 8)
    assert (mean.dtype, mean.item()) == (pb.float16, 60_000)


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("pool", [max_pool, avg_pool])
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_images(kernels, pool, shape):
    upstream = np.ones((shape[0], 2, shape[2]))
    with use_kernels(kernels):
        result, gradient = both_ways(pool, upstream, np.ones(shape), kernel_size=2)
    assert (result.shape, gradient.shape) == (upstream.shape, shape)


def test_mistakes_are_explained():
    x = pb.ones((1, 4, 4, 3))
    with pytest.raises(ValueError, match=r"avg_pool: the window must fit.*\(5, 5\).*\(4, 4\)"):
        avg_pool(x, 5)
    with pytest.raises(ValueError, match="max_pool: every window must hold a cell"):
        max_pool(x, 2, padding=2**27)
    with pytest.raises(ValueError, match="max_pool: kernel_size must be one integer or 2"):
        max_pool(x, (2, 2, 2))
    with pytest.raises(TypeError, match="max_pool: needs real numbers"):
        max_pool(x * 1j, 2)
