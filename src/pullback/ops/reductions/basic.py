"""Sums, products and extremes along axes, and the statistics that are built on them."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply, dispatch
from pullback.core.dtypes import DTypeLike, as_dtype
from pullback.core.handles import spec_of
from pullback.core.primitive import Linearity, Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, INEXACT, UNSIGNED, DType, int64, uint64, widest, working
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import along, chain, conjugated
from pullback.ops.elementwise.base import Composite
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import as_axes, as_axis, as_tensor
from pullback.ops.shapes.movement import expanded, filled, inverse, reshaped, transposed
from pullback.ops.shapes.slicing import concat, flip
from pullback.ops.values.conversion import astype, cast


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """`shape` with size 1 on `axes`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


class Reduction(Primitive):
    """Its name is the NumPy function and the kernel's kind. The result has `dtype`."""

    kernel = "reduce.reduce"

    def infer(self, x: Spec, *, axes: Shape, keepdims: bool, dtype: DType) -> Spec:
        if as_axes(self.name, axes, x.ndim) != tuple(sorted(axes)):
            raise ValueError(f"{self.name}: axes must be in rising order, got {axes}")
        remaining = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return x.like(kept_shape(x.shape, axes) if keepdims else remaining, dtype)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return 4 * operands[0].size

    def launch(self, *arguments: Any, **params: Any) -> None:
        del params["keepdims"], params["dtype"]  # The kernel sees both in its result.
        super().launch(*arguments, kind=self.name, **params)

    def batch(
        self, size: int, batched: Sequence[bool], x: Tensor, *, axes: Shape, **params: Any
    ) -> Tensor:
        return apply(self, x, axes=tuple(axis + 1 for axis in axes), **params)


def _kept(step: Step, result: Tensor) -> Tensor:
    """A value in the result's shape, with the reduced axes put back."""
    return reshaped(result, kept_shape(step.specs[0].shape, step.params["axes"]))


class Accumulation(Reduction):
    is_precise = True

    def twin(self, xp: Any, x: Any, *, axes: Shape, keepdims: bool, dtype: DType) -> Any:
        wide = x.dtype if dtype in INEXACT else dtype
        return getattr(x, self.name)(axes, dtype=wide, keepdims=keepdims)


class Sum(Accumulation):
    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        g = cast(g, step.specs[0].dtype)
        return [expanded(_kept(step, g) if g.ndim else g, step.specs[0].shape)]


ABSORBING_PRODUCT = Composite(  # 0 if either factor is, although the other may have overflowed.
    "absorbing_product",
    lambda x, y: where(y == 0, 0, chain(x, y)),
    lambda g, y: along(g, y),
    lambda g, x: chain(conjugated(x), g),
    linearity=Linearity.EACH,
)


class Prod(Accumulation):
    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        x, axes = cast(step.operands[0], widest(g.dtype)), step.params["axes"]
        order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
        moved, length = transposed(x, order), math.prod(x.shape[axis] for axis in axes)
        others = _product_of_others(reshaped(moved, (*moved.shape[: x.ndim - len(axes)], length)))
        return [along(_kept(step, g), transposed(reshaped(others, moved.shape), inverse(order)))]


