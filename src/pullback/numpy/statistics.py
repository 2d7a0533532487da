"""Means, spreads and correlations, and their forms that leave NaN out."""

from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import real_part, working
from pullback.numpy.conventions import numpy_function
from pullback.numpy.creation import with_ndim
from pullback.ops.operands import as_axes, as_tensor, device_of
from pullback.ops.promotion import inexact
from pullback.ops.reductions.norms import squared_sizes
from pullback.ops.values.checks import checked


def _operand(a: Any, dtype: Any) -> Tensor:
    return as_tensor(a) if dtype is None else pb.asarray(a, dtype)


def _mask(x: Tensor, where: Any) -> Tensor:
    return pb.broadcast_to(pb.astype(where, pb.bool, device=x.device), x.shape)


@numpy_function
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tensor:
    x = _operand(a, dtype)
    if where is True:
        return _operand(pb.mean(x, axis, keepdims=keepdims), dtype)
    mask, own = _mask(x, where), inexact(x.dtype)
    total = pb.sum(pb.where(mask, x, 0), axis, dtype=working(own), keepdims=keepdims)
    return pb.astype(total / mask.sum(axis, keepdims=keepdims), own if dtype is None else dtype)


def _masked_variance(
    x: Tensor, axis: Any, ddof: float, keepdims: bool, where: Any, center: Any
) -> Tensor:
    mask, wide = _mask(x, where), x.astype(working(inexact(x.dtype)))
    if center is None:  # Equal values would seem to be spread around a mean that was rounded.
        rough = mean(wide.detach(), axis, keepdims=True, where=mask)
        center = rough + mean(wide - rough, axis, keepdims=True, where=mask)
    total = squared_sizes(pb.where(mask, wide - center, 0)).sum(axis, keepdims=keepdims)
    count = pb.maximum(mask.sum(axis, keepdims=keepdims) - ddof, 0)
    return (total / count).astype(real_part(inexact(x.dtype)))


def _root(variance: Tensor) -> Tensor:
    """Where the variance is 0, so is the gradient, as for `pb.std`."""
    return pb.where(variance == 0, 0, pb.sqrt(variance))


@numpy_function
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    x, ddof = _operand(a, dtype), ddof if correction is None else correction
    if where is True and mean is None:
        return pb.var(x, axis, correction=ddof, keepdims=keepdims)
    return _masked_variance(x, axis, ddof, keepdims, where, mean)


@numpy_function
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    x, ddof = _operand(a, dtype), ddof if correction is None else correction
    if where is True and mean is None:
        return pb.std(x, axis, correction=ddof, keepdims=keepdims)
    return _root(_masked_variance(x, axis, ddof, keepdims, where, mean))


def _not_nan(x: Tensor, where: Any) -> Tensor:
    return ~pb.isnan(x) & _mask(x, where)


@numpy_function
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tensor:
    x = as_tensor(a)
    return mean(x, axis, dtype, keepdims=keepdims, where=_not_nan(x, where))


@numpy_function
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    x, ddof = _operand(a, dtype), ddof if correction is None else correction
    mask = _not_nan(x, where)
    spread = _masked_variance(x, axis, ddof, keepdims, mask, mean)
    return pb.where(mask.sum(axis, keepdims=keepdims) > ddof, spread, pb.nan)


@numpy_function
def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    ddof = ddof if correction is None else correction
    return _root(nanvar(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean))


@numpy_function
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = as_tensor(a, device_of(weights))
    if weights is None and not returned:
        return pb.mean(x, axis, keepdims=keepdims)
    shares = pb.ones_like(x) if weights is None else as_tensor(weights, x.device)
    if shares.shape != x.shape:
        axes = as_axes("average", axis, x.ndim)
        if axis is None or shares.shape != tuple(x.shape[at] for at in axes):
            raise ValueError(f"average: weights {shares.shape} do not fit axis {axis} of {x.shape}")
        shares = pb.moveaxis(with_ndim(x.ndim, shares), range(x.ndim - len(axes), x.ndim), axes)
    shares = shares.astype(inexact(pb.result_type(x, shares)))
    total = shares.sum(axis, keepdims=keepdims)
    total = checked(total, total != 0, "average: the weights add up to zero", ZeroDivisionError)
    result = pb.sum(x * shares, axis, keepdims=keepdims) / total
    return (result, pb.broadcast_to(total, result.shape)) if returned else result


def _variables(x: Tensor, rowvar: bool) -> Tensor:
    """A matrix with a row for each variable."""
    if x.ndim > 2:
        raise ValueError(f"cov: needs a vector or a matrix, got shape {x.shape}")
    return x.T if x.ndim == 2 and not rowvar else with_ndim(2, x)


def _observation_weights(weights: Any, x: Tensor) -> Tensor:
    shares = pb.ones(x.shape[1], device=x.device) if weights is None else as_tensor(weights)
    if shares.shape != x.shape[1:]:
        raise ValueError(f"cov: needs {x.shape[1]} weights, got shape {shares.shape}")
    return checked(shares, shares >= 0, "cov: weights cannot be negative").to(x.device, x.dtype)


@numpy_function
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    device = device_of(m, y, fweights, aweights)
    x = _variables(as_tensor(m, device), rowvar)
    x = x if y is None else pb.concat([x, _variables(as_tensor(y, device), rowvar)])
    x = x.astype(pb.result_type(x, pb.float64) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        x = weighted = x - x.mean(1, keepdims=True)
        count: Any = max(x.shape[1] - ddof, 0)
    else:
        reliabilities = _observation_weights(aweights, x)
        shares = _observation_weights(fweights, x) * reliabilities
        x = x - average(x, 1, shares, keepdims=True)
        weighted, total = x * shares, shares.sum()
        count = pb.maximum((total - ddof * (shares * reliabilities).sum() / total).real, 0)
    return pb.squeeze(pb.matmul(x, weighted, adjoint_b=True) / count)


@numpy_function
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = pb.sqrt(pb.diag(covariances).real)
    result = covariances / spreads[:, None] / spreads
    # Rounding can pass 1. The excess is taken off as a constant, which leaves the gradient alone.
    return result - (result.real - result.real.clip(-1, 1)).detach()
