"""Exponentials, logarithms, and circular, hyperbolic and error functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT
from pullback.ops.elementwise.arithmetic import abs, along, chain, maximum, over, sqrt
from pullback.ops.elementwise.base import Composite, Elementwise
from pullback.ops.elementwise.logic import where
from pullback.ops.promotion import binary, inexact, promote, unary_inexact


def _function(
    name: str, twin: str | Callable[..., Any], *rules: Callable[..., Tensor], takes: Any = INEXACT
) -> Elementwise:
    return Elementwise(name, twin, *rules, takes=takes, is_precise=True, cost=4)


def from_math(
    name: str, function: Callable[[float], float], rule: Callable[..., Tensor]
) -> Elementwise:
    """A primitive that NumPy lacks. Its twin calls a Python function for each element."""

    def twin(xp: Any, x: Any) -> Any:
        values = [function(value) for value in x.ravel().tolist()]
        return xp.asarray(np.reshape(values, x.shape))

    return Elementwise(name, twin, rule, takes=FLOAT, is_precise=True, cost=128)


def _expm1_twin(xp: Any, x: Any) -> Any:
    """NumPy's complex `expm1` lacks the limits that its `exp` has."""
    if x.dtype.kind != "c":
        return xp.expm1(x)
    return xp.where(xp.isfinite(x) & (x != 0), xp.expm1(x), xp.exp(x) - 1)


def _log1p_twin(xp: Any, x: Any) -> Any:
    """NumPy's complex `log1p` loses the real part near 0."""
    result = xp.asarray(xp.log1p(x))
    if x.dtype.kind == "c":
        near = xp.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2
        result.real = xp.where(xp.abs(x) < 0.5, near, result.real)
    return result


def _sigmoid(x: Tensor) -> Tensor:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return maximum(x, y) + log1p(exp(-abs(_gap(x, y))))


def _gap(x: Tensor, y: Tensor) -> Tensor:
    """`x - y`, but 0 between equal infinities."""
    return where((x == y) & (abs(x) == math.inf), 0, x - y)


def _direction(x: Tensor, length: Tensor) -> Tensor:
    """`x / length`, but 0 at the origin."""
    return where(length == 0, 0, x / length)


def _cosine_of_asin(x: Tensor) -> Tensor:
    """`sqrt(1 - x²)`. A complex `x` may be so large that its square overflows."""
    return sqrt(1 - x) * sqrt(1 + x) if x.dtype in COMPLEX else sqrt((1 - x) * (1 + x))


def _through_atan(g: Tensor, x: Tensor) -> Tensor:
    return over(over(g, x + 1j), x - 1j) if x.dtype in COMPLEX else over(g, 1 + x * x)


def _through_atan2(g: Tensor, side: Tensor, length: Tensor) -> Tensor:
    return over(chain(g, _direction(side, length)), where(length == 0, 1, length))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

EXP = _function("exp", "exp", lambda g, out: along(g, out))
EXPM1 = _function("expm1", _expm1_twin, lambda g, x: along(g, exp(x)))
LOG = _function("log", "log", lambda g, x: over(g, x))
LOG1P = _function("log1p", _log1p_twin, lambda g, x: over(g, 1 + x))
LOG2 = _function("log2", "log2", lambda g, x: over(g * math.log2(math.e), x))
LOG10 = _function("log10", "log10", lambda g, x: over(g * math.log10(math.e), x))
SIN = _function("sin", "sin", lambda g, x: along(g, cos(x)))
COS = _function("cos", "cos", lambda g, x: along(g, -sin(x)))
TAN = _function("tan", "tan", lambda g, out: along(g, 1 + out * out))
ASIN = _function("asin", "arcsin", lambda g, x: over(g, _cosine_of_asin(x)))
ACOS = _function("acos", "arccos", lambda g, x: -over(g, _cosine_of_asin(x)))
ATAN = _function("atan", "arctan", _through_atan)
SINH = _function("sinh", "sinh", lambda g, x: along(g, cosh(x)))
COSH = _function("cosh", "cosh", lambda g, x: along(g, sinh(x)))
TANH = _function("tanh", "tanh", lambda g, out: along(g, 1 - out * out))
ASINH = _function("asinh", "arcsinh", lambda g, out: over(g, cosh(out)))
ACOSH = _function("acosh", "arccosh", lambda g, x: over(g, sqrt(x - 1) * sqrt(x + 1)))
ATANH = _function("atanh", "arctanh", lambda g, x: over(over(g, 1 - x), 1 + x))
HYPOT = _function(
    "hypot",
    "hypot",
    lambda g, x, out: chain(g, _direction(x, out)),
    lambda g, y, out: chain(g, _direction(y, out)),
    takes=FLOAT,
)
ATAN2 = _function(
    "atan2",
    "arctan2",
    lambda g, x, y: _through_atan2(g, y, hypot(x, y)),
    lambda g, x, y: _through_atan2(g, -x, hypot(x, y)),
    takes=FLOAT,
)
ERF = from_math("erf", math.erf, lambda g, x: chain(g, _ERF_SLOPE * exp(-(x * x))))
ERFC = from_math("erfc", math.erfc, lambda g, x: chain(g, -_ERF_SLOPE * exp(-(x * x))))
SIGMOID = Composite("sigmoid", _sigmoid, lambda g, out: chain(g, out * (1 - out)))
LOGADDEXP = Composite(
    "logaddexp",
    _logaddexp,
    lambda g, x, y: chain(g, sigmoid(_gap(x, y))),
    lambda g, x, y: chain(g, sigmoid(_gap(y, x))),
)


