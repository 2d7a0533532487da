"""The parts of a float, and the small tools that the elementary functions are made with."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import DType, float32, float64, int32, int64


class Format(NamedTuple):
    """The integer dtype of the same size, the number of fraction bits, and the exponent's bias."""

    integer: DType
    fraction_bits: int
    bias: int


FORMATS = {float32: Format(int32, 23, 127), float64: Format(int64, 52, 1023)}


def bits_of(x: Value) -> Value:
    return x.bits_as(FORMATS[x.dtype].integer)


def constant_bits(number: float, dtype: DType) -> int:
    return int(dtype.type(number).view(FORMATS[dtype].integer))


def polynomial(k: Arithmetic, coefficients: Mapping[DType, Sequence[float]], x: Value) -> Value:
    """Horner's rule."""
    *lower, highest = coefficients[x.dtype]
    total = k.constant(highest, x.dtype)
    for coefficient in reversed(lower):
        total = k.fma(total, x, coefficient)
    return total


def long_polynomial(
    k: Arithmetic, coefficients: Mapping[DType, Sequence[float]], x: Value
) -> Value:
    """Estrin's scheme, whose steps need not wait in line, and Horner's for the first two terms."""
    constant, linear, *others = coefficients[x.dtype]
    terms, power = [k.constant(each, x.dtype) for each in others], x
    while len(terms) > 1:
        pairs = [
            k.fma(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)
        ]
        terms, power = pairs + terms[2 * len(pairs) :], power * power
    return k.fma(k.fma(terms[0], x, linear), x, constant)


def nearest_whole(k: Arithmetic, x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """`x * factor` rounded to a whole number, and an integer whose low bits are that + `offset`.

    Adding a number whose last place is 1 does the rounding, and leaves the integer in its bits.
    """
    shifter = 1.5 * 2.0 ** FORMATS[x.dtype].fraction_bits + offset
    shifted = x + shifter if factor == 1 else k.fma(x, factor, shifter)
    return shifted - shifter, bits_of(shifted)


def nearest_power(k: Arithmetic, x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """`x * factor` rounded to a whole number n, and 2^(n + offset), which must be normal."""
    _, fraction_bits, bias = FORMATS[x.dtype]
    whole, bits = nearest_whole(k, x, factor, bias + offset)
    return whole, (bits << fraction_bits).bits_as(x.dtype)


def clamp(k: Arithmetic, x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    return k.smaller(high, k.larger(low, x))


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set, as it is for -0."""
    return bits_of(x) < 0


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    """Lets a formula for float64 serve float32 too, which is then rounded only once."""

    def widened(k: Arithmetic, *operands: Value) -> Value:
        return function(k, *(operand.to(float64) for operand in operands)).to(operands[0].dtype)

    return widened
