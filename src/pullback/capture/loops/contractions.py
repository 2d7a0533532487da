"""Products and reductions of varying arrays. What is not real is first made neutral."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.capture.loops.errors import required
from pullback.capture.loops.numbers import known, tensor
from pullback.capture.loops.varying import (
    Mask,
    Varying,
    as_array,
    common_extent,
    data_of,
    elementwise,
    extents_of,
    matched,
    unsupported,
    varying,
)
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT, INTEGER, bool_, float64
from pullback.ops.elementwise.arithmetic import sqrt
from pullback.ops.operands import as_axes
from pullback.ops.products.matmul import matmul
from pullback.ops.reductions.cumulative import cumulative_sum
from pullback.ops.values.conversion import cast


def product(x: Any, y: Any) -> Any:
    """`x @ y`, for vectors and matrices."""
    x, y = as_array(x), as_array(y)
    if not all(getattr(each, "ndim", 0) in (1, 2) for each in (x, y)):
        raise unsupported("it multiplies other than vectors and matrices, of which one is")
    extent, most = common_extent([(x, x.ndim - 1), (y, 0)])
    x, y = matched(x, x.ndim - 1, extent, most), matched(y, 0, extent, most)
    left, right = data_of(x), data_of(y)
    if extent is not None:
        left, right = x.filled([x.ndim - 1]), y.filled([0])
    # A product's gradient would spread a NaN in the padding of the other axes.
    left = _cleared(left, x, range(x.ndim - 1))
    right = _cleared(right, y, range(1, y.ndim))
    return varying(matmul(left, right), extents_of(x)[:-1] + extents_of(y)[1:])


def _cleared(data: Tensor, like: Any, axes: range) -> Tensor:
    return Varying(data, extents_of(like)).filled(axes)


def outer(function: Callable[..., Tensor], x: Any, y: Any) -> Any:
    """`function` of each element of a vector with each of another."""
    x, y = as_array(x), as_array(y)
    if not all(getattr(each, "ndim", 0) == 1 for each in (x, y)):
        raise unsupported("it takes the outer product of other than vectors, of which one is")
    return varying(function(data_of(x)[:, None], data_of(y)), extents_of(x) + extents_of(y))


def _neutral(name: str, x: Varying) -> Any:
    if name in ("sum", "any", "prod", "all"):
        return name in ("prod", "all")
    if x.dtype is bool_:
        return name.endswith("min")
    limits = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype in INTEGER else None
    return (limits or (-np.inf, np.inf))[name.endswith("min")]


def reduced(name: str, x: Varying, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The reduction that the method of this name makes."""
    axes = as_axes(name, axis, x.ndim)
    if name.startswith("arg") and (len(axes) > 1 or isinstance(x.extents[axes[0]], Mask)):
        raise unsupported(f"it takes the {name} over a mask, or over several axes, of")
    over = axes[0] if name.startswith("arg") else axes
    result = getattr(x.filled(axes, _neutral(name, x)), name)(over, keepdims=keepdims)
    if name.endswith(("min", "max")) and known(count := x.count(axes)).low <= 0:
        result = required(result, tensor(count) > 0, ValueError, f"an empty array has no {name}")
    kept = [at for at in range(x.ndim) if keepdims or at not in axes]
    return varying(result, [None if at in axes else x.extents[at] for at in kept])


def _inexact(x: Varying) -> Varying:
    return x if x.dtype in INEXACT else Varying(cast(x.data, float64), x.extents)


def mean(x: Varying, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Any:
    total = reduced("sum", _inexact(x), axis, keepdims=keepdims)
    count = tensor(x.count(as_axes("mean", axis, x.ndim)), total.dtype)
    return elementwise(lambda data: data / ((count - ddof).clip(0) if ddof else count), [total])


def variance(x: Varying, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Any:
    squares = elementwise(lambda a, b: abs(a - b).square(), [x, mean(x, axis, keepdims=True)])
    return mean(squares, axis, keepdims=keepdims, ddof=ddof)


def deviation(x: Varying, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Any:
    return elementwise(sqrt, [variance(x, axis, keepdims=keepdims, ddof=ddof)])


def norm(x: Varying, *, axis: Any = None, keepdims: bool = False) -> Any:
    squares = elementwise(lambda data: abs(data).square(), [_inexact(x)])
    return elementwise(sqrt, [reduced("sum", squares, axis, keepdims=keepdims)])


def count_nonzero(x: Varying, axis: Any = None) -> Any:
    return reduced("sum", Varying(x.data != 0, x.extents), axis)


def running_sum(x: Varying, axis: int | None = None) -> Any:
    axes = as_axes("cumsum", axis, x.ndim)
    if len(axes) > 1:
        raise unsupported("it flattens")
    return Varying(cumulative_sum(x.filled(axes), axis=axes[0]), x.extents)
