"""Conversions between all dtypes against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.backends.portable import fused
from pullback.ir import dtypes
from pullback.ir.dtypes import bfloat16, float16, float32, float64
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels.harness import evaluated, run

pytestmark = pytest.mark.usefixtures("quiet_numpy")
EVERY_DTYPE = sorted(dtypes.ALL, key=str)


def to_every_dtype(source):
    instructions = tuple(Instruction("cast", dtype, (0,)) for dtype in EVERY_DTYPE)
    return Formula((source,), instructions, tuple(range(1, len(EVERY_DTYPE) + 1)))


def cast(x, dtype):
    return evaluated(["cast"], x, dtype=dtype)["cast"]


@pytest.mark.parametrize("source", EVERY_DTYPE, ids=str)
def test_every_pair_of_dtypes(source):
    x = np.linspace(0, 127, 37).astype(source)
    if source in dtypes.INTEGER:
        x = np.append(x, np.array([np.iinfo(source).min, np.iinfo(source).max], source))
    specs = [(x.shape, dtype) for dtype in EVERY_DTYPE]
    for got in run(fused, specs, x, formula=to_every_dtype(source)):
        assert_array_equal(got, x.real.astype(got.dtype), str(got.dtype), strict=True)


@pytest.mark.parametrize("half", [float16, bfloat16])
def test_every_half_precision_number_and_the_ties_between_them(half):
    x = np.arange(1 << 16, dtype=np.uint16).view(half)
    wide = cast(x, float32)
    assert_array_equal(wide, x.astype(float32))
    ties = wide[:-1] / 2 + wide[1:] / 2
    near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, 0)])
    assert_array_equal(cast(near, half).astype(float32), near.astype(half).astype(float32))


def test_float64_is_rounded_to_float16_once():
    just_over_a_tie = np.array([1 + 2**-11 + 2**-40, -1 - 2**-11 - 2**-40, 1e300, 1e-300], float64)
    assert cast(just_over_a_tie, float16).tolist() == [1 + 2**-10, -1 - 2**-10, np.inf, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_floats_out_of_range_saturate_and_nan_is_zero(dtype):
    x, limits = np.array([np.nan, np.inf, -np.inf, 1e30, -0.9, 2.9], float32), np.iinfo(dtype)
    assert cast(x, dtype).tolist() == [0, limits.max, limits.min, limits.max, 0, 2]
