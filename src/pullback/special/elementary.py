"""Short formulas that need care at a limit."""

from math import factorial, inf, pi

from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.logic import isnan, where
from pullback.ops.elementwise.transcendental import log, log1p, logaddexp, sin
from pullback.special.precision import in_double, polynomial, real_operands

_SINC_SERIES = [(-1) ** k / factorial(2 * k + 1) for k in range(10)]


@in_double
def _sinc(x: Tensor) -> Tensor:
    angle = pi * x
    return where(abs(angle) < 1, polynomial(angle * angle, _SINC_SERIES), sin(angle) / angle)


@in_double
def _logit(p: Tensor) -> Tensor:
    return where(abs(p - 0.5) < 0.25, log1p((2 * p - 1) / (1 - p)), log(p / (1 - p)))


def _times_logarithm(x: Tensor, y: Tensor, logarithm: Tensor) -> Tensor:
    """0 times the logarithm of 0 has a gradient of 0, so that a masked class adds no NaN."""
    is_masked = (x == 0) & (logarithm == -inf)
    return where(isnan(y), y, chain(x, where(is_masked, 0, logarithm)))


@in_double
def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    return _times_logarithm(x, y, log(y))


@in_double
def _xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return _times_logarithm(x, y, log1p(y))


@in_double
def _entr(x: Tensor) -> Tensor:
    return where(x < 0, -inf, 0 - _times_logarithm(x, x, log(x)))


def sinc(x: TensorLike, /) -> Tensor:
    """`sin(πx) / (πx)`, and 1 at 0.

    >>> pb.special.sinc(pb.tensor(0.0))
    tensor(1.)
    """
    return _sinc(x)


def logit(p: TensorLike, /) -> Tensor:
    """`log(p / (1 - p))`, the inverse of the sigmoid.

    >>> pb.special.logit(pb.tensor(0.5))
    tensor(0.)
    """
    return _logit(p)


def log_expit(x: TensorLike, /) -> Tensor:
    """The logarithm of the sigmoid, without underflow.

    >>> pb.special.log_expit(pb.tensor(-1000.0))
    tensor(-1000.)
    """
    return -logaddexp(-real_operands("log_expit", x)[0], 0)


def xlogy(x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0.

    >>> pb.special.xlogy(pb.tensor(0.0), 0.0)
    tensor(0.)
    """
    return _xlogy(x, y)


def xlog1py(x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x * log1p(y)`, and 0 where `x` is 0.

    >>> pb.special.xlog1py(pb.tensor(0.0), -1.0)
    tensor(0.)
    """
    return _xlog1py(x, y)


def entr(x: TensorLike, /) -> Tensor:
    """`-x * log(x)`, one term of an entropy: 0 at 0, and `-inf` below.

    >>> pb.special.entr(pb.tensor([0.5, 0.5, 0.0])).sum()
    tensor(0.6931472)
    """
    return _entr(x)
