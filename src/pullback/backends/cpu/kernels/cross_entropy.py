"""Cross-entropy of logits against class labels, from the rows to the reduced loss, and back.

No probability is ever written to memory: the backward kernel finds them again, which takes one
exponential for each logit just as reading them from saved statistics would. Each chunk adds up
its losses and counts its labels in double precision, and a last kernel joins the chunks.
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.rows import Layout, Matrix, Reduction, as_matrix, blocks
from pullback.backends.cpu.kernels.softmax import Exponentials, can_keep, plan_exponentials
from pullback.backends.cpu.program import CpuProgram
from pullback.backends.messages import bad_label
from pullback.codegen.formulas.real_numbers import FORMULAS
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import float64, int32, int64, uint64
from pullback.ir.failures import Unsupported
from pullback.ir.symbols import deferred
from pullback.ir.views import View


def forward(
    program: CpuProgram,
    results: Sequence[View],
    logits: View,
    labels: View,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
) -> None:
    """Launches the loss and, if that is a mean, the number of labels that it was divided by."""
    sizes, layout = plan_exponentials(program, logits)
    partials = None if reduction == "none" else program.scratch((sizes.chunks, 2), float64)
    launch = program.launch(
        _cross_entropy, sizes.chunks, partials or results[0], as_matrix(program, logits),
        _by_row(program, labels), ignore_index, smoothing or None, sizes,
        layout=layout, is_reduced=partials is not None,
    )  # fmt: skip
    launch.error = (IndexError, deferred(bad_label, sizes.width, ignore_index))
    launch.flops = 4 * logits.size
    if partials is not None:
        count = results[1] if reduction == "mean" else None
        program.launch(_join_losses, 1, results[0], count, partials, sizes.chunks, layout=layout)


def backward(
    program: CpuProgram,
    results: Sequence[View],
    gradient: View,
    logits: View,
    labels: View,
    count: View | None = None,
    *,
    ignore_index: int,
    smoothing: float,
) -> None:
    """Launches the logits' gradient, from that of each row's loss divided by `count`.

    It only compares labels with columns, so it needs no check of its own on them.
    """
    sizes, layout = plan_exponentials(program, logits)
    if sizes.width >= 1 << 31:
        raise Unsupported("columns are compared with labels in 32 bits")
    launch = program.launch(
        _cross_entropy_backward, sizes.chunks, as_matrix(program, results[0]),
        _by_row(program, gradient.broadcast(labels.shape)), count, as_matrix(program, logits),
        _by_row(program, labels), ignore_index, smoothing or None, sizes,
        layout=layout, keeps=can_keep(sizes, layout),
    )  # fmt: skip
    launch.flops = 5 * logits.size


def _by_row(program: CpuProgram, view: View) -> tuple[View, int]:
    """One element for each row, as a matrix of one column."""
    column = program.reshaped(view, (view.size,))
    return column, column.strides[0]


def _is_class(label: Value, classes: Value) -> Value:
    return label.bits_as(uint64) < classes.bits_as(uint64)


def _cross_entropy(
    k: Builder,
    result: Pointer,
    logits: Matrix,
    labels: Matrix,
    ignore_index: Value,
    smoothing: Value | None,
    sizes: list[Value],
    *,
    layout: Layout,
    is_reduced: bool,
) -> None:
    total, count = k.variable(k.constant(0, float64)), k.variable(0)
    for block in blocks(k, sizes, layout):
        distances = None if smoothing is None else Reduction(block)
        exponentials = Exponentials(block, logits, keeps=False, distances=distances)
        baseline = FORMULAS["log"](k, exponentials.total)
        if smoothing is not None and distances is not None:
            baseline -= (
                block.constant(smoothing / block.width.to(float64)) * block.results(distances)[0]
            )
        baselines = block.by_row(baseline)
        for row in block.rows():
            label = block.row(labels, row).load().to(int64)
            loss = k.variable(k.constant(0, layout.dtype))
            with k.when(label != ignore_index):
                with k.when(~_is_class(label, block.width)):
                    k.leave(1)
                distance = block.row(logits, row)[label] - exponentials.peaks[row]
                if smoothing is not None:
                    distance = FORMULAS["chain"](k, (1 - smoothing).to(layout.dtype), distance)
                loss.value = baselines[row] - distance
                count.value += 1
            if is_reduced:
                total.value += loss.value.to(float64)
            else:
                result[block.first + row] = loss.value
    if is_reduced:
        result[2 * k.chunk], result[2 * k.chunk + 1] = total.value, count.value.to(float64)


def _join_losses(
    k: Builder,
    loss: Pointer,
    count: Pointer | None,
    partials: Pointer,
    chunks: Value,
    *,
    layout: Layout,
) -> None:
    sums = k.variable(k.constant(0, float64, 2))
    for chunk in k.range(chunks):
        sums.value += (partials + 2 * chunk).load(2)
    total, labelled = (k.lane(sums.value, lane) for lane in range(2))
    if count is not None:
        count[0] = labelled.to(layout.dtype)
        total /= labelled
    loss[0] = total.to(layout.dtype)


def _cross_entropy_backward(
    k: Builder,
    result: Matrix,
    gradient: Matrix,
    count: Pointer | None,
    logits: Matrix,
    labels: Matrix,
    ignore_index: Value,
    smoothing: Value | None,
    sizes: list[Value],
    *,
    layout: Layout,
    keeps: bool,
) -> None:
    share = None if count is None else 1 / count[0]
    for block in blocks(k, sizes, layout):
        exponentials = Exponentials(block, logits, keeps=keeps)
        normalisers = block.by_row(1 / exponentials.total)
        on_label, on_all = k.constant(1, layout.dtype), k.constant(0, layout.dtype)
        if smoothing is not None:
            on_label = (1 - smoothing).to(layout.dtype)
            on_all = (smoothing / block.width.to(float64)).to(layout.dtype)
        for row in block.rows():
            label, target = block.row(labels, row).load().to(int64), block.row(result, row)
            scale = block.row(gradient, row).load()
            is_used = (label != ignore_index) & (scale != 0)
            scale = scale if share is None else scale * share
            normaliser, column = normalisers[row], label.to(int32)
            for at in block.columns():
                is_label = k.vector(range(at.lanes), int32) == column - k.index(at.start).to(int32)
                wanted = k.select(is_label, on_all + on_label, on_all)
                change = k.fma(exponentials.read(row, at), normaliser, -wanted) * scale
                block.write(target, at, k.select(is_used, change, 0))
