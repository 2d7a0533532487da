"""Formulas on complex numbers. The inverse functions are left to their twins."""

from collections.abc import Callable
from math import inf, log, nan
from typing import Any

from pullback.codegen.formulas import angles, exponential, hyperbolic, logarithm
from pullback.codegen.formulas.trigonometry import circular
from pullback.codegen.language import Arithmetic, Complex, Value
from pullback.ir.dtypes import DType, float64, int64

_EXP_IS_FINITE = 700.0
_FAR = 2.0**500
_MOST_MULTIPLIED = 99


def select(k: Arithmetic, condition: Value, yes: Complex, no: Complex) -> Complex:
    return Complex(k.select(condition, yes.real, no.real), k.select(condition, yes.imag, no.imag))


def _to(z: Complex, part: DType) -> Complex:
    return Complex(z.real.to(part), z.imag.to(part))


def _in_complex128(function: Callable[[Arithmetic, Complex], Complex]) -> Callable[..., Complex]:
    return lambda k, z: _to(function(k, _to(z, float64)), z.real.dtype)


def _is_zero(z: Complex) -> Value:
    return (z.real == 0) & (z.imag == 0)


def _unless_zero(k: Arithmetic, g: Complex, result: Complex) -> Complex:
    zero = k.constant(0, g.real.dtype)
    return select(k, _is_zero(g), Complex(zero, zero), result)


def _divide(k: Arithmetic, x: Complex, y: Complex) -> Complex:
    """Smith's method: scales by the divisor's greater part, so that no square overflows."""
    is_flat = k.exact("fabs", y.real) >= k.exact("fabs", y.imag)
    top = select(k, is_flat, x, Complex(x.imag, -x.real))
    bottom = select(k, is_flat, y, Complex(y.imag, -y.real))
    ratio = bottom.imag / bottom.real
    scale = bottom.real + bottom.imag * ratio
    top = Complex(top.real + top.imag * ratio, top.imag - top.real * ratio)
    top, scale = select(k, _is_zero(y), x, top), k.select(_is_zero(y), 0, scale)
    return Complex(top.real / scale, top.imag / scale)


def _abs(k: Arithmetic, z: Complex) -> Value:
    return angles.hypot(k, z.real, z.imag)


def _rescaled(k: Arithmetic, z: Complex) -> tuple[Complex, Value]:
    """z·root², whose length is a normal number, and the power of two `root`."""
    longer = k.larger(k.exact("fabs", z.real), k.exact("fabs", z.imag))
    one = k.constant(1, float64)
    root = k.select(longer > _FAR, 2.0**-32, k.select(longer < 1 / _FAR, 2.0**32, one))
    return Complex(z.real * (root * root), z.imag * (root * root)), root


def _sqrt(k: Arithmetic, z: Complex) -> Complex:
    scaled, root = _rescaled(k, z)
    greater = k.exact("sqrt", 0.5 * (k.exact("fabs", scaled.real) + _abs(k, scaled))) / root
    rise = k.exact("fabs", z.imag)
    lesser = k.select(greater == 0, 0, rise / (greater + greater))
    is_left = z.real < 0
    real = k.select(rise == inf, inf, k.select(is_left, lesser, greater))
    imag = k.select(rise == inf, inf, k.select(is_left, greater, lesser))
    return Complex(real, k.exact("copysign", imag, z.imag))


def _log(k: Arithmetic, z: Complex) -> Complex:
    scaled, root = _rescaled(k, z)
    run, rise = k.exact("fabs", z.real), k.exact("fabs", z.imag)
    long, short = k.larger(run, rise), k.smaller(rise, run)
    length = _abs(k, scaled)
    shift = k.select(root == 1, 0, k.exact("copysign", 64 * log(2), 1 - root))
    # Near the unit circle the length has lost the digits that its logarithm is made of.
    near_circle = 0.5 * logarithm.log1p(k, k.fma(short, short, k.fma(long, long, -1)))
    real = k.select((length > 0.7) & (length < 1.4), near_circle, logarithm.log(k, length) + shift)
    return Complex(real, angles.atan2(k, z.imag, z.real))


def _times(k: Arithmetic, size: Value, factor: Value) -> Value:
    """A product in which a factor of zero wins over a size that is infinite or NaN."""
    return k.select((factor == 0) & ~(k.exact("fabs", size) < inf), factor, size * factor)


def _overflow_share(k: Arithmetic, x: Value) -> tuple[Value, Value]:
    """As much of x as exp can take, and exp of the rest, to multiply by last of all."""
    rest = k.larger(0, k.smaller(_EXP_IS_FINITE, x - _EXP_IS_FINITE))
    one = k.constant(1, float64, x.lanes)
    return x - rest, k.rarely(rest > 0, lambda: exponential.exp(k, rest), one)


