"""Losses that compare element by element. None broadcasts its target."""

import pullback as pb
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, DType, real_part, working
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.promotion import inexact, promote
from pullback.ops.values.conversion import cast


def _operands(name: str, x: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """Both in the dtype to compute in, and the dtype of the loss."""
    x, target = promote(x, target, then=inexact)
    if x.shape != target.shape:
        raise ValueError(
            f"{name}: the target must have the input's shape {x.shape}, got {target.shape}. "
            "Reshape one, or use pb.broadcast_to if that is meant"
        )
    wide = working(x.dtype)
    result = real_part(x.dtype if modes.autocast is None else wide)
    return cast(x, wide), cast(target, wide), result


def _reduced(name: str, losses: Tensor, reduction: str, dtype: DType) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'{name}: reduction is "mean", "sum" or "none", got {reduction!r}')
    if reduction != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return cast(losses, dtype)


def mse_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """The mean of `|input - target|²`.

    >>> pb.nn.mse_loss(pb.tensor([1.0, 3.0]), pb.zeros(2))
    tensor(5.)
    """
    x, target, dtype = _operands("mse_loss", input, target)
    gap = x - target
    losses = gap.real.square() + gap.imag.square() if gap.dtype in COMPLEX else gap.square()
    return _reduced("mse_loss", losses, reduction, dtype)


def l1_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """The mean of `|input - target|`.

    >>> pb.nn.l1_loss(pb.tensor([1.0, -3.0]), pb.zeros(2))
    tensor(2.)
    """
    x, target, dtype = _operands("l1_loss", input, target)
    return _reduced("l1_loss", abs(x - target), reduction, dtype)


def huber_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line from there.

    >>> pb.nn.huber_loss(pb.tensor([1.0, 3.0]), pb.zeros(2), "none")
    tensor([0.5, 2.5])
    """
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    x, target, dtype = _operands("huber_loss", input, target)
    gap = x - target
    losses = pb.where(abs(gap) < delta, 0.5 * gap.square(), delta * (abs(gap) - 0.5 * delta))
    return _reduced("huber_loss", losses, reduction, dtype)


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` against probabilities, accurate for any logits.

    `weight` scales each loss, and `pos_weight` the part that comes from a positive target.

    >>> pb.nn.binary_cross_entropy_with_logits(pb.tensor([-1000.0]), pb.ones(1))
    tensor(1000.)
    """
    name = "binary_cross_entropy_with_logits"
    x, target, dtype = _operands(name, input, target)
    positive = target if pos_weight is None else target * pos_weight
    # An outcome of probability 0 costs nothing, even if its logit is infinite.
    losses = chain(positive, pb.logaddexp(-x, 0)) + chain(1 - target, pb.logaddexp(x, 0))
    losses = losses if weight is None else losses * weight
    if losses.shape != x.shape:
        raise ValueError(
            f"{name}: weight and pos_weight must broadcast to the input's shape {x.shape}, "
            f"but they widen it to {losses.shape}"
        )
    return _reduced(name, losses, reduction, dtype)
