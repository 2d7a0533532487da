"""Modified Bessel functions of the first kind, of orders 0 and 1."""

import math

from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import sign, sqrt
from pullback.ops.elementwise.logic import where
from pullback.ops.elementwise.transcendental import exp
from pullback.special.precision import in_double, polynomial

_ASYMPTOTIC_FROM = 20
_POWER_TERMS, _ASYMPTOTIC_TERMS = 36, 24
"""Either series reaches double precision with this many, where the two meet."""


def _near(order: int, x: Tensor) -> Tensor:
    """The power series. Its terms have one sign, so nothing cancels."""
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_POWER_TERMS)]
    total = polynomial(0.25 * x * x, terms)
    return 0.5 * x * total if order else total


def _far_scaled(order: int, x: Tensor) -> Tensor:
    """The asymptotic series, without its factor `exp(|x|)`."""
    terms = [1.0]
    for k in range(1, _ASYMPTOTIC_TERMS):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    total = polynomial(1 / abs(x), terms) / (math.sqrt(2 * math.pi) * sqrt(abs(x)))
    return sign(x) * total if order else total


def _scaled(order: int, x: Tensor) -> Tensor:
    return where(abs(x) < _ASYMPTOTIC_FROM, _near(order, x) * exp(-abs(x)), _far_scaled(order, x))


def _whole(order: int, x: Tensor) -> Tensor:
    half = exp(0.5 * abs(x))  # The whole would overflow before the result does.
    far = where(abs(x) == math.inf, x if order else abs(x), half * _far_scaled(order, x) * half)
    return where(abs(x) < _ASYMPTOTIC_FROM, _near(order, x), far)


@in_double
def _i0(x: Tensor) -> Tensor:
    return _whole(0, x)


@in_double
def _i1(x: Tensor) -> Tensor:
    return _whole(1, x)


@in_double
def _i0e(x: Tensor) -> Tensor:
    return _scaled(0, x)


@in_double
def _i1e(x: Tensor) -> Tensor:
    return _scaled(1, x)


def i0(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of the first kind and order 0.

    >>> pb.special.i0(pb.tensor(0.0))
    tensor(1.)
    """
    return _i0(x)


def i1(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of the first kind and order 1, the derivative of `i0`.

    >>> pb.special.i1(pb.tensor(0.0))
    tensor(0.)
    """
    return _i1(x)


def i0e(x: TensorLike, /) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, without overflow.

    >>> round(pb.special.i0e(1000.0).item(), 4)
    0.0126
    """
    return _i0e(x)


def i1e(x: TensorLike, /) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, without overflow.

    >>> round(pb.special.i1e(-1000.0).item(), 4)
    -0.0126
    """
    return _i1e(x)
