"""Some rows, some columns or one triangle of a matrix."""

from typing import Any

import numpy as np

from pullback.core.arrays import peek
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor
from pullback.ops.indexing.gather import GATHER
from pullback.sparse import checks
from pullback.sparse.pattern import Pattern, index_tensor
from pullback.sparse.primitives.layout import check_fits, runs
from pullback.sparse.structure import Indices, indptr_of
from pullback.sparse.tensor import SparseTensor


def submatrix(matrix: SparseTensor, parts: tuple[Any, ...]) -> SparseTensor:
    """`matrix[rows]` or `matrix[rows, columns]`, for a single matrix."""
    if len(parts) > 2 or (len(parts) == 2 and not any(isinstance(x, slice) for x in parts)):
        raise IndexError(
            "a sparse matrix takes A[rows], A[:, columns] or A[rows][:, columns]. Read entries "
            "with .to_coo() or .to_dense()"
        )
    for axis, part in enumerate(parts):
        if not (isinstance(part, slice) and part == slice(None)):
            chosen = _positions(part, matrix.shape[axis])
            matrix = _rows(matrix.mT, chosen).mT if axis else _rows(matrix, chosen)
    return matrix.copy()


def _positions(part: Any, size: int) -> Indices:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    array = (
        peek(part, "selects from a sparse matrix") if isinstance(part, Tensor) else np.asarray(part)
    )
    if array.ndim != 1:
        raise IndexError(
            "a sparse matrix takes a slice, a vector of integers or a mask along each axis, and "
            "keeps both axes. For one row write A[[i]]"
        )
    is_mask = array.dtype.kind == "b"
    positions: Indices = np.arange(size)[
        array if is_mask else checks.as_indices("index", "an index", array)
    ]
    return positions


def _rows(matrix: SparseTensor, chosen: Indices) -> SparseTensor:
    indptr, indices = matrix._pattern.on_host()
    lengths = indptr[chosen + 1] - indptr[chosen]
    check_fits("index", entries=int(lengths.sum(dtype=np.int64)))
    entries, _ = runs(np, indptr[chosen], lengths)
    shape, arrays = (chosen.size, matrix.shape[1]), [indptr_of(lengths), indices[entries]]
    values = apply(GATHER, matrix._values, index_tensor(entries, matrix.device))
    return SparseTensor(Pattern.from_host(shape, arrays, matrix.device), values)


def triangle(matrix: SparseTensor, upper: bool) -> SparseTensor:
    """The entries on the diagonal and on one side of it, in each square matrix."""
    pattern, entries = matrix._pattern.derive(_triangle, matrix._pattern, upper)
    return SparseTensor(pattern, apply(GATHER, matrix._values, entries))


def _triangle(pattern: Pattern, _: Pattern, upper: bool) -> tuple[Pattern, Tensor]:
    keys, size = pattern.keys(), max(pattern.shape[-1], 1)
    rows, columns = keys // size % size, keys % size
    entries = np.flatnonzero(rows <= columns if upper else rows >= columns)
    kept = Pattern.from_keys("solve_triangular", pattern.shape, keys[entries], pattern.device)
    return kept, index_tensor(entries, pattern.device)
