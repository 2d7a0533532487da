"""The error function, its complement, and the logarithm of the gamma function."""

from math import inf, log, pi

from pullback.codegen.formulas import coefficients, logarithm
from pullback.codegen.formulas.exponential import exp_of_nonpositive, long_exp
from pullback.codegen.formulas.floats import in_float64, long_polynomial, nearest_power, polynomial
from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import float32, float64

_ERFC_IS_ZERO = 27.3

_STIRLING_FROM = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STIRLING = {float64: [each / (2 * n * (2 * n - 1)) for n, each in enumerate(_BERNOULLI, 1)]}


def _erf_up_to_one(k: Arithmetic, x: Value) -> Value:
    return k.fma(x, polynomial(k, coefficients.ERF, x * x), x)


def _long_tail(k: Arithmetic, size: Value) -> Value:
    """erfc of a float64 that is not negative: exp(-x²) / (1 + 2x), times a function near 1."""
    size = k.smaller(_ERFC_IS_ZERO, size)
    square, bottom = size * size, k.fma(size, 2, 1)
    excess = long_polynomial(k, coefficients.ERFC_FLAT, (size - 4) / (size + 4))
    return (excess + 1) / bottom * long_exp(k, -square, k.fma(-size, size, square))


def erf(k: Arithmetic, x: Value) -> Value:
    """A polynomial up to 1, and from there on 1 - erfc. In float32 that is 2^(a polynomial)."""
    size = k.exact("fabs", x)
    if x.dtype == float32:
        exponent = polynomial(k, coefficients.ERFC, k.smaller(4, size) - 1)
        whole, power = nearest_power(k, exponent, 1)
        series = polynomial(k, {float32: (1, *coefficients.EXP2[float32])}, exponent - whole)
        far = k.fma(-power, series, 1)
    else:
        far = 1 - _long_tail(k, size)
    return k.exact("copysign", k.select(size < 1, _erf_up_to_one(k, size), far), x)


def erfc(k: Arithmetic, x: Value) -> Value:
    """Float32 takes exp(-x²) times a slowly varying function, in float64 so that x² is exact."""
    size = k.exact("fabs", x)
    if x.dtype == float32:
        size = k.smaller(10.5, size).to(float64)
        slow = polynomial(k, coefficients.ERFC_SCALED, (size - 2) / (size + 2))
        tail = slow * exp_of_nonpositive(k, -(size * size))
    else:
        tail = k.select(size < 0.5, 1 - _erf_up_to_one(k, size), _long_tail(k, size))
    return k.select(x < 0, 2 - tail, tail).to(x.dtype)


@in_float64
def lgamma(k: Arithmetic, x: Value) -> Value:
    """Stirling's series for large x. Others go by whole steps to within 1/2 of 2, a zero."""
    whole, is_large = k.exact("rint", x), x >= _STIRLING_FROM
    rest, factors = x - whole, k.select(whole == 0, k.fma(x, x, x), 1)
    for step in range(2, _STIRLING_FROM):
        factors = k.select(whole > step, factors * (rest + step), factors)
    logs = logarithm.log(k, k.select(is_large | (whole == 1), x, factors))
    near = k.fma(
        rest, long_polynomial(k, coefficients.LGAMMA, rest), k.select(whole < 2, -logs, logs)
    )
    inverse = k.constant(1, float64) / x
    series = k.fma(inverse, polynomial(k, _STIRLING, inverse * inverse), log(2 * pi) / 2 - 0.5)
    usual = k.select(is_large, k.fma(x - 0.5, logs - 1, series), near)
    return k.rarely(~((x > 0) & (x < inf)), lambda: k.library("lgamma", x), usual)
