"""Layer norm and RMS norm."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from pullback.core.dispatch import apply_many, dispatch
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import LEAST_SAFE_SQUARE, RESCALING, working
from pullback.ops.elementwise.arithmetic import chain, sqrt, square
from pullback.ops.elementwise.logic import where
from pullback.ops.networks.fused import Fused, precise_floats, widened
from pullback.ops.operands import ShapeLike, as_shape
from pullback.ops.reductions.basic import sum_to
from pullback.ops.reductions.statistics import mean
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast, detach
from pullback.ops.values.creation import ones_like


def _row_mean(x: Tensor) -> Tensor:
    return mean(x, -1, keepdims=True)


def _factor_for(mean_square: Tensor) -> Tensor:
    """What brings a row with this mean square into the range where it can be squared."""
    dtype, one = mean_square.dtype, ones_like(mean_square)
    usual = where(mean_square < LEAST_SAFE_SQUARE[dtype], RESCALING[dtype], one)
    return where(mean_square == inf, 1 / RESCALING[dtype], usual)


def _normalized(x: Tensor, eps: float, centered: bool) -> tuple[Tensor, Tensor]:
    """The normalised rows, and what each was multiplied by."""
    x = widened(x)
    if centered:
        # The second mean is the first one's rounding error, which counts in a row far from zero.
        x = x - _row_mean(x)
        x = x - _row_mean(x)
    factor = _factor_for(_row_mean(square(detach(x))) + eps)
    x = x * factor
    scale = 1 / sqrt(_row_mean(square(x)) + eps * factor * factor)
    return x * scale, scale * factor


class Norm(Fused):
    """Along the last axis. `affine` is nothing, a weight, or a weight and a bias."""

    kernel = "norm.forward"

    def infer(self, x: Spec, *affine: Spec, eps: float, centered: bool) -> Spec:
        self.check_floats(x, *affine)
        if not x.ndim or len(affine) > 2 or any(spec.shape != x.shape[-1:] for spec in affine):
            raise ValueError(f"{self.name}: {list(affine)} do not fit the rows of {x}")
        return x

    def composition(self, x: Tensor, *affine: Tensor, eps: float, centered: bool) -> Tensor:
        result, _ = _normalized(x, eps, centered)
        if affine:
            result = result * widened(affine[0])
        if len(affine) == 2:
            result = result + widened(affine[1])
        return cast(result, x.dtype)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(min(len(needs), 2))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        wanted = (*step.needs, False, False)[:3]
        found = iter(apply_many(NORM_BACKWARD, g, *step.operands[:2], wanted=wanted, **step.params))
        return [next(found) if need else None for need in step.needs]


class NormBackward(Fused):
    """The gradients of `x`, the weight and the bias: a result for each that is `wanted`."""

    kernel = "norm.backward"

    def infer(
        self, g: Spec, x: Spec, *weight: Spec, eps: float, centered: bool, wanted: Sequence[bool]
    ) -> list[Spec]:
        if g != NORM.infer(x, *weight, eps=eps, centered=centered):
            raise ValueError(f"{self.name}: the gradient {g} does not fit {x}")
        row = x.like(x.shape[-1:])
        return [spec for spec, is_wanted in zip((x, row, row), wanted, strict=True) if is_wanted]

    def composition(
        self,
        g: Tensor,
        x: Tensor,
        *weight: Tensor,
        eps: float,
        centered: bool,
        wanted: Sequence[bool],
    ) -> list[Tensor]:
        g, (unit, scale) = widened(g), _normalized(x, eps, centered)
        gradients = []
        if wanted[0]:
            inner = chain(g, widened(weight[0])) if weight else g
            across = inner - chain(_row_mean(chain(inner, unit)), unit)
            gradients.append(chain(across - _row_mean(inner) if centered else across, scale))
        if wanted[1]:
            gradients.append(sum_to(chain(g, unit), x.shape[-1:]))
        if wanted[2]:
            gradients.append(sum_to(g, x.shape[-1:]))
        return [cast(gradient, x.dtype) for gradient in gradients]


NORM = Norm("norm")
NORM_BACKWARD = NormBackward("norm_backward")


def _norm(
    name: str,
    x: TensorLike,
    normalized_shape: ShapeLike,
    weight: TensorLike | None,
    bias: TensorLike | None,
    eps: float | None,
) -> Tensor:
    if weight is None and bias is not None:
        weight = ones_like(bias)
    given = (x,) if weight is None else (x, weight) if bias is None else (x, weight, bias)
    operands = precise_floats(name, *given)
    whole, shape = operands[0].shape, as_shape(name, normalized_shape)
    if not shape or whole[-len(shape) :] != shape:
        raise ValueError(
            f"{name}: normalized_shape must be the last one or more sizes of the input, "
            f"got {shape} for shape {whole}"
        )
    for parameter in operands[1:]:
        if parameter.shape != shape:
            raise ValueError(
                f"{name}: the weight and the bias must have the normalized shape {shape}, "
                f"got {parameter.shape}"
            )
    eps = float(np.finfo(working(operands[0].dtype)).eps if eps is None else eps)
    if not 0 <= eps < inf:
        raise ValueError(f"{name}: eps must be finite and at least 0, got {eps}")
    params = {"eps": eps, "centered": name == "layer_norm"}
    if len(shape) == 1:
        return dispatch(NORM, operands, params)[0]
    rows = [reshaped(each, (*each.shape[: -len(shape)], prod(shape))) for each in operands]
    return reshaped(dispatch(NORM, rows, params)[0], whole)


def layer_norm(
    x: TensorLike,
    normalized_shape: ShapeLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over the last axes, whose sizes are given.

    >>> pb.nn.layer_norm(pb.tensor([[1.0, 5.0]]), (2,), eps=0)
    tensor([[-1.,  1.]])
    """
    return _norm("layer_norm", x, normalized_shape, weight, bias, eps)


def rms_norm(
    x: TensorLike,
    normalized_shape: ShapeLike,
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight`, over the last axes, whose sizes are given.

    By default `eps` is the machine epsilon of float32, or of float64 for that dtype.

    >>> pb.nn.rms_norm(pb.tensor([[1.0, 7.0]]), (2,))
    tensor([[0.2, 1.4]])
    """
    return _norm("rms_norm", x, normalized_shape, weight, None, eps)
