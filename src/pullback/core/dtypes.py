"""Reading a dtype from what users write, the default dtype, and promotion."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from pullback.core.modes import modes
from pullback.ir import dtypes
from pullback.ir.dtypes import ALL, COMPLEX, FLOAT, HALF, INTEGER, DType, bool_, int64

DTypeLike: TypeAlias = DType | type | str
Scalar: TypeAlias = bool | int | float | complex

_CANONICAL: dict[Any, DType] = {dtype: dtype for dtype in ALL}
_default = dtypes.float32


def as_dtype(dtype: Any) -> DType:
    """The one object that stands for a dtype, so that dtypes can be compared with `is`."""
    try:
        if dtype is not None:
            given = np.dtype(dtype)
            return _CANONICAL[given if given.isnative else given.newbyteorder("=")]
    except (TypeError, ValueError, KeyError):
        pass
    names = ", ".join(sorted(map(str, ALL)))
    raise TypeError(f"dtype: needs one of {names}, got {dtype!r}")


def get_default_dtype() -> DType:
    """The dtype of Python floats, of creation functions and of layers.

    >>> pb.get_default_dtype()
    dtype('float32')
    """
    return _default if modes.default_dtype is None else modes.default_dtype


def set_default_dtype(dtype: DTypeLike) -> None:
    """Sets the dtype of Python floats, of creation functions and of layers.

    >>> pb.set_default_dtype(pb.float64)
    >>> pb.tensor(0.5).dtype
    dtype('float64')
    >>> pb.set_default_dtype(pb.float32)
    """
    global _default
    if as_dtype(dtype) not in FLOAT:
        raise TypeError(f"set_default_dtype: needs a float dtype, got {as_dtype(dtype)}")
    _default = as_dtype(dtype)


def dtype_or_default(dtype: DTypeLike | None) -> DType:
    return get_default_dtype() if dtype is None else as_dtype(dtype)


def kind_of(dtype: DType) -> int:
    """Bool, integer, float or complex, as 0 to 3. A higher kind can hold a lower one."""
    return 3 if dtype in COMPLEX else 2 if dtype in FLOAT else 1 if dtype in INTEGER else 0


def default_of_kind(kind: int) -> DType:
    real = get_default_dtype()
    return (bool_, int64, real, dtypes.complex_of(real))[kind]


def kind_of_scalar(value: Scalar) -> int:
    if isinstance(value, float):
        return 2
    return 0 if isinstance(value, bool) else 1 if isinstance(value, int) else 3


@cache
def promote_dtypes(first: DType, second: DType) -> DType:
    """The dtype in which tensors of two dtypes meet."""
    low, high = sorted((first, second), key=kind_of)
    if low is high or kind_of(low) < min(kind_of(high), 2):
        return high
    if low in HALF or high in HALF:
        low, high = dtypes.working(low), dtypes.working(high)
    promoted = as_dtype(np.promote_types(low, high))
    if kind_of(promoted) > kind_of(high):
        raise TypeError(f"no integer dtype holds both {first} and {second}. Convert with astype()")
    return promoted


def promote_with_scalar(dtype: DType, value: Scalar) -> DType:
    """A scalar takes a tensor's dtype, unless it is of a higher kind."""
    kind = kind_of_scalar(value)
    if kind <= kind_of(dtype):
        return dtype
    return dtypes.complex_of(dtype) if dtype in FLOAT else default_of_kind(kind)
