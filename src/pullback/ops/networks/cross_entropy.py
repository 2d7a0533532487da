"""Cross-entropy, against class labels or probabilities."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply, apply_many
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, INTEGER, int64, working
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import GATHER
from pullback.ops.networks.fused import Fused, precise_floats, real_floats, widened
from pullback.ops.networks.softmax import SOFTMAX
from pullback.ops.operands import as_ints, as_tensor
from pullback.ops.reductions import basic
from pullback.ops.reductions.statistics import mean
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast, detach
from pullback.ops.values.creation import positions

_REDUCTIONS = ("mean", "sum", "none")


def _classes_of(labels: Tensor, classes: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Which labels count, and indices that are out of range just where such a label is."""
    labels = cast(labels, int64)
    is_used = labels != ignore_index
    return is_used, where(is_used, where(labels < 0, classes, labels), 0)


class CrossEntropy(Fused):
    """The loss and, if that is a mean, the number of labels that it was divided by."""

    kernel = "cross_entropy.forward"

    def infer(
        self, logits: Spec, labels: Spec, *, reduction: str, ignore_index: int, smoothing: float
    ) -> list[Spec]:
        self.check_floats(logits)
        if labels.dtype not in INTEGER:
            raise TypeError(f"cross_entropy: labels must be integers, got {labels.dtype}")
        if not logits.ndim or labels.shape != logits.shape[:-1]:
            raise ValueError(
                f"cross_entropy: logits of shape {logits.shape} have their classes last and need "
                f"labels of shape {logits.shape[:-1]}, got {labels.shape}"
            )
        loss = logits.like(labels.shape if reduction == "none" else ())
        return [loss, logits.like((), working(logits.dtype))] if reduction == "mean" else [loss]

    def composition(
        self, logits: Tensor, labels: Tensor, *, reduction: str, ignore_index: int, smoothing: float
    ) -> list[Tensor]:
        rows, classes = labels.size, logits.shape[-1]
        is_used, indices = _classes_of(reshaped(labels, (rows,)), classes, ignore_index)
        logarithms = apply(SOFTMAX, reshaped(widened(logits), (rows, classes)), logarithm=True)
        picked = apply(GATHER, logarithms, positions(rows, logits.device), indices)
        if smoothing:
            picked = chain(1 - smoothing, picked) + smoothing * mean(logarithms, -1)
        losses = where(is_used, 0 - picked, 0)
        if reduction == "none":
            return [cast(reshaped(losses, labels.shape), logits.dtype)]
        if reduction == "sum":
            return [cast(basic.sum(losses), logits.dtype)]
        count = basic.sum(is_used, dtype=losses.dtype)
        return [cast(basic.sum(losses) / count, logits.dtype), count]

    def reverse(self, step: Step, g: Sequence[Tensor | None]) -> list[Tensor | None]:
        if g[0] is None:
            return [None, None]
        params = {name: step.params[name] for name in ("ignore_index", "smoothing")}
        count = map(detach, step.results[1:])
        return [apply(CROSS_ENTROPY_BACKWARD, g[0], *step.operands, *count, **params), None]


class CrossEntropyBackward(Fused):
    """The gradient of the logits, from that of the losses over any `count`."""

    kernel = "cross_entropy.backward"

    def infer(self, g: Spec, logits: Spec, labels: Spec, *count: Spec, **params: Any) -> Spec:
        reduction = "mean" if count else "none" if g.ndim else "sum"
        if [g, *count] != CROSS_ENTROPY.infer(logits, labels, reduction=reduction, **params):
            raise ValueError(f"{self.name}: the gradient {g} does not fit {logits}")
        return logits

    def composition(
        self,
        g: Tensor,
        logits: Tensor,
        labels: Tensor,
        *count: Tensor,
        ignore_index: int,
        smoothing: float,
    ) -> Tensor:
        classes, labels = logits.shape[-1], cast(labels, int64)[..., None]
        share = widened(g) / count[0] if count else widened(g)
        weights = apply(SOFTMAX, widened(logits), logarithm=False) - smoothing / classes
        is_label = labels == positions(classes, logits.device)
        derivatives = where(is_label, weights - (1 - smoothing), weights)
        return cast(
            chain(where(labels != ignore_index, share[..., None], 0), derivatives), logits.dtype
        )


