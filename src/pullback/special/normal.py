"""The normal distribution's function, its logarithm, and inverses."""

import math

from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import chain, clip, copysign, floor, minimum, sqrt
from pullback.ops.elementwise.base import Composite
from pullback.ops.elementwise.logic import where
from pullback.ops.elementwise.transcendental import erf, erfc, exp, log, log1p
from pullback.special.precision import in_double, polynomial, real_operands

_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)
_FAR_TAIL = -15
_TAIL_SERIES = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(12)]
_HALLEY_STEPS = 2


@in_double
def _ndtr(x: Tensor) -> Tensor:
    return 0.5 * erfc(-x / _ROOT_2)


@in_double
def _log_ndtr(x: Tensor) -> Tensor:
    tail = 0.5 * erfc(where(x > 0, x, -x) / _ROOT_2)
    series = polynomial(1 / (x * x), _TAIL_SERIES)
    far = -0.5 * x * x - log(-x * (_ROOT_2 * _ROOT_PI)) + log(series)
    return where(x > 0, log1p(-tail), where(x < _FAR_TAIL, far, log(tail)))


@in_double
def _erfcx(x: Tensor) -> Tensor:
    # The square of `high` is exact, so the exponential magnifies no rounding.
    high = floor(clip(x, -30, 30) * 2.0**16) * 2.0**-16
    near = exp(high * high) * exp((x - high) * (x + high)) * erfc(x)
    far = polynomial(0.5 / (x * x), _TAIL_SERIES) / _ROOT_PI / x
    return where(x > -_FAR_TAIL / _ROOT_2, far, near)


def _root(inside: Tensor, outside: Tensor) -> Tensor:
    """The `x >= 0` whose `erf` is `inside` and `erfc` is `outside`. The smaller one is exact."""
    # The start is formula 26.2.23 of Abramowitz and Stegun, which is good to three places.
    t = sqrt(2 * (math.log(2) - log(outside)))
    excess = polynomial(t, [2.515517, 0.802853, 0.010328])
    excess = excess / polynomial(t, [1, 1.432788, 0.189269, 0.001308])
    x = where(inside < 0.1, inside * (_ROOT_PI / 2), (t - excess) / _ROOT_2)
    for _ in range(_HALLEY_STEPS):
        error = where(inside < 0.5, erf(x) - inside, outside - erfc(x))
        half = exp(0.5 * x * x)  # The whole would overflow in the last of the tail.
        step = error * half * half * (_ROOT_PI / 2)
        x = x - step / (1 + x * step)
    return where(outside == 0, math.inf, x)


@in_double
def _erfinv(y: Tensor) -> Tensor:
    return copysign(_root(abs(y), 1 - abs(y)), y)


@in_double
def _ndtri(p: Tensor) -> Tensor:
    return copysign(_ROOT_2 * _root(abs(2 * p - 1), 2 * minimum(p, 1 - p)), p - 0.5)


ERFINV = Composite("erfinv", _erfinv, lambda g, out: chain(g, _ROOT_PI / 2 * exp(out * out)))
NDTRI = Composite(
    "ndtri", _ndtri, lambda g, out: chain(g, _ROOT_2 * _ROOT_PI * exp(0.5 * out * out))
)


def erfcx(x: TensorLike, /) -> Tensor:
    """`exp(x**2) * erfc(x)`, without overflow for large `x`.

    >>> pb.special.erfcx(pb.tensor([0.0, pb.inf]))
    tensor([1., 0.])
    """
    return _erfcx(x)


def ndtr(x: TensorLike, /) -> Tensor:
    """The probability that a standard normal number is below `x`.

    >>> pb.special.ndtr(pb.tensor(0.0))
    tensor(0.5)
    """
    return _ndtr(x)


def log_ndtr(x: TensorLike, /) -> Tensor:
    """The logarithm of `ndtr`, without underflow.

    >>> pb.special.log_ndtr(pb.tensor(-100.0))
    tensor(-5005.5244)
    """
    return _log_ndtr(x)


def ndtri(p: TensorLike, /) -> Tensor:
    """The inverse of `ndtr`.

    >>> pb.special.ndtri(pb.tensor(0.975)).round()
    tensor(2.)
    """
    return apply(NDTRI, *real_operands("ndtri", p))


def erfinv(y: TensorLike, /) -> Tensor:
    """The inverse of `erf`.

    >>> pb.special.erfinv(pb.tensor([0.0, 1.0]))
    tensor([ 0., inf])
    """
    return apply(ERFINV, *real_operands("erfinv", y))