def _exp(k: Arithmetic, z: Complex) -> Complex:
    share, last = _overflow_share(k, z.real)
    size = exponential.exp(k, share)
    sine, cosine = circular(k, k.select((size == 0) & (z.imag * 0 != 0), 0, z.imag), ["sin", "cos"])
    return Complex(size * cosine * last, _times(k, last, _times(k, size, sine)))


def _by_squaring(k: Arithmetic, x: Complex, whole: Value) -> Complex:
    """For an exponent other than 0. Nothing is multiplied by 1, which would spoil an infinity."""
    count = k.smaller(k.exact("fabs", whole), _MOST_MULTIPLIED).to(int64)
    result = square = x
    for bit in range(1, _MOST_MULTIPLIED.bit_length()):
        square = square * square
        product = select(k, count & ((1 << bit) - 1) == 0, square, result * square)
        result = select(k, count & (1 << bit) != 0, product, result)
    one = Complex(k.constant(1, float64), k.constant(0, float64))
    return select(k, whole < 0, _divide(k, one, result), result)


def _power(k: Arithmetic, x: Complex, y: Complex) -> Complex:
    """exp(y·log(x)), or a product for a small whole y. A base of 0 is treated as in NumPy."""
    zero = k.constant(0, float64)
    at_zero = k.select(y.real > 0, zero, nan)
    base, exponent = _to(x, float64), _to(y, float64)
    is_small = (k.exact("fabs", y.real) <= _MOST_MULTIPLIED) & (y.imag == 0)
    is_product = is_small & (k.exact("floor", y.real) == y.real)
    general = _exp(k, exponent * _log(k, base))
    result = select(k, is_product, _by_squaring(k, base, exponent.real), general)
    result = select(k, _is_zero(x), Complex(at_zero, at_zero), result)
    return _to(select(k, _is_zero(y), Complex(zero + 1, zero), result), x.real.dtype)


def _cosh_and_sinh(k: Arithmetic, z: Complex) -> tuple[Complex, Complex]:
    share, last = _overflow_share(k, k.exact("fabs", z.real))
    even, odd = hyperbolic.cosh(k, share), hyperbolic.sinh(k, k.exact("copysign", share, z.real))
    sine, cosine = circular(k, z.imag, ["sin", "cos"])
    cosh = Complex(even * cosine * last, _times(k, last, _times(k, odd, sine)))
    return cosh, Complex(odd * cosine * last, _times(k, last, _times(k, even, sine)))


def _tanh(k: Arithmetic, z: Complex) -> Complex:
    bounded = k.smaller(300, k.larger(-300, z.real))
    odd, (sine, cosine) = hyperbolic.sinh(k, bounded), circular(k, z.imag, ["sin", "cos"])
    even, bottom = k.exact("sqrt", k.fma(odd, odd, 1)), k.fma(odd, odd, cosine * cosine)
    imag = k.select(k.exact("fabs", z.real) > 300, 0, sine * cosine / bottom)
    return Complex(odd * even / bottom, imag)


def _rotated(function: Callable[[Arithmetic, Complex], Complex]) -> Callable[..., Complex]:
    """-i·function(i·z), which makes a circular function of an odd hyperbolic one."""

    def rotated(k: Arithmetic, z: Complex) -> Complex:
        result = function(k, Complex(-z.imag, z.real))
        return Complex(result.imag, -result.real)

    return rotated


def _sinh(k: Arithmetic, z: Complex) -> Complex:
    return _cosh_and_sinh(k, z)[1]


_ELEMENTARY: dict[str, Callable[[Arithmetic, Complex], Complex]] = {
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "sinh": _sinh,
    "cosh": lambda k, z: _cosh_and_sinh(k, z)[0],
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": lambda k, z: _cosh_and_sinh(k, Complex(-z.imag, z.real))[0],
    "tan": _rotated(_tanh),
}

FORMULAS: dict[str, Callable[..., Any]] = {
    "copy": lambda k, x: x,
    "add": lambda k, x, y: x + y,
    "subtract": lambda k, x, y: x - y,
    "multiply": lambda k, x, y: x * y,
    "divide": _divide,
    "chain": lambda k, g, d: _unless_zero(k, g, g * d),
    "chain_divide": lambda k, g, d: _unless_zero(k, g, _divide(k, g, d)),
    "negative": lambda k, x: -x,
    "conj": lambda k, x: x.conjugate(),
    "real": lambda k, x: x.real,
    "imag": lambda k, x: x.imag,
    "abs": _abs,
    "pow": _power,
    "round": lambda k, x: Complex(k.exact("rint", x.real), k.exact("rint", x.imag)),
    "equal": lambda k, x, y: (x.real == y.real) & (x.imag == y.imag),
    "not_equal": lambda k, x, y: (x.real != y.real) | (x.imag != y.imag),
    "where": select,
    **{name: _in_complex128(function) for name, function in _ELEMENTARY.items()},
}
