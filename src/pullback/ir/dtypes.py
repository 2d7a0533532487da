"""The element types, and how each is held in memory and computed with."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGER = SIGNED | UNSIGNED
HALF = frozenset({float16, bfloat16})
FLOAT = HALF | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOAT | COMPLEX
REAL = INTEGER | FLOAT
NUMERIC = INTEGER | INEXACT
ALL = NUMERIC | {bool_}
UNSIGNED_OF_SIZE = {dtype.itemsize: dtype for dtype in UNSIGNED}
_PARTS = {complex64: float32, complex128: float64}


RESCALING = {float32: 2.0**80, float64: 2.0**600}
"""Over this, numbers whose sum of squares overflows have an ordinary one. Times it, so have those
whose squares underflow."""

LEAST_SAFE_SQUARE = {float32: 2.0**-90, float64: 2.0**-900}
"""In a sum of squares above this, those that have underflowed count for nothing."""


def scatter_total(dtype: DType, count: int, rows: int) -> DType:
    """The dtype in which `count` rows of `dtype` are added into a table of `rows`.

    They may all land in one place, where a long sum in single precision drifts and then stalls.
    Double precision costs a copy of the table, so a large table gets it only for many updates.
    """
    return widest(dtype) if count > 128 and (count > rows or count > 1 << 14) else working(dtype)


def widest(dtype: DType) -> DType:
    """The double-precision dtype of the same kind as a float or complex `dtype`, or else itself."""
    return complex128 if dtype in COMPLEX else float64 if dtype in FLOAT else dtype


def working(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is done in: float32 for half precision."""
    return float32 if dtype in HALF else dtype


def real_part(dtype: DType) -> DType:
    """The dtype of each part of a complex number; any other dtype is its own."""
    return _PARTS.get(dtype, dtype)


def complex_of(dtype: DType) -> DType:
    """The smallest complex dtype that holds the float or complex `dtype`."""
    return complex128 if dtype in (float64, complex128) else complex64


def number_array(value: complex, dtype: DType) -> NDArray[Any]:
    """A Python number as a 0-d array. A float dtype takes any size, and an integer one raises."""
    with np.errstate(all="ignore"):
        return np.array(float(value.real) if dtype in FLOAT else value, dtype)


def word_of(value: float, dtype: DType = float64) -> int:
    """The int64 whose first bytes hold `value` in a real `dtype`."""
    return int.from_bytes(number_array(value, dtype).tobytes(), "little", signed=True)
