"""From a sparse tensor to other forms, and to other batches of its matrices."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import working
from pullback.ir.views import Shape
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.sparse import checks
from pullback.sparse.construction import inexact
from pullback.sparse.pattern import Pattern
from pullback.sparse.selection import submatrix
from pullback.sparse.structure import Indices
from pullback.sparse.tensor import SparseTensor


def positions_in(matrix: SparseTensor, shape: Sequence[int]) -> Tensor:
    """Each entry's flat position in a dense tensor whose `shape` broadcasts to the matrix's."""
    coordinates = matrix._pattern.coordinates()
    positions = coordinates[-1] if shape and shape[-1] != 1 else coordinates[-1] * 0
    for axis in range(-2, -len(shape) - 1, -1):
        if shape[axis] != 1:
            positions = positions + coordinates[axis] * prod(shape[axis + 1 :])
    return positions


def summed_into(matrix: SparseTensor, shape: Shape) -> Tensor:
    """The matrix as a dense tensor, summed along the axes on which `shape` is 1."""
    zeros = pb.zeros(prod(shape), dtype=matrix.dtype, device=matrix.device)
    sums = apply(SCATTER, zeros, matrix._values, positions_in(matrix, shape), mode="add")
    return pb.reshape(sums, shape)


def to_dense(matrix: SparseTensor) -> Tensor:
    return summed_into(matrix, matrix.shape)


def to_scipy(matrix: SparseTensor) -> Any:
    if matrix.ndim != 2:
        raise ValueError(
            f"to_scipy: needs a single matrix, got shape {matrix.shape}. Take one with A[i]"
        )
    values = matrix._values.numpy().astype(working(matrix.dtype))
    indptr, indices = matrix._pattern.on_host()
    sparse = checks.scipy_module("to_scipy", "sparse")
    return sparse.csr_array((values, indices.copy(), indptr.copy()), shape=matrix.shape)


def to(matrix: SparseTensor, device: Any, dtype: Any) -> SparseTensor:
    values = matrix._values.to(device, dtype)
    inexact("to", values.dtype)
    return SparseTensor(matrix._pattern.to(values.device), values)


def get_item(matrix: SparseTensor, key: Any) -> SparseTensor:
    """The matrices that `key` picks along the batch axes, or rows and columns of a single one."""
    parts = key if isinstance(key, tuple) else (key,)
    if matrix.ndim == 2 and any(part is not None for part in parts):
        return submatrix(matrix, parts)
    if sum(part is not None for part in parts) > matrix.ndim - 2 or any(
        part is ... for part in parts
    ):
        raise IndexError(
            f"a sparse tensor of shape {matrix.shape} takes indices along its {matrix.ndim - 2} "
            "batch axes only. Read entries with .to_coo() or .to_dense()"
        )
    return _selected("index", matrix, np.asarray(_numbers(matrix)[key]))


def broadcast_batch(name: str, matrix: SparseTensor, batch: Shape) -> SparseTensor:
    """The matrices repeated along the batch axes that they lack."""
    if matrix.shape[:-2] == batch:
        return matrix
    return _selected(name, matrix, np.broadcast_to(_numbers(matrix), batch))


def unstacked(matrix: SparseTensor) -> tuple[Pattern, Tensor]:
    """The pattern that the elements along the first axis share, and a row of values for each."""
    if matrix.ndim < 3 or not matrix.shape[0]:
        raise ValueError(
            f"only a batch of sparse matrices can be mapped over, got shape {matrix.shape}. "
            "Pass a single matrix with in_axes=None, or close over it"
        )
    pattern, _ = matrix._pattern.select("vmap", _numbers(matrix)[0, ...])
    if not np.array_equal(_repeated(pattern, matrix.shape[0]).keys(), matrix._pattern.keys()):
        raise ValueError(
            "sparse matrices can be mapped over only if they share one pattern. "
            "Sparse operations take a batch of differing patterns directly"
        )
    return pattern, matrix.values.reshape(matrix.shape[0], pattern.indices.size)


def stacked(matrix: SparseTensor) -> tuple[Pattern, Tensor]:
    """Undoes `unstacked`."""
    return _repeated(matrix._pattern, len(matrix._values)), matrix.values.flatten()


def _repeated(pattern: Pattern, count: int) -> Pattern:
    numbers = np.arange(prod(pattern.shape[:-2])).reshape(pattern.shape[:-2])
    return pattern.select("vmap", np.broadcast_to(numbers, (count, *numbers.shape)))[0]


def _numbers(matrix: SparseTensor) -> Indices:
    return np.arange(prod(matrix.shape[:-2])).reshape(matrix.shape[:-2])


def _selected(name: str, matrix: SparseTensor, numbers: Indices) -> SparseTensor:
    pattern, entries = matrix._pattern.select(name, numbers)
    return SparseTensor(pattern, apply(GATHER, matrix._values, entries))
