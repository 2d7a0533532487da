"""Powers with small constant exponents, as products and a square root."""

from math import inf

from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, INEXACT, DType, widest
from pullback.ops.elementwise.arithmetic import sqrt
from pullback.ops.elementwise.logic import where
from pullback.ops.values.conversion import cast

_LARGEST = 16


def is_product(exponent: complex, dtype: DType) -> bool:
    """Whether `by_products` takes this exponent: a whole number, or for floats a half."""
    if exponent.imag or not 0 < abs(exponent) <= _LARGEST:
        return False
    unit = 0.5 if dtype in FLOAT else 1
    return dtype in INEXACT and not exponent.real % unit


def by_products(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent` in double precision. Its error is what one rounding of `x` would cause."""
    square, whole, result = cast(x, widest(x.dtype)), int(abs(exponent)), None
    if exponent != int(exponent):
        # Unlike a root, a power is positive at -0 and -inf.
        square, result = abs(square), abs(sqrt(where(square == -inf, inf, square)))
    for bit in range(whole.bit_length()):
        if whole >> bit & 1:
            result = square if result is None else result * square
        square = square * square
    assert result is not None
    return cast(result if exponent > 0 else 1 / result, x.dtype)
