"""Activation functions. Each is one kernel, and saves one tensor for its gradient."""

import math

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import working
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.base import Composite
from pullback.ops.promotion import inexact, promote, unary, unary_inexact
from pullback.ops.values.conversion import cast

_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_CUBIC = 0.044715


def _wide(x: Tensor) -> Tensor:
    """Half precision is rounded once, at the end, instead of after every step of a formula."""
    return cast(x, working(x.dtype))


def _gated(x: Tensor, gate: Tensor) -> Tensor:
    """A shut gate gives 0, even for an infinite `x`."""
    return cast(chain(gate, _wide(x)), x.dtype)


def _normal_below(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * pb.erf(x * math.sqrt(0.5))


def _nearly_normal_below(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * pb.tanh(2 * _DENSITY_AT_ZERO * x * (1 + _CUBIC * x * x))


def _gelu_slope(x: Tensor) -> Tensor:
    return _normal_below(x) + chain(pb.exp(-0.5 * x * x), x * _DENSITY_AT_ZERO)


def _tanh_gelu_slope(x: Tensor) -> Tensor:
    gate = _nearly_normal_below(x)
    return gate + chain(gate * (1 - gate), 4 * _DENSITY_AT_ZERO * x * (1 + 3 * _CUBIC * x * x))


def _silu_slope(x: Tensor) -> Tensor:
    gate = pb.sigmoid(x)
    return chain(gate, 1 + chain(1 - gate, x))


RELU = Composite("relu", lambda x: pb.maximum(x, 0), lambda g, out: pb.where(out <= 0, 0, g))
GELU = Composite(
    "gelu",
    lambda x: _gated(x, _normal_below(_wide(x))),
    lambda g, x: chain(g, _gelu_slope(x)),
)
TANH_GELU = Composite(
    "tanh_gelu",
    lambda x: _gated(x, _nearly_normal_below(_wide(x))),
    lambda g, x: chain(g, _tanh_gelu_slope(x)),
)
SILU = Composite(
    "silu",
    lambda x: _gated(x, pb.sigmoid(_wide(x))),
    lambda g, x: chain(g, _silu_slope(x)),
)
LEAKY_RELU = Composite(
    "leaky_relu",
    lambda x, slope: pb.where(x > 0, x, x * slope),
    lambda g, x, y: pb.where(x > 0, g, chain(g, y)),
    lambda g, x: chain(g, pb.minimum(x, 0)),
)
ELU = Composite(
    "elu",
    lambda x, alpha: pb.where(x > 0, x, alpha * pb.expm1(x)),
    lambda g, x, y: pb.where(x > 0, g, chain(g, y * pb.exp(x))),
    lambda g, x: chain(g, pb.expm1(pb.minimum(x, 0))),
)


def relu(x: TensorLike) -> Tensor:
    """`max(x, 0)`, with a gradient of 0 at 0.

    >>> pb.nn.relu(pb.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    return unary(RELU, x)


def gelu(x: TensorLike, approximate: str = "none") -> Tensor:
    """`x` times the chance that a normal number is below it. GPT-2 uses `approximate="tanh"`.

    >>> pb.nn.gelu(pb.tensor([0.0, 10.0]))
    tensor([ 0., 10.])
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f'gelu: approximate is "none" or "tanh", got {approximate!r}')
    return unary_inexact(GELU if approximate == "none" else TANH_GELU, x)


def silu(x: TensorLike) -> Tensor:
    """`x * sigmoid(x)`.

    >>> pb.nn.silu(pb.tensor([0.0, 20.0]))
    tensor([ 0., 20.])
    """
    return unary_inexact(SILU, x)


def leaky_relu(x: TensorLike, negative_slope: TensorLike = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    >>> pb.nn.leaky_relu(pb.tensor([-2.0, 2.0]), 0.5)
    tensor([-1.,  2.])
    """
    return apply(LEAKY_RELU, *promote(x, negative_slope, then=inexact))


def elu(x: TensorLike, alpha: TensorLike = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    >>> pb.nn.elu(pb.tensor([-pb.inf, 2.0]))
    tensor([-1.,  2.])
    """
    return apply(ELU, *promote(x, alpha, then=inexact))


def softplus(x: TensorLike) -> Tensor:
    """`log(1 + exp(x))`, without overflow.

    >>> pb.nn.softplus(pb.tensor(1000.0))
    tensor(1000.)
    """
    return pb.logaddexp(x, 0)
