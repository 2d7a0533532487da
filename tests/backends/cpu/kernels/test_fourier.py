"""Fourier transforms against NumPy's in double precision, for every way of reaching a length."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.backends.cpu.kernels import fourier
from pullback.codegen.targets import TARGETS
from tests.backends.cpu.kernels.harness import assemblies, build, random_layout, run

pytestmark = pytest.mark.usefixtures("guard_pages")

LENGTHS = [1, 2, 3, 4, 6, 16, 17, 30, 64, 2 * 7 * 11 * 13, 62, 45]
CASES = [
    *(((9, length), (1,)) for length in LENGTHS),
    *(((length, 19), (0,)) for length in LENGTHS[:8]),
    ((3, 12, 2), (1,)),
    ((6, 20, 10), (2, 0, 1)),
    ((2048,), (0,)),
    ((1031,), (0,)),
    ((2, 1125), (1,)),
    ((10_000, 5), (0,)),
]


def transformed(name, x, sizes, axes, norm="backward"):
    expected = getattr(np.fft, name)(x.astype(np.promote_types(x.dtype, float)), sizes, axes, norm)
    dtype = x.real.dtype if name == "irfftn" else np.promote_types(x.dtype, np.complex64)
    launcher = fourier.inverse if name[0] == "i" else fourier.forward
    (got,) = run(launcher, [(expected.shape, dtype)], x, sizes=sizes, axes=axes, norm=norm)
    return got, expected


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_values(name, dtype, rng):
    for at, (shape, axes) in enumerate(CASES):
        sizes, held = tuple(shape[axis] for axis in axes), list(shape)
        if name == "irfftn":
            held[axes[-1]] = sizes[-1] // 2 + 1
        x = (rng.standard_normal(held) + 1j * rng.standard_normal(held)).astype(dtype)
        x = x.real.copy() if name == "rfftn" else x
        for laid in [x, random_layout(rng, x)][: 1 + at % 2]:
            norm = ["backward", "forward", "ortho"][at % 3]
            got, expected = transformed(name, laid, sizes, axes, norm)
            tolerance = 8 * np.finfo(dtype).eps * abs(expected).max()
            assert_allclose(got, expected, rtol=0, atol=tolerance, err_msg=f"{shape} {axes}")


@pytest.mark.parametrize("length", [16, 17, 62])
def test_a_signal_does_not_disturb_its_neighbours(length, rng):
    x = rng.standard_normal((9, length))
    alone, _ = transformed("rfftn", x, (length,), (1,))
    x[3] = np.nan
    beside, _ = transformed("rfftn", x, (length,), (1,))
    assert_array_equal(np.delete(beside, 3, 0), np.delete(alone, 3, 0))
    assert not alone[:, 0].imag.any()


@pytest.mark.parametrize("length", [16, 17, 62])
def test_a_real_signal_ignores_the_imaginary_part_of_its_mean(length):
    half = np.ones((9, length // 2 + 1), complex)
    half[:, 0] += 1e30j
    got, _ = transformed("irfftn", half, (length,), (1,))
    assert_allclose(got, np.broadcast_to(np.arange(length) == 0, got.shape), atol=1e-15)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_target_compiles(target):
    x, half = np.zeros((32, 24)), np.zeros((32, 13), complex)
    params = {"sizes": x.shape, "axes": (0, 1), "norm": "ortho"}
    assert all(assemblies(build(fourier.forward, [half], x, target=target, **params)))


def test_the_same_bits_on_any_number_of_threads(rng):
    x, found, before = rng.standard_normal((300, 250)), [], pb.get_num_threads()
    try:
        for threads in [1, 5]:
            pb.set_num_threads(threads)
            found.append(transformed("rfftn", x, x.shape, (0, 1))[0])
    finally:
        pb.set_num_threads(before)
    assert_array_equal(*found)


def test_a_plan_has_no_step_in_python(rng):
    compiled = pb.compile(pb.grad(lambda x: (pb.fft.irfft2(pb.fft.rfft2(x)) ** 2).sum() / 2))
    x = rng.standard_normal((16, 16))
    assert_allclose(compiled(pb.tensor(x)), x, atol=1e-14)
    assert "fourier" in compiled.explain()
    assert "in Python" not in compiled.explain()
