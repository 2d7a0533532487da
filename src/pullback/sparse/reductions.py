"""Sums, diagonals and softmax over the stored entries."""

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Axes, Tensor
from pullback.ir.dtypes import working
from pullback.ops.operands import as_axes
from pullback.sparse import checks
from pullback.sparse.conversion import summed_into
from pullback.sparse.primitives import rows
from pullback.sparse.tensor import SparseTensor


def softmax(matrix: SparseTensor) -> SparseTensor:
    """The softmax over each row's stored entries. Other entries count as minus infinity.

    >>> pb.sparse.softmax(pb.sparse.csr([0, 2], [0, 2], [5.0, 5.0], (1, 3))).to_dense().tolist()
    [[0.5, 0.0, 0.5]]
    """
    pattern = checks.as_sparse("softmax", matrix)._pattern
    return SparseTensor(
        pattern, apply(rows.SOFTMAX, matrix._values, pattern.indptr, pattern.indices)
    )


def total(matrix: SparseTensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = as_axes("sum", axis, matrix.ndim)
    shape = tuple(1 if at in axes else size for at, size in enumerate(matrix.shape))
    wide = matrix.astype(working(matrix.dtype))
    if matrix.ndim - 1 in axes:
        partial = pb.sum(_row_sums(wide), axes, keepdims=True)
    elif matrix.ndim - 2 in axes:
        partial = pb.sum(_row_sums(wide.mT).mT, axes, keepdims=True)
    else:
        partial = summed_into(wide, shape)
    kept = shape if keepdims else tuple(size for at, size in enumerate(shape) if at not in axes)
    return pb.reshape(partial, kept).astype(matrix.dtype)


def diagonal(matrix: SparseTensor) -> Tensor:
    *_, rows, columns = matrix._pattern.coordinates()
    kept = SparseTensor(matrix._pattern, pb.where(rows == columns, matrix._values, 0))
    return total(kept, -1, keepdims=False)[..., : min(matrix.shape[-2:])]


def _row_sums(matrix: SparseTensor) -> Tensor:
    pattern = matrix._pattern
    sums = apply(rows.ROW_SUM, matrix._values, pattern.indptr, pattern.indices)
    return pb.reshape(sums, (*matrix.shape[:-1], 1))
