"""Medians and quantiles, by each of NumPy's methods. Hyndman and Fan (1996) define them."""

from math import prod
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import choice, not_covered, numpy_function
from pullback.ops.operands import as_axes, as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.reductions.basic import kept_shape
from pullback.ops.values.checks import checked

_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""The plotting position of the kth of n values is `(k - alpha) / (n + 1 - alpha - beta)`."""

_PICKING = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
"""These methods give one of the values, in its dtype."""

_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_CONTINUOUS, *_PICKING)


def _position(method: str, q: Tensor, count: Tensor) -> Tensor:
    """Where the quantile lies among `count` sorted values, counted from 0."""
    if method in _CONTINUOUS:
        alpha, beta = _CONTINUOUS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    linear, rank = (count - 1) * q, count * q - 1
    match method:
        case "lower":
            return pb.floor(linear)
        case "higher":
            return pb.ceil(linear)
        case "nearest":
            return pb.round(linear)
        case "midpoint":
            return (pb.floor(linear) + pb.ceil(linear)) / 2
        case "inverted_cdf":
            return pb.ceil(rank)
        case "averaged_inverted_cdf":
            return (pb.ceil(rank) + pb.floor(rank) + 1) / 2
        case "closest_observation":
            return pb.round(count * q) - 1
    return linear


def _between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """A point on the way from `low` to `high`. It is exact at both ends, and if one is infinite."""
    gap = high - low
    usual = pb.where(share < 0.5, low + gap * share, high - gap * (1 - share))
    return pb.where(pb.isfinite(gap), usual, pb.where(share == 0, low, low / 2 + high / 2))


def _quantile(
    name: str, a: Any, q: Tensor, axis: Any, method: str, keepdims: bool, weights: Any
) -> Tensor:
    choice(name, "the method", method, _METHODS)
    if weights is not None:
        raise not_covered(name, "weights=")
    x, levels = as_tensor(a, q.device), q.flatten().astype(pb.float64)
    levels = checked(levels, (levels >= 0) & (levels <= 1), f"{name}: q is out of range")
    x = x if method in _PICKING else x.astype(inexact(x.dtype))
    axes = as_axes(name, axis, x.ndim)
    others = tuple(size for at, size in enumerate(x.shape) if at not in axes)
    shape = q.shape + (kept_shape(x.shape, axes) if keepdims else others)
    length = prod(x.shape[at] for at in axes)
    if length == 0:
        return pb.full(shape, pb.nan, inexact(x.dtype), device=x.device)
    rows = pb.sort(pb.moveaxis(x, axes, range(len(others), x.ndim)).reshape(prod(others), length))
    count = pb.sum(~pb.isnan(rows), 1, keepdims=True)  # NaN is sorted last.
    last = pb.maximum(count - 1, 0)
    position = _position(method, levels.to(x.device), count).clip(0, last)
    below = position.astype(pb.int64)
    result = pb.take_along_axis(rows, below)
    if method not in _PICKING:
        above = pb.take_along_axis(rows, pb.minimum(below + 1, last))
        result = _between(result, above, (position - below).astype(x.dtype))
    if not name.startswith("nan"):
        result = pb.where(count < length, rows[:, -1:], result)
    return result.T.reshape(shape)


@numpy_function
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    return _quantile("median", a, as_tensor(0.5), axis, "linear", keepdims, None)


@numpy_function
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Tensor:
    return _quantile("quantile", a, as_tensor(q), axis, method, keepdims, weights)


@numpy_function
def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Tensor:
    return _quantile("percentile", a, pb.divide(q, 100), axis, method, keepdims, weights)


@numpy_function
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    return _quantile("nanmedian", a, as_tensor(0.5), axis, "linear", keepdims, None)


@numpy_function
def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Tensor:
    return _quantile("nanquantile", a, as_tensor(q), axis, method, keepdims, weights)


@numpy_function
def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Tensor:
    return _quantile("nanpercentile", a, pb.divide(q, 100), axis, method, keepdims, weights)
