import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from pullback.backends.cuda.kernels.convolution import windows
from pullback.ir.dtypes import complex64, float16, float32, float64
from tests.backends.cuda.harness import assert_close, normal, run, wide


def cells_read(shape, window, stride, dilation, padding):
    """`[batch, *outputs, channels, taps]`: the flat place that each tap reads, or -1."""
    places = np.arange(np.prod(shape)).reshape(shape)
    places = np.pad(places, [(0, 0), *padding, (0, 0)], constant_values=-1)
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilation, strict=True)]
    views = sliding_window_view(places, spans, range(1, len(window) + 1))
    steps = [slice(None, None, step) for step in (1, *stride, 1, *dilation)]
    views = views[tuple(steps)]
    return views.reshape(*views.shape[: len(shape)], -1)


@pytest.mark.parametrize(
    ("shape", "window", "stride", "dilation", "padding", "groups", "dtype"),
    [
        ((3, 7, 6, 8), (3, 2), (2, 1), (1, 2), ((1, 1), (0, 3)), 1, float16),
        ((3, 7, 6, 8), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)), 2, float32),
        ((2, 4, 4, 4), (1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)), 1, float32),
        ((2, 11, 3), (4,), (3,), (2,), ((2, 0),), 3, complex64),
        ((1, 4, 3, 5, 2), (2, 1, 3), (1, 2, 2), (2, 1, 1), ((0, 0), (1, 1), (0, 1)), 1, float64),
    ],
    ids=str,
)
def test_convolution_and_its_gradients(
    backend, monkeypatch, shape, window, stride, dilation, padding, groups, dtype
):
    monkeypatch.setattr(windows, "MOST_PATCH_ELEMENTS", 7000)
    rng, width = np.random.default_rng(0), shape[-1] // groups
    places = cells_read(shape, window, stride, dilation, padding)
    image, kernel = normal(rng, shape, dtype), normal(rng, (*window, width, 6), dtype)
    gradient = normal(rng, (*places.shape[:-2], 6), dtype)
    places = places.reshape(-1, groups, width, places.shape[-1])
    patches = np.append(wide(image), 0)[places]
    weights = wide(kernel).reshape(-1, width, groups, 6 // groups)
    incoming = wide(gradient).reshape(-1, groups, 6 // groups)
    of_image = np.zeros(image.size + 1, patches.dtype)
    np.add.at(of_image, places, np.einsum("pgo,tcgo->pgct", incoming, weights))
    params = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}

    def check(name, like, wanted, *operands, **more):
        specs = [(like.shape, dtype)]
        (got,) = run(backend, f"convolution.launchers.{name}", specs, *operands, **params, **more)
        assert_close(got, wanted.reshape(like.shape))

    check("forward", gradient, np.einsum("pgct,tcgo->pgo", patches, weights), image, kernel)
    check("input_gradient", image, of_image[:-1], gradient, kernel, space=shape[1:-1])
    of_kernel = np.einsum("pgct,pgo->tcgo", patches, incoming)
    check("kernel_gradient", kernel, of_kernel, image, gradient, window=window)


def test_pooling_prefers_nan_and_then_the_first(backend):
    rng, shape = np.random.default_rng(0), (2, 7, 6, 3)
    params = {"window": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": ((1, 1), (1, 0))}
    image, values = rng.integers(0, 3, shape).astype(float32), normal(rng, shape, float32)
    image[0, 2, 2:5] = np.nan
    places = cells_read(shape, **params)
    chosen = np.append(image, -np.inf)[places].argmax(-1, keepdims=True)
    winners = np.take_along_axis(places, chosen, -1)[..., 0]
    specs = [(winners.shape, float32)]
    (got,) = run(backend, "convolution.pooling.pool_select", specs, image, values, **params)
    np.testing.assert_array_equal(got, values.ravel()[winners])
    (back,) = run(
        backend, "convolution.pooling.pool_scatter", [(shape, float32)], image, got, **params
    )
    assert_close(back, np.bincount(winners.ravel(), got.ravel(), image.size).reshape(shape))
