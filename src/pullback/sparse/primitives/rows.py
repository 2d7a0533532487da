"""Primitives that move and reduce the values of a pattern. They take `indptr` and `indices`."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, int32
from pullback.ops.elementwise.arithmetic import chain
from pullback.sparse.primitives.layout import (
    Layout,
    Stacking,
    check_indices,
    check_values,
    rows_of_entries,
    sum_by,
)


class _AlongRows(Primitive):
    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return 1, 2

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor) -> Tensor:
        stacking = Stacking(size, batched, operands)
        result = apply(self, stacking.merged(0), stacking.indptr(1), stacking.merged(2))
        return stacking.split(
            result, stacking.length(1) - 1 if self is ROW_SUM else stacking.length(2)
        )


class RowSum(_AlongRows):
    """The sum of each row's values."""

    kernel = "sparse.rows.row_sum"

    def infer(self, values: Spec, *pattern: Spec) -> Spec:
        return values.like((check_indices(self.name, pattern, check_values(self.name, values)),))

    def twin(self, xp: Any, values: Any, indptr: Any, indices: Any) -> Any:
        return sum_by(xp, values, rows_of_entries(xp, indptr, values.size), indptr.size - 1)

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        return apply(SPREAD, g, *step.operands[1:]), None, None


class Spread(_AlongRows):
    """Each row's number, at all of that row's entries."""

    kernel = "sparse.rows.spread"
    moves_data = True

    def infer(self, by_row: Spec, indptr: Spec, indices: Spec) -> Spec:
        rows = check_indices(self.name, (indptr, indices), indices.size)
        if by_row.shape != (rows,):
            raise ValueError(f"{self.name}: needs a number for each of {rows} rows, got {by_row}")
        return by_row.like(indices.shape)

    def twin(self, xp: Any, by_row: Any, indptr: Any, indices: Any) -> Any:
        return by_row[rows_of_entries(xp, indptr, indices.size)]

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        return apply(ROW_SUM, g, *step.operands[1:]), None, None


class Softmax(_AlongRows):
    """The softmax of each row's values."""

    kernel = "sparse.rows.softmax"
    is_precise = True

    def infer(self, values: Spec, *pattern: Spec) -> Spec:
        if values.dtype not in FLOAT:
            raise TypeError(f"softmax: needs float values, got {values.dtype}")
        check_indices(self.name, pattern, check_values(self.name, values))
        return values

    def twin(self, xp: Any, values: Any, indptr: Any, indices: Any) -> Any:
        rows = rows_of_entries(xp, indptr, values.size)
        peaks = xp.full(indptr.size - 1, -xp.inf, values.dtype)
        xp.maximum.at(peaks, rows, values)
        exponentials = xp.exp(values - peaks[rows])
        return exponentials / sum_by(xp, exponentials, rows, peaks.size)[rows]

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return 1, 2, -1

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        pattern, weights = step.operands[1:], step.results[0]
        shared = apply(SPREAD, apply(ROW_SUM, chain(g, weights), *pattern), *pattern)
        return chain(g - shared, weights), None, None


class Permute(Primitive):
    """`values[order]`. Knowing the inverse makes its gradient another gather."""

    kernel = "sparse.rows.permute"
    moves_data = True

    def infer(self, values: Spec, order: Spec, inverse: Spec) -> Spec:
        if values.ndim != 1 or not order == inverse == values.like(dtype=int32):
            raise ValueError(f"{self.name}: needs an int32 order for {values}, got {order}")
        return values

    def twin(self, xp: Any, values: Any, order: Any, inverse: Any) -> Any:
        return values[order]

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return 1, 2

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        _, order, inverse = step.operands
        return apply(self, g, inverse, order), None, None

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor) -> Tensor:
        stacking = Stacking(size, batched, operands)
        count = stacking.length(0)
        orders = stacking.indices(1, count), stacking.indices(2, count)
        return stacking.split(apply(self, stacking.merged(0), *orders), count)


ROW_SUM = RowSum("sparse_row_sum")
SPREAD = Spread("sparse_spread")
SOFTMAX = Softmax("sparse_softmax")
PERMUTE = Permute("sparse_permute")


def transposed_values(values: Tensor, layout: Layout) -> Tensor:
    """The `values` on `layout`, in the order of its transpose."""
    return apply(PERMUTE, values, layout.transposed_order, layout.order)
