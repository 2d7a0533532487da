"""cuFFT takes less than NumPy does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from tests.backends.cuda.harness import normal

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("length", [1, 2, 5, 6])
@pytest.mark.parametrize("axes", [(2,), (0,), (1, 2), (2, 0, 1)])
def test_the_inverse_of_any_half_spectrum_is_numpys(rng, axes, length):
    spectrum = normal(rng, (3, 4, 4), complex)
    sizes = [*(spectrum.shape[axis] for axis in axes[:-1]), length]
    x = pb.tensor(spectrum, device="cuda")
    signal = pb.fft.irfftn(x, sizes, axes, "ortho")
    assert_allclose(signal.numpy(), np.fft.irfftn(spectrum, sizes, axes, "ortho"), atol=1e-14)
    assert (x.numpy() == spectrum).all()


@pytest.mark.parametrize("shape", [(3, 4), (4, 5)])
def test_the_gradient_of_a_real_transform_is_its_transpose(rng, shape):
    weights = normal(rng, (shape[0], shape[1] // 2 + 1), complex)
    on_gpu = pb.tensor(weights, device="cuda")
    gradient = pb.grad(lambda x: (pb.fft.rfft2(x) * on_gpu).real.sum())
    units = np.eye(np.prod(shape)).reshape(*shape, *shape)
    wanted = (np.fft.rfft2(units) * weights).real.sum((2, 3))
    assert_allclose(
        gradient(pb.ones(shape, dtype=float, device="cuda")).numpy(), wanted, atol=1e-13
    )


@pytest.mark.parametrize("name", ["fft", "fft2", "ifft2", "rfft2", "irfft2"])
def test_an_empty_batch(name):
    empty = np.ones((0, 4, 6), np.float32)
    got, wanted = (
        getattr(pb.fft, name)(pb.tensor(empty, device="cuda")),
        getattr(np.fft, name)(empty),
    )
    assert (got.shape, got.dtype, got.device.kind) == (wanted.shape, wanted.dtype, "cuda")
