"""Operators that work along axes: reductions, sorts and Fourier transforms."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import pullback as pb
from pullback import fft, linalg, nn
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.table import rule
from pullback.ir.dtypes import DType
from pullback.ops.values.conversion import cast

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> tuple[int, ...] | None:
    """No axes means all of them, and a single number may be reduced along axis 0."""
    if dims is None or not x.ndim:
        return None
    return (dims,) if isinstance(dims, int) else tuple(dims) or None


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    dims: Dims = None,
    keepdims: bool = False,
    *,
    dtype: DType,
) -> Tensor:
    return function(cast(x, dtype), _axes(x, dims), keepdims=keepdims)


rule("sum sum.dim_IntList")(partial(_reduce, pb.sum))
rule("prod prod.dim_int")(partial(_reduce, pb.prod))
rule("mean mean.dim")(partial(_reduce, pb.mean))
rule("max amax")(partial(_reduce, pb.max))
rule("min amin")(partial(_reduce, pb.min))
rule("any any.dim any.dims")(partial(_reduce, pb.any))
rule("all all.dim all.dims")(partial(_reduce, pb.all))
rule("logsumexp")(partial(_reduce, pb.logsumexp))
rule("argmax")(lambda x, axis, keepdims: pb.argmax(x, axis, keepdims=keepdims))
rule("argmin")(lambda x, axis, keepdims: pb.argmin(x, axis, keepdims=keepdims))


def _along(function: Callable[..., Tensor], x: Tensor, axis: int, *_: Any, dtype: DType) -> Tensor:
    x = cast(x, dtype)
    return function(x, axis) if x.ndim else function(x[None], 0)[0]


rule("cumsum")(partial(_along, pb.cumulative_sum))
rule("diff")(pb.diff)
rule("cumprod")(partial(_along, pb.cumulative_prod))
rule("softmax.int _softmax")(partial(_along, nn.softmax))
rule("log_softmax.int _log_softmax")(partial(_along, nn.log_softmax))


def _extreme(
    find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: bool
) -> tuple[Tensor, Tensor]:
    """The values and their indices. Only the value at that index gets a gradient."""
    indices = find(x, axis, keepdims=True)
    values = pb.take_along_axis(x, indices, axis)
    return (values, indices) if keepdims else (values.squeeze(axis), indices.squeeze(axis))


rule("max.dim")(partial(_extreme, pb.argmax))
rule("min.dim")(partial(_extreme, pb.argmin))


@rule("var.correction")
def variance(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    correction = 1 if correction is None else correction
    return pb.var(x, _axes(x, dims), correction=correction, keepdims=keepdim)


@rule("var.dim")
def sample_variance(x: Tensor, dims: Dims, is_unbiased: bool, keepdims: bool) -> Tensor:
    return variance(x, dims, int(is_unbiased), keepdims)


@rule("std.correction")
def deviation(x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    """Unlike the root of the variance, it has a gradient where it is 0."""
    correction = 1 if correction is None else correction
    return pb.std(x, _axes(x, dims), correction=correction, keepdims=keepdim)


rule("std.dim")(lambda x, dims, unbiased, keepdims: deviation(x, dims, int(unbiased), keepdims))
rule("std")(lambda x, unbiased: deviation(x, None, int(unbiased), False))


@rule("var_mean.correction")
def variance_and_mean(
    x: Tensor, dims: Dims, correction: float | None, keepdim: bool
) -> tuple[Tensor, Tensor]:
    return variance(x, dims, correction, keepdim), pb.mean(x, _axes(x, dims), keepdims=keepdim)


@rule("linalg_vector_norm")
def vector_norm(x: Tensor, order: float, dims: Dims, keepdims: bool, *, dtype: DType) -> Tensor:
    x = cast(x, pb.result_type(x.dtype, dtype))
    return linalg.vector_norm(x, axis=_axes(x, dims), keepdims=keepdims, ord=order)


@rule("_cdist_forward")
def distances(x: Tensor, y: Tensor, order: float, method: int | None) -> Tensor:
    return linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], axis=-1, ord=order)


@rule("sort sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool = True) -> tuple[Tensor, Tensor]:
    indices = pb.argsort(x, dim, descending=descending)
    return pb.take_along_axis(x, indices, dim), indices


@rule("topk")
def top_k(x: Tensor, count: int, axis: int, largest: bool, is_sorted: bool) -> tuple[Tensor, ...]:
    return tuple(pb.top_k(x, count, axis, largest=largest))


def _scaled(x: Tensor, sizes: Sequence[int], scaling: int) -> Tensor:
    """Divides by nothing, by the root of the signal's size, or by that size."""
    return x / prod(sizes) ** (scaling / 2) if scaling else x


@rule("_fft_c2c _fft_r2c")
def fourier(x: Tensor, axes: Sequence[int], scaling: int, flag: bool) -> Tensor:
    """`flag` asks for one side of a real signal's spectrum, or for the forward transform."""
    if pb.isdtype(x.dtype, "real floating"):
        spectrum = fft.rfftn(x, axes=axes) if flag else fft.fftn(x, axes=axes)
    else:
        spectrum = fft.fftn(x, axes=axes) if flag else fft.ifftn(x, axes=axes, norm="forward")
    return _scaled(spectrum, [x.shape[axis] for axis in axes], scaling)


@rule("_fft_c2r")
def real_signal(x: Tensor, axes: Sequence[int], scaling: int, last_size: int) -> Tensor:
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last_size]
    return _scaled(fft.irfftn(x, s=sizes, axes=axes, norm="forward"), sizes, scaling)
