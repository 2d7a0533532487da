"""What the primitives that call LAPACK share."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.linalg import LinAlgError

from pullback.core.dispatch import apply_many
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.products.matmul import product
from pullback.ops.promotion import inexact
from pullback.ops.shapes.matrices import as_matrices
from pullback.ops.shapes.movement import all_batched, reshaped
from pullback.ops.values.conversion import cast

_WORK_PER_ENTRY = 4
"""NumPy copies each matrix for LAPACK, and takes longer over a small one than its kernel does."""


class OnMatrices(Primitive):
    """A primitive that treats each matrix of a batch alone."""

    is_precise = True

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return _WORK_PER_ENTRY * super().work(operands, results, params)

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Any:
        results = apply_many(self, *all_batched(size, batched, operands), **params)
        return results[0] if len(results) == 1 else results


def matrices(name: str, x: TensorLike) -> Tensor:
    """`x` as float or complex matrices."""
    x = as_matrices(name, x)
    return cast(x, inexact(x.dtype))


def square_matrices(name: str, x: TensorLike) -> Tensor:
    x = matrices(name, x)
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{name}: needs square matrices, got shape {x.shape}")
    return x


def right_sides(name: str, rows: int, a: Tensor, b: Tensor) -> Tensor:
    """`b` as matrices for a system `a` of so many rows. A vector is one column."""
    sides = reshaped(b, (b.size, 1)) if b.ndim == 1 else b
    if sides.shape[-2:-1] != (rows,):
        raise ValueError(
            f"{name}: needs right sides with {rows} rows, got {a.shape} and {b.shape}. "
            "For a batch of vectors, pass b[..., None]"
        )
    return sides


def adjoint(x: Tensor) -> Tensor:
    return conjugated(x).mT


def hermitian_part(x: Tensor) -> Tensor:
    """What a function of Hermitian matrices reads, so that its gradient is Hermitian too."""
    return x + (adjoint(x) - x) * 0.5


def times(first: Tensor, *others: Tensor) -> Tensor:
    """The matrix product from left to right, which autocast leaves in full precision."""
    for other in others:
        first = product(first, cast(other, first.dtype))
    return first


def explained(message: str, function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)`, with `message` in place of LAPACK's complaint."""
    try:
        return function(*arrays)
    except LinAlgError:
        raise LinAlgError(message) from None


def where_finite(xp: Any, function: Callable[[Any], Sequence[Any]], x: Any) -> list[Any]:
    """The results of `function`, and NaN for each matrix with an entry that is not finite.

    LAPACK's iterations may fail on such a matrix, or never end.
    """
    is_finite = xp.isfinite(x).all((-2, -1))
    if is_finite.all():
        return list(function(x))
    results = list(function(xp.where(is_finite[..., None, None], x, 0)))
    for result in results:
        result[~is_finite] = xp.nan
    return results
