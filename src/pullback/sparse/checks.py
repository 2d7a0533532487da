"""Reading what users pass to the sparse functions, with errors that name the cause."""

from types import ModuleType
from typing import Any

import numpy as np

from pullback.core.arrays import peek
from pullback.core.devices import CPU, Device
from pullback.core.dtypes import get_default_dtype, promote_dtypes
from pullback.core.extras import import_extra
from pullback.core.spec import MOST_AXES
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ir.symbols import as_size
from pullback.ir.views import Shape
from pullback.ops.operands import as_tensor, common_shape
from pullback.ops.values.conversion import cast
from pullback.sparse.pattern import check_shape
from pullback.sparse.structure import Indices
from pullback.sparse.tensor import SparseTensor


def scipy_module(name: str, module: str) -> ModuleType:
    """A module of SciPy, which the function `name` needs."""
    found: ModuleType = import_extra(f"scipy.{module}", "scipy", name)
    return found


def as_sparse(name: str, matrix: Any) -> SparseTensor:
    if not isinstance(matrix, SparseTensor):
        raise TypeError(
            f"{name}: needs a sparse tensor, got {type(matrix).__name__}. Convert it with "
            "pb.sparse.from_dense or pb.sparse.from_scipy"
        )
    return matrix


def as_square(name: str, matrix: Any) -> SparseTensor:
    checked = as_sparse(name, matrix)
    if checked.shape[-2] != checked.shape[-1]:
        raise ValueError(f"{name}: needs a square matrix, got shape {checked.shape}")
    return checked


def as_values(name: str, values: Any, count: int, device: Device | None = None) -> Tensor:
    """A new handle on `count` values. Integers and booleans become the default float."""
    tensor = as_tensor(values, device or CPU)
    if tensor.shape != (count,):
        raise ValueError(
            f"{name}: needs a vector of {count} values, one per entry, got shape {tensor.shape}"
        )
    if device is not None and tensor.device is not device:
        raise ValueError(
            f"{name}: the pattern is on {device}, and the values are on {tensor.device}. "
            "Move one with .to()"
        )
    return tensor.astype(tensor.dtype if tensor.dtype in INEXACT else get_default_dtype())


def promoted(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    dtype = promote_dtypes(first.dtype, second.dtype)
    return cast(first, dtype), cast(second, dtype)


def as_shape(name: str, shape: Any) -> Shape:
    try:
        sizes = tuple(map(as_size, shape))
    except TypeError:
        raise TypeError(f"{name}: a shape must be a tuple of integers, got {shape!r}") from None
    if not 2 <= len(sizes) < MOST_AXES or any(size < 0 for size in sizes):
        raise ValueError(
            f"{name}: needs a shape (*batch, rows, columns) with no negative size, got {sizes}"
        )
    check_shape(name, sizes)
    return sizes


def as_indices(name: str, what: str, indices: Any) -> Indices:
    """Integers on the host, as int64. A recording that reads them holds for these alone."""
    try:
        array = (
            peek(indices, f"builds a pattern from {what}")
            if isinstance(indices, Tensor)
            else np.asarray(indices)
        )
    except ValueError:
        raise ValueError(f"{name}: {what} must be an array, got lists of unequal lengths") from None
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name}: {what} must be integers of up to 64 bits, got {array.dtype}")
    if array.dtype == np.uint64 and array.max(initial=0) >> 63:
        raise IndexError(f"{name}: {array.max()} in {what} is out of range")
    return array.astype(np.int64, copy=False)


def check_range(name: str, indices: Indices, size: int, axis: str) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        entry = int(np.argmax((indices < 0) | (indices >= size)))
        raise IndexError(
            f"{name}: entry {entry} has index {indices[entry]} along {axis}, which must be at "
            f"least 0 and under {size}"
        )


def keys_of(name: str, locations: Any, shape: Shape) -> Indices:
    """The flat positions of `[count, ndim]` locations."""
    array = as_indices(name, "locations", locations)
    if array.shape == (0,):
        array = array.reshape(0, len(shape))
    if array.ndim != 2 or array.shape[1] != len(shape):
        is_transposed = array.ndim == 2 and array.shape[0] == len(shape)
        raise ValueError(
            f"{name}: needs locations of shape [count, {len(shape)}], as from np.argwhere, got "
            f"{array.shape}" + (". Did you mean their transpose?" if is_transposed else "")
        )
    keys = np.zeros(len(array), np.int64)
    for axis, size in enumerate(shape):
        check_range(name, array[:, axis], size, f"axis {axis}")
        keys *= size
        keys += array[:, axis]
    return keys


def common_batch(name: str, first: Shape, second: Shape) -> Shape:
    """The batch axes that two shapes of matrices broadcast to."""
    if first[:-2] == second[:-2]:
        return first[:-2]
    try:
        return common_shape(name, [first[:-2], second[:-2]])
    except ValueError:
        raise ValueError(f"{name}: batch axes must broadcast, got {first} and {second}") from None
