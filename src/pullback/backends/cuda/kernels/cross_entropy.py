"""Cross-entropy of logits against class labels, from the rows to the reduced loss, and back."""

from collections.abc import Sequence

from pullback.backends.cuda.kernels import rows
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import written
from pullback.backends.messages import bad_label
from pullback.ir.dtypes import working
from pullback.ir.views import View


def forward(
    program: CudaProgram,
    results: Sequence[View],
    logits: View,
    labels: View,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
) -> None:
    """Launches the loss and, if that is a mean, the number of labels that it was divided by."""
    logits, by_row = rows.as_matrix(program, logits), rows.by_row(program, labels)
    blocks, threads, constants, sizes = rows.plan(logits)
    wide = working(logits.dtype)
    losses = results[0] if reduction == "none" else program.scratch((labels.size,), wide)
    launch = program.enqueue(
        "cross_entropy.cross_entropy_forward", blocks, threads, constants,
        losses=written(losses), logits=rows.reading(logits), labels=by_row,
        ignore_index=ignore_index, smoothing=float(smoothing) or None,
        failure=program.failure(IndexError, bad_label(logits.shape[1], ignore_index)), **sizes,
    )  # fmt: skip
    launch.flops = 4 * logits.size
    if reduction != "none":
        threads = 1024 if labels.size > 4096 else 128
        program.enqueue(
            "cross_entropy.cross_entropy_total", 1, threads, {"Number": wide},
            loss=written(results[0]), count=written(results[1]) if reduction == "mean" else None,
            losses=losses, labels=by_row, ignore_index=ignore_index, rows=labels.size,
        )  # fmt: skip


def backward(
    program: CudaProgram,
    results: Sequence[View],
    gradient: View,
    logits: View,
    labels: View,
    count: View | None = None,
    *,
    ignore_index: int,
    smoothing: float,
) -> None:
    """Launches the logits' gradient, from that of each row's loss divided by `count`."""
    logits, result = rows.as_matrix(program, logits), rows.as_matrix(program, results[0])
    blocks, threads, constants, sizes = rows.plan(logits, result)
    launch = program.enqueue(
        "cross_entropy.cross_entropy_backward", blocks, threads, constants,
        result=rows.writing(result), logits=rows.reading(logits), count=count,
        gradient=rows.by_row(program, gradient.broadcast(labels.shape)),
        labels=rows.by_row(program, labels), ignore_index=ignore_index,
        smoothing=float(smoothing) or None, **sizes,
    )  # fmt: skip
    launch.flops = 5 * logits.size
