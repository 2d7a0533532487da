"""Norms along axes, whose powers neither overflow nor underflow. At 0 their gradient is 0."""

from collections.abc import Sequence
from math import inf, nan, prod
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.handles import array_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, LEAST_SAFE_SQUARE, float32, real_part, widest
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import SMOOTH_SQUARES, chain, sqrt, square
from pullback.ops.elementwise.base import fuse
from pullback.ops.elementwise.logic import isfinite, where
from pullback.ops.reductions.basic import SUM, kept_shape
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast, detach


def squared_sizes(x: Tensor) -> Tensor:
    return square(x.real) + square(x.imag) if x.dtype in COMPLEX else square(x)


def count_less(correction: float, shape: Shape, axes: Sequence[int]) -> float:
    """The degrees of freedom along `axes`, or NaN if there are none."""
    return max(prod(shape[axis] for axis in axes) - correction, 0) or nan


def usable_scale(size: Tensor) -> Tensor:
    """`size` as a constant to divide by: 1 where it is 0 or not finite."""
    return detach(where(isfinite(size) & (size > 0), size, 1))


@fuse
def _wide_squares(x: Tensor) -> Tensor:
    return squared_sizes(cast(x, widest(x.dtype)))


def _sum_of_squares(x: Tensor, axes: Shape) -> tuple[Tensor, Tensor | None]:
    """The sum, with the axes kept, and the scale that `x` was first divided by, if any."""
    dtype = real_part(x.dtype)
    if array_of(x) is not None and x.device.kind == "cpu":  # The plain sum can be inspected.
        total = squared_sizes(x).sum(axes, keepdims=True)
        found = array_of(total)
        if found is not None and ((found > LEAST_SAFE_SQUARE[dtype]) & (found < inf)).all():
            return total, None
    if dtype is float32 or not x.size:
        return _wide_squares(x).sum(axes, keepdims=True), None
    scale = usable_scale(abs(x).max(axes, keepdims=True))
    return squared_sizes(x / scale).sum(axes, keepdims=True), scale


class _AlongAxes(Primitive):
    def batch(
        self, size: int, batched: Sequence[bool], x: Tensor, *, axes: Shape, **params: Any
    ) -> Tensor:
        return apply(self, x, axes=tuple(axis + 1 for axis in axes), **params)


class EuclideanNorm(_AlongAxes):
    """Of single or double precision. With a `correction`, the root of a mean square instead."""

    def infer(self, x: Spec, *, axes: Shape, keepdims: bool, correction: float | None) -> Spec:
        if real_part(x.dtype) not in LEAST_SAFE_SQUARE:
            raise TypeError(f"{self.name}: needs single or double precision, got {x.dtype}")
        return SUM.infer(x, axes=axes, keepdims=keepdims, dtype=real_part(x.dtype))

    def composition(
        self, x: Tensor, *, axes: Shape, keepdims: bool, correction: float | None
    ) -> Tensor:
        total, scale = _sum_of_squares(x, axes)
        root = sqrt(total if correction is None else total / count_less(correction, x.shape, axes))
        root = cast(root if scale is None else root * scale, real_part(x.dtype))
        return root if keepdims else root.squeeze(axes)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        x, norm = step.values
        return [_through_norm(_spread_back(step, g), x, _kept(step, norm))]


class SquaredNorm(EuclideanNorm):
    """The square of that, which has no kink."""

    def composition(self, x: Tensor, **params: Any) -> Tensor:
        return square(super().composition(x, **params))

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [chain(2 * _spread_back(step, g), step.operands[0])]


def _kept(step: Step, result: Tensor) -> Tensor:
    return reshaped(result, kept_shape(step.specs[0].shape, step.params["axes"]))


def _spread_back(step: Step, g: Tensor) -> Tensor:
    """The cotangent with the reduced axes put back, over the count if the result is a mean."""
    correction, axes = step.params["correction"], step.params["axes"]
    if correction is not None:
        g = g / count_less(correction, step.specs[0].shape, axes)
    return _kept(step, g)


@fuse
def _through_norm(g: Tensor, x: Tensor, norm: Tensor) -> Tensor:
    return chain(where(norm == 0, 0, g), x / where(norm == 0, 1, norm))


EUCLIDEAN_NORM = EuclideanNorm("euclidean_norm")
SMOOTH_SQUARES[EUCLIDEAN_NORM] = SquaredNorm("squared_norm")


class PowerNorm(_AlongAxes):
    """Of any other finite `order`, for sizes that are not negative. It keeps the axes.

    The powers are taken of the sizes relative to the extreme one, and the gradient needs no scale.
    """

    def infer(self, sizes: Spec, *, axes: Shape, order: float) -> Spec:
        return SUM.infer(sizes, axes=axes, keepdims=True, dtype=sizes.dtype)

    def composition(self, sizes: Tensor, *, axes: Shape, order: float) -> Tensor:
        scale = usable_scale(_extreme(sizes, axes, order))
        return _sum_of_powers(sizes / scale, axes, order) ** (1 / order) * scale

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        (sizes, norm), axes, order = step.values, step.params["axes"], step.params["order"]
        ratios = sizes / usable_scale(_extreme(sizes, axes, order))
        shares = ratios ** (order - 1) * _sum_of_powers(ratios, axes, order) ** (1 / order - 1)
        return [chain(g, where((sizes == 0) | (norm == 0), 0, shares))]


def _extreme(sizes: Tensor, axes: Shape, order: float) -> Tensor:
    return sizes.max(axes, keepdims=True) if order > 0 else sizes.min(axes, keepdims=True)


def _sum_of_powers(ratios: Tensor, axes: Shape, order: float) -> Tensor:
    return where(ratios == 0, 0 if order > 0 else inf, ratios**order).sum(axes, keepdims=True)


POWER_NORM = PowerNorm("power_norm")


def norm_along(x: Tensor, axes: Shape, order: float, keepdims: bool = False) -> Tensor:
    """The norm of any order, for `x` in single or double precision."""
    axes = tuple(sorted(axes))
    if order == 2:
        return apply(EUCLIDEAN_NORM, x, axes=axes, keepdims=bool(keepdims), correction=None)
    kept = _of_sizes(abs(x), axes, order)
    return kept if keepdims else kept.squeeze(axes)


def _of_sizes(sizes: Tensor, axes: Shape, order: float) -> Tensor:
    if order == 1 or (order >= 0 and any(sizes.shape[axis] == 0 for axis in axes)):
        return sizes.sum(axes, keepdims=True)
    if order == 0:
        return where(sizes != 0, 1, sizes).sum(axes, keepdims=True)
    if abs(order) == inf:
        return _extreme(sizes, axes, order)
    if isinstance(order, Tensor):  # A param would lose its gradient.
        return POWER_NORM.composition(sizes, axes=axes, order=order)
    return apply(POWER_NORM, sizes, axes=axes, order=float(order))
