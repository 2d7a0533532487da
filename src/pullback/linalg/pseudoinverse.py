"""The rank, the pseudoinverse and least squares, which count small singular values as 0."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback.core.dispatch import apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import bool_, float64, real_part, widest
from pullback.linalg.existence import unless_undefined
from pullback.linalg.finite import sparing_unused
from pullback.linalg.lapack import OnMatrices, adjoint, matrices, right_sides, times, where_finite
from pullback.linalg.singular_values import svdvals
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.operands import common_shape
from pullback.ops.promotion import inexact, promote
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.conversion import asarray, cast, detach
from pullback.ops.values.inspection import finfo

_TRUNCATED = (
    "pinv: the gradient needs the singular values that rtol drops to be negligible. "
    "Lower rtol, or build the truncated inverse from svd"
)


class Pseudoinverse(OnMatrices):
    """Also says which matrices lost a singular value above `negligible` times the least kept."""

    def infer(self, a: Spec, rtol: Spec, *, negligible: float) -> list[Spec]:
        *batch, rows, columns = a.shape
        return [a.like((*batch, columns, rows)), a.like((*batch, 1, 1), bool_)]

    def twin(self, xp: Any, a: Any, rtol: Any, *, negligible: float) -> Any:
        u, values, vh = where_finite(xp, lambda finite: xp.linalg.svd(finite, False), a)
        is_dropped = values <= rtol[..., None] * values[..., :1]
        reciprocal = xp.where(is_dropped, 0, 1 / values)[..., None, :]
        is_truncated = xp.where(is_dropped, values, 0)[..., None] * reciprocal > negligible
        inverse = ((u * reciprocal) @ vh).conj().swapaxes(-2, -1).copy()
        return inverse, is_truncated.any((-2, -1), keepdims=True)

    @sparing_unused
    def reverse(self, step: Step, gs: Sequence[Tensor]) -> list[Tensor | None]:
        """Golub and Pereyra's rule, which holds among matrices of the same rank."""
        a, _, inverse, is_truncated = step.values
        g, hermitian = unless_undefined(gs[0], is_truncated, _TRUNCATED), adjoint(inverse)
        gradient = -times(hermitian, g, hermitian)
        # The projections come first. After the inverses, they would pass through a third power.
        columns = adjoint(g) - times(a, times(inverse, adjoint(g)))
        rows = adjoint(g) - times(adjoint(g), inverse, a)
        outside = times(columns, inverse, hermitian) + times(hermitian, times(inverse, rows))
        return [gradient + outside, None]


PINV = Pseudoinverse("pinv")


def _tolerance(x: Tensor, rtol: TensorLike | None) -> Tensor:
    rtol = max(x.shape[-2:]) * finfo(x).eps if rtol is None else rtol
    return detach(asarray(rtol, real_part(x.dtype), device=x.device))


def _rank(x: Tensor, values: Tensor, rtol: TensorLike | None) -> Tensor:
    return (values > _tolerance(x, rtol)[..., None] * values[..., :1]).sum(-1)


def pinv(x: TensorLike, /, *, rtol: TensorLike | None = None) -> Tensor:
    """The Moore-Penrose inverse. Singular values up to `rtol` times the largest count as 0.

    By default `rtol` is the longer side times the dtype's `eps`.

    >>> pb.linalg.pinv(pb.tensor([[1.0, 1.0]])).tolist()
    [[0.5], [0.5]]
    """
    x = matrices("pinv", x)
    return _inverse(x, _tolerance(x, rtol), finfo(x).eps)


def _inverse(x: Tensor, tolerance: Tensor, eps: float) -> Tensor:
    """`eps` is how finely the entries were rounded, which tells noise from a truncation."""
    batch = common_shape("pinv", [x.shape[:-2], tolerance.shape])
    operands = expanded(x, batch + x.shape[-2:]), expanded(tolerance, batch)
    return apply_many(PINV, *operands, negligible=eps ** (1 / 3))[0]


def matrix_rank(x: TensorLike, /, *, rtol: TensorLike | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest. See `pinv` for the default.

    >>> pb.linalg.matrix_rank(pb.ones((3, 3)))
    tensor(1)
    """
    x = matrices("matrix_rank", x)
    return _rank(x, svdvals(detach(x)), rtol)


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(a: TensorLike, b: TensorLike, /, rcond: TensorLike | None = None) -> LeastSquares:
    """The shortest `x` that brings `a @ x` nearest to `b`, which is one vector or matrices.

    `rcond` is `pinv`'s `rtol`, and a negative number means the dtype's `eps`. By default it drops
    only the singular values that rounding could have made, however many rows there are.
    `residuals` holds the squared distance for each right side, whatever the rank is.

    >>> pb.linalg.lstsq(pb.tensor([[1.0], [1.0]]), pb.tensor([1.0, 3.0])).solution
    tensor([2.])
    """
    a, b = promote(a, b, then=inexact)
    a = matrices("lstsq", a)
    sides = right_sides("lstsq", a.shape[-2], a, b)
    if rcond is None:
        # The factorization has double precision, so only the entries carry the dtype's rounding.
        shorter, longer = min(a.shape[-2:]), max(a.shape[-2:])
        rcond = max(shorter * finfo(a).eps, longer * finfo(float64).eps)
    elif isinstance(rcond, int | float) and rcond < 0:
        rcond = finfo(a).eps
    values, dtype, tolerance = svdvals(a), a.dtype, _tolerance(a, rcond)
    rank = _rank(a, values, rcond)
    # The gradients of the steps below would leave the range of single precision, or cancel.
    a, sides, tolerance = (cast(each, widest(each.dtype)) for each in (a, sides, tolerance))
    inverse = _inverse(a, tolerance, finfo(dtype).eps)
    # A product with an inverse leaves a residual that grows with the condition. A second mends it.
    x = times(inverse, sides)
    x = x + times(inverse, sides - times(a, x))
    gaps = sides - times(a, x)
    residuals = cast((gaps * conjugated(gaps)).real.sum(-2), real_part(dtype))
    return LeastSquares(cast(x[..., 0] if b.ndim == 1 else x, dtype), residuals, rank, values)