def exp(x: TensorLike, /) -> Tensor:
    """e to the power `x`.

    >>> pb.exp(pb.tensor(0.0))
    tensor(1.)
    """
    return unary_inexact(EXP, x)


def expm1(x: TensorLike, /) -> Tensor:
    """`exp(x) - 1`, accurate near 0.

    >>> pb.expm1(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(EXPM1, x)


def log(x: TensorLike, /) -> Tensor:
    """The natural logarithm.

    >>> pb.log(pb.tensor(1.0))
    tensor(0.)
    """
    return unary_inexact(LOG, x)


def log1p(x: TensorLike, /) -> Tensor:
    """`log(1 + x)`, accurate near 0.

    >>> pb.log1p(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(LOG1P, x)


def log2(x: TensorLike, /) -> Tensor:
    """The logarithm to base 2.

    >>> pb.log2(pb.tensor(8.0))
    tensor(3.)
    """
    return unary_inexact(LOG2, x)


def log10(x: TensorLike, /) -> Tensor:
    """The logarithm to base 10.

    >>> pb.log10(pb.tensor(100.0))
    tensor(2.)
    """
    return unary_inexact(LOG10, x)


def sin(x: TensorLike, /) -> Tensor:
    """The sine.

    >>> pb.sin(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(SIN, x)


def cos(x: TensorLike, /) -> Tensor:
    """The cosine.

    >>> pb.cos(pb.tensor(0.0))
    tensor(1.)
    """
    return unary_inexact(COS, x)


def tan(x: TensorLike, /) -> Tensor:
    """The tangent.

    >>> pb.tan(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(TAN, x)


def asin(x: TensorLike, /) -> Tensor:
    """The inverse sine.

    >>> pb.asin(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(ASIN, x)


def acos(x: TensorLike, /) -> Tensor:
    """The inverse cosine.

    >>> pb.acos(pb.tensor(1.0))
    tensor(0.)
    """
    return unary_inexact(ACOS, x)


def atan(x: TensorLike, /) -> Tensor:
    """The inverse tangent.

    >>> pb.atan(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(ATAN, x)


def sinh(x: TensorLike, /) -> Tensor:
    """The hyperbolic sine.

    >>> pb.sinh(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(SINH, x)


def cosh(x: TensorLike, /) -> Tensor:
    """The hyperbolic cosine.

    >>> pb.cosh(pb.tensor(0.0))
    tensor(1.)
    """
    return unary_inexact(COSH, x)


def tanh(x: TensorLike, /) -> Tensor:
    """The hyperbolic tangent.

    >>> pb.tanh(pb.tensor(20.0))
    tensor(1.)
    """
    return unary_inexact(TANH, x)


def asinh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic sine.

    >>> pb.asinh(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(ASINH, x)


def acosh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic cosine.

    >>> pb.acosh(pb.tensor(1.0))
    tensor(0.)
    """
    return unary_inexact(ACOSH, x)


def atanh(x: TensorLike, /) -> Tensor:
    """The inverse hyperbolic tangent.

    >>> pb.atanh(pb.tensor(0.0))
    tensor(0.)
    """
    return unary_inexact(ATANH, x)


def erf(x: TensorLike, /) -> Tensor:
    """The error function.

    >>> pb.erf(pb.tensor(10.0))
    tensor(1.)
    """
    return unary_inexact(ERF, x)


def erfc(x: TensorLike, /) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`.

    >>> pb.erfc(pb.tensor(0.0))
    tensor(1.)
    """
    return unary_inexact(ERFC, x)


def sigmoid(x: TensorLike, /) -> Tensor:
    """`1 / (1 + exp(-x))`, without overflow.

    >>> pb.sigmoid(pb.tensor(0.0))
    tensor(0.5)
    """
    return unary_inexact(SIGMOID, x)


def hypot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow.

    >>> pb.hypot(pb.tensor(3.0), 4)
    tensor(5.)
    """
    return binary(HYPOT, x1, x2, inexact)


def atan2(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The angle of the point `(x2, x1)`.

    >>> pb.atan2(pb.tensor(0.0), 1)
    tensor(0.)
    """
    return binary(ATAN2, x1, x2, inexact)


def logaddexp(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow.

    >>> pb.logaddexp(pb.tensor(1000.0), 0)
    tensor(1000.)
    """
    return apply(LOGADDEXP, *promote(x1, x2, then=inexact))