def _product_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the rest of its row. It never divides, so zeros are fine."""
    *leading, length = x.shape
    if length <= 1:
        return filled(spec_of(x), 1)
    if length % 2:
        padded = concat([x, filled(spec_of(x).like((*leading, 1)), 1)], -1)
        return _product_of_others(padded)[..., :length]
    pairs = reshaped(x, (*leading, length // 2, 2))
    outside = _product_of_others(apply(ABSORBING_PRODUCT, pairs[..., 0], pairs[..., 1]))
    return reshaped(apply(ABSORBING_PRODUCT, outside[..., None], flip(pairs, -1)), x.shape)


class Search(Reduction):
    """A reduction that compares elements, and so needs some that can be ordered."""

    def infer(self, x: Spec, *, axes: Shape, keepdims: bool, dtype: DType) -> Spec:
        result = super().infer(x, axes=axes, keepdims=keepdims, dtype=dtype)
        if x.dtype in COMPLEX:
            raise TypeError(f"{self.name}: complex numbers have no order. Use pb.abs or pb.real")
        if builtins.any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(f"{self.name}: needs elements along axes {axes}, got shape {x.shape}")
        return result


class Extreme(Search):
    def twin(self, xp: Any, x: Any, *, axes: Shape, keepdims: bool, dtype: DType) -> Any:
        return getattr(x, self.name)(axes, keepdims=keepdims)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        x, out = step.values
        wins = (x == _kept(step, out)) | (x != x)
        count = sum(wins, step.params["axes"], dtype=working(g.dtype), keepdims=True)
        return [where(wins, _kept(step, g) / count, 0)]


class Position(Search):
    def twin(self, xp: Any, x: Any, *, axes: Shape, keepdims: bool, dtype: DType) -> Any:
        return getattr(x, self.name)(axes[0], keepdims=keepdims)


SUM, PROD = Sum("sum"), Prod("prod")
MAX, MIN = Extreme("max"), Extreme("min")
ARGMAX, ARGMIN = Position("argmax"), Position("argmin")


def _reduce(primitive: Reduction, x: Tensor, axis: Axes, keepdims: bool, dtype: DType) -> Tensor:
    axes = as_axes(primitive.name, axis, spec_of(x).ndim)
    axes = tuple(sorted(axes)) if len(axes) > 1 else axes
    return dispatch(primitive, (x,), {"axes": axes, "keepdims": bool(keepdims), "dtype": dtype})[0]


def total_dtype(dtype: DType) -> DType:
    """The dtype in which elements of `dtype` are added up when none is asked for."""
    return dtype if dtype in INEXACT else uint64 if dtype in UNSIGNED else int64


def _accumulate(
    primitive: Reduction, x: TensorLike, axis: Axes, dtype: DTypeLike | None, keepdims: bool
) -> Tensor:
    x = as_tensor(x)
    own = spec_of(x).dtype
    total = total_dtype(own) if dtype is None else as_dtype(dtype)
    if total is not own and total not in (working(own), total_dtype(own)):
        x = astype(x, total)
    if primitive is PROD:  # In some orders a partial product leaves the range of single precision.
        return cast(_reduce(PROD, x, axis, keepdims, widest(total)), total)
    return _reduce(primitive, x, axis, keepdims, total)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """`x` summed over the axes along which `shape` broadcasts to it."""
    if spec_of(x).shape == shape:
        return x
    extra = x.ndim - len(shape)
    stretched = [at for at, size in enumerate(shape, extra) if size == 1 and x.shape[at] != 1]
    if x.size != math.prod(shape):
        x = apply(SUM, x, axes=(*range(extra), *stretched), keepdims=not extra, dtype=x.dtype)
    return reshaped(x, shape)


def sum(
    x: TensorLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum along some axes, or all. Integers add up in 64 bits, and half precision in float32.

    >>> pb.sum(pb.ones((2, 3)), axis=0)
    tensor([2., 2., 2.])
    """
    return _accumulate(SUM, x, axis, dtype, keepdims)


def prod(
    x: TensorLike, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product along some axes, or all.

    >>> pb.prod(pb.tensor([2, 3, 4]))
    tensor(24)
    """
    return _accumulate(PROD, x, axis, dtype, keepdims)


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one. Ties share the gradient.

    >>> pb.max(pb.tensor([2, 7, 4]))
    tensor(7)
    """
    x = as_tensor(x)
    return _reduce(MAX, x, axis, keepdims, x.dtype)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one. Ties share the gradient.

    >>> pb.min(pb.tensor([2, 7, 4]))
    tensor(2)
    """
    x = as_tensor(x)
    return _reduce(MIN, x, axis, keepdims, x.dtype)


def _position(primitive: Position, x: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    if axis is not None:
        return _reduce(primitive, x, as_axis(primitive.name, axis, x.ndim), keepdims, int64)
    position = _reduce(primitive, reshaped(x, (x.size,)), 0, False, int64)
    return reshaped(position, (1,) * x.ndim) if keepdims else position


def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the first greatest element is, along an axis or in the flattened tensor.

    >>> pb.argmax(pb.tensor([2, 7, 4]))
    tensor(1)
    """
    return _position(ARGMAX, x, axis, keepdims)


def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Where the first least element is, along an axis or in the flattened tensor.

    >>> pb.argmin(pb.tensor([2, 7, 4]))
    tensor(0)
    """
    return _position(ARGMIN, x, axis, keepdims)
