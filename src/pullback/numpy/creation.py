"""Making arrays: from data, from a shape, and from a rule.

A tensor has no memory order to choose, so `order` changes nothing here, nor do `subok` and `like`.
"""

from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER
from pullback.numpy.conventions import in_float64, numpy_function, of_constants
from pullback.ops.operands import as_shape, as_tensor
from pullback.ops.promotion import inexact, promote
from pullback.ops.values.checks import checked

frombuffer = of_constants(np.frombuffer)
fromfile = of_constants(np.fromfile)
fromstring = of_constants(np.fromstring)
bartlett = of_constants(np.bartlett)
blackman = of_constants(np.blackman)
hamming = of_constants(np.hamming)
hanning = of_constants(np.hanning)


def with_ndim(ndim: int, a: Any) -> Tensor:
    """`a` with axes of size 1 in front, until it has `ndim`. It may be `a` itself."""
    x = as_tensor(a)
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


@in_float64
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Tensor:
    """A tensor of numbers, arrays and tensors in nested lists. Tensors keep their gradients.

    >>> x = pb.tensor(2.0, pb.float64, requires_grad=True)
    >>> pb.numpy.array([[x, 1], [0, x * x]]).sum().backward()[x]
    tensor(5., dtype=float64)
    """
    if isinstance(object, Tensor) and not copy and dtype in (None, object.dtype):
        return with_ndim(ndmin, object)
    return with_ndim(ndmin, pb.asarray(object, dtype, copy=copy is not False))


@in_float64
def asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Tensor:
    """`a` itself if it is a tensor of this dtype. A NumPy array is copied."""
    x = array(a, dtype, copy=copy)
    return x if device is None else x.to(device)


asanyarray = asarray


@in_float64
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return array(a, dtype, copy=None, ndmin=1)


asfortranarray = ascontiguousarray


@in_float64
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    return asarray(x, dtype, device=device, copy=copy or None)


@numpy_function
def copy(a: Any, order: Any = "K", subok: bool = False) -> Tensor:
    return array(a)


@in_float64
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    return x if isinstance(x, Tensor) else pb.from_dlpack(x, device=device, copy=copy)


@numpy_function
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Tensor:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ValueError(f"fromiter: needs {count} items, got {len(items)}")
    return array(items, dtype)


@numpy_function
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    return pb.full(shape, fill_value, dtype, device=device)


@in_float64
def zeros(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Tensor:
    return pb.zeros(shape, dtype, device=device)


@in_float64
def ones(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Tensor:
    return pb.ones(shape, dtype, device=device)


@in_float64
def empty(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Tensor:
    return pb.empty(shape, dtype, device=device)


@numpy_function
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    x = as_tensor(a)
    shape, dtype = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    return pb.full(shape, fill_value, dtype, device=device or x.device)


@in_float64
def zeros_like(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return full_like(a, 0, dtype, shape=shape, device=device)


@in_float64
def ones_like(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return full_like(a, 1, dtype, shape=shape, device=device)


@in_float64
def empty_like(
    prototype: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return full_like(prototype, 0, dtype, shape=shape, device=device)


@numpy_function
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    return pb.eye(N, M, k, dtype=dtype, device=device)


@numpy_function
def identity(n: int, dtype: Any = None, *, like: Any = None) -> Tensor:
    return pb.eye(n, dtype=dtype)


@numpy_function
def tri(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, like: Any = None
) -> Tensor:
    return pb.tril(pb.ones((N, N if M is None else M), dtype), k)


@numpy_function
def arange(
    start: Any = 0,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    return pb.arange(start, stop, 1 if step is None else step, dtype=dtype, device=device)


@numpy_function
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """Multiples of one step, as in NumPy, so that a histogram's edges are NumPy's to the bit."""
    first, last = pb.broadcast_arrays(*promote(start, stop, then=inexact))
    if device is not None:
        first, last = first.to(device), last.to(device)
    (num,) = as_shape("linspace", num)
    gaps = num - 1 if endpoint else num
    step = (last - first) / gaps if gaps > 0 else pb.full_like(first, pb.nan)
    counts = pb.arange(num, device=first.device).reshape((num,) + (1,) * first.ndim)
    values = counts * (step if gaps > 0 else last - first) + first
    if endpoint and gaps > 0:
        values = pb.where(counts == gaps, last, values)
    if dtype is not None and np.dtype(dtype) in INTEGER:
        values = pb.floor(values)
    values = pb.asarray(pb.moveaxis(values, 0, axis), dtype)
    return (values, step) if retstep else values


@numpy_function
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    first, last, base = pb.broadcast_arrays(*promote(start, stop, base, then=inexact))
    return pb.asarray(pb.moveaxis(base ** linspace(first, last, num, endpoint), 0, axis), dtype)


@numpy_function
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Tensor:
    first, last = pb.broadcast_arrays(*promote(start, stop, then=inexact))
    first = checked(first, (first != 0) & (last != 0), "geomspace: the ends cannot be zero")
    sign = pb.sign(first)
    values = sign * logspace(pb.log10(first / sign), pb.log10(last / sign), num, endpoint)
    if num > 0:
        values[0] = first
    if num > 1 and endpoint:
        values[-1] = last
    return pb.asarray(pb.moveaxis(values, 0, axis), dtype)
