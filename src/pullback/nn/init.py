"""Ways to fill a parameter. Each sets the tensor that it is given, and returns it.

A matrix is read as `[out, in]`, and a tensor of more axes as a kernel `[*window, in, out]`.
"""

import math
from functools import wraps
from typing import Any, cast

import numpy as np

import pullback as pb
from pullback import random
from pullback.core.handles import is_view
from pullback.core.modes import Function, modes
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, float64
from pullback.nn.undrawn import placeholder
from pullback.random.pieces import goes_in_pieces, in_pieces
from pullback.random.streams import Stream, default_stream

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_GAINS |= dict.fromkeys(["conv1d", "conv2d", "conv3d"], 1.0)

_TAIL_FROM = 4
"""This many standard deviations out, probabilities begin to lose their digits."""

_FLAT_BELOW = 1e-8
"""Over fewer standard deviations the density is constant, and the probabilities are too alike."""


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for the activation after it.

    >>> pb.nn.init.calculate_gain("leaky_relu", 1.0)
    1.0
    """
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: knows {[*_GAINS, 'leaky_relu']}, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    if tensor.ndim < 2:
        raise ValueError(f"init: needs a matrix or a kernel, got shape {tensor.shape}")
    *window, inputs, outputs = tensor.shape[::-1] if tensor.ndim == 2 else tensor.shape
    return max(inputs * math.prod(window), 1), max(outputs * math.prod(window), 1)


def _set(tensor: Tensor, value: TensorLike) -> Tensor:
    if is_view(tensor) and not (tensor.requires_grad and tensor.is_leaf):
        raise ValueError(
            "init: cannot fill a view, because that would not reach the tensor that it came from. "
            "Inside no_grad, write x[i] = pb.nn.init.normal_(x[i].copy()), or the like"
        )
    tensor.set(value)
    return tensor


def _skippable(fill: Function) -> Function:
    """`fill`, which draws nothing inside `skip_init`."""

    @wraps(fill)
    def unless_skipped(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
        if modes.draws_weights:
            return fill(tensor, *arguments, **options)
        return _set(tensor, placeholder(tensor.shape, tensor.dtype, tensor.device))

    return cast(Function, unless_skipped)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """`val` everywhere.

    >>> pb.nn.init.constant_(pb.zeros(2), 3)
    tensor([3., 3.])
    """
    return _set(tensor, pb.full_like(tensor, val))


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros.

    >>> pb.nn.init.zeros_(pb.ones(2))
    tensor([0., 0.])
    """
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Ones.

    >>> pb.nn.init.ones_(pb.zeros(2))
    tensor([1., 1.])
    """
    return constant_(tensor, 1)


@_skippable
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Uniform from `a` to `b`.

    >>> pb.nn.init.uniform_(pb.zeros(9), 2, 3).min().item() >= 2
    True
    """
    shape, dtype = tensor.shape, tensor.dtype
    return _set(tensor, random.uniform(shape, low=a, high=b, dtype=dtype, device=tensor.device))


@_skippable
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Gaussian.

    >>> pb.nn.init.normal_(pb.ones(9), std=0.02).max().item() < 0.2
    True
    """
    shape, dtype = tensor.shape, tensor.dtype
    return _set(tensor, random.normal(shape, mean=mean, std=std, dtype=dtype, device=tensor.device))


@_skippable
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Gaussian, but only between `a` and `b`.

    >>> pb.nn.init.trunc_normal_(pb.zeros(9), a=1).min().item() >= 1
    True
    """
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, got {a}, {b} and {std}")
    first, last, width = (a - mean) / std, (b - mean) / std, (b - a) / std
    if first > _TAIL_FROM:
        values = a + std * _beyond(first, width, tensor.size)
    elif last < -_TAIL_FROM:
        values = b - std * _beyond(-last, width, tensor.size)
    elif width < _FLAT_BELOW:
        return uniform_(tensor, a, b)
    else:
        low, high = (math.erfc(-z / math.sqrt(2)) / 2 for z in (first, last))

        def draw(shape: Any, generator: Stream) -> Tensor:
            chances = random.uniform(shape, low=low, high=high, dtype=float64, generator=generator)
            return (mean + std * pb.special.ndtri(chances.clip(2.0**-1000))).clip(a, b)

        stream, shape = default_stream(None), tensor.shape
        is_large = goes_in_pieces(stream, shape) and tensor.dtype in FLOAT
        drawn = in_pieces(stream, shape, tensor.dtype, draw) if is_large else draw(shape, stream)
        return _set(tensor, drawn.to(tensor.device))
    return _set(tensor, np.clip(values, a, b).reshape(tensor.shape))


def _beyond(start: float, width: float, count: int) -> Any:
    """How far standard normal numbers lie past `start`, given that it is by at most `width`.

    This is Marsaglia's method (1964). It needs no probabilities, which would underflow.
    """
    distances, missing = np.empty(count), np.arange(count)
    share = -math.expm1(-width * (start + width / 2))
    while missing.size:
        unit, trial = random.uniform((2, missing.size), dtype=float64).numpy()
        gain = -2 * np.log1p(-unit * share)  # The square of a proposal, less that of `start`.
        proposals = np.hypot(start, np.sqrt(gain))
        distances[missing] = gain / (proposals + start)
        missing = missing[trial * proposals > start]
    return distances


def _uniform_with_spread(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform, with the variance `gain² · 2 / (fan_in + fan_out)` (Glorot and Bengio, 2010).

    >>> pb.nn.init.xavier_uniform_(pb.zeros((3, 3))).max().item() <= 1
    True
    """
    return _uniform_with_spread(tensor, gain * math.sqrt(2 / sum(_fans(tensor))))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Gaussian, with the variance of `xavier_uniform_`.

    >>> round(pb.nn.init.xavier_normal_(pb.zeros((100, 100))).std().item(), 1)
    0.1
    """
    return normal_(tensor, std=gain * math.sqrt(2 / sum(_fans(tensor))))


def _kaiming_spread(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f'init: mode is "fan_in" or "fan_out", got {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode == "fan_out"])


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Uniform, with the variance `gain² / fan` (He et al., 2015). `a` is a leaky ReLU's slope.

    >>> pb.nn.init.kaiming_uniform_(pb.zeros((3, 6))).max().item() <= 1
    True
    """
    return _uniform_with_spread(tensor, _kaiming_spread(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Gaussian, with the variance of `kaiming_uniform_`.

    >>> round(pb.nn.init.kaiming_normal_(pb.zeros((50, 200))).std().item(), 1)
    0.1
    """
    return normal_(tensor, std=_kaiming_spread(tensor, a, mode, nonlinearity))


@_skippable
def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Orthonormal weights for each output, or for each input if there are fewer, times `gain`.

    >>> weight = pb.nn.init.orthogonal_(pb.zeros((2, 5)))
    >>> np.allclose(weight @ weight.T, np.eye(2), atol=1e-6)
    True
    """
    fan_in, _ = _fans(tensor)
    rows, columns = tensor.shape if tensor.ndim == 2 else (fan_in, tensor.shape[-1])
    gaussian = random.normal((max(rows, columns), min(rows, columns)), dtype=float64).numpy()
    q, r = np.linalg.qr(gaussian)
    q = q * np.sign(np.diagonal(r)) * gain  # Without the signs, some rotations are likelier.
    return _set(tensor, (q if rows >= columns else q.T).reshape(tensor.shape))
