"""The gamma function, its logarithm, and the derivatives of that."""

import math
from collections.abc import Callable
from functools import cache

from numpy.polynomial import Polynomial

from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import chain, floor, round
from pullback.ops.elementwise.logic import where
from pullback.ops.elementwise.transcendental import exp, from_math, log, log1p, tan
from pullback.ops.operands import as_shape
from pullback.special.precision import in_double, polynomial, real_operands

_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
"""B₂, B₄ and so on."""

SERIES_FROM = 10
_HIGHEST_ORDER = 20


def _lgamma(value: float) -> float:
    try:
        return math.lgamma(value)
    except (ValueError, OverflowError):
        return math.inf


LGAMMA = from_math("lgamma", _lgamma, lambda g, x: chain(g, digamma(x)))


def _of_positive(order: int, x: Tensor) -> Tensor:
    """Steps `x` up by the recurrence, to where the asymptotic series is accurate."""
    steps, scale = SERIES_FROM + 2 * order, math.factorial(order)
    far = x + steps
    inverse = 1 / far
    terms = [
        number * math.factorial(2 * k + order - 1) / math.factorial(2 * k)
        for k, number in enumerate(_BERNOULLI, 1)
    ]
    total = scale / 2 * inverse + polynomial(inverse * inverse, [0, *terms])
    total = (total + scale // order) * _power(inverse, order) if order else total - log(far)
    for step in reversed(range(steps)):
        total = total + scale * _power(1 / (x + step), order + 1)
    return total if order % 2 else -total


def _power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    even = _power(x, exponent // 2).square()
    return even * x if exponent % 2 else even


@cache
def _polygamma(order: int) -> Callable[..., Tensor]:
    # Each derivative of the cotangent is a polynomial in the cotangent.
    derivative = Polynomial([0, math.pi])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])

    def polygamma(x: Tensor) -> Tensor:
        direct = _of_positive(order, where(x < 0, 1 - x, x))
        cotangent = 1 / tan(math.pi * (x - round(x)))
        reflected = (-1) ** order * direct - polynomial(cotangent, derivative.coef.real.tolist())
        at_pole = math.inf if order % 2 else math.nan
        return where(x < 0, where(x == floor(x), at_pole, reflected), direct)

    return in_double(polygamma)


@in_double
def _gamma(x: Tensor) -> Tensor:
    size = exp(apply(LGAMMA, x))
    signed = where(((x < 0) & (floor(x) % 2 == 1)) | (1 / x == -math.inf), -size, size)
    return where((x < 0) & (x == floor(x)), math.nan, signed)


def stirling_remainder(x: Tensor) -> Tensor:
    """`gammaln(x)` less `(x - 1/2) log(x) - x + log(2π) / 2`, from `SERIES_FROM` upwards."""
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, terms)


@in_double
def _betaln(a: Tensor, b: Tensor) -> Tensor:
    """For large arguments, the leading terms of Stirling's series are cancelled by hand."""
    small, large, total = where(a < b, a, b), where(a < b, b, a), a + b
    of_small, growth = apply(LGAMMA, small), log1p(small / large)
    direct = of_small + apply(LGAMMA, large) - apply(LGAMMA, total)
    shared = stirling_remainder(large) - stirling_remainder(total) - (large - 0.5) * growth
    one_large = shared + of_small + small * (1 - log(total))
    both_large = shared + stirling_remainder(small) - small * log1p(large / small)
    both_large = both_large + 0.5 * log(2 * math.pi / small)
    series = where(small < SERIES_FROM, one_large, both_large)
    result = where((large < SERIES_FROM) | (total < SERIES_FROM), direct, series)
    limit = where(small > 0, -math.inf, math.inf)
    return where((large == math.inf) & (total == math.inf), limit, result)


def gammaln(x: TensorLike, /) -> Tensor:
    """The logarithm of the gamma function's size.

    >>> pb.special.gammaln(pb.tensor(3.0))
    tensor(0.6931472)
    """
    return apply(LGAMMA, *real_operands("gammaln", x))


def gamma(x: TensorLike, /) -> Tensor:
    """The gamma function, which is `(x - 1)!` at whole numbers.

    >>> pb.special.gamma(pb.tensor(5.0))
    tensor(24.)
    """
    return _gamma(x)


def betaln(a: TensorLike, b: TensorLike, /) -> Tensor:
    """`gammaln(a) + gammaln(b) - gammaln(a + b)`, the logarithm of the beta function's size.

    >>> pb.special.betaln(pb.tensor(1.0), 2.0)
    tensor(-0.6931472)
    """
    return _betaln(a, b)


def digamma(x: TensorLike, /) -> Tensor:
    """The derivative of `gammaln`.

    >>> pb.special.digamma(pb.tensor(1.0))
    tensor(-0.5772157)
    """
    return _polygamma(0)(x)


def polygamma(n: int, x: TensorLike, /) -> Tensor:
    """Derivative `n` of `digamma`, for `n` up to 20.

    >>> pb.special.polygamma(1, pb.tensor(1.0))
    tensor(1.644934)
    """
    (order,) = as_shape("polygamma", [n])
    if order > _HIGHEST_ORDER:
        raise ValueError(f"polygamma: the order can be at most {_HIGHEST_ORDER}, got {order}")
    return _polygamma(order)(x)
