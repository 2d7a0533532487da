"""Floor division and its remainder, as the Array API defines them. No lane ever traps."""

from math import inf

from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import FLOAT, SIGNED, float32, float64, int32

_EXACT_BELOW = {float32: 2.0**23, float64: 2.0**52}
"""Below these, a float holds every integer with a bit to spare."""


def _truncated_quotient(k: Arithmetic, x: Value, y: Value) -> Value:
    """For a y that is neither 0 nor -1. Vectors divide only floats: wide ones do so exactly."""
    if x.dtype.itemsize < 4:
        return (x.to(float32) / y.to(float32)).to(int32).to(x.dtype)
    if x.dtype.itemsize == 4:
        return (x.to(float64) / y.to(float64)).to(x.dtype)
    if x.lanes == 1:
        return x // y
    wide = x.to(float64)
    is_huge = k.exact("fabs", wide) >= _EXACT_BELOW[float64]
    quotient = k.select(is_huge, 0, wide) / y.to(float64)
    return k.rarely(is_huge, lambda: x // y, quotient.to(x.dtype))


def _divide_integers(k: Arithmetic, x: Value, y: Value) -> tuple[Value, Value]:
    is_signed = x.dtype in SIGNED
    divisor = k.select((y == 0) | (y == -1) if is_signed else y == 0, 1, y)
    quotient = _truncated_quotient(k, x, divisor)
    rest = x - quotient * divisor
    if is_signed:
        overshot = (rest != 0) & ((rest ^ y) < 0)
        quotient = k.select(y == -1, -x, quotient - overshot.to(x.dtype))
        rest = k.select(overshot, rest + y, rest)
    return k.select(y == 0, 0, quotient), rest


def _truncated_remainder(k: Arithmetic, x: Value, y: Value) -> Value:
    """C's `fmod`, which is called only for huge quotients and infinities.

    A quotient that was rounded up to a whole number leaves a negative remainder, so it is one too
    large. The true remainder is a float, so the multiply-add finds it exactly.
    """
    dividend, divisor = k.exact("fabs", x), k.exact("fabs", y)
    quotient = k.exact("trunc", dividend / divisor)
    quotient = k.select(k.fma(-quotient, divisor, dividend) < 0, quotient - 1, quotient)
    rest = k.exact("copysign", k.fma(-quotient, divisor, dividend), x)
    is_usual = (quotient < _EXACT_BELOW[x.dtype]) & (divisor < inf)
    return k.rarely(~is_usual, lambda: k.library("fmod", x, y), rest)


def _divide_floats(k: Arithmetic, x: Value, y: Value) -> tuple[Value, Value]:
    rest = _truncated_remainder(k, x, y)
    overshot = (rest != 0) & ((rest < 0) ^ (y < 0))
    nearly_whole = (x - rest) / y - overshot.to(x.dtype)
    below = k.exact("floor", nearly_whole)
    quotient = k.select(nearly_whole - below > 0.5, below + 1, below)
    is_limit = (y == 0) | (k.exact("fabs", x) == inf) | (k.exact("fabs", y) == inf)
    quotient = k.select(is_limit, x / y, k.exact("copysign", quotient, x / y))
    return quotient, k.exact("copysign", k.select(overshot, rest + y, rest), y)


def floor_divide(k: Arithmetic, x: Value, y: Value) -> Value:
    return (_divide_floats if x.dtype in FLOAT else _divide_integers)(k, x, y)[0]


def remainder(k: Arithmetic, x: Value, y: Value) -> Value:
    return (_divide_floats if x.dtype in FLOAT else _divide_integers)(k, x, y)[1]
