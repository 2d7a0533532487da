"""sin, cos and tan.

With x = n·π/2 + r, sin and cos are ±sin(r) or ±cos(r), so one costs nearly as much as the two.
Three floats of π/2 keep r accurate for all but huge x, which are left to the C library.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial
from math import floor, frexp

from pullback.codegen.formulas import coefficients
from pullback.codegen.formulas.constants import PI
from pullback.codegen.formulas.floats import FORMATS, bits_of, in_float64, nearest_whole, polynomial
from pullback.codegen.language import Arithmetic, Value
from pullback.ir.dtypes import DType, float32, float64

_HUGE = {float32: 2.0**17, float64: 2.0**40}


@cache
def _parts_of_right_angle(dtype: DType) -> list[float]:
    """Three floats that add up to π/2. All are positive, which keeps the sign of an x of -0."""
    parts, rest = [], PI / 2
    for _ in range(3):
        last_place = Fraction(2) ** (frexp(rest)[1] - FORMATS[dtype].fraction_bits - 1)
        parts.append(float(floor(rest / last_place) * last_place))
        rest -= Fraction(parts[-1])
    return parts


def circular(k: Arithmetic, x: Value, names: Sequence[str]) -> list[Value]:
    """Each of `names`, which are "sin" or "cos", from one reduction of x."""
    whole, quadrant = nearest_whole(k, x, float(2 / PI))
    rest = x
    for part in _parts_of_right_angle(x.dtype):
        rest = k.fma(whole, -part, rest)
    square = rest * rest
    # Adding 0 makes the cube of -0 positive, so that the sine of -0 comes out as -0.
    sine = k.fma(k.fma(square, rest, 0), polynomial(k, coefficients.SIN, square), rest)
    cosine = k.fma(square, polynomial(k, coefficients.COS, square), 1)

    sign_bit = 8 * x.dtype.itemsize - 1
    is_odd, is_huge = (quadrant << sign_bit) < 0, k.exact("fabs", x) > _HUGE[x.dtype]
    results = []
    for name in names:
        shifted = quadrant if name == "sin" else quadrant + 1
        size = k.select(is_odd, cosine, sine) if name == "sin" else k.select(is_odd, sine, cosine)
        usual = (bits_of(size) ^ ((shifted & 2) << (sign_bit - 1))).bits_as(x.dtype)
        results.append(k.rarely(is_huge, partial(k.library, name, x), usual))
    return results


def sin(k: Arithmetic, x: Value) -> Value:
    return circular(k, x, ["sin"])[0]


def cos(k: Arithmetic, x: Value) -> Value:
    return circular(k, x, ["cos"])[0]


@in_float64
def tan(k: Arithmetic, x: Value) -> Value:
    sine, cosine = circular(k, x, ["sin", "cos"])
    return sine / cosine
