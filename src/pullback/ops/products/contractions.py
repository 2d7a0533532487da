"""Products that sum over chosen axes, each as one matrix product."""

from collections.abc import Hashable, Sequence
from math import prod

from pullback.core.errors import user_operation
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.operands import ShapeLike, as_axes, as_axis, as_tensors
from pullback.ops.products.matmul import matmul
from pullback.ops.promotion import promote
from pullback.ops.reductions import basic
from pullback.ops.shapes.movement import reshaped, transposed
from pullback.ops.shapes.reshaping import moveaxis

Labels = Sequence[Hashable]
"""A name for each axis of a tensor."""


def contract(
    a: Tensor, a_labels: Labels, b: Tensor, b_labels: Labels, summed: Labels
) -> tuple[Tensor, Labels]:
    """The product, summed over the labels `summed`, which both have. Also the result's labels."""
    sizes = dict(zip((*a_labels, *b_labels), a.shape + b.shape, strict=True))
    batch = [label for label in a_labels if label in b_labels and label not in summed]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    def grouped(x: Tensor, labels: Labels, first: Labels, second: Labels) -> Tensor:
        x = transposed(x, [labels.index(label) for label in (*batch, *first, *second)])
        inner = (prod(sizes[label] for label in group) for group in (first, second))
        return reshaped(x, (*x.shape[: len(batch)], *inner))

    left, right = grouped(a, a_labels, rows, summed), grouped(b, b_labels, summed, columns)
    product = matmul(left, right) if summed else left * right
    labels = [*batch, *rows, *columns]
    return reshaped(product, tuple(sizes[label] for label in labels)), labels


def tensordot(x1: TensorLike, x2: TensorLike, /, axes: int | Sequence[ShapeLike] = 2) -> Tensor:
    """The product summed over the last `axes` axes of `x1` and the first of `x2`, or those paired.

    >>> pb.tensordot(pb.ones((2, 3)), pb.ones((4, 2)), axes=([0], [1])).shape
    (3, 4)
    """
    a, b = promote(x1, x2)
    if not isinstance(axes, Sequence):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ValueError(f"tensordot: cannot sum {axes} axes of {a.shape} and {b.shape}")
        axes = range(a.ndim - axes, a.ndim), range(axes)
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be a number or a pair of sequences, got {axes}")
    left, right = as_axes("tensordot", axes[0], a.ndim), as_axes("tensordot", axes[1], b.ndim)
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        name = user_operation("tensordot")
        raise ValueError(
            f"{name}: sizes must match, got axes {left} of {a.shape} and {right} of {b.shape}"
        )
    partner = dict(zip(right, left, strict=True))
    b_labels = [partner.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract(a, range(a.ndim), b, b_labels, left)[0]


def paired_vectors(name: str, x1: TensorLike, x2: TensorLike, axis: int) -> list[Tensor]:
    """Both operands in one dtype, with `axis` last."""
    a, b = (moveaxis(x, as_axis(name, axis, x.ndim), -1) for x in promote(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"{name}: sizes along axis {axis} must match, got {a.shape[-1]} and {b.shape[-1]}"
        )
    return [a, b]


def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast.

    >>> pb.vecdot(pb.tensor([1, 2]), pb.tensor([3, 4]))
    tensor(11)
    """
    a, b = paired_vectors("vecdot", x1, x2, axis)
    return basic.sum(conjugated(a) * b, -1, dtype=a.dtype)


def dot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """NumPy's `dot`: a sum over the last axis of `x1` and the last but one, or only, of `x2`.

    >>> pb.dot(pb.tensor([1, 2]), pb.tensor([3, 4]))
    tensor(11)
    """
    a, b = promote(x1, x2)
    if 0 < b.ndim <= 2 and 0 < a.ndim <= 2 and a.shape[-1] == b.shape[0]:
        return matmul(a, b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix of all products of an element of the vector `x1` with one of the vector `x2`.

    >>> pb.linalg.outer(pb.tensor([1, 2]), pb.tensor([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    a, b = as_tensors(x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"outer: needs two vectors, got shapes {a.shape} and {b.shape}")
    return a[:, None] * b
