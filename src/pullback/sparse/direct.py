"""Solving a sparse system by factoring it."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.dtypes import promote_dtypes
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.operands import as_tensor
from pullback.sparse import checks, superlu
from pullback.sparse.factorizations import factor_of
from pullback.sparse.matmul import Columns
from pullback.sparse.primitives.layout import check_dense, check_layout
from pullback.sparse.primitives.products import SAMPLED, batch_with_dense
from pullback.sparse.selection import triangle
from pullback.sparse.tensor import SparseTensor


class Solve(Primitive):
    """`A⁻¹·right`, or `A⁻ᴴ·right`. The values keep their dtype, so one factor serves every call."""

    def infer(self, values: Spec, right: Spec, *layout: Spec, adjoint: bool) -> Spec:
        rows, _ = check_layout(self.name, layout, values)
        check_dense(
            self.name, right, rows, values.like(dtype=promote_dtypes(values.dtype, right.dtype))
        )
        return right

    def twin(self, xp: Any, values: Any, right: Any, *layout: Any, adjoint: bool) -> Any:
        if not len(right):
            return right.copy()
        factor = factor_of(xp, values, *layout[:2])
        return xp.ascontiguousarray(
            xp.asarray(factor.solve(superlu.on_host(xp, right), adjoint=adjoint))
        )

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return [0, *range(2, 9 if needs[0] else 8)]

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        (values, _, *layout), adjoint = step.operands, step.params["adjoint"]
        pulled = apply(self, values, g, *layout, adjoint=not adjoint)
        change = None
        if step.needs[0]:
            pair = (step.results[0], pulled) if adjoint else (pulled, step.results[0])
            change = -apply(SAMPLED, *pair, *layout).conj()
        return change, pulled, *[None] * 6

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, adjoint: bool) -> Tensor:
        return batch_with_dense(self, size, batched, operands, adjoint=adjoint)


_SOLVE = Solve("sparse_solve")


def check_right_side(name: str, matrix: SparseTensor, right: Tensor) -> None:
    if right.shape[-2:][:1] != matrix.shape[-1:]:
        raise ValueError(
            f"{name}: a matrix of shape {matrix.shape} needs b of shape ({matrix.shape[-1]},) or "
            f"(..., {matrix.shape[-1]}, columns), got {right.shape}"
        )


def solve(A: SparseTensor, b: TensorLike) -> Tensor:
    """The `x` with `A @ x = b`, for a vector `b` or for each column of `[*batch, n, columns]`.

    It is differentiable in `A.values` and in `b`. The matrix is factored in double precision, once
    until its values change, and the backward pass uses that factor too. A singular matrix raises
    `numpy.linalg.LinAlgError`.

    >>> pb.sparse.solve(pb.sparse.from_dense([[2.0, 0.0], [1.0, 1.0]]), [2.0, 3.0]).tolist()
    [1.0, 2.0]
    """
    right = as_tensor(b, checks.as_square("solve", A).device)
    check_right_side("solve", A, right)
    columns = Columns("solve", A._pattern, right.astype(promote_dtypes(A.dtype, right.dtype)))
    return columns.restore(
        apply(_SOLVE, A._values, columns.matrix, *A._pattern.layout, adjoint=False)
    )


def solve_triangular(A: SparseTensor, b: TensorLike, *, upper: bool) -> Tensor:
    """`solve` for the upper triangle of `A`, or else the lower one. The rest of `A` is not read.

    >>> A = pb.sparse.from_dense([[2.0, 9.0], [1.0, 1.0]])
    >>> pb.sparse.solve_triangular(A, [2.0, 3.0], upper=False).tolist()
    [1.0, 2.0]
    """
    right = as_tensor(b, checks.as_square("solve_triangular", A).device)
    check_right_side("solve_triangular", A, right)
    return solve(triangle(A, bool(upper)), right)
