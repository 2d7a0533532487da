"""One number to the power of another."""

from math import inf, nan

from pullback.codegen.formulas.exponential import exp, long_exp
from pullback.codegen.formulas.floats import is_negative
from pullback.codegen.formulas.logarithm import log, long_log
from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import FLOAT, SIGNED, float32, float64

_USUAL_BITS = 4
_OUT_OF_RANGE = 1000.0


def power(k: Arithmetic, x: Value, y: Value) -> Value:
    if x.dtype not in FLOAT:
        return _of_integers(k, x, y)
    size = k.exact("fabs", x)
    result = _of_size(k, size, y)
    is_whole = k.exact("floor", y) == y
    is_one = (y == 0) | (x == 1) | ((size == 1) & is_whole)
    result = k.select(is_one, 1, result)
    is_odd = is_whole & (k.exact("floor", 0.5 * y) * 2 != y)
    result = k.select(is_odd & is_negative(x), -result, result)
    return k.select((x < 0) & (x > -inf) & ~is_whole, nan, result)


def _of_size(k: Arithmetic, x: Value, y: Value) -> Value:
    """exp(y·log(x)). The exponential magnifies the error of that product, so it gets extra bits."""
    if x.dtype == float32:
        return exp(k, y.to(float64) * log(k, x.to(float64))).to(float32)
    total, rest = long_log(k, x)
    product = y * total
    lost = k.fma(y, rest, k.fma(y, total, -product))
    return long_exp(k, product, k.select(k.exact("fabs", product) < _OUT_OF_RANGE, lost, 0))


def _of_integers(k: Arithmetic, x: Value, y: Value) -> Value:
    """By squaring. A negative exponent gives the truncated reciprocal, which is 0 for |x| > 1."""

    def by_squaring(bits: int) -> Value:
        result, square = k.constant(1, x.dtype, x.lanes), x
        for bit in range(bits):
            result = k.select((y >> bit) & 1 != 0, result * square, result)
            square = square * square
        return result

    is_large = (y >> _USUAL_BITS) != 0
    result = k.rarely(is_large, lambda: by_squaring(8 * x.dtype.itemsize), by_squaring(_USUAL_BITS))
    if x.dtype in SIGNED:
        return k.select((y < 0) & (x != 1) & (x != -1), 0, result)
    return result
