"""The factorizations that have a triangular factor: Cholesky's and QR."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from numpy.linalg import LinAlgError

from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.failures import NOT_DEFINITE
from pullback.linalg.existence import resolution, unless_undefined
from pullback.linalg.finite import or_harmless, sparing_unused
from pullback.linalg.lapack import (
    OnMatrices,
    adjoint,
    explained,
    hermitian_part,
    matrices,
    square_matrices,
    times,
)
from pullback.linalg.systems import SOLVE_TRIANGULAR
from pullback.linalg.vectors import leading_columns, or_zeros
from pullback.ops.reductions.norms import usable_scale
from pullback.ops.shapes.matrices import diagonal, from_diagonal, tril
from pullback.ops.shapes.slicing import concat

_DEPENDENT = "qr: there is no gradient where the columns are linearly dependent"


def _mirrored(x: Tensor) -> Tensor:
    """The Hermitian matrices that have the lower triangles of `x`."""
    below = tril(x, -1)
    return below + adjoint(below) + from_diagonal(diagonal(x).real)


def _divided(upper: Tensor, b: Tensor, failure: str) -> Tensor:
    return apply(SOLVE_TRIANGULAR, upper, b, upper=True, failure=failure)


class Cholesky(OnMatrices):
    """Its operand is Hermitian."""

    kernel = "linalg.cholesky"

    def infer(self, a: Spec) -> Spec:
        return a

    def twin(self, xp: Any, a: Any) -> Any:
        factor = explained(NOT_DEFINITE, xp.linalg.cholesky, a)
        if xp.isnan(factor).any() and xp.isfinite(a).all():  # CuPy tells of failure with NaN.
            raise LinAlgError(NOT_DEFINITE)
        return factor

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (-1,)

    @sparing_unused
    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        upper = adjoint(step.results[0])
        half = _divided(upper, _mirrored(times(upper, g)) * 0.5, NOT_DEFINITE)
        return [_divided(upper, adjoint(half), NOT_DEFINITE)]


class Qr(OnMatrices):
    """Its operand has at least as many rows as columns."""

    def infer(self, a: Spec, *, mode: str) -> list[Spec]:
        *batch, rows, columns = a.shape
        inner = rows if mode == "complete" else columns
        return [a.like((*batch, rows, inner)), a.like((*batch, inner, columns))]

    def twin(self, xp: Any, a: Any, *, mode: str) -> Any:
        return xp.linalg.qr(a, mode)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (-2, -1)

    @sparing_unused
    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        count = step.specs[0].shape[-1]
        if not count:
            return [None]
        (q, r), (to_q, to_r) = step.results, or_zeros(step, gs)
        q, to_q = q[..., :count], leading_columns("qr", to_q, count)
        r, to_r = r[..., :count, :], to_r[..., :count, :]
        # Divided by a middling pivot, R can be multiplied by a cotangent of any scale.
        pivots = abs(diagonal(r)).sqrt()
        scale = usable_scale(pivots.max(-1) * pivots.min(-1))[..., None, None]
        r, to_q = r / scale, to_q / scale
        total = to_q + times(q, _mirrored(times(r, adjoint(to_r)) - times(adjoint(to_q), q)))
        # Each pivot is measured against its own column, whose scale does not matter.
        is_dependent = (abs(diagonal(r)) <= resolution(r.mT)[..., 0]).any(-1)[..., None, None]
        total, r = unless_undefined(total, is_dependent, _DEPENDENT), or_harmless(~is_dependent, r)
        return [adjoint(_divided(r, adjoint(total), _DEPENDENT))]


CHOLESKY = Cholesky("cholesky")
QR = Qr("qr")


def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ Lᴴ` is the Hermitian part of `x`, or else `Lᴴ`.

    >>> pb.linalg.cholesky(pb.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    lower = apply(CHOLESKY, hermitian_part(square_matrices("cholesky", x)))
    return adjoint(lower) if upper else lower


class QrFactors(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(x: TensorLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QrFactors:
    """`Q` with orthonormal columns and upper triangular `R`, whose product is `x`.

    >>> [factor.shape for factor in pb.linalg.qr(pb.ones((5, 2)))]
    [(5, 2), (2, 2)]
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f'qr: the mode must be "reduced" or "complete", got {mode!r}')
    x = matrices("qr", x)
    rows, columns = x.shape[-2:]
    if rows >= columns:
        return QrFactors(*apply_many(QR, x, mode=mode))
    q, r = apply_many(QR, x[..., :rows], mode="reduced")
    return QrFactors(q, concat([r, times(adjoint(q), x[..., rows:])], -1))
