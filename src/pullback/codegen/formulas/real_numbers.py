"""Formulas on booleans, integers and floats, with NumPy's results in every corner."""

from collections.abc import Callable
from importlib import import_module
from math import inf
from typing import Any

from pullback.codegen.formulas.floats import bits_of, is_negative
from pullback.codegen.language import Arithmetic, Complex, Value
from pullback.ir.dtypes import FLOAT, SIGNED, UNSIGNED_OF_SIZE, DType, bfloat16, bool_, float16

# The spacing of numbers just above 1, the least positive number, and the greatest finite one.
_HALF_LIMITS = {
    float16: (2.0**-10, 2.0**-24, 65504.0),
    bfloat16: (2.0**-7, 2.0**-133, 255 * 2.0**120),
}


def _formula_in(module: str, name: str) -> Callable[..., Value]:
    """A long formula, whose module a process that finds its kernels in the cache never loads."""
    return lambda k, *values: getattr(import_module(f"{__package__}.{module}"), name)(k, *values)


def _rounding(name: str) -> Callable[..., Value]:
    return lambda k, x: k.exact(name, x) if x.dtype in FLOAT else x


def _abs(k: Arithmetic, x: Value) -> Value:
    if x.dtype in FLOAT:
        return k.exact("fabs", x)
    return k.select(x < 0, -x, x) if x.dtype in SIGNED else x


def _sign(k: Arithmetic, x: Value) -> Value:
    return k.select(x > 0, 1, k.select(x < 0, -1, k.select(x == 0, 0, x)))


def _multiply(k: Arithmetic, x: Value, y: Value) -> Value:
    return x & y if x.dtype == bool_ else x * y


def maximum(k: Arithmetic, x: Value, y: Value) -> Value:
    """The greater operand, or NaN if either is."""
    return k.select(x != x, x, k.larger(x, y))


def minimum(k: Arithmetic, x: Value, y: Value) -> Value:
    """The lesser operand, or NaN if either is."""
    return k.select(x != x, x, k.smaller(x, y))


def _shift_limit(k: Arithmetic, places: Value) -> tuple[Value, Value]:
    """Whether `places` is negative or past the last bit, and the most places that are defined."""
    last = 8 * places.dtype.itemsize - 1
    is_past = places.bits_as(UNSIGNED_OF_SIZE[places.dtype.itemsize]) > last
    return is_past, k.select(is_past, last, places)


def _shift_left(k: Arithmetic, x: Value, places: Value) -> Value:
    is_past, places = _shift_limit(k, places)
    return k.select(is_past, 0, x << places)


def _shift_right(k: Arithmetic, x: Value, places: Value) -> Value:
    is_past, places = _shift_limit(k, places)
    return x >> places if x.dtype in SIGNED else k.select(is_past, 0, x >> places)


def nextafter(k: Arithmetic, x: Value, y: Value, dtype: DType | None = None) -> Value:
    """The neighbour of x in the direction of y. Half precision needs its `dtype` to be given."""
    size = k.exact("fabs", x)
    grows = (x == 0) | ((y < x) == (x < 0))
    if dtype in _HALF_LIMITS:
        spacing, least, greatest = _HALF_LIMITS[dtype]
        # A step of just over half the spacing is rounded to the neighbour, on either side.
        step = k.larger(size * (spacing / 2 * (1 + spacing)), least)
        moved = k.select(size == inf, greatest, size + k.select(grows, step, -step))
    else:
        bits = bits_of(size)
        moved = k.select(grows, bits + 1, bits - 1).bits_as(x.dtype)
    moved = k.exact("copysign", moved, k.select(x == 0, y, x))
    return k.select(x != x, x, k.select((x < y) | (x > y), moved, y))


exp_of_nonpositive = _formula_in("exponential", "exp_of_nonpositive")

TRANSCENDENTAL: dict[str, Callable[..., Value]] = {
    "exp": _formula_in("exponential", "exp"),
    "expm1": _formula_in("exponential", "expm1"),
    "log": _formula_in("logarithm", "log"),
    "log1p": _formula_in("logarithm", "log1p"),
    "log2": _formula_in("logarithm", "log2"),
    "log10": _formula_in("logarithm", "log10"),
    "pow": _formula_in("powers", "power"),
    "sin": _formula_in("trigonometry", "sin"),
    "cos": _formula_in("trigonometry", "cos"),
    "tan": _formula_in("trigonometry", "tan"),
    "asin": _formula_in("angles", "asin"),
    "acos": _formula_in("angles", "acos"),
    "atan": _formula_in("angles", "atan"),
    "atan2": _formula_in("angles", "atan2"),
    "hypot": _formula_in("angles", "hypot"),
    "sinh": _formula_in("hyperbolic", "sinh"),
    "cosh": _formula_in("hyperbolic", "cosh"),
    "tanh": _formula_in("exponential", "tanh"),
    "asinh": _formula_in("hyperbolic", "asinh"),
    "acosh": _formula_in("hyperbolic", "acosh"),
    "atanh": _formula_in("hyperbolic", "atanh"),
    "erf": _formula_in("special", "erf"),
    "erfc": _formula_in("special", "erfc"),
    "lgamma": _formula_in("special", "lgamma"),
}

FORMULAS: dict[str, Callable[..., Any]] = {
    "copy": lambda k, x: x,
    "add": lambda k, x, y: x | y if x.dtype == bool_ else x + y,
    "subtract": lambda k, x, y: x - y,
    "multiply": _multiply,
    "divide": lambda k, x, y: x / y,
    "floor_divide": _formula_in("division", "floor_divide"),
    "remainder": _formula_in("division", "remainder"),
    "chain": lambda k, g, d: k.select(g == 0, 0, _multiply(k, g, d)),
    "chain_divide": lambda k, g, d: k.select(g == 0, 0, g / d),
    "negative": lambda k, x: -x,
    "abs": _abs,
    "sign": _sign,
    "signbit": lambda k, x: is_negative(x) if x.dtype in FLOAT else x < 0,
    "copysign": lambda k, x, y: k.exact("copysign", x, y),
    "nextafter": nextafter,
    "maximum": maximum,
    "minimum": minimum,
    "sqrt": lambda k, x: k.exact("sqrt", x),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "round": _rounding("rint"),
    "equal": lambda k, x, y: x == y,
    "not_equal": lambda k, x, y: x != y,
    "less": lambda k, x, y: x < y,
    "less_equal": lambda k, x, y: x <= y,
    "bitwise_and": lambda k, x, y: x & y,
    "bitwise_or": lambda k, x, y: x | y,
    "bitwise_xor": lambda k, x, y: x ^ y,
    "bitwise_left_shift": _shift_left,
    "bitwise_right_shift": _shift_right,
    "where": lambda k, condition, x, y: k.select(condition, x, y),
    "complex": lambda k, x, y: Complex(x, y),
    "real": lambda k, x: x,
    "imag": lambda k, x: k.constant(0, x.dtype, x.lanes),
    "conj": lambda k, x: x,
    **TRANSCENDENTAL,
}
