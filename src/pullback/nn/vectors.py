"""Making vectors from labels, scaling them to unit length, and comparing them."""

import pullback as pb
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import INTEGER, int64
from pullback.ops.networks.fused import real_floats, widened
from pullback.ops.operands import as_axes, as_axis, as_shape, as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.reductions.norms import norm_along
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


def one_hot(labels: TensorLike, num_classes: int = -1) -> Tensor:
    """A new last axis, in int64, with 1 at each label and 0 elsewhere.

    By default the largest label is the last class, which a compiled function cannot know.

    >>> pb.nn.one_hot([2, 0], 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    labels = as_tensor(labels)
    if labels.dtype not in INTEGER:
        raise TypeError(f"one_hot: labels must be integers, got {labels.dtype}")
    labels = cast(labels, int64)
    if num_classes == -1:
        num_classes = max(int(labels.max()) + 1, 0)
    (count,) = as_shape("one_hot", num_classes)
    message = "one_hot: a label is out of range. Each must be from 0 to num_classes - 1"
    labels = checked(labels, (labels >= 0) & (labels < count), message, IndexError)
    return cast(labels[..., None] == positions(count, labels.device), int64)


def normalize(x: TensorLike, p: float = 2.0, axis: Axes = -1, eps: float = 1e-12) -> Tensor:
    """`x` over its `p`-norm along `axis`, or over `eps` if that is larger.

    >>> pb.nn.normalize(pb.tensor([3.0, 4.0]))
    tensor([0.6, 0.8])
    """
    x = as_tensor(x)
    dtype = inexact(x.dtype)
    wide = widened(cast(x, dtype))
    norm = norm_along(wide, as_axes("normalize", axis, x.ndim), p, keepdims=True)
    return cast(wide / pb.maximum(norm, eps), dtype)


def cosine_similarity(x1: TensorLike, x2: TensorLike, axis: int = -1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`. The operands broadcast.

    >>> pb.nn.cosine_similarity(pb.tensor([2.0, 0.0]), pb.tensor([[5.0, 0.0], [0.0, 1.0]]))
    tensor([1., 0.])
    """
    x1, x2 = real_floats("cosine_similarity", x1, x2)
    shape = pb.broadcast_shapes(x1.shape, x2.shape)
    axis = as_axis("cosine_similarity", axis, len(shape))

    def unit(x: Tensor) -> Tensor:
        # Only the vectors' own axis is broadcast, so that all pairs cost one norm for each vector.
        sizes = [*[1] * (len(shape) - x.ndim), *x.shape]
        sizes[axis] = shape[axis]
        return normalize(pb.broadcast_to(widened(x), sizes), axis=axis, eps=eps)

    return cast((unit(x1) * unit(x2)).sum(axis), x1.dtype)
