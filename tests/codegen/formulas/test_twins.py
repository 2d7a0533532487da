"""In the corners, where a result is a matter of convention, kernels follow the twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels
from tests.codegen.formulas.references import corners


def both_ways(function, *arrays):
    results = []
    for choice in ("native", "twin"):
        with use_kernels(choice):
            results.append(function(*map(pb.tensor, arrays)).numpy())
    return results


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64"])
def test_floats_cast_to_integers(dtype):
    x = np.append(corners(np.float32), np.float32([300, -300, 2**31, 2**63]))
    assert_array_equal(*both_ways(lambda x: x.astype(dtype), x), strict=True)


@pytest.mark.parametrize("name", ["pow", "floor_divide", "remainder", "bitwise_right_shift"])
def test_integers_that_are_negative_or_zero(name):
    x = np.array([-(2**31), -3, -2, -1, 0, 1, 2, 40], np.int32)
    assert_array_equal(*both_ways(getattr(pb, name), x, x[:, None]), strict=True)


@pytest.mark.parametrize("name", ["pow", "floor_divide", "remainder", "maximum", "nextafter"])
def test_half_precision(name):
    x = corners(np.float16)
    assert_allclose(*both_ways(getattr(pb, name), x, x[:, None]), rtol=0, strict=True)
