"""Tensors made from a shape and a rule."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import devices
from pullback.core.arrays import literal
from pullback.core.devices import Device, DeviceLike, device_or_cpu
from pullback.core.dispatch import apply
from pullback.core.dtypes import (
    DTypeLike,
    as_dtype,
    default_of_kind,
    dtype_or_default,
    kind_of_scalar,
)
from pullback.core.numbers import Table
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INEXACT, float64, int64
from pullback.ir.symbols import Symbol, first_symbol
from pullback.ops.operands import ShapeLike, as_ints, as_shape, as_tensor, is_tracked
from pullback.ops.promotion import inexact, promote
from pullback.ops.shapes.movement import COPY, expanded, reshaped
from pullback.ops.values.conversion import asarray, cast


class Iota(Primitive):
    kernel = "indexing.iota"

    def infer(self, *, size: int, device: str) -> Spec:
        return Spec(as_shape("arange", size), int64, devices.device(device))

    def twin(self, xp: Any, *, size: int, device: str) -> Any:
        return xp.arange(size, dtype=int64)


IOTA = Iota("iota")


def positions(size: int, device: Device) -> Tensor:
    """0, 1, ... up to `size`, in int64."""
    return apply(IOTA, size=size, device=str(device))


def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with `fill_value` everywhere.

    >>> pb.full(2, 7)
    tensor([7, 7])
    """
    if type(fill_value) in (bool, int, float, Symbol):
        assert isinstance(fill_value, int | float)
        dtype = default_of_kind(kind_of_scalar(fill_value)) if dtype is None else as_dtype(dtype)
        value = literal(fill_value, dtype, device_or_cpu(device))
    else:
        value = asarray(fill_value, dtype, device=device)
    result = apply(COPY, expanded(value, as_shape("full", shape)))
    return result.requires_grad_() if requires_grad else result


def _creation_dtype(name: str, shape: ShapeLike, dtype: Any) -> DTypeLike:
    if isinstance(dtype, int):
        raise TypeError(f"{name}: the shape is one argument. Write pb.{name}(({shape}, {dtype}))")
    return dtype_or_default(dtype)


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros.

    >>> pb.zeros(2)
    tensor([0., 0.])
    """
    dtype = _creation_dtype("zeros", shape, dtype)
    return full(as_shape("zeros", shape), 0, dtype, device=device, requires_grad=requires_grad)


def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of ones.

    >>> pb.ones(2)
    tensor([1., 1.])
    """
    dtype = _creation_dtype("ones", shape, dtype)
    return full(as_shape("ones", shape), 1, dtype, device=device, requires_grad=requires_grad)


def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor whose values are not promised.

    >>> pb.empty(2).shape
    (2,)
    """
    dtype = _creation_dtype("empty", shape, dtype)
    return full(as_shape("empty", shape), 0, dtype, device=device, requires_grad=requires_grad)


def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """A tensor like `x`, with `fill_value` everywhere.

    >>> pb.full_like(pb.ones(2), 7)
    tensor([7., 7.])
    """
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device or x.device)


def zeros_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """Zeros in the shape of `x`.

    >>> pb.zeros_like(pb.arange(2))
    tensor([0, 0])
    """
    return full_like(x, 0, dtype, device=device)


def ones_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """Ones in the shape of `x`.

    >>> pb.ones_like(pb.arange(2))
    tensor([1, 1])
    """
    return full_like(x, 1, dtype, device=device)


def empty_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """A tensor like `x` whose values are not promised.

    >>> pb.empty_like(pb.arange(2)).shape
    (2,)
    """
    return full_like(x, 0, dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Numbers `step` apart, from `start` up to but not including `stop`.

    >>> pb.arange(1, 7, 2)
    tensor([1, 3, 5])
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if any(map(is_tracked, (start, stop, step))):
        raise TypeError("arange: would drop a gradient. Write start + step * pb.arange(count)")
    start, stop, step = (
        each.item() if isinstance(each, np.generic | Tensor) else each
        for each in (start, stop, step)
    )
    if step == 0 or not all(isinstance(x, int) or math.isfinite(x) for x in (start, stop, step)):
        raise ValueError(
            f"arange: needs finite numbers and a step other than 0, got {start, stop, step}"
        )
    place = device_or_cpu(device)
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        dtype = int64 if dtype is None else as_dtype(dtype)
        counts = positions(max(-((start - stop) // step), 0), place)
        if (start, step) == (0, 1):
            return cast(counts, dtype)
        if dtype not in INEXACT:
            # Integers wrap, so this is exact for uint64 too.
            first, stride = ((each + 2**63) % 2**64 - 2**63 for each in (start, step))
            return cast(counts * stride + first, dtype)
    else:
        counts = positions(max(math.ceil((stop - start) / step), 0), place)
    return cast(counts.astype(float) * step + start, dtype_or_default(dtype))


def linspace(
    start: complex | Tensor,
    stop: complex | Tensor,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, which may be tensors with gradients.

    >>> pb.linspace(0, 1, 3)
    tensor([0. , 0.5, 1. ])
    """
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        first, last = promote(start, stop, then=inexact)
        share = linspace(0, 1, num, dtype=first.dtype, device=first.device, endpoint=endpoint)
        share = reshaped(share, (share.size, *[1] * max(first.ndim, last.ndim)))
        return asarray(first * (1 - share) + last * share, dtype, device=device)
    arguments = (start + 0.0, stop + 0.0, as_shape("linspace", num)[0], bool(endpoint))
    are_real = all(end.__class__ is float for end in arguments[:2])
    if are_real and first_symbol(arguments) is not None:
        values = _LINSPACE.of(arguments, Spec((arguments[2],), float64, device_or_cpu(device)))
        return asarray(values, dtype_or_default(dtype))
    array = _spaced(*arguments)
    default = default_of_kind(3 if array.dtype.kind == "c" else 2)
    return asarray(array, default if dtype is None else dtype, device=device)


def _spaced(start: Any, stop: Any, num: int, endpoint: bool, dtype: Any = None) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)


_LINSPACE = Table("linspace", _spaced)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A matrix with ones on the diagonal that lies `k` above the main one.

    >>> pb.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    rows, columns = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    place = device_or_cpu(device)
    k = max(min(as_ints("eye", "k", [k])[0], columns), -rows)
    is_one = reshaped(positions(rows, place), (rows, 1)) + k == positions(columns, place)
    return cast(is_one, dtype_or_default(dtype))
