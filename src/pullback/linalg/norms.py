"""The norms of vectors and matrices. At 0 their gradient is 0."""

from math import inf

from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import real_part, working
from pullback.linalg.lapack import matrices
from pullback.linalg.singular_values import svdvals
from pullback.ops.operands import as_axes, as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.reductions.basic import kept_shape
from pullback.ops.reductions.norms import norm_along
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.values.conversion import cast


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x)**ord)**(1 / ord)` along some axes, or all. Order 0 counts what is not zero.

    >>> pb.linalg.vector_norm(pb.tensor([3.0, 4.0]))
    tensor(5.)
    """
    if isinstance(ord, str):
        raise ValueError(f"vector_norm: ord must be a number, got {ord!r}. Use matrix_norm")
    x = as_tensor(x)
    dtype, axes = inexact(x.dtype), as_axes("vector_norm", axis, x.ndim)
    return cast(norm_along(cast(x, working(dtype)), axes, ord, keepdims), real_part(dtype))


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The norm of each matrix: `"fro"`, `"nuc"`, or of order 1, 2 or `inf`, or their negatives.

    >>> pb.linalg.matrix_norm(pb.tensor([[1.0, -2.0], [3.0, 4.0]]), ord=1)
    tensor(6.)
    """
    x = matrices("matrix_norm", x)
    if ord == "fro":
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = svdvals(x).sum(-1)
    elif isinstance(ord, str) or abs(ord) not in (1, 2, inf):
        raise ValueError(f'matrix_norm: ord must be "fro", "nuc", ±1, ±2 or ±inf, got {ord!r}')
    else:
        lines = svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
        result = vector_norm(lines, axis=-1, ord=inf if ord > 0 else -inf)
    return reshaped(result, (*result.shape, 1, 1)) if keepdims else result


def norm(
    x: TensorLike, /, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """NumPy's `norm`: of vectors along one axis, of matrices along two, or else of everything.

    >>> pb.linalg.norm(pb.ones((2, 2)))
    tensor(2.)
    """
    x = as_tensor(x)
    axes = as_axes("norm", axis, x.ndim)
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: ord={ord!r} does not apply to {len(axes)} axes. Use vector_norm")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return reshaped(result, kept_shape(x.shape, axes)) if keepdims else result
