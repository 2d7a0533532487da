"""Losses that compare element by element. None broadcasts its target."""

from math import inf

import pullback as pb
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, DType, int64, real_part, working
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.indexing.taking import as_indices
from pullback.ops.networks.fused import precise_floats, widened
from pullback.ops.promotion import inexact, promote
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast

_LEAST_LOG = -100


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


def reduced(name: str, losses: Tensor, reduction: str, dtype: DType) -> Tensor:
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
    return reduced("mse_loss", losses, reduction, dtype)


def l1_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    """The mean of `|input - target|`.

    >>> pb.nn.l1_loss(pb.tensor([1.0, -3.0]), pb.zeros(2))
    tensor(2.)
    """
    x, target, dtype = _operands("l1_loss", input, target)
    return reduced("l1_loss", abs(x - target), reduction, dtype)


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
    return reduced("huber_loss", losses, reduction, dtype)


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
    return reduced(name, _weighted(name, losses, weight, x.shape), reduction, dtype)


def _weighted(name: str, losses: Tensor, weight: TensorLike | None, shape: Shape) -> Tensor:
    losses = losses if weight is None else losses * weight
    if losses.shape != shape:
        raise ValueError(
            f"{name}: weights must broadcast to the input's shape {shape}, "
            f"but they widen it to {losses.shape}"
        )
    return losses


def binary_cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of the probabilities `input` against `target`.

    Logarithms stop at -100, so the loss is finite. Prefer `binary_cross_entropy_with_logits`,
    whose gradient does not vanish where a wrong probability has been rounded to 0 or 1.

    >>> pb.nn.binary_cross_entropy(pb.tensor([0.0, 1.0]), pb.ones(2), reduction="sum")
    tensor(100.)
    """
    name = "binary_cross_entropy"
    x, target, dtype = _operands(name, input, target)
    message = f"{name}: the input must be from 0 to 1. For logits, use {name}_with_logits"
    x = checked(x, (x >= 0) & (x <= 1), message)
    if_true, if_false = pb.maximum(pb.log(x), _LEAST_LOG), pb.maximum(pb.log1p(-x), _LEAST_LOG)
    losses = (target - 1) * if_false - target * if_true
    return reduced(name, _weighted(name, losses, weight, x.shape), reduction, dtype)


def kl_div(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`. A target of 0 costs nothing.

    The Kullback-Leibler divergence is `reduction="batchmean"`, which divides the sum by the size
    of the first axis. With `log_target`, the target holds log-probabilities too.

    >>> pb.nn.kl_div([[-2.0, -pb.inf]], [[1.0, 0.0]], reduction="batchmean")
    tensor(2.)
    """
    x, target, dtype = _operands("kl_div", input, target)
    chance, log = (pb.exp(target), target) if log_target else (target, pb.log(target))
    losses = chance * pb.where(log == -inf, 0, log - x)
    if reduction == "batchmean":
        return cast(losses.sum() / (x.shape[0] if x.ndim else 1), dtype)
    return reduced("kl_div", losses, reduction, dtype)


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input`, whose classes are on the last axis, gives each label.

    The options are those of `cross_entropy`, which is this after `log_softmax`.

    >>> pb.nn.nll_loss([[-1.0, -2.0], [-3.0, -4.0]], [1, 0])
    tensor(2.5)
    """
    [x] = precise_floats("nll_loss", input)
    labels = cast(as_indices("nll_loss", target, x), int64)
    if not x.ndim or labels.shape != x.shape[:-1]:
        raise ValueError(
            f"nll_loss: needs a label for each row of {x.shape}, whose classes come last, "
            f"got {labels.shape}"
        )
    is_used, classes = labels != ignore_index, x.shape[-1]
    labels = pb.where(is_used, labels, 0)
    message = "nll_loss: a label is out of range. Each must be a class, or ignore_index"
    labels = checked(labels, (labels >= 0) & (labels < classes), message, IndexError)
    picked = widened(pb.take_along_axis(x, labels[..., None], -1)[..., 0])
    shares = cast(is_used, picked.dtype)
    if weight is not None:
        weight = pb.asarray(weight, picked.dtype, device=x.device)
        if weight.shape != (classes,):
            raise ValueError(
                f"nll_loss: needs a weight for each of {classes} classes, got {weight.shape}"
            )
        shares = shares * weight[labels]
    losses = chain(shares, -picked)
    if reduction == "mean":
        return cast(losses.sum() / shares.sum(), x.dtype)
    return reduced("nll_loss", losses, reduction, x.dtype)
