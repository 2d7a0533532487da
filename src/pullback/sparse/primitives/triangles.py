"""The values of a product of two sparse matrices.

See `pullback.backends.cpu.kernels.sparse.triangles`.
"""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.sparse.primitives.layout import (
    Stacking,
    check_indices,
    check_values,
    rows_of_entries,
    runs,
    sum_by,
)

LEFT, RIGHT, PRODUCT = SIDES = range(3)


def triangles(xp: Any, *patterns: Any, columns: int) -> tuple[Any, Any, Any]:
    """For twins: each triangle's entry in both factors, and its flat position in the product."""
    left_indptr, left_indices, right_indptr, right_indices = patterns
    right, left = runs(xp, right_indptr[left_indices], xp.diff(right_indptr)[left_indices])
    rows = rows_of_entries(xp, left_indptr, left_indices.size)
    return left, right, rows[left] * columns + right_indices[right]


def _others(side: int) -> list[int]:
    return [other for other in SIDES if other != side]


class TriangleSum(Primitive):
    """The sums onto one side of `left @ right = product`, from values on the other two.

    The values are followed by `indptr` and `indices` of each side, and by the three arrays of the
    left side's transpose.
    """

    kernel = "sparse.triangles.triangle_sum"

    def infer(self, first: Spec, second: Spec, *arrays: Spec, onto: int, columns: int) -> Spec:
        for side, values in zip(_others(onto), (first, second), strict=True):
            check_indices(
                self.name, arrays[2 * side : 2 * side + 2], check_values(self.name, values)
            )
        entries = arrays[2 * onto + 1].size
        check_indices(self.name, arrays[2 * onto : 2 * onto + 2], entries)
        check_indices(self.name, arrays[6:], arrays[1].size)
        if first.dtype != second.dtype:
            raise TypeError(f"{self.name}: dtypes must match, got {first} and {second}")
        return first.like((entries,))

    def twin(self, xp: Any, first: Any, second: Any, *arrays: Any, onto: int, columns: int) -> Any:
        *entries, keys = triangles(xp, *arrays[:4], columns=columns)
        indptr, indices = arrays[4:6]
        stored = rows_of_entries(xp, indptr, indices.size) * columns + indices
        entries.append(xp.searchsorted(stored, keys))
        at_first, at_second = (entries[side] for side in _others(onto))
        terms = first[at_first] * second[at_second]
        return sum_by(xp, terms, entries[onto], arrays[2 * onto + 1].size)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return 8 * max(spec.size for spec in operands)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return [*(1 - at for at in (0, 1) if needs[at]), *range(2, len(needs))]

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        onto, arrays = step.params["onto"], step.operands[2:]
        gradients: list[Tensor | None] = [None] * len(step.needs)
        for at, side in enumerate(_others(onto)):
            if step.needs[at]:
                values = {onto: g, _others(onto)[1 - at]: conjugated(step.operands[1 - at])}
                operands = [values[other] for other in _others(side)]
                gradients[at] = apply(self, *operands, *arrays, **{**step.params, "onto": side})
        return gradients

    def batch(
        self, size: int, batched: Sequence[bool], *operands: Tensor, onto: int, columns: int
    ) -> Tensor:
        stacking = Stacking(size, batched, operands)
        rows, inner = stacking.length(2) - 1, stacking.length(4) - 1
        arrays = []
        for at, step in zip(range(2, 10, 2), (inner, columns, columns, rows), strict=True):
            arrays += [stacking.indptr(at), stacking.indices(at + 1, step)]
        arrays.append(stacking.indices(10, stacking.length(10)))
        values = stacking.merged(0), stacking.merged(1)
        sums = apply(self, *values, *arrays, onto=onto, columns=size * columns)
        return stacking.split(sums, stacking.length(3 + 2 * onto))


TRIANGLE_SUM = TriangleSum("sparse_triangle_sum")
