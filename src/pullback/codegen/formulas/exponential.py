"""exp, and the functions that are made from it.

Each writes x = n·log(2) + r, so that exp(x) = 2^n·exp(r), with a polynomial for the small r.
"""

from fractions import Fraction

import numpy as np

from pullback.codegen.formulas import coefficients
from pullback.codegen.formulas.constants import LN2, high_and_low
from pullback.codegen.formulas.floats import (
    FORMATS,
    bits_of,
    clamp,
    constant_bits,
    nearest_power,
    nearest_whole,
    polynomial,
)
from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import float32, float64, int32

_LOG2_E = float(1 / LN2)
_ROUNDS_TO_ZERO = {float32: -104.0, float64: -746.0}
_OVERFLOWS = {float32: 89.0, float64: 710.0}
_SMALLEST_NORMAL = {float32: -87.33, float64: -708.39}
_TANH_IS_ONE = {float32: 10.0, float64: 20.0}

_EIGHTHS = 2 ** (np.arange(8) / 8)
_EIGHTHS_LACK = (_EIGHTHS / _EIGHTHS.astype(float32) - 1).tolist()
# Adding n << 20 to an entry's bits is to add n // 8 to its exponent, so each has n % 8 taken off.
_EIGHTHS_BITS = _EIGHTHS.astype(float32).view(int32) - (np.arange(8, dtype=int32) << 20)


def _expm1_terms(
    k: Arithmetic, x: Value, whole: Value, tiny: Value | None = None
) -> tuple[Value, Value]:
    """expm1(x + tiny - whole·log(2)) as a sum: an exact term, and a smaller one."""
    high, low = high_and_low(-LN2, x.dtype)
    exact = k.fma(whole, high, x)
    correction = whole * low if tiny is None else k.fma(whole, low, tiny)
    rest = exact + correction
    return exact, k.fma(rest * rest, polynomial(k, coefficients.EXP, rest), correction)


def _expm1_of_rest(k: Arithmetic, x: Value, whole: Value) -> Value:
    exact, small = _expm1_terms(k, x, whole)
    return exact + small


def _by_eighths(k: Arithmetic, x: Value) -> tuple[Value, Value]:
    """The bits of a power 2^(n/8), and exp(x) over that power, less 1.

    The second is eight times as small as with whole powers, and so is its rounding error.
    """
    whole, bits = nearest_whole(k, x, 8 * _LOG2_E)
    high, low = high_and_low(-LN2 * Fraction(1, 8), float32)
    exact, correction = k.fma(whole, high, x), k.fma(whole, low, k.lookup(_EIGHTHS_LACK, bits))
    rest = exact + correction
    excess = exact + k.fma(rest * rest, polynomial(k, coefficients.EXP_NARROW, rest), correction)
    return bits_of(k.lookup(_EIGHTHS_BITS.view(float32).tolist(), bits)) + (bits << 20), excess


def _in_range(k: Arithmetic, x: Value, power_bits: Value) -> tuple[Value, Value]:
    """Two factors of a power of two whose exponent may be out of range.

    The second waits for a last multiplication, which then overflows or underflows as it should.
    """
    held_back = k.select(x < 0, 2.0**-64, k.constant(2.0**64, x.dtype))
    return (power_bits + constant_bits(1, x.dtype) - bits_of(held_back)).bits_as(x.dtype), held_back


def exp(k: Arithmetic, x: Value) -> Value:
    x = clamp(k, x, _ROUNDS_TO_ZERO[x.dtype], _OVERFLOWS[x.dtype])
    if x.dtype == float32:
        power_bits, excess = _by_eighths(k, x)
    else:
        whole, power = nearest_power(k, x, _LOG2_E)
        power_bits, excess = bits_of(power), _expm1_of_rest(k, x, whole)
    power, held_back = _in_range(k, x, power_bits)
    return k.fma(power, excess, power) * held_back


def long_exp(k: Arithmetic, x: Value, tiny: Value) -> Value:
    """exp(x + tiny) in float64, where `tiny` is what rounding took from x."""
    x = clamp(k, x, _ROUNDS_TO_ZERO[float64], _OVERFLOWS[float64])
    whole, power = nearest_power(k, x, _LOG2_E)
    exact, small = _expm1_terms(k, x, whole, tiny)
    leading = exact + 1
    power, held_back = _in_range(k, x, bits_of(power))
    return (leading + (small + (exact - (leading - 1)))) * power * held_back


def exp_of_nonpositive(k: Arithmetic, x: Value, lift: int = 0) -> Value:
    """A cheaper exp for x <= 0 or NaN, times 2^lift. Results under the normal range are 0."""
    whole, power = nearest_power(k, x, _LOG2_E, lift)
    high, low = high_and_low(-LN2, x.dtype)
    rest = k.fma(whole, low, k.fma(whole, high, x))
    series = polynomial(k, {x.dtype: (1, 1, *coefficients.EXP[x.dtype])}, rest)
    return k.select(x < _SMALLEST_NORMAL[x.dtype] - lift * float(LN2), 0, series * power)


def expm1(k: Arithmetic, x: Value) -> Value:
    bounded = clamp(k, x, -64, _OVERFLOWS[x.dtype])
    # Halves, since the power may overflow where the result does not.
    whole, half_power = nearest_power(k, bounded, _LOG2_E, -1)
    exact, small = _expm1_terms(k, bounded, whole)
    half = k.fma(half_power, small, k.fma(half_power, exact, half_power - 0.5))
    is_tiny = k.exact("fabs", x) < 2.0 ** (-2 - FORMATS[x.dtype].fraction_bits)
    return k.select(is_tiny, x, half + half)


def tanh(k: Arithmetic, x: Value) -> Value:
    """e / (e + 2), where e = expm1(2|x|)."""
    size = k.smaller(_TANH_IS_ONE[x.dtype], k.exact("fabs", x))
    whole, power = nearest_power(k, size, 2 * _LOG2_E)
    excess = k.fma(power, _expm1_of_rest(k, size + size, whole), power - 1)
    return k.exact("copysign", excess / (excess + 2), x)
