"""The products of a sparse matrix with dense ones. Each is the others' reverse rule.

With `S(P, Q)[i, j] = conj(P[i]) · Q[j]` on the pattern, `C = A·B` has `dB = Aᴴ·G` and
`dA = conj(S(G, B))`. Over the transposed pattern that is `S(B, G)`, which fetches the same rows of
G as `Aᴴ·G` does: so when both gradients are wanted, one sweep computes them.
"""

from collections.abc import Sequence
from typing import Any

import pullback as pb
from pullback.core.dispatch import apply, apply_many
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.sparse.primitives.layout import (
    Layout,
    Stacking,
    check_dense,
    check_layout,
    rows_of_entries,
    sum_by,
)
from pullback.sparse.primitives.rows import transposed_values

_TWIN_ELEMENTS = 1 << 22
"""Twins take as many columns at a time as keep their temporaries to about this size."""


def _column_blocks(entries: int, width: int) -> list[slice]:
    step = max(_TWIN_ELEMENTS // max(entries, 1), 1)
    return [slice(first, first + step) for first in range(0, max(width, 1), step)]


def batch_with_dense(
    primitive: Primitive,
    size: int,
    batched: Sequence[bool],
    operands: Sequence[Tensor],
    **params: Any,
) -> Tensor:
    """The batching rule of a primitive that treats each column of a dense matrix alike."""
    values, dense, *layout = operands
    if sum(batched) == 1 and batched[1]:
        _, columns, width = dense.shape
        wide = pb.reshape(pb.moveaxis(dense, 0, 1), (columns, size * width))
        product = apply(primitive, values, wide, *layout, **params)
        return pb.moveaxis(pb.reshape(product, (product.shape[0], size, width)), 1, 0)
    stacking = Stacking(size, batched, operands)
    product = apply(
        primitive, stacking.merged(0), stacking.merged(1), *stacking.layout(2), **params
    )
    return stacking.split(product, stacking.length(2) - 1)


class _WithDense(Primitive):
    """Takes a dense matrix and then a `Layout` as its last operands."""

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        dense, indptr, indices = operands[-7:-4]
        return 4 * (4 * indices.size + indptr.size) * dense.shape[1]


class Matmul(_WithDense):
    """`A @ dense`."""

    kernel = "sparse.product.matmul"
    takes_epilogue = True

    def infer(self, values: Spec, dense: Spec, *layout: Spec) -> Spec:
        rows, columns = check_layout(self.name, layout, values)
        return dense.like((rows, check_dense(self.name, dense, columns, values)))

    def twin(self, xp: Any, values: Any, dense: Any, indptr: Any, indices: Any, *_: Any) -> Any:
        rows = rows_of_entries(xp, indptr, indices.size)
        blocks = [
            sum_by(xp, values[:, None] * dense[indices, block], rows, indptr.size - 1)
            for block in _column_blocks(indices.size, dense.shape[1])
        ]
        return xp.concatenate(blocks, axis=1)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return [*(1 - at for at in (0, 1) if needs[at]), *range(2, 8)]

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        values, dense, *layout = step.operands
        return *_matmul_gradients(g, values, dense, Layout(*layout), step.needs), *[None] * 6

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor) -> Tensor:
        return batch_with_dense(self, size, batched, operands)


class Sampled(_WithDense):
    """`conj(own[i]) · dense[j]` for each entry (i, j)."""

    kernel = "sparse.product.sampled"

    def infer(self, own: Spec, dense: Spec, *layout: Spec) -> Spec:
        rows, columns = check_layout(self.name, layout)
        if check_dense(self.name, own, rows, own) != check_dense(self.name, dense, columns, own):
            raise ValueError(f"{self.name}: widths must match, got {own} and {dense}")
        return own.like(layout[1].shape)

    def twin(self, xp: Any, own: Any, dense: Any, indptr: Any, indices: Any, *_: Any) -> Any:
        rows = rows_of_entries(xp, indptr, indices.size)
        return sum(
            (own[rows, block].conj() * dense[indices, block]).sum(axis=1)
            for block in _column_blocks(indices.size, dense.shape[1])
        )

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return [*(1 - at for at in (0, 1) if needs[at]), *range(2, 8)]

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        own, dense, *layout = step.operands
        return *_sampled_gradients(g, own, dense, Layout(*layout), step.needs), *[None] * 6

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor) -> Tensor:
        stacking = Stacking(size, batched, operands)
        dots = apply(self, stacking.merged(0), stacking.merged(1), *stacking.layout(2))
        return stacking.split(dots, stacking.length(3))


class MatmulAndSampled(_WithDense):
    """`Matmul` and `Sampled` of one dense matrix, in one sweep."""

    kernel = "sparse.product.matmul_and_sampled"

    def infer(self, values: Spec, own: Spec, dense: Spec, *layout: Spec) -> Sequence[Spec]:
        return MATMUL.infer(values, dense, *layout), SAMPLED.infer(own, dense, *layout)

    def composition(self, values: Tensor, own: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        return apply(MATMUL, values, *rest), apply(SAMPLED, own, *rest)


MATMUL = Matmul("sparse_matmul")
SAMPLED = Sampled("sparse_sampled")
MATMUL_AND_SAMPLED = MatmulAndSampled("sparse_matmul_and_sampled")


def _matmul_gradients(
    g: Tensor, values: Tensor, dense: Tensor, layout: Layout, needs: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    if not needs[1]:
        return conjugated(apply(SAMPLED, g, dense, *layout)), None
    adjoint = conjugated(transposed_values(values, layout))
    if not needs[0]:
        return None, apply(MATMUL, adjoint, g, *layout.transposed)
    product, dots = apply_many(MATMUL_AND_SAMPLED, adjoint, dense, g, *layout.transposed)
    return transposed_values(dots, layout.transposed), product


def _sampled_gradients(
    g: Tensor, own: Tensor, dense: Tensor, layout: Layout, needs: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    return (
        apply(MATMUL, conjugated(g), dense, *layout) if needs[0] else None,
        apply(MATMUL, transposed_values(g, layout), own, *layout.transposed) if needs[1] else None,
    )
