"""The hyperbolic functions and their inverses, from expm1 and log1p so that nothing cancels."""

from math import nan

from pullback.codegen.formulas.constants import LN2
from pullback.codegen.formulas.exponential import exp, expm1
from pullback.codegen.formulas.floats import in_float64
from pullback.codegen.formulas.logarithm import log1p
from pullback.codegen.language import Arithmetic, Value

_NEAR_OVERFLOW = 709.0
_ONE_IS_LOST = 2.0**28
"""From here on, x² + 1 is x² to every bit that matters."""


def _half_exp(k: Arithmetic, size: Value) -> Value:
    """exp(size) / 2, which is finite a little beyond where exp(size) is."""
    root = exp(k, 0.5 * size)
    return 0.5 * root * root


@in_float64
def sinh(k: Arithmetic, x: Value) -> Value:
    size = k.exact("fabs", x)
    excess = expm1(k, size)
    usual = 0.5 * (excess + excess / (excess + 1))
    return k.exact(
        "copysign", k.rarely(size > _NEAR_OVERFLOW, lambda: _half_exp(k, size), usual), x
    )


@in_float64
def cosh(k: Arithmetic, x: Value) -> Value:
    size = k.exact("fabs", x)
    power = exp(k, size)
    return k.rarely(size > _NEAR_OVERFLOW, lambda: _half_exp(k, size), 0.5 * power + 0.5 / power)


def _log1p_or_log_of_twice(k: Arithmetic, excess: Value, x: Value) -> Value:
    """log1p(excess), or log(2x) where x is so large that `excess` may have overflowed."""
    is_large = x > _ONE_IS_LOST
    logarithm = log1p(k, k.select(is_large, x - 1, excess))
    return k.select(is_large, logarithm + float(LN2), logarithm)


@in_float64
def asinh(k: Arithmetic, x: Value) -> Value:
    size = k.exact("fabs", x)
    excess = k.fma(size, size / (1 + k.exact("sqrt", k.fma(x, x, 1))), size)
    return k.exact("copysign", _log1p_or_log_of_twice(k, excess, size), x)


@in_float64
def acosh(k: Arithmetic, x: Value) -> Value:
    above = x - 1
    excess = above + k.exact("sqrt", k.fma(above, above, above + above))
    return k.select(x < 1, nan, _log1p_or_log_of_twice(k, excess, x))


@in_float64
def atanh(k: Arithmetic, x: Value) -> Value:
    size = k.exact("fabs", x)
    logarithm = k.select(size > 1, nan, log1p(k, (size + size) / (1 - size)))
    return k.exact("copysign", 0.5 * logarithm, x)
