"""Determinants. Their first two derivatives hold at singular matrices too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, real_part
from pullback.linalg.existence import resolution, unless_undefined
from pullback.linalg.finite import or_harmless, sparing_unused
from pullback.linalg.lapack import OnMatrices, square_matrices, times, where_finite
from pullback.linalg.singular_values import svdvals
from pullback.linalg.systems import INVERSE
from pullback.ops.elementwise.arithmetic import along, conjugated
from pullback.ops.shapes.matrices import trace
from pullback.ops.values.conversion import detach

_SAFE_TO_INVERT = 1e-200
"""Above this determinant, it times the inverse gives the cofactors, and is faster than an SVD."""


class Determinant(OnMatrices):
    kernel = "linalg.det"

    def infer(self, a: Spec) -> Spec:
        return a.like(a.shape[:-2])

    def twin(self, xp: Any, a: Any) -> Any:
        return xp.linalg.det(a)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [along(g[..., None, None], apply(COFACTORS, step.operands[0]))]


class Cofactors(OnMatrices):
    """The matrix of cofactors, or with a second operand its derivative in that direction."""

    kernel = "linalg.cofactors"

    def infer(self, a: Spec, *direction: Spec) -> Spec:
        return a

    def twin(self, xp: Any, a: Any, *direction: Any) -> Any:
        if not direction:
            scale = xp.linalg.det(a)[..., None, None]
            if (xp.isfinite(scale) & (abs(scale) > _SAFE_TO_INVERT)).all():
                return scale * xp.linalg.inv(a).swapaxes(-2, -1)
        # Between its singular vectors a matrix is diagonal, and cofactors are plain products.
        u, values, vh = where_finite(xp, xp.linalg.svd, a)
        is_diagonal = xp.eye(a.shape[-1], dtype=bool)
        if direction:
            rotated = u.conj().swapaxes(-2, -1) @ direction[0] @ vh.conj().swapaxes(-2, -1)
            without_one = xp.where(is_diagonal, 1, values[..., None, :])
            without_two = xp.where(is_diagonal, 0, _products_of_others(xp, without_one))
            on_diagonal = without_two @ xp.diagonal(rotated, 0, -2, -1)[..., None]
            inner = xp.where(is_diagonal, on_diagonal, -rotated.swapaxes(-2, -1) * without_two)
        else:
            inner = xp.where(is_diagonal, _products_of_others(xp, values)[..., None], 0)
        return xp.linalg.det(u @ vh)[..., None, None] * (u.conj() @ inner @ vh.conj())

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(len(needs))

    @sparing_unused
    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        a, *direction = step.operands
        if not a.size:
            return [None] * len(step.needs)
        # The determinant's second derivative is symmetric, so it is its own transpose.
        second = conjugated(apply(self, a, conjugated(g)))
        if not direction:
            return [second]
        third = _third_derivative(a, direction[0], conjugated(g)) if step.needs[0] else None
        return [None if third is None else conjugated(third), second]


def _products_of_others(xp: Any, x: Any) -> Any:
    ones = xp.ones_like(x[..., :1])
    before = xp.cumprod(xp.concatenate([ones, x[..., :-1]], -1), -1)
    after = xp.cumprod(xp.concatenate([ones, x[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _third_derivative(a: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The derivative of the cofactors in two directions."""
    reason = "det: derivatives beyond the second need a matrix that is not singular"
    values = svdvals(detach(a))
    is_singular = (values <= resolution(values)).any(-1)[..., None, None]
    inverse = apply(INVERSE, a, failure=reason)
    x, y = times(inverse, first), times(inverse, unless_undefined(second, is_singular, reason))
    x_trace, y_trace, both = (trace(each)[..., None, None] for each in (x, y, times(x, y)))
    mixed = times(x, y) + times(y, x) - x_trace * y - y_trace * x
    total = (x_trace * y_trace - both) * inverse + times(mixed, inverse)
    return apply(DETERMINANT, a)[..., None, None] * total.mT


class LogDeterminant(OnMatrices):
    kernel = "linalg.slogdet"

    def infer(self, a: Spec) -> list[Spec]:
        return [a.like(a.shape[:-2]), a.like(a.shape[:-2], real_part(a.dtype))]

    def twin(self, xp: Any, a: Any) -> Any:
        return xp.linalg.slogdet(a)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0, -2)

    @sparing_unused
    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        a, sign, _ = step.values
        to_sign, g = gs
        if to_sign is not None and a.dtype in COMPLEX:
            turn = 1j * (conjugated(sign) * to_sign).imag
            g = turn if g is None else g + turn
        if g is None:
            return [None]
        reason, is_singular = "slogdet: there is no gradient at a singular matrix", sign == 0
        inverse = apply(INVERSE, or_harmless(~is_singular[..., None, None], a), failure=reason)
        return [along(unless_undefined(g, is_singular, reason)[..., None, None], inverse.mT)]


DETERMINANT = Determinant("det")
COFACTORS = Cofactors("cofactors")
LOG_DETERMINANT = LogDeterminant("slogdet")


def det(x: TensorLike, /) -> Tensor:
    """The determinant of each matrix.

    >>> pb.linalg.det(pb.tensor([[1.0, 2.0], [3.0, 4.0]]))
    tensor(-2.)
    """
    return apply(DETERMINANT, square_matrices("det", x))


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def slogdet(x: TensorLike, /) -> Slogdet:
    """The sign of each determinant, and the logarithm of its size, which does not overflow.

    >>> pb.linalg.slogdet(-pb.eye(3))
    Slogdet(sign=tensor(-1.), logabsdet=tensor(0.))
    """
    return Slogdet(*apply_many(LOG_DETERMINANT, square_matrices("slogdet", x)))
