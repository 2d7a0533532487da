"""Constants to more digits than a float has."""

from fractions import Fraction

from pullback.ir.dtypes import DType

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")


def high_and_low(number: Fraction, dtype: DType) -> tuple[float, float]:
    """The nearest float, and what it lacks."""
    high = float(dtype.type(float(number)))
    return high, float(number - Fraction(high))