CROSS_ENTROPY = CrossEntropy("cross_entropy")
CROSS_ENTROPY_BACKWARD = CrossEntropyBackward("cross_entropy_backward")


def _against_probabilities(logits: Tensor, probabilities: Tensor) -> Tensor:
    # A class of probability 0 costs nothing, even if its logit is minus infinity.
    return 0 - basic.sum(chain(probabilities, apply(SOFTMAX, logits, logarithm=True)), -1)


def _weighted(
    logits: Tensor, labels: Tensor, weight: Tensor, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the weight of its label."""
    classes = logits.shape[-1]
    [plain] = apply_many(
        CROSS_ENTROPY, logits, labels, reduction="none", ignore_index=ignore_index, smoothing=0.0
    )
    is_used, indices = _classes_of(labels, classes, ignore_index)
    weights = where(is_used, apply(GATHER, weight, indices), 0)
    losses = chain(weights * (1 - smoothing), plain)
    if smoothing:
        spread = _against_probabilities(logits, weight * (smoothing / classes))
        losses = losses + where(is_used, spread, 0)
    return losses, weights


def _check_options(logits: Tensor, ignore_index: int, reduction: str, smoothing: float) -> None:
    if not logits.ndim or not logits.shape[-1]:
        raise ValueError(f"cross_entropy: needs a last axis of classes, got shape {logits.shape}")
    if reduction not in _REDUCTIONS:
        raise ValueError(
            f"cross_entropy: reduction must be one of {_REDUCTIONS}, got {reduction!r}"
        )
    if not 0 <= smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must be from 0 to 1, got {smoothing}")
    if abs(ignore_index) >= 1 << 63:
        raise ValueError(f"cross_entropy: ignore_index must fit 64 bits, got {ignore_index}")


def cross_entropy(
    logits: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of `softmax(logits)`, whose classes are on the last axis.

    `target` holds an integer label for each row, or probabilities in the shape of `logits`. A row
    whose label is `ignore_index` counts for nothing. `weight` has an entry for each class, and a
    mean over labels is divided by the sum of their weights. `reduction` may also be `"sum"` or
    `"none"`. `label_smoothing` is the share of each target that is spread over all classes.

    >>> pb.nn.cross_entropy(pb.zeros((3, 4)), pb.tensor([0, 3, -100])).exp().round()
    tensor(4.)
    """
    [logits] = precise_floats("cross_entropy", logits)
    [ignore_index] = as_ints("cross_entropy", "ignore_index", [ignore_index])
    target, smoothing = as_tensor(target, logits.device), float(label_smoothing)
    _check_options(logits, ignore_index, reduction, smoothing)
    if weight is None and target.dtype not in FLOAT:
        return apply_many(
            CROSS_ENTROPY, logits, target,
            reduction=reduction, ignore_index=ignore_index, smoothing=smoothing,
        )[0]  # fmt: skip

    wide, classes = widened(logits), logits.shape[-1]
    if weight is not None:
        weight = cast(real_floats("cross_entropy", wide, weight)[1], wide.dtype)
        if weight.shape != (classes,):
            raise ValueError(
                f"cross_entropy: needs a weight for each of {classes} classes, got {weight.shape}"
            )
    count: Tensor | int
    if weight is not None and target.dtype not in FLOAT:
        losses, weights = _weighted(wide, target, weight, ignore_index, smoothing)
        count = basic.sum(weights)
    elif target.shape == logits.shape:
        target = cast(target, wide.dtype) * (1 - smoothing) + smoothing / classes
        losses = _against_probabilities(wide, target if weight is None else target * weight)
        count = losses.size
    else:
        raise ValueError(
            f"cross_entropy: a float target holds probabilities, and needs the logits' shape "
            f"{logits.shape}, got {target.shape}. For labels, use .astype(pb.int64)"
        )
    if reduction != "none":
        losses = basic.sum(losses)
    return cast(losses / count if reduction == "mean" else losses, logits.dtype)
