"""New patterns from validated ones, on the host: transposes and products.

These are primitives so as to have a twin for small patterns and a kernel for large ones. They run
at once and never enter a graph, since the sizes of their results depend on their operands' values.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.core.calls import Call
from pullback.core.devices import CPU
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.sparse.primitives.layout import check_fits, rows_of_entries
from pullback.sparse.primitives.triangles import triangles

Indices: TypeAlias = NDArray[np.integer[Any]]


def indptr_of(lengths: Indices) -> Indices:
    """The `indptr` of rows with these lengths."""
    indptr = np.zeros(lengths.size + 1, np.int32)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def inverse_of(order: Indices) -> Indices:
    """The permutation that undoes `order`."""
    inverse = np.empty_like(order)
    inverse[order] = np.arange(order.size, dtype=order.dtype)
    return inverse


class _Transpose(Primitive):
    kernel = "sparse.structure.transpose"

    def infer(self, indptr: Spec, indices: Spec, *, columns: int) -> Sequence[Spec]:
        return indptr.like((columns + 1,)), indices, indices, indices

    def twin(self, xp: Any, indptr: Any, indices: Any, *, columns: int) -> Sequence[Any]:
        sources = np.argsort(indices, kind="stable")
        rows = rows_of_entries(np, indptr, indices.size)[sources]
        return (
            indptr_of(np.bincount(indices, minlength=columns)),
            rows,
            sources,
            inverse_of(sources),
        )


class _ProductLengths(Primitive):
    kernel = "sparse.structure.product_lengths"

    def infer(self, indptr: Spec, *others: Spec, columns: int) -> Spec:
        return indptr.like((indptr.size - 1,))

    def twin(self, xp: Any, *patterns: Any, columns: int) -> Any:
        keys = np.unique(triangles(np, *patterns, columns=columns)[2])
        return np.bincount(keys // columns, minlength=patterns[0].size - 1)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        # An outer product has as many triangles as its factors' entries multiplied together.
        return max(operands[1].size * operands[3].size // 64, operands[0].size)


class _ProductColumns(Primitive):
    kernel = "sparse.structure.product_columns"

    def infer(self, indptr: Spec, *patterns: Spec, columns: int, entries: int) -> Spec:
        return indptr.like((entries,))

    def twin(self, xp: Any, indptr: Any, *patterns: Any, columns: int, entries: int) -> Any:
        return np.unique(triangles(np, *patterns, columns=columns)[2]) % columns


_TRANSPOSE = _Transpose("sparse_transpose", register=False)
_PRODUCT_LENGTHS = _ProductLengths("sparse_product_lengths", register=False)
_PRODUCT_COLUMNS = _ProductColumns("sparse_product_columns", register=False)


def _run(primitive: Primitive, *arrays: Indices, **params: int) -> Any:
    specs = [Spec(array.shape, array.dtype, CPU) for array in arrays]
    return Call(primitive, specs, {key: int(size) for key, size in params.items()}).run(
        list(arrays)
    )


def transpose(indptr: Indices, indices: Indices, columns: int) -> list[Indices]:
    """The last four arrays of a `Layout`. The transpose's rows are sorted even if these are not."""
    *transposed, order = _run(_TRANSPOSE, indptr, indices, columns=columns)
    return [order, *transposed]


def product(*patterns: Indices, columns: int) -> list[Indices]:
    """The six arrays of the `Layout` of a product, from `indptr` and `indices` of both factors."""
    lengths = _run(_PRODUCT_LENGTHS, *patterns, columns=columns)
    entries = int(lengths.sum(dtype=np.int64))
    check_fits("matmul", entries=entries)
    indptr = indptr_of(lengths)
    unsorted = _run(_PRODUCT_COLUMNS, indptr, *patterns, columns=columns, entries=entries)
    _, *transposed, _ = transpose(indptr, unsorted, columns)
    transposed_order, *own = transpose(transposed[0], transposed[1], lengths.size)
    return [*own, *transposed, transposed_order]
