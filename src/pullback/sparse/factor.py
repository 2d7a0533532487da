"""The Cholesky factor of a sparse matrix, and an ordering that keeps it sparse."""

from math import prod
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.indexing.gather import GATHER
from pullback.sparse import checks
from pullback.sparse.factor_primitives import CHOLESKY
from pullback.sparse.orderings import minimum_degree
from pullback.sparse.pattern import Pattern, index_tensor
from pullback.sparse.primitives.layout import check_fits, rows_of_entries
from pullback.sparse.structure import Indices, indptr_of, inverse_of
from pullback.sparse.tensor import SparseTensor


def cholesky(A: SparseTensor, permutation: TensorLike | None = None) -> SparseTensor:
    """The lower triangular `L` with `L @ Lᴴ = A[permutation][:, permutation]`.

    Its pattern depends on the pattern of `A` alone, and it is differentiable in `A.values`. A
    matrix that is not Hermitian and positive definite raises `numpy.linalg.LinAlgError`.

    >>> pb.sparse.cholesky(pb.sparse.from_dense([[4.0, 2.0], [2.0, 10.0]])).to_dense().tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    pattern = checks.as_square("cholesky", A)._pattern
    filled, *sources = pattern.derive(_analysis, pattern, _order_of(pattern, permutation).tobytes())
    padded = pb.concat([A._values, pb.zeros(1, dtype=A.dtype, device=A.device)])
    lower, upper = (apply(GATHER, padded, entries) for entries in sources)
    values = apply(CHOLESKY, lower, conjugated(upper), filled.indptr, filled.indices)
    return SparseTensor(filled, values).mT


def _order_of(pattern: Pattern, permutation: Any) -> Indices:
    """The permutation of the block-diagonal matrix."""
    if permutation is None:
        return np.arange(pattern.rows, dtype=np.int64)
    order, size = checks.as_indices("cholesky", "the permutation", permutation), pattern.shape[-1]
    if (
        order.shape not in (pattern.shape[:-1], (size,))
        or (np.sort(order) != np.arange(size)).any()
    ):
        raise ValueError(
            f"cholesky: a permutation for shape {pattern.shape} must hold each of range({size}) "
            f"once along its last axis, got {np.array2string(order, threshold=8)}"
        )
    offsets = np.arange(prod(pattern.shape[:-2])).reshape(*pattern.shape[:-2], 1) * size
    return (order + offsets).reshape(-1)


def _analysis(pattern: Pattern, _: Pattern, order: bytes) -> tuple[Pattern, Tensor, Tensor]:
    """The pattern of `Lᵀ`, and for each of its entries, which of the matrix's lies there below the
    diagonal and which above. Where there is none, that is the number after the last."""
    (indptr, indices), size = pattern.on_host(), pattern.rows
    position = inverse_of(np.frombuffer(order, np.int64))
    rows, columns = position[rows_of_entries(np, indptr, indices.size)], position[indices]
    keys = np.minimum(rows, columns) * size + np.maximum(rows, columns)
    lengths, filled = _fill(np.union1d(keys, np.arange(size) * (size + 1)), size)
    places = np.searchsorted(np.repeat(np.arange(size) * size, lengths) + filled, keys)
    sources = np.full((2, filled.size), indices.size)
    for source, is_there in zip(sources, (rows >= columns, rows <= columns), strict=True):
        source[places[is_there]] = np.flatnonzero(is_there)
    result = Pattern.from_host(pattern.shape, [indptr_of(lengths), filled], pattern.device)
    return (
        result,
        index_tensor(sources[0], pattern.device),
        index_tensor(sources[1], pattern.device),
    )


def _fill(keys: Indices, size: int) -> tuple[Indices, Indices]:
    """The rows' lengths and columns in an upper triangle, once elimination has filled it in.

    Eliminating a row joins all of its later columns, so it hands them to the first of them.
    """
    starts, columns = np.searchsorted(keys, np.arange(size + 1) * size), keys % max(size, 1)
    handed: dict[int, list[Indices]] = {}
    rows, entries = [], 0
    for row in range(size):
        own = columns[starts[row] : starts[row + 1]]
        if row in handed:
            own = np.unique(np.concatenate([own, *handed.pop(row)]))
        if own.size > 1:
            handed.setdefault(int(own[1]), []).append(own[1:])
        rows.append(own)
        entries += own.size
        check_fits("cholesky", entries=entries)
    return np.array([own.size for own in rows], np.int64), np.concatenate([columns[:0], *rows])


def ordering(A: SparseTensor) -> Tensor:
    """A permutation for `cholesky` that keeps the factor sparse, with one for each of a batch.

    It is SuperLU's minimum degree ordering of the pattern of `A + Aᵀ`.

    >>> arrow = pb.sparse.from_dense([[4.0, 1, 1, 1], [1, 4, 0, 0], [1, 0, 4, 0], [1, 0, 0, 4]])
    >>> pb.sparse.cholesky(arrow).nnz, pb.sparse.cholesky(arrow, pb.sparse.ordering(arrow)).nnz
    (10, 7)
    """
    pattern = checks.as_square("ordering", A)._pattern
    order = minimum_degree("ordering", *pattern.on_host())
    if order.size:
        order = order[np.argsort(order // A.shape[-1], kind="stable")] % A.shape[-1]
    return index_tensor(order.reshape(A.shape[:-1]), A.device, int64).astype(int64)
