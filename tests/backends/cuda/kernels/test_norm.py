import numpy as np
import pytest

from pullback.ir.dtypes import bfloat16, float16, float32, float64
from tests.backends.cuda.harness import assert_close, normal, run, wide

EPS = 1e-5


def reference(x, weight, bias, gradient, centered=True):
    x, weight, bias, gradient = map(wide, (x, weight, bias, gradient))
    distance = x - x.mean(-1, keepdims=True) * centered
    scale = ((distance**2).mean(-1, keepdims=True) + EPS) ** -0.5
    unit, inner = distance * scale, gradient * weight
    drift, along = inner.mean(-1, keepdims=True) * centered, (inner * unit).mean(-1, keepdims=True)
    of_x = (inner - drift - unit * along) * scale
    return unit * weight + bias, of_x, (gradient * unit).sum(0), gradient.sum(0)


def check(backend, x, *, centered=True):
    rng, dtype = np.random.default_rng(1), x.dtype
    (weight, bias), gradient = normal(rng, (2, x.shape[1]), dtype), normal(rng, x.shape, dtype)
    specs, params = [(each.shape, dtype) for each in (x, weight, bias)], {"centered": centered}
    got = run(backend, "norm.forward", specs[:1], x, weight, bias, eps=EPS, **params)
    got += run(
        backend, "norm.backward", specs, gradient, x, weight, eps=EPS, wanted=(True,) * 3, **params
    )
    for pair in zip(got, reference(x, weight, bias, gradient, centered), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    ("rows", "width", "dtype"),
    [
        (150, 3, float32),
        (70, 512, float16),
        (19, 1000, float32),
        (5, 2048, bfloat16),
        (5, 8192, float16),
        (5, 8192, float32),
        (3, 4096, float64),
        (2, 16_384, float16),
        (5, 4099, float32),
        (5, 16_392, bfloat16),
    ],
    ids=str,
)
def test_rows_for_part_of_a_warp_a_warp_a_block_and_streaming(backend, rows, width, dtype):
    check(backend, normal(np.random.default_rng(0), (rows, width), dtype))


def test_rms_norm(backend):
    check(backend, normal(np.random.default_rng(0), (9, 1000), float32) + 1, centered=False)


def test_rows_far_from_zero_or_constant(backend):
    x = normal(np.random.default_rng(0), (4, 1004), float32)
    x[0] += 1e6
    x[1, 0] = 1e4
    check(backend, x[:2, 4:])
    check(backend, x[:2, :1000])
    x[:] = 12_345.678
    (got,) = run(backend, "norm.forward", [(x.shape, float32)], x, eps=EPS, centered=True)
    assert not got.any()


@pytest.mark.parametrize("wanted", [(True, False, False), (False, False, True)])
def test_only_what_is_wanted(backend, wanted):
    x, gradient = normal(np.random.default_rng(0), (2, 6, 40), float64)
    right = reference(x, np.ones(40), np.zeros(40), gradient)[1 + wanted.index(True)]
    specs, params = [(right.shape, float64)], {"eps": EPS, "centered": True, "wanted": wanted}
    assert_close(run(backend, "norm.backward", specs, gradient, x, **params)[0], right)
