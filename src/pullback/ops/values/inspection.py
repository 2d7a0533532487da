"""Questions about dtypes, and the Array API's questions about the library."""

from functools import reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from pullback.core import devices
from pullback.core.devices import CPU, Device, DeviceLike, device_or_cpu
from pullback.core.dtypes import (
    DTypeLike,
    as_dtype,
    default_of_kind,
    promote_dtypes,
    promote_with_scalar,
)
from pullback.core.spec import MOST_AXES
from pullback.core.tensor import Tensor
from pullback.ir import dtypes
from pullback.ir.dtypes import DType

_KINDS = {
    "bool": {dtypes.bool_},
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGER,
    "real floating": dtypes.FLOAT,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMERIC,
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, Tensor | np.ndarray | np.generic) else value)


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The precision and range of a float dtype, or of each part of a complex one.

    >>> pb.finfo(pb.float16).max
    65504.0
    """
    dtype = dtypes.real_part(_dtype_of(type))
    if dtype not in dtypes.FLOAT:
        raise TypeError(f"finfo: needs a float or complex dtype, got {dtype}. Use iinfo")
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    eps, largest, least = float(info.eps), float(info.max), float(info.smallest_normal)
    return FloatInfo(info.bits, eps, largest, -largest, least, dtype)


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    """The range of an integer dtype.

    >>> pb.iinfo(pb.int8).min
    -128
    """
    dtype = _dtype_of(type)
    if dtype not in dtypes.INTEGER:
        raise TypeError(f"iinfo: needs an integer dtype, got {dtype}. Use finfo")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is of a kind such as `"integral"`, or is a given dtype, or any of several.

    >>> pb.isdtype(pb.bfloat16, "real floating")
    True
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype: the kind must be a dtype or in {list(_KINDS)}, got {kind!r}")
    return as_dtype(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype in which these tensors, dtypes and numbers meet.

    >>> pb.result_type(pb.int8, pb.uint8, 1)
    dtype('int16')
    """
    items = [each.item() if isinstance(each, np.generic) else each for each in arrays_and_dtypes]
    scalars = [item for item in items if isinstance(item, int | float | complex)]
    typed = [_dtype_of(item) for item in items if not isinstance(item, int | float | complex)]
    if not typed:
        raise ValueError("result_type: needs at least one tensor or dtype")
    return reduce(promote_with_scalar, scalars, reduce(promote_dtypes, typed))


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether promotion takes the first dtype to the second.

    >>> pb.can_cast(pb.uint8, pb.int16), pb.can_cast(pb.float64, pb.float32)
    (True, False)
    """
    source, target = _dtype_of(from_), as_dtype(to)
    try:
        return promote_dtypes(source, target) is target
    except TypeError:
        return False


class __array_namespace_info__:
    """What this library offers, as the Array API standard asks it.

    >>> pb.__array_namespace_info__().default_dtypes()["indexing"]
    dtype('int64')
    """

    def capabilities(self) -> dict[str, Any]:
        """Shapes may depend on values, except while a function is recorded."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MOST_AXES,
        }

    def default_device(self) -> Device:
        return CPU

    def devices(self) -> tuple[Device, ...]:
        return tuple(devices.devices())

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        device_or_cpu(device)
        kinds = {"real floating": 2, "complex floating": 3, "integral": 1, "indexing": 1}
        return {name: default_of_kind(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name. It leaves out half precision."""
        device_or_cpu(device)
        standard = sorted(dtypes.ALL - dtypes.HALF, key=str)
        return {str(dtype): dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
