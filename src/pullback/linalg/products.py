"""Cross products and powers of matrices."""

from pullback.core.tensor import Tensor, TensorLike
from pullback.linalg.systems import inv
from pullback.ops.operands import as_ints
from pullback.ops.products.contractions import paired_vectors
from pullback.ops.shapes.matrices import as_matrices
from pullback.ops.shapes.movement import expanded
from pullback.ops.shapes.slicing import stack, unstack
from pullback.ops.values.conversion import copy
from pullback.ops.values.creation import eye


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of the vectors of three elements along an axis.

    >>> pb.linalg.cross(pb.tensor([1, 0, 0]), pb.tensor([0, 1, 0]))
    tensor([0, 0, 1])
    """
    a, b = (unstack(x, -1) for x in paired_vectors("cross", x1, x2, axis))
    if len(a) != 3:
        raise ValueError(f"cross: needs vectors of 3 elements, got {len(a)}")
    return stack([a[at - 2] * b[at - 1] - a[at - 1] * b[at - 2] for at in range(3)], axis)


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """Each matrix multiplied by itself `n` times, or its inverse if `n` is negative.

    >>> pb.linalg.matrix_power(pb.tensor([[1, 1], [1, 0]]), 10).tolist()
    [[89, 55], [55, 34]]
    """
    x, (n,) = as_matrices("matrix_power", x), as_ints("matrix_power", "the power", [n])
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(f"matrix_power: needs square matrices, got shape {x.shape}")
    if not n:
        return copy(expanded(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape))
    result = base = inv(x) if n < 0 else copy(x)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
