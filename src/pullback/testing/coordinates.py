"""Tensors as vectors of real numbers, in which a complex entry counts as two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, DType, complex128, float64

Vector = NDArray[np.float64]


def doubled(dtype: DType) -> DType:
    return complex128 if dtype in COMPLEX else float64


def width(x: Tensor) -> int:
    """How many real numbers `x` holds."""
    return x.size * (2 if x.dtype in COMPLEX else 1)


def to_vector(tensors: Sequence[Tensor]) -> Vector:
    parts = [x.numpy().astype(doubled(x.dtype), order="C").ravel().view(float64) for x in tensors]
    return np.concatenate([np.zeros(0), *parts])


def from_vector(vector: Vector, like: Sequence[Tensor]) -> list[Tensor]:
    """Tensors with the shapes, dtypes and devices of those in `like`."""
    tensors, start = [], 0
    for x in like:
        part = vector[start : start + width(x)].view(doubled(x.dtype))
        tensors.append(Tensor(part.reshape(x.shape), x.dtype, x.device))
        start += width(x)
    return tensors


def unit(size: int, position: int) -> Vector:
    vector = np.zeros(size)
    vector[position] = 1
    return vector


def change(after: Vector, before: Vector) -> NDArray[Any]:
    """`after - before`, but 0 between equal infinities, as in an entry that is masked out."""
    with np.errstate(invalid="ignore"):
        return np.where(after == before, 0, after - before)
