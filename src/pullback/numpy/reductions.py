"""Sums, products and extremes, running ones, and their forms that leave NaN out."""

from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.numpy import ufuncs
from pullback.numpy.conventions import numpy_function
from pullback.numpy.creation import with_ndim
from pullback.ops.indexing.taking import along_axis
from pullback.ops.operands import as_tensor
from pullback.ops.values.checks import checked


def _without_nan(a: Any, stand_in: float) -> Tensor:
    x = as_tensor(a)
    return pb.where(pb.isnan(x), stand_in, x) if x.dtype in INEXACT else x


def _extreme_number(
    extreme: Any, worst: float, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any
) -> Tensor:
    """The extreme of what is not NaN. It is NaN only where there is nothing else."""
    result: Tensor = extreme(_without_nan(a, worst), axis, None, keepdims, initial, where)
    if initial is not None or result.dtype not in INEXACT:
        return result
    return pb.where(pb.all(pb.isnan(a), axis, keepdims=keepdims), pb.nan, result)


def _place_of(name: str, extreme: Tensor, a: Any, axis: int | None, keepdims: bool) -> Tensor:
    """Where `a` first equals its `extreme`, which has kept its axes."""
    places = pb.argmax(pb.equal(a, extreme), axis, keepdims=keepdims)
    return checked(places, ~pb.isnan(extreme), f"{name}: a slice has nothing but NaN")


@numpy_function
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return ufuncs.add.reduce(a, axis, dtype, None, keepdims, initial, where)


@numpy_function
def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return sum(_without_nan(a, 0), axis, dtype, None, keepdims, initial, where)


@numpy_function
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return ufuncs.multiply.reduce(a, axis, dtype, None, keepdims, initial, where)


@numpy_function
def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return prod(_without_nan(a, 1), axis, dtype, None, keepdims, initial, where)


@numpy_function
def max(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return ufuncs.maximum.reduce(a, axis, None, None, keepdims, initial, where)


amax = max


@numpy_function
def nanmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return _extreme_number(max, -pb.inf, a, axis, keepdims, initial, where)


@numpy_function
def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    return pb.argmax(a, axis, keepdims=keepdims)


@numpy_function
def nanargmax(
    a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Tensor:
    return _place_of("nanargmax", nanmax(a, axis, keepdims=True), a, axis, keepdims)


@numpy_function
def min(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return ufuncs.minimum.reduce(a, axis, None, None, keepdims, initial, where)


amin = min


@numpy_function
def nanmin(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    return _extreme_number(min, pb.inf, a, axis, keepdims, initial, where)


@numpy_function
def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
    return pb.argmin(a, axis, keepdims=keepdims)


@numpy_function
def nanargmin(
    a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
) -> Tensor:
    return _place_of("nanargmin", nanmin(a, axis, keepdims=True), a, axis, keepdims)


@numpy_function
def all(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    return ufuncs.logical_and.reduce(a, axis, None, None, keepdims, None, where)


@numpy_function
def any(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Tensor:
    return ufuncs.logical_or.reduce(a, axis, None, None, keepdims, None, where)


@numpy_function
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Tensor:
    return pb.max(a, axis, keepdims=keepdims) - pb.min(a, axis, keepdims=keepdims)


@numpy_function
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return pb.count_nonzero(a, axis, keepdims=keepdims)


@numpy_function
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    return pb.cumulative_sum(*along_axis("cumsum", a, axis), dtype=dtype)


@numpy_function
def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    return cumsum(_without_nan(a, 0), axis, dtype)


@numpy_function
def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    return pb.cumulative_sum(with_ndim(1, x), axis, dtype=dtype, include_initial=include_initial)


@numpy_function
def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    return pb.cumulative_prod(*along_axis("cumprod", a, axis), dtype=dtype)


@numpy_function
def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    return cumprod(_without_nan(a, 1), axis, dtype)


@numpy_function
def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Tensor:
    return pb.cumulative_prod(with_ndim(1, x), axis, dtype=dtype, include_initial=include_initial)
