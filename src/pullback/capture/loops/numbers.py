"""Python's numbers, when their values are staged: weakly typed, and as strict as Python's own.

Arithmetic takes place in int64, float64 and complex128. What Python would raise is raised when the
plan runs, and so is an integer that outgrows int64.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from pullback.capture.loops.bounds import GREATEST, LEAST, Affine
from pullback.capture.loops.errors import refusal, required
from pullback.capture.loops.session import is_staged, session
from pullback.core.arrays import literal
from pullback.core.dtypes import kind_of, kind_of_scalar
from pullback.core.handles import history_of, node_of
from pullback.core.tensor import Tensor, resolve, wrap
from pullback.ir.dtypes import INTEGER, DType, bool_, complex128, float64, int64, uint64
from pullback.ir.symbols import as_size, is_symbol
from pullback.ops.elementwise.arithmetic import floor, maximum, minimum
from pullback.ops.elementwise.logic import isfinite, isinf, where
from pullback.ops.values.conversion import cast

BOOL, INT, FLOAT, COMPLEX = range(4)
DTYPES = (bool_, int64, float64, complex128)
TYPES = (bool, int, float, complex)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

_MOST_EXPONENT = 1 << 16
"""An exponent whose range goes further below zero is unknown, and is taken to be positive."""

_TOO_LARGE = "a Python integer has outgrown int64"


class Number(Tensor):
    """A staged Python number. Code that is not converted takes it for a tensor without axes."""

    __slots__ = ("known",)
    known: Affine
    """What is known of it, if it is an integer or a bool."""

    def __hash__(self) -> int:
        raise refusal(
            "it uses a number that varies in a loop, or with a tensor's value, as a key",
            "Look it up in a tensor instead.",
        )


Integer: TypeAlias = int | Number
Numeric: TypeAlias = bool | int | float | complex | Number


def is_number(value: Any) -> bool:
    return type(value) in TYPES or is_symbol(value) or isinstance(value, Number)


def kind(value: Numeric) -> int:
    return kind_of(value.dtype) if isinstance(value, Tensor) else kind_of_scalar(value)


def number(x: Tensor, known: Affine | None = None) -> Any:
    """A tensor without axes as a Python number: a plain `int`, if `known` leaves only one."""
    if known is not None and known.low == known.high:
        return known.low
    if x.dtype is uint64:
        x = required(x, x <= GREATEST, OverflowError, _TOO_LARGE)
    if known is None and x.dtype in INTEGER:
        limits = np.iinfo(x.dtype)
        known = Affine.between(int(limits.min), min(int(limits.max), GREATEST))
    x = resolve(cast(x, DTYPES[kind_of(x.dtype)]))
    result = object.__new__(Number)
    wrap(node_of(x), history_of(x), into=result)
    result.known = known or Affine.between(0, 1)
    return result


def tensor(value: Numeric, dtype: DType | None = None) -> Tensor:
    """A number as a plain tensor. As in NumPy, an integer must fit the dtype."""
    dtype = dtype or DTYPES[kind(value)]
    if not isinstance(value, Tensor):
        return literal(value, dtype, session().device)
    inner = resolve(value)
    x = wrap(node_of(inner), history_of(inner))
    if dtype in INTEGER and x.dtype is int64:
        low, high = int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), GREATEST)
        if not value.known.fits(low, high):
            message = f"a Python integer is out of bounds for {dtype}"
            x = required(x, (x >= low) & (x <= high), OverflowError, message)
    return cast(x, dtype)


def plain(value: Any) -> Any:
    """`value`, as the rest of the library takes it."""
    return tensor(value) if isinstance(value, Number) else value


def known(value: Any) -> Affine:
    return value.known if isinstance(value, Number) else Affine.constant(as_size(value))


def as_integer(value: Any) -> Integer:
    """`operator.index(value)`, which is staged if `value` is."""
    if not is_staged(value):
        return as_size(value)
    if isinstance(value, Number) and kind(value) <= INT:
        return value if kind(value) == INT else number(tensor(value, int64), value.known)
    if value.ndim or value.dtype not in INTEGER:
        raise TypeError(f"needs one integer, got {value.dtype} of shape {value.shape}")
    return number(value)  # type: ignore[no-any-return]


def arithmetic(name: str, a: Any, b: Any) -> Any:
    """`operator.<name>(a, b)`, for numbers."""
    function = getattr(operator, name)
    if not (isinstance(a, Number) or isinstance(b, Number)):
        return function(a, b)
    widest = max(kind(a), kind(b))
    if widest > INT or name == "matmul":
        function(TYPES[kind(a)](1), TYPES[kind(b)](1))  # Raises Python's own TypeError, if any.
    if name in COMPARISONS:
        return _compared(name, a, b, widest)
    if name in ("and_", "or_", "xor") and widest == BOOL:
        return number(function(tensor(a), tensor(b)))
    if widest > INT or name == "truediv":
        return number(_inexact(name, a, b, DTYPES[max(widest, FLOAT)]))
    if (
        name == "pow"
        and known(b).low < 0
        and (known(b).high <= 0 or known(b).low > -_MOST_EXPONENT)
    ):
        result = _inexact(name, a, b, float64)  # Its type is that of its negative exponents.
        message = "a power of integers that may be a float has outgrown 2 ** 53"
        return number(required(result, abs(result) <= 2.0**53, OverflowError, message))
    return _INTEGER_RULES[name](function, tensor(a, int64), tensor(b, int64), known(a), known(b))


def plus(a: Integer, b: Integer) -> Integer:
    return a if type(b) is int and not b else arithmetic("add", a, b)


def minus(a: Integer, b: Integer) -> Integer:
    return a if type(b) is int and not b else arithmetic("sub", a, b)


def times(a: Integer, factor: int) -> Integer:
    return a if factor == 1 else arithmetic("mul", a, factor)


def least(a: Integer, b: Integer) -> Integer:
    x, y = known(a), known(b)
    if (gap := x.minus(y)).high <= 0 or gap.low >= 0:
        return a if gap.high <= 0 else b
    bounds = Affine.between(min(x.low, y.low), min(x.high, y.high))
    return number(minimum(tensor(a), tensor(b)), bounds)  # type: ignore[no-any-return]


def greatest(a: Integer, b: Integer) -> Integer:
    x, y = known(a), known(b)
    if (gap := x.minus(y)).high <= 0 or gap.low >= 0:
        return a if gap.low >= 0 else b
    bounds = Affine.between(max(x.low, y.low), max(x.high, y.high))
    return number(maximum(tensor(a), tensor(b)), bounds)  # type: ignore[no-any-return]


def steps_between(start: Integer, stop: Integer, step: int) -> Integer:
    """`len(range(start, stop, step))`."""
    low, high = (start, stop) if step > 0 else (stop, start)
    distance = greatest(minus(high, low), 0)
    if abs(step) == 1:
        return distance
    return plus(arithmetic("floordiv", minus(distance, 1), abs(step)), 1)


def _compared(name: str, a: Numeric, b: Numeric, widest: int) -> Any:
    function = getattr(operator, name)
    if widest <= INT:
        gap = known(a).minus(known(b))
        nearest = min(max(gap.low, 0), gap.high)
        if len(outcomes := {function(each, 0) for each in (gap.low, nearest, gap.high)}) == 1:
            return outcomes.pop()
    dtype = DTYPES[max(widest, INT)]
    return number(function(tensor(a, dtype), tensor(b, dtype)))


def _inexact(name: str, a: Numeric, b: Numeric, dtype: DType) -> Tensor:
    x, y = tensor(a, dtype), tensor(b, dtype)
    may_be_zero = b == 0 if not isinstance(b, Number) else kind(b) > INT or b.known.may_be(0)
    if name in ("truediv", "floordiv", "mod") and may_be_zero:
        y = required(y, y != 0, ZeroDivisionError, "division by zero")
    if name == "floordiv":  # Tensors follow the Array API at infinities, and Python does not.
        return where(isinf(x), np.nan, where(isinf(y) & (x * y < 0), -1.0, x // y))
    if name != "pow":
        result: Tensor = getattr(operator, name)(x, y)
        return result
    if dtype is float64 and (isinstance(b, Number) or b.real < 0):
        x = required(x, (x != 0) | ~(y < 0), ZeroDivisionError, "0 has no negative power")
    if dtype is float64 and kind(b) == FLOAT:
        is_real = ~((x < 0) & isfinite(x) & (y > floor(y)))
        x = required(x, is_real, ValueError, "a negative float to a fractional power is complex")
    result = x ** (y if isinstance(b, Number) else b)
    is_in_range = isfinite(result) | ~isfinite(x) | ~isfinite(y)
    return required(result, is_in_range, OverflowError, "a power of Python floats is out of range")


def _exact(result: Tensor, bounds: Affine, is_right: Callable[[], Tensor]) -> Any:
    """`result`, which is checked for overflow unless its `bounds` rule that out."""
    if not bounds.fits():
        result = required(result, is_right(), OverflowError, _TOO_LARGE)
        bounds = bounds.within(LEAST, GREATEST)
    return number(result, bounds)


def _is_near(result: Tensor, estimate: Tensor) -> Tensor:
    """Whether an integer has not wrapped round, which would move it by a multiple of 2 ** 64."""
    return abs(estimate - cast(result, float64)) < 2.0**63


def _sum(function: Any, x: Tensor, y: Tensor, a: Affine, b: Affine) -> Any:
    result, is_sum = function(x, y), function is operator.add
    bounds = a.plus(b) if is_sum else a.minus(b)
    return _exact(result, bounds, lambda: (x ^ result) & (y ^ (result if is_sum else x)) >= 0)


def _product(function: Any, x: Tensor, y: Tensor, a: Affine, b: Affine) -> Any:
    result = x * y
    return _exact(result, a.times(b), lambda: _is_near(result, cast(x, float64) * cast(y, float64)))


def _division(function: Any, x: Tensor, y: Tensor, a: Affine, b: Affine) -> Any:
    if b.may_be(0):
        y = required(y, y != 0, ZeroDivisionError, "integer division or modulo by zero")
    if function is operator.mod:
        return number(x % y, Affine.between(min(b.low + 1, 0), max(b.high - 1, 0)))
    divisors = [each for each in (b.low, -1, 1, b.high) if each and b.may_be(each)] or [1]
    corners = [end // divisor for end in (a.low, a.high) for divisor in divisors]
    bounds = Affine.between(min(corners), max(corners))
    return _exact(x // y, bounds, lambda: (x != LEAST) | (y != -1))


def _power(function: Any, x: Tensor, y: Tensor, a: Affine, b: Affine) -> Any:
    if b.low < 0:
        message = "an integer to a negative power is a float. Write the base as a float"
        y = required(y, y >= 0, ValueError, message)
    size, result = max(-a.low, a.high, 1) ** min(max(b.high, 0), 64), x**y
    bounds = Affine.between(0 if a.low >= 0 else -size, size)
    return _exact(result, bounds, lambda: _is_near(result, cast(x, float64) ** cast(y, float64)))


def _shift(function: Any, x: Tensor, y: Tensor, a: Affine, b: Affine) -> Any:
    if b.low < 0:
        y = required(y, y >= 0, ValueError, "negative shift count")
    short = y if b.high < 64 else minimum(y, 63)
    counts = [min(max(each, 0), 64) for each in (b.low, b.high)]
    corners = [function(end, count) for end in (a.low, a.high) for count in counts]
    result, bounds = function(x, short), Affine.between(min(corners), max(corners))
    return _exact(result, bounds, lambda: where(y < 64, result >> short == x, x == 0))


def _bitwise(function: Any, x: Tensor, y: Tensor, a: Affine, b: Affine) -> Any:
    highs = [each.high for each in (a, b) if each.low >= 0]
    bounds = Affine.between()
    if function is operator.and_ and highs:
        bounds = Affine.between(0, min(highs))
    elif len(highs) == 2:
        bounds = Affine.between(0, (1 << max(highs).bit_length()) - 1)
    return number(function(x, y), bounds)


_INTEGER_RULES = {
    "add": _sum,
    "sub": _sum,
    "mul": _product,
    "floordiv": _division,
    "mod": _division,
    "pow": _power,
    "lshift": _shift,
    "rshift": _shift,
    "and_": _bitwise,
    "or_": _bitwise,
    "xor": _bitwise,
}


def unary_arithmetic(name: str, a: Number) -> Any:
    """`neg`, `pos`, `invert` or `abs`."""
    function = getattr(operator, name)
    if kind(a) > INT:
        function(TYPES[kind(a)](1))
        return number(function(tensor(a)))
    value = as_integer(a)
    if name == "abs":
        return value if a.known.low >= 0 else greatest(greatest(value, minus(0, value)), 0)
    return value if name == "pos" else minus(0 if name == "neg" else -1, value)
