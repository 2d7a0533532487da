"""The singular value decomposition."""

from typing import Any, NamedTuple

from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, real_part
from pullback.linalg.existence import (
    inverse_gaps,
    resolution,
    shared_by_ties,
    unless_tied,
    unless_undefined,
    vectors_read,
)
from pullback.linalg.finite import sparing_unused
from pullback.linalg.lapack import OnMatrices, adjoint, matrices, times, where_finite
from pullback.linalg.vectors import leading_columns, or_zeros, phases
from pullback.ops.elementwise.logic import where
from pullback.ops.shapes.matrices import diagonal, from_diagonal
from pullback.ops.shapes.tiling import pad

_NOT_UNIQUE = (
    "svd: the vectors of a singular value that is repeated or 0 are not unique, and have no "
    "gradient (which second derivatives of singular values need too). Perturb the matrix, or "
    "leave those vectors out"
)


class Svd(OnMatrices):
    """Of an operand with at least as many rows as columns: `U` of that `width`, `S` and `Vh`.

    With no width, only `S`.
    """

    def infer(self, a: Spec, *, width: int | None) -> Spec | list[Spec]:
        *batch, rows, columns = a.shape
        values = a.like((*batch, columns), real_part(a.dtype))
        if width is None:
            return values
        return [a.like((*batch, rows, width)), values, a.like((*batch, columns, columns))]

    def twin(self, xp: Any, a: Any, *, width: int | None) -> Any:
        if width is None:
            return where_finite(xp, lambda finite: [xp.linalg.svd(finite, compute_uv=False)], a)[0]
        return where_finite(xp, lambda finite: xp.linalg.svd(finite, width > a.shape[-1]), a)

    @sparing_unused
    def reverse(self, step: Step, gs: Any) -> list[Tensor | None]:
        (a,) = step.operands
        count = a.shape[-1]
        if not count:
            return [None]
        if step.params["width"] is None:
            u, values, vh = apply_many(self, a, width=count)
            return [_through_values(a, u, values, vh, gs)]
        u, values, vh = step.results
        if gs[0] is None and gs[2] is None:
            return [_through_values(a, u[..., :count], values, vh, gs[1])]
        to_u, to_values, to_vh = or_zeros(step, gs)
        u, to_u = u[..., :count], leading_columns("svd", to_u, count)
        gaps, is_repeated = inverse_gaps(values)
        is_zero = values <= resolution(values)
        to_u = unless_undefined(to_u, (is_repeated | is_zero)[..., None, :], _NOT_UNIQUE)
        to_v = unless_undefined(adjoint(to_vh), is_repeated[..., None, :], _NOT_UNIQUE)
        left, right = vectors_read(step, 0, -1, values), vectors_read(step, 2, -2, values)
        is_tied = (is_repeated & (left | right)) | (is_zero & left & right)
        to_values = unless_tied("svd", to_values, is_tied)
        through_vectors = _through_vectors(u, values, adjoint(vh), to_u, to_v, gaps, is_zero)
        return [_through_values(a, u, values, vh, to_values) + through_vectors]


def _through_values(a: Tensor, u: Tensor, values: Tensor, vh: Tensor, g: Tensor) -> Tensor:
    """A singular value has a kink at 0, like `abs`, and there it gets no gradient."""
    g = shared_by_ties(g, values, u.mT, a, vh.mT)
    return times(u * where(values == 0, 0, g)[..., None, :], vh)


def _through_vectors(
    u: Tensor, values: Tensor, v: Tensor, to_u: Tensor, to_v: Tensor, gaps: Tensor, is_zero: Tensor
) -> Tensor:
    across, down = values[..., None, :], values[..., :, None]
    reciprocal = where(is_zero, 0, 1 / where(is_zero, 1, values))
    left, right = times(adjoint(u), to_u), times(adjoint(v), to_v)
    both = where(across + down == 0, 1, across + down)
    turns = (left - adjoint(left)) * (across / both) + (down / both) * (right - adjoint(right))
    inner = turns * gaps
    if u.dtype in COMPLEX:
        inner = inner + from_diagonal(1j * diagonal(left).imag * reciprocal)
    outside = (to_u - times(u, left)) * reciprocal[..., None, :]
    return times(times(u, inner) + outside, adjoint(v))


SVD = Svd("svd")


class SvdFactors(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(x: TensorLike, /, full_matrices: bool = True) -> SvdFactors:
    """Orthonormal columns `U`, falling singular values `S`, and orthonormal rows `Vh`.

    `x` is `(U * S) @ Vh`, but for the extra vectors that make both square with `full_matrices`.

    >>> [factor.shape for factor in pb.linalg.svd(pb.ones((5, 2)), full_matrices=False)]
    [(5, 2), (2,), (2, 2)]
    """
    x = matrices("svd", x)
    rows, columns = x.shape[-2:]
    if rows < columns:
        u, values, vh = svd(adjoint(x), full_matrices)
        return SvdFactors(adjoint(vh), values, adjoint(u))
    u, values, vh = apply_many(SVD, x, width=rows if full_matrices else columns)
    if x.dtype not in COMPLEX or not x.size:
        return SvdFactors(u, values, vh)
    turn = phases(adjoint(vh))
    widths = [*[(0, 0)] * (x.ndim - 1), (0, u.shape[-1] - columns)]
    return SvdFactors(u * pad(turn, widths, constant_values=1), values, adjoint(turn) * vh)


def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values, in falling order.

    >>> pb.linalg.svdvals(pb.tensor([[0.0, 2.0], [-3.0, 0.0]]))
    tensor([3., 2.])
    """
    x = matrices("svdvals", x)
    return apply(SVD, x if x.shape[-2] >= x.shape[-1] else x.mT, width=None)
