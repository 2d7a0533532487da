"""The loss of connectionist temporal classification (Graves et al., 2006)."""

from functools import reduce
from math import inf

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import int64
from pullback.nn.losses import reduced
from pullback.ops.indexing.taking import as_indices
from pullback.ops.networks.fused import precise_floats, widened
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log of each target's probability, summed over its alignments with the frames.

    `log_probs` is `[time, batch, classes]`. `targets` is `[batch, longest]` with any padding, or
    all of them end to end. A mean divides each loss by its target's length first. A target that
    does not fit in its frames has an infinite loss, or 0 with `zero_infinity`.

    >>> halves = pb.full((2, 1, 2), 0.5).log()  # Three of the four paths spell the target.
    >>> round(pb.exp(-pb.nn.ctc_loss(halves, [[1]], [2], [1])).item(), 4)
    0.75
    """
    [log_probs] = precise_floats("ctc_loss", log_probs)
    if log_probs.ndim != 3:
        raise ValueError(f"ctc_loss: needs log_probs [time, batch, classes], got {log_probs.shape}")
    time, batch, classes = log_probs.shape
    if not 0 <= blank < classes:
        raise ValueError(f"ctc_loss: blank must be one of the {classes} classes, got {blank}")
    targets, frames, lengths = (
        cast(as_indices("ctc_loss", each, log_probs), int64)
        for each in (targets, input_lengths, target_lengths)
    )
    if frames.shape != (batch,) or lengths.shape != (batch,):
        raise ValueError(
            f"ctc_loss: needs {batch} input and target lengths, got shapes {frames.shape} and "
            f"{lengths.shape}"
        )
    message = "ctc_loss: an input length is negative, or more than log_probs has frames"
    frames = checked(frames, (frames >= 0) & (frames <= time), message)
    labels = _labels(targets, lengths, blank, classes)
    losses = 0 - _log_likelihood(widened(log_probs), labels, frames, lengths, blank)
    if zero_infinity:
        losses = pb.where(losses == inf, 0, losses)
    if reduction == "mean":
        losses = losses / cast(pb.maximum(lengths, 1), losses.dtype)
    return reduced("ctc_loss", losses, reduction, log_probs.dtype)


def _labels(targets: Tensor, lengths: Tensor, blank: int, classes: int) -> Tensor:
    """A row for each target, padded with blanks."""
    if targets.ndim == 1:
        message = "ctc_loss: the target lengths must add up to the length of joined targets"
        lengths = checked(lengths, (lengths.sum() == targets.size) & (lengths >= 0), message)
        longest = int(lengths.max()) if lengths.size else 0
        places = (pb.cumulative_sum(lengths) - lengths)[:, None] + positions(
            longest, lengths.device
        )
        targets = targets[pb.minimum(places, targets.size - 1)]
    if targets.ndim != 2 or targets.shape[0] != lengths.size:
        raise ValueError(f"ctc_loss: needs {lengths.size} rows of targets, got {targets.shape}")
    message = "ctc_loss: a target length is negative, or more than its row holds"
    lengths = checked(lengths, (lengths >= 0) & (lengths <= targets.shape[1]), message)
    is_used = positions(targets.shape[1], targets.device) < lengths[:, None]
    is_label = (targets >= 0) & (targets < classes) & (targets != blank)
    message = "ctc_loss: a target holds the blank, or a class that is out of range"
    return checked(pb.where(is_used, targets, blank), is_label | ~is_used, message)


def _log_likelihood(
    log_probs: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """The forward recursion. Its states are the labels, with a blank on each side of each."""
    (batch, longest), device = labels.shape, labels.device
    pairs = pb.stack([labels, pb.full_like(labels, blank)], axis=-1).reshape(batch, 2 * longest)
    states = _shifted(pairs, 1, blank)
    may_skip = states != _shifted(states, 2, blank)[:, :-2]
    emissions = pb.take_along_axis(log_probs, states[None], -1)

    def step(before: Tensor, frame: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        emission, number = frame
        earlier = _shifted(before, 2, -inf)
        arrivals = _log_sum(before, earlier[:, 1:-1], pb.where(may_skip, earlier[:, :-2], -inf))
        return pb.where((number < frames)[:, None], arrivals + emission, before), None

    numbers = positions(states.shape[1], device)
    start = pb.where(numbers == 0, pb.zeros(states.shape, log_probs.dtype, device=device), -inf)
    last, _ = pb.scan(step, start, (emissions, positions(log_probs.shape[0], device)))
    ends = pb.take_along_axis(_shifted(last, 1, -inf), 2 * lengths[:, None] + positions(2, device))
    return _log_sum(ends[:, 0], ends[:, 1])


def _shifted(rows: Tensor, count: int, value: float) -> Tensor:
    """Each row, after `count` copies of `value`."""
    border = pb.full((rows.shape[0], count), value, rows.dtype, device=rows.device)
    return pb.concat([border, rows], axis=1)


def _log_sum(first: Tensor, *others: Tensor) -> Tensor:
    """The log of a sum of exponentials, with a gradient of 0 where all terms are `-inf`."""
    peak = reduce(pb.maximum, others, first).detach()
    is_impossible = peak == -inf
    shift = pb.where(is_impossible, 0, peak)
    total = reduce(pb.add, [pb.exp(term - shift) for term in (first, *others)])
    return pb.where(is_impossible, -inf, pb.log(total) + shift)
