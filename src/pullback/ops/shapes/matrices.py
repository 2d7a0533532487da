"""The triangles and diagonals of matrices."""

from pullback.core.dispatch import as_view_of
from pullback.core.dtypes import DTypeLike
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import as_ints, as_tensor
from pullback.ops.reductions import basic
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.slicing import narrow
from pullback.ops.shapes.tiling import pad
from pullback.ops.values.creation import positions


def as_matrices(name: str, x: TensorLike) -> Tensor:
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"{name}: needs a matrix or a batch of them, got shape {x.shape}")
    return x


def offsets(rows: int, columns: int, like: Tensor) -> Tensor:
    """How far above the main diagonal each entry of a matrix lies."""
    return positions(columns, like.device) - reshaped(positions(rows, like.device), (rows, 1))


def _offset(name: str, k: int) -> int:
    return as_ints(name, "the offset", [k])[0]


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above the diagonal that lies `k` above the main one.

    >>> pb.tril(pb.ones((2, 2))).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    x = as_matrices("tril", x)
    return where(offsets(x.shape[-2], x.shape[-1], x) <= _offset("tril", k), x, False)


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below the diagonal that lies `k` above the main one.

    >>> pb.triu(pb.ones((2, 2))).tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    """
    x = as_matrices("triu", x)
    return where(offsets(x.shape[-2], x.shape[-1], x) >= _offset("triu", k), x, False)


def diagonal(x: TensorLike, /, offset: int = 0) -> Tensor:
    """The diagonal of each matrix that lies `offset` above the main one.

    >>> pb.linalg.diagonal(pb.tensor([[1, 2], [3, 4]]))
    tensor([1, 4])
    """
    x, offset = as_matrices("diagonal", x), _offset("diagonal", offset)
    *batch, rows, columns = x.shape
    top, left = max(-offset, 0), max(offset, 0)
    count = max(min(rows - top, columns - left), 0)
    flat = reshaped(x, (*batch, rows * columns))
    return as_view_of(x, narrow(flat, -1, top * columns + left if count else 0, count, columns + 1))


def from_diagonal(x: Tensor) -> Tensor:
    """The diagonal matrices that have the last axis of `x` on their diagonals."""
    return where(offsets(x.shape[-1], x.shape[-1], x) == 0, x[..., None], False)


def diag(x: TensorLike, /, k: int = 0) -> Tensor:
    """The matrix that has the vector `x` on its diagonal `k`, or that diagonal of the matrix `x`.

    >>> pb.diag(pb.tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    x, k = as_tensor(x), _offset("diag", k)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or one matrix, got shape {x.shape}")
    if x.ndim == 2:
        return diagonal(x, k)
    above, below = max(k, 0), max(-k, 0)
    return pad(from_diagonal(x), [(below, above), (above, below)])


def trace(x: TensorLike, /, offset: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of each matrix's diagonal that lies `offset` above the main one.

    >>> pb.linalg.trace(pb.tensor([[1, 2], [3, 4]]))
    tensor(5)
    """
    return basic.sum(diagonal(as_matrices("trace", x), offset), -1, dtype=dtype)
