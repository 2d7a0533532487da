"""Logarithms.

With x = 2^n·z for a z near 1, log(x) = n·log(2) + log(z). The large terms are added exactly, and
the small ones among themselves, so that only the last addition rounds much.
"""

from fractions import Fraction
from math import inf, nan, sqrt

import numpy as np

from pullback.codegen.formulas import coefficients
from pullback.codegen.formulas.constants import LN2, LN10, high_and_low
from pullback.codegen.formulas.floats import (
    FORMATS,
    bits_of,
    constant_bits,
    long_polynomial,
    polynomial,
)
from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import float32, float64, int32, uint32, uint64

_LEAST_Z = {float32: 23 / 32, float64: sqrt(0.5)}
# A high part has so few bits that its product with any exponent is exact.
_LN2_HIGH = {float32: round(LN2 * 2**16) / 2**16, float64: round(LN2 * 2**40) / 2**40}
_LN2_LOW = {dtype: float(LN2 - Fraction(high)) for dtype, high in _LN2_HIGH.items()}
_ATANH_TAIL = {float64: [2 / power for power in range(5, 27, 2)]}

# For each eighth of z's range, a number near 1/z with so few bits that z·inverse - 1 is exact.
_INVERSES = [21 / 16, 5 / 4, 9 / 8, 17 / 16, 1, 7 / 8, 13 / 16, 23 / 32]
_LOGS = -np.log(_INVERSES)
_LOGS_HIGH = np.round(_LOGS * 2**16) / 2**16


def _by_table(k: Arithmetic, z: Value, eighth: Value, high: Value, low: Value) -> Value:
    """high + low + log(z), where log(z) = log(z·inverse) - log(inverse)."""
    rest = k.fma(z, k.lookup(_INVERSES, eighth), -1)
    high += k.lookup(_LOGS_HIGH.tolist(), eighth)
    low += k.lookup((_LOGS - _LOGS_HIGH).tolist(), eighth)
    total = high + rest
    low += (high - total) + rest
    return total + k.fma(rest * rest, polynomial(k, coefficients.LOG_NARROW, rest), low)


def _by_atanh(k: Arithmetic, z: Value, high: Value, low: Value) -> Value:
    """high + low + log(z), where log(1 + f) = 2 atanh(t) for t = f / (2 + f)."""
    f = z - 1
    t, half_square = f / (z + 1), 0.5 * f * f
    tail = k.fma(t * t, polynomial(k, coefficients.ATANH, t * t), half_square)
    return high + (f - (half_square - k.fma(t, tail, low)))


def _reduced(k: Arithmetic, x: Value) -> tuple[Value, Value, Value, Value]:
    """n, z, the bits of z above the least, and whether x is other than positive and normal."""
    dtype, fraction_bits = x.dtype, FORMATS[x.dtype].fraction_bits
    smallest, unsigned = 1 << fraction_bits, uint32 if dtype == float32 else uint64
    is_unusual = (bits_of(x) - smallest).bits_as(unsigned) >= constant_bits(inf, dtype) - smallest

    def normalised() -> Value:
        return bits_of(x * 2.0**fraction_bits) - fraction_bits * smallest

    least = constant_bits(_LEAST_Z[dtype], dtype)
    above = k.rarely(is_unusual, normalised, bits_of(x)) - least
    exponent = (above >> fraction_bits).to(int32).to(dtype)
    return exponent, ((above & (smallest - 1)) + least).bits_as(dtype), above, is_unusual


def _with_ends(k: Arithmetic, x: Value, is_unusual: Value, result: Value) -> Value:
    def at_the_ends() -> Value:
        return k.select(x == 0, -inf, k.select(x < 0, nan, k.select(x < inf, result, x)))

    return k.rarely(is_unusual, at_the_ends, result)


def _log_plus(k: Arithmetic, x: Value, small: Value | None) -> Value:
    dtype, (exponent, z, above, is_unusual) = x.dtype, _reduced(k, x)
    high = exponent * _LN2_HIGH[dtype]
    low = exponent * _LN2_LOW[dtype] if small is None else k.fma(exponent, _LN2_LOW[dtype], small)
    result = (
        _by_table(k, z, above >> 20, high, low) if dtype == float32 else _by_atanh(k, z, high, low)
    )
    return _with_ends(k, x, is_unusual, result)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    total = larger + smaller
    return total, (larger - total) + smaller


def long_log(k: Arithmetic, x: Value) -> tuple[Value, Value]:
    """The log of a float64 to about 63 bits: the nearest float, and a finite rest.

    Of the series 2t + 2t³/3 + ..., the first two terms are kept with their rounding errors.
    """
    exponent, z, _, is_unusual = _reduced(k, x)
    f, bottom = z - 1, z + 1
    inverse = k.constant(1, float64) / bottom
    t = f * inverse
    t_rest = k.fma(t, (bottom - 1) - z, k.fma(-t, bottom, f)) * inverse
    square = t * t
    cube = square * t
    cube_rest = k.fma(k.fma(t, t, -square), t, k.fma(square, t, -cube))
    share, share_rest = high_and_low(Fraction(2, 3), float64)
    second = cube * share
    rest = k.fma(cube_rest, share, k.fma(cube, share_rest, k.fma(cube, share, -second)))
    rest = k.fma(t_rest + t_rest, k.fma(square, square + 1, 1), rest)
    rest = k.fma(exponent, _LN2_LOW[float64], rest)
    total, lost = _exact_sum(exponent * _LN2_HIGH[float64], t + t)
    total, also_lost = _exact_sum(total, second)
    rest = k.fma(cube * square, long_polynomial(k, _ATANH_TAIL, square), rest + (lost + also_lost))
    total, rest = _exact_sum(total, rest)
    return _with_ends(k, x, is_unusual, total), rest


def log(k: Arithmetic, x: Value) -> Value:
    return _log_plus(k, x, None)


def log1p(k: Arithmetic, x: Value) -> Value:
    """The log of the rounded 1 + x, plus the slope there times what the rounding lost."""
    rounded = x + 1
    return k.select(rounded == 1, x, _log_plus(k, rounded, (x - (rounded - 1)) / rounded))


def log2(k: Arithmetic, x: Value) -> Value:
    return _in_base(k, x, 1 / LN2)


def log10(k: Arithmetic, x: Value) -> Value:
    return _in_base(k, x, 1 / LN10)


def _in_base(k: Arithmetic, x: Value, factor: Fraction) -> Value:
    """Powers of the base must give whole numbers, which takes more bits than x has."""
    high, low = high_and_low(factor, float64)
    if x.dtype == float32:
        return (log(k, x.to(float64)) * high).to(float32)
    total, rest = long_log(k, x)
    is_finite = k.exact("fabs", total) < inf
    return k.select(is_finite, k.fma(total, high, k.fma(total, low, rest * high)), total)
