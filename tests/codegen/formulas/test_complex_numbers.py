"""Formulas on complex numbers against NumPy."""

import cmath

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pullback.ir.dtypes import complex64, complex128, real_part
from pullback.ir.failures import Unsupported
from tests.backends.cpu.kernels.harness import evaluated
from tests.codegen.formulas.references import samples

pytestmark = pytest.mark.usefixtures("quiet_numpy")
ELEMENTARY = ["sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"]


def plane(parts):
    z = np.empty((len(parts), len(parts)), np.result_type(parts, complex64))
    z.real, z.imag = parts, parts[:, None]
    return z.ravel()


def by_cmath(name, number):
    """On Windows, NumPy's functions overflow early at the edge of the plane. Python's do not."""
    try:
        return abs(number) if name == "abs" else getattr(cmath, name)(number)
    except (OverflowError, ValueError):  # The second is the logarithm of 0.
        return np.inf


@pytest.mark.parametrize("dtype", [complex64, complex128])
def test_elementary_functions_over_the_whole_finite_plane(dtype):
    parts = samples(real_part(dtype), 12)
    z, limits = plane(np.append(parts[np.isfinite(parts)], parts.dtype.type(710))), np.finfo(dtype)
    results = evaluated(ELEMENTARY, z) | evaluated(["abs"], z, dtype=real_part(dtype))
    for name, got in results.items():
        expected = np.array([by_cmath(name, each) for each in z.tolist()]).astype(got.dtype)
        is_finite = np.isfinite(expected)
        assert_array_equal(np.isinf(got), ~is_finite, name)
        assert not np.isnan(got).any(), name
        got, expected = got[is_finite] / 4, expected[is_finite] / 4
        assert_allclose(got, expected, 6 * limits.eps, limits.smallest_subnormal, err_msg=name)


@pytest.mark.parametrize("dtype", [complex64, complex128])
def test_powers(rng, dtype):
    x, y = rng.standard_normal((2, 400)).view(complex128).astype(dtype)
    x[:4], y[:5] = 0, [0, 2, 1 + 1j, -1, 0]
    expected = [
        1,
        0,
        0,
        np.nan,
        *(a**b for a, b in zip(x[4:].tolist(), y[4:].tolist(), strict=True)),
    ]
    assert_allclose(evaluated(["pow"], x, y)["pow"], expected, rtol=16 * np.finfo(dtype).eps)


def test_whole_powers_stay_on_their_axis():
    x, y = (
        np.array([-4, -1, np.inf, 2j, 1 + 1j, -1, 2j]),
        np.array([3, 17, 1, -2, 64, 99, 6], complex),
    )
    assert_array_equal(evaluated(["pow"], x, y)["pow"], [-64, -1, np.inf, -0.25, 2**32, -1, -64])


def test_infinities_and_the_sides_of_branch_cuts():
    z = plane(np.array([0.0, -0.0, 4, -4, np.inf, -np.inf]))
    results = evaluated(ELEMENTARY, z)
    for name, kept in {"sqrt": ..., "log": ..., "exp": np.isfinite(z.imag)}.items():
        got, expected = results[name][kept], getattr(np, name)(z[kept])
        assert_allclose(got.view(float), expected.view(float), rtol=1e-15, err_msg=name)


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_arithmetic(scale):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 202), np.float32).view(complex64)
    results = evaluated(["add", "subtract", "multiply", "divide"], x, y * scale)
    for name, got in results.items():
        assert_allclose(got, getattr(np, name)(x.astype(complex128), y * scale), rtol=1e-6)


def test_a_zero_gradient_hides_a_bad_slope_and_division_by_zero_is_infinite():
    g, d = np.array([0, 1j, 2 + 1j], complex64), np.array([np.nan, 2, 0], complex64)
    assert_array_equal(evaluated(["chain"], g, d)["chain"], [0, 2j, 0])
    assert evaluated(["divide"], g, d)["divide"][2] == complex(np.inf, np.inf)


def test_comparisons_and_where():
    x, y = np.array([1 + 2j, 1 + 2j, 1 + 2j, np.nan]), np.array([1 + 2j, 1, 2j, np.nan])
    results = evaluated(["equal", "not_equal"], x, y, dtype=bool)
    assert results["equal"].tolist() == (~results["not_equal"]).tolist() == [1, 0, 0, 0]
    choice = np.array([True, False, True, False])
    assert_array_equal(evaluated(["where"], choice, x, y)["where"], np.where(choice, x, y))


def test_a_function_without_a_formula_is_left_to_its_twin():
    with pytest.raises(Unsupported, match="asin has no formula for complex64"):
        evaluated(["asin"], np.ones(3, complex64))
