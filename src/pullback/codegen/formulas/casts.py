"""Conversions between any two dtypes."""

import numpy as np

from pullback.codegen.language import Arithmetic, Complex, Value
from pullback.ir import dtypes
from pullback.ir.dtypes import COMPLEX, FLOAT, HALF, INTEGER, DType, float32, float64, int32


def cast(k: Arithmetic, value: Value | Complex, dtype: DType) -> Value | Complex:
    """`value` in `dtype`. Half precision comes back as the float32 of the same value."""
    if dtype in COMPLEX:
        part = dtypes.real_part(dtype)
        if isinstance(value, Complex):
            return Complex(value.real.to(part), value.imag.to(part))
        return Complex(value.to(part), k.constant(0, part, value.lanes))
    if isinstance(value, Complex):
        if dtype == dtypes.bool_:
            return (value.real != 0) | (value.imag != 0)
        value = value.real
    if dtype in HALF:
        rounds_once = dtype == dtypes.float16 and value.dtype == float64
        return k.round_to_half(_round_to_odd(k, value) if rounds_once else value.to(float32), dtype)
    if value.dtype in FLOAT and dtype in INTEGER:
        return _saturate(k, value, dtype)
    return value.to(dtype)


def _round_to_odd(k: Arithmetic, value: Value) -> Value:
    """A float32 whose last bit is set if it is inexact, so that rounding it again is harmless."""
    nearest = value.to(float32)
    back = nearest.to(float64)
    towards_zero = nearest.bits_as(int32) - (k.exact("fabs", back) > k.exact("fabs", value)).to(
        int32
    )
    return (towards_zero | (back != value).to(int32)).bits_as(float32)


def _saturate(k: Arithmetic, value: Value, dtype: DType) -> Value:
    """Truncates. Numbers out of range give the nearest integer in range, and NaN gives 0."""
    limits = np.iinfo(dtype)
    low, above = float(limits.min), float(limits.max + 1)

    def at_the_ends() -> Value:
        zero = k.constant(0, dtype)
        return k.select(value >= above, limits.max, k.select(value < low, limits.min, zero))

    # Where the plain conversion has no meaning, it is replaced.
    return k.rarely(~((value >= low) & (value < above)), at_the_ends, value.to(dtype))
