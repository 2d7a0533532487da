"""Lengths and angles in the plane: hypot, atan2, and the inverse functions made from atan2."""

from math import inf, pi, tan

from pullback.codegen.formulas import coefficients
from pullback.codegen.formulas.constants import PI, high_and_low
from pullback.codegen.formulas.floats import in_float64, is_negative, polynomial
from pullback.codegen.language import Arithmetic, Value

_FAR = 2.0**500
"""Squares of numbers between this and its inverse neither overflow nor underflow."""


@in_float64
def hypot(k: Arithmetic, x: Value, y: Value) -> Value:
    x, y = k.exact("fabs", x), k.exact("fabs", y)
    longer = k.larger(x, y)

    def rescaled() -> Value:
        scale = k.select(longer > 1, 2.0**-600, k.constant(2.0**600, x.dtype))
        return k.select((x == inf) | (y == inf), inf, _length(k, x * scale, y * scale) / scale)

    return k.rarely(~((longer < _FAR) & (longer > 1 / _FAR)), rescaled, _length(k, x, y))


def _length(k: Arithmetic, x: Value, y: Value) -> Value:
    return k.exact("sqrt", k.fma(x, x, y * y))


@in_float64
def atan2(k: Arithmetic, y: Value, x: Value) -> Value:
    """A multiple of π/4, plus or minus the arctangent of a ratio that is at most tan(π/8)."""
    run, rise = k.exact("fabs", x), k.exact("fabs", y)
    is_steep = rise > run
    short, long = k.select(is_steep, run, rise), k.select(is_steep, rise, run)
    is_diagonal = short > tan(pi / 8) * long
    ratio = k.select(is_diagonal, short - long, short) / k.select(is_diagonal, short + long, long)
    square = ratio * ratio
    angle = k.fma(square * ratio, polynomial(k, coefficients.ATAN, square), ratio)
    octants = is_diagonal.to(x.dtype)
    for is_mirrored, whole in ((is_steep, 2), (is_negative(x), 4)):
        octants = k.select(is_mirrored, whole - octants, octants)
        angle = k.select(is_mirrored, -angle, angle)
    high, low = high_and_low(PI / 4, x.dtype)
    usual = k.exact("copysign", k.fma(octants, high, k.fma(octants, low, angle)), y)
    return k.rarely((long > _FAR) | (long == 0), lambda: k.library("atan2", y, x), usual)


def atan(k: Arithmetic, x: Value) -> Value:
    return atan2(k, x, k.constant(1, x.dtype, x.lanes))


@in_float64
def asin(k: Arithmetic, x: Value) -> Value:
    return atan2(k, x, k.exact("sqrt", k.fma(-x, x, 1)))


@in_float64
def acos(k: Arithmetic, x: Value) -> Value:
    return atan2(k, k.exact("sqrt", k.fma(-x, x, 1)), x)
