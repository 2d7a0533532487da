"""Formulas on real numbers against NumPy and SciPy, corners included."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from pullback.ir.dtypes import bfloat16, float16, float32, float64
from tests.backends.cpu.kernels.harness import evaluated
from tests.codegen.formulas.references import UNARY, corners, errors_in_ulp, samples

pytestmark = pytest.mark.usefixtures("quiet_numpy")
WIDER = {float32: float64, float64: np.dtype(np.longdouble)}
needs_wide_floats = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="the reference needs more bits than float64"
)


def assert_same_numbers(got, expected, name):
    assert_array_equal(got.astype(float64), expected.astype(float64), name)
    is_number = expected == expected
    assert_array_equal(np.signbit(got[is_number]), np.signbit(expected[is_number]), name)


def all_pairs(x):
    return [grid.ravel() for grid in np.meshgrid(x, x)]


@pytest.mark.parametrize("dtype", [float32, pytest.param(float64, marks=needs_wide_floats)])
def test_elementary_functions_keep_their_stated_error(dtype):
    x = samples(dtype, 4000)
    bounds = {name: row[1 if dtype == float32 else 2] for name, row in UNARY.items()}
    for name, got in evaluated([name for name in bounds if bounds[name]], x).items():
        errors = errors_in_ulp(got, UNARY[name][0](x.astype(WIDER[dtype])))
        assert errors.max() <= bounds[name], f"{name}({x[errors.argmax()]})"


def test_the_measure_of_error_sees_wrong_results():
    got = np.array([1 + 2**-23, 0, np.nan, np.inf, 1], float32)
    assert_array_equal(errors_in_ulp(got, np.array([1, -0.0, 1, 1, 1])), [1, *[np.inf] * 3, 0])


@pytest.mark.parametrize("dtype", [float32, pytest.param(float64, marks=needs_wide_floats)])
def test_functions_of_two_floats(dtype):
    x, y = all_pairs(samples(dtype, 25))
    references = {"pow": np.power, "hypot": np.hypot, "atan2": np.arctan2}
    for name, got in evaluated(list(references), x, y).items():
        errors = errors_in_ulp(got, references[name](x.astype(WIDER[dtype]), y))
        worst = errors.argmax()
        assert errors[worst] <= (0.501 if dtype == float32 else 3), (name, x[worst], y[worst])


@needs_wide_floats
def test_powers_in_double_precision_are_within_one_place(rng):
    x = np.concatenate([rng.uniform(0.7, 1.42, 4000), 1 + 1e-9 * rng.standard_normal(1000)])
    y = rng.uniform(-700, 700, x.size) / np.log(x)
    errors = errors_in_ulp(evaluated(["pow"], x, y)["pow"], x.astype(np.longdouble) ** y)
    assert errors.max() <= 1.1


def test_powers_that_a_float_holds_are_exact():
    pairs = [(x, y) for x in range(-40, 41) for y in range(53) if abs(x) ** y < 2**53]
    bases, exponents = np.array(pairs, float64).T.copy()
    assert_array_equal(evaluated(["pow"], bases, exponents)["pow"], [x**y for x, y in pairs])


@needs_wide_floats
@pytest.mark.parametrize(
    ("name", "reference", "low", "bound"),
    [
        ("erf", mpmath.erf, -4, 1.1),
        ("erfc", mpmath.erfc, -4, 3.5),
        ("lgamma", mpmath.loggamma, 0, 6),
    ],
)
def test_special_functions_in_double_precision(rng, name, reference, low, bound):
    x = np.concatenate(
        [rng.uniform(low, 4, 300), rng.uniform(4, 28, 100), 10.0 ** -rng.uniform(0, 300, 20)]
    )
    with mpmath.workdps(25):
        exact = np.array([str(reference(each)) for each in x], np.longdouble)
    assert errors_in_ulp(evaluated([name], x)[name], exact).max() <= bound


def test_special_functions_at_corners_and_below_zero():
    x = np.concatenate([np.linspace(-5.93, 26, 77), [0, -0.0, 1, 2, -3, 1e300, np.inf, np.nan]])
    references = {"lgamma": special.gammaln, "erf": special.erf, "erfc": special.erfc}
    for name, got in evaluated(list(references), x).items():
        assert_allclose(got, references[name](x), rtol=1e-12)


@pytest.mark.parametrize("dtype", [float32, float64])
def test_remainders_next_to_whole_multiples(rng, dtype):
    y = (rng.standard_normal(3000) * 2.0 ** rng.integers(-20, 20, 3000)).astype(dtype)
    wholes = np.round(rng.standard_normal(y.size) * 2.0 ** rng.integers(0, 60, y.size))
    multiples = (wholes * y).astype(dtype)
    for x in (multiples, np.nextafter(multiples, 0), np.nextafter(multiples, np.inf)):
        assert_same_numbers(evaluated(["remainder"], x, y)["remainder"], x % y, "%")


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_long_integers_divide_exactly_next_to_whole_multiples(rng, dtype):
    bits = np.sort(rng.integers(2, 63, 6000))  # So that many vectors have only small numbers.
    y = np.maximum(rng.integers(0, 1 << bits) >> rng.integers(0, bits), 1)
    x = rng.integers(0, 1 << bits) // y * y + rng.integers(-1, 2, y.size)
    x, y = (
        (each * rng.choice([1, -1 if dtype == "int64" else 1], y.size)).astype(dtype)
        for each in (x, y)
    )
    for name, got in evaluated(["floor_divide", "remainder"], x, y).items():
        assert_array_equal(got, getattr(np, name)(x, y), name, strict=True)


def test_powers_of_the_base_have_whole_logarithms():
    assert_array_equal(
        evaluated(["log2"], float32.type(2) ** np.arange(99, dtype=float32))["log2"], range(99)
    )
    assert_array_equal(
        evaluated(["log10"], (10.0 ** np.arange(11)).astype(float32))["log10"], range(11)
    )


@pytest.mark.parametrize("dtype", [float32, float64])
def test_exact_operations_on_floats(dtype):
    x, y = all_pairs(samples(dtype, 12))
    unary = ["negative", "abs", "sqrt", "floor", "ceil", "trunc", "round", "real", "imag", "conj"]
    for name, got in evaluated(unary, x).items():
        assert_same_numbers(got, getattr(np, name)(x), name)
    binary = ["add", "subtract", "multiply", "divide", "remainder"]
    quotients = np.where(np.isinf(x) | np.isinf(y), x / y, x // y)
    assert_same_numbers(evaluated(["floor_divide"], x, y)["floor_divide"], quotients, "//")
    for name, got in evaluated([*binary, "copysign", "nextafter"], x, y).items():
        assert_same_numbers(got, getattr(np, name)(x, y), name)
    results = evaluated(["maximum", "minimum", "chain"], x, y)
    assert_array_equal(results["maximum"], np.maximum(x, y))
    assert_array_equal(results["minimum"], np.minimum(x, y))
    assert_array_equal(results["chain"], np.where(x == 0, 0, x * y))
    assert_array_equal(evaluated(["sign"], x)["sign"], np.sign(x))
    assert_array_equal(evaluated(["signbit"], x, dtype=bool)["signbit"], np.signbit(x))


@pytest.mark.parametrize("dtype", [float16, bfloat16])
def test_the_neighbours_of_every_half_precision_number(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    y = np.array([[-np.inf], [0], [np.inf]], dtype)
    got = evaluated(["nextafter"], x, y)["nextafter"]
    assert_array_equal(got.astype(float32), np.nextafter(x, y).astype(float32))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_and_never_trap(dtype):
    limits = np.iinfo(dtype)
    small = np.array([-64, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64]).astype(dtype)
    x, y = all_pairs(np.append(small, np.array([limits.min, limits.max], dtype)))
    names = ["add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"]
    names += [f"bitwise_{end}" for end in ("and", "or", "xor", "left_shift", "right_shift")]
    results = evaluated([*names, "pow"], x, y)
    for name in names:
        assert_array_equal(results[name], getattr(np, name)(x, y), name, strict=True)
    assert_array_equal(results["pow"][y >= 0], x[y >= 0] ** y[y >= 0])
    reciprocals = [
        a ** (b % 2) * (abs(a) == 1) for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    assert_array_equal(results["pow"][y < 0], np.array(reciprocals)[y < 0])
    for name, got in evaluated(["negative", "abs", "sign", "round", "floor"], x).items():
        assert_array_equal(got, getattr(np, name)(x), name)


@pytest.mark.parametrize(
    "x", [corners(float32), np.array([0, 1, 200], np.uint8), np.array([False, True])]
)
def test_comparisons_and_where(x):
    x, y = all_pairs(x)
    for name, got in evaluated(
        ["equal", "not_equal", "less", "less_equal"], x, y, dtype=bool
    ).items():
        assert_array_equal(got, getattr(np, name)(x, y), name, strict=True)
    assert_array_equal(evaluated(["where"], x < y, x, y)["where"], np.where(x < y, x, y))


def test_arithmetic_on_booleans():
    x, y = all_pairs([False, True])
    for name, got in evaluated(["add", "multiply", "maximum", "bitwise_xor"], x, y).items():
        assert_array_equal(got, getattr(np, name)(x, y), name, strict=True)
