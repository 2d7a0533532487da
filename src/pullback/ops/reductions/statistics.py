"""Means, spreads and other summaries that are composed from reductions."""

from math import inf, prod

from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import bool_, real_part, working
from pullback.ops.elementwise.arithmetic import divide
from pullback.ops.elementwise.base import Composite
from pullback.ops.elementwise.logic import logical_not, where
from pullback.ops.elementwise.transcendental import exp, log
from pullback.ops.operands import as_axes, as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.reductions import basic
from pullback.ops.reductions.norms import EUCLIDEAN_NORM, count_less, squared_sizes
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast, detach

# A difference in which an infinity is 0 from itself, so that the greatest entries keep a gradient.
_OFFSET = Composite("offset", lambda x, y: where(x == y, 0, x - y), lambda g: g, lambda g: -g)


def _count(name: str, x: Tensor, axis: Axes) -> int:
    return prod(x.shape[at] for at in as_axes(name, axis, x.ndim))


def mean(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean along some axes, or all.

    >>> pb.mean(pb.tensor([1, 2]))
    tensor(1.5)
    """
    x = as_tensor(x)
    spec = spec_of(x)
    dtype, axes = inexact(spec.dtype), as_axes("mean", axis, spec.ndim)
    total = basic.sum(x, axes, dtype=working(dtype), keepdims=keepdims)
    return cast(divide(total, prod(map(spec.shape.__getitem__, axes))), dtype)


def center(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The mean, with the axes kept, from the distances to the first element.

    It is exact for equal values, which would seem to be spread around a rounded mean.
    """
    if not x.size:
        return mean(x, axes, keepdims=True)
    first = detach(x)[tuple(slice(1 if at in axes else None) for at in range(x.ndim))]
    return first + mean(x - first, axes, keepdims=True)


def _deviations(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    x = cast(x, working(inexact(x.dtype)))
    return x - center(x, axes)


def var(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance: the sum of squared deviations, over the count less `correction`.

    >>> pb.var(pb.tensor([1.0, 3.0]), correction=1)
    tensor(2.)
    """
    x = as_tensor(x)
    axes = as_axes("var", axis, x.ndim)
    total = basic.sum(squared_sizes(_deviations(x, axes)), axes, keepdims=keepdims)
    return cast(total / count_less(correction, x.shape, axes), real_part(inexact(x.dtype)))


def std(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of the variance. Where that is 0, so is the gradient.

    >>> pb.std(pb.tensor([1.0, 3.0]))
    tensor(1.)
    """
    x = as_tensor(x)
    axes = tuple(sorted(as_axes("std", axis, x.ndim)))
    params = {"axes": axes, "keepdims": bool(keepdims), "correction": float(correction)}
    spread = apply(EUCLIDEAN_NORM, _deviations(x, axes), **params)
    return cast(spread, real_part(inexact(x.dtype)))


def logsumexp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow.

    >>> pb.logsumexp(pb.tensor([1000.0, 0.0]))
    tensor(1000.)
    """
    x = as_tensor(x)
    dtype = inexact(x.dtype)
    x = cast(x, working(dtype))
    if not _count("logsumexp", x, axis):
        return cast(log(basic.sum(x, axis, keepdims=keepdims)), dtype)
    top = basic.max(detach(x).real, axis, keepdims=True)
    shift = where(top > -inf, top, 0)
    offsets = apply(_OFFSET, x, cast(shift, x.dtype))
    total = log(basic.sum(exp(offsets), axis, keepdims=keepdims))
    return cast(total + reshaped(shift, total.shape), dtype)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is true, or not zero.

    >>> pb.any(pb.tensor([0, 3]))
    tensor(True)
    """
    truth = cast(as_tensor(x), bool_)
    if _count("any", truth, axis):
        return basic.max(truth, axis, keepdims=keepdims)
    return basic.sum(truth, axis, keepdims=keepdims) > 0


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is true, or not zero.

    >>> pb.all(pb.tensor([0, 3]))
    tensor(False)
    """
    return logical_not(any(logical_not(x), axis, keepdims=keepdims))
