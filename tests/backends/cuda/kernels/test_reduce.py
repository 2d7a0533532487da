import numpy as np
import pytest

from pullback.ir import dtypes
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels.harness import random_layout
from tests.backends.cuda.harness import assert_close, build, normal, run, wide


def reduced(backend, x, kind, axes, dtype=None):
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    specs = [(tuple(shape), dtype or x.dtype)]
    return run(backend, "reduce.reduce", specs, x, kind=kind, axes=axes)[0]


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((40_000,), (0,), dtypes.float32),
        ((9001,), (0,), dtypes.float64),
        ((70, 64), (1,), dtypes.bfloat16),
        ((700, 3), (1,), dtypes.float32),
        ((700, 64), (0,), dtypes.float16),
        ((3000, 3), (0,), dtypes.complex64),
        ((3, 1100), (0,), dtypes.complex128),
        ((6, 40, 24), (0, 2), dtypes.float32),
        ((6, 40, 24), (1,), dtypes.float32),
        ((), (), dtypes.float32),
        ((0, 3), (0,), dtypes.float32),
    ],
)
def test_sums(backend, shape, axes, dtype):
    x = np.asarray(normal(np.random.default_rng(0), shape, dtype) + dtype.type(1))
    assert_close(reduced(backend, x, "sum", axes), np.asarray(wide(x).sum(axes)), roundings=4)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_contiguous_operands_move_as_vectors(backend, axes):
    x = np.zeros((512, 512), np.float32)
    program = build(backend, "reduce.reduce", [np.asarray(x.sum(axes))], x, kind="sum", axes=axes)
    assert "load<lanes>(x0.at(position));" in program.steps[0].kernel.members


def test_random_layouts(backend):
    rng = np.random.default_rng(0)
    for _ in range(8):
        shape = rng.choice([1, 2, 5, 16, 40], 3)
        axes = tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
        x = random_layout(rng, rng.integers(-100, 100, shape, np.int8))
        np.testing.assert_array_equal(reduced(backend, x, "sum", axes, np.int64), x.sum(axes))


@pytest.mark.parametrize(("kind", "axis"), [("max", 0), ("min", 1), ("argmax", 1), ("argmin", 0)])
def test_extremes_prefer_nan_and_then_the_first(backend, kind, axis):
    x = np.random.default_rng(0).integers(0, 50, (4, 20_000)).astype(np.float32)
    x[1, [7001, 19_000]], x[2], x[3] = np.nan, -np.inf, np.inf
    x = x if axis else np.ascontiguousarray(x.T)
    wanted = getattr(np, kind)(x, axis)
    np.testing.assert_array_equal(reduced(backend, x, kind, (axis,), wanted.dtype), wanted)


def test_products_and_booleans(backend):
    x = np.random.default_rng(0).integers(1, 9, (5, 70))
    np.testing.assert_array_equal(reduced(backend, x, "prod", (1,)), x.prod(1))
    np.testing.assert_array_equal(reduced(backend, x > 1, "min", (0,)), (x > 1).all(0))


def test_a_formula_is_fused_in(backend):
    x, y = normal(np.random.default_rng(0), (2, 96, 48), np.float32)
    formula = Formula((x.dtype, x.dtype), (Instruction("multiply", x.dtype, (0, 1)),), (2,))
    specs = [((48,), np.float32)]
    (got,) = run(
        backend, "reduce.reduce", specs, x, y[:, :1], kind="sum", axes=(0,), formula=formula
    )
    assert_close(got, (wide(x) * y[:, :1]).sum(0))
