"""Softmax and its logarithm along the last axis.

A row is read from memory once, for its greatest element. The exponentials of the distances from
that element cannot overflow, and wait in the workspace until their sum is known. The greatest
element is always subtracted on its own: added to the logarithm of the sum, a huge one would
swallow it.
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.rows import (
    Block,
    Columns,
    Layout,
    Matrix,
    Maximum,
    Reduction,
    Sizes,
    as_matrix,
    blocks,
    plan,
)
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.formulas.floats import FORMATS
from pullback.codegen.formulas.real_numbers import FORMULAS, exp_of_nonpositive
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import FLOAT
from pullback.ir.failures import Unsupported
from pullback.ir.views import View


def forward(program: CpuProgram, results: Sequence[View], x: View, *, logarithm: bool) -> None:
    """Launches the softmax of `x`, or its logarithm."""
    sizes, layout = plan_exponentials(program, x)
    launch = program.launch(
        _softmax, sizes.chunks, as_matrix(program, results[0]), as_matrix(program, x), sizes,
        layout=layout, logarithm=logarithm, keeps=not logarithm and can_keep(sizes, layout),
    )  # fmt: skip
    launch.flops = 5 * x.size


def plan_exponentials(program: CpuProgram, x: View) -> tuple[Sizes, Layout]:
    if x.dtype not in FLOAT or x.size == 0:
        raise Unsupported(f"no softmax kernel for {x.dtype} of shape {x.shape}")
    return plan(program, x, work=6)


def can_keep(sizes: Sizes, layout: Layout) -> bool:
    """Whether a block's exponentials fit the workspace. If not, they are computed twice."""
    return sizes.width * layout.dtype.itemsize <= WORKSPACE_BYTES // 2


class Exponentials:
    """`exp(x - peak)` for the rows of a block: `peaks` by row, and `total` with a lane for each.

    `distances` is given the sum of `x - peak` along each row, for a caller that needs it. With a
    `lift`, the exponentials and their total are 2^lift times as large.
    """

    def __init__(
        self,
        block: Block,
        x: Matrix,
        *,
        keeps: bool,
        distances: Reduction | None = None,
        lift: int = 0,
    ) -> None:
        self._block, self._x, self._lift = block, x, lift
        greatest, total = Maximum(block), Reduction(block)
        for row in block.rows():
            source = block.row(x, row)
            for at in block.reducing(row, greatest):
                greatest.include(at, source[at])
        self.peaks = block.by_row(block.results(greatest)[0])
        self._pitch = (block.width + (block.layout.lanes - 1)) & -block.layout.lanes
        self._kept = block.reserve(self._pitch * block.count) if keeps else None
        for row in block.rows():
            source, peak = block.row(x, row), self.peaks[row]
            for at in block.reducing(row, total, *filter(None, [distances])):
                block.prefetch(x, row, at)
                distance = source[at] - peak
                exponential = exp_of_nonpositive(block.k, distance, lift)
                total.include(at, exponential)
                if distances is not None:
                    distances.include(at, distance)
                if self._kept is not None:
                    self._place(self._kept, row, at).store(exponential, at.lanes)
        self.total = block.results(total)[0]

    def _place(self, kept: Pointer, row: Value, at: Columns) -> Pointer:
        # The last vector of a ragged row has a place of its own, so that no two stores overlap.
        return kept + row * self._pitch + (at.start if at.fresh is None else self._pitch - at.lanes)

    def read(self, row: Value, at: Columns) -> Value:
        exponential: Value
        if self._kept is None:
            distance = self._block.row(self._x, row)[at] - self.peaks[row]
            exponential = exp_of_nonpositive(self._block.k, distance, self._lift)
        else:
            exponential = self._place(self._kept, row, at).load(at.lanes)
        return exponential


def _softmax(
    k: Builder,
    result: Matrix,
    x: Matrix,
    sizes: list[Value],
    *,
    layout: Layout,
    logarithm: bool,
    keeps: bool,
) -> None:
    # Lifted, an exponential is normal even if its probability is subnormal, and is not taken for 0.
    lift = 0 if logarithm else FORMATS[layout.dtype].fraction_bits + 1
    for block in blocks(k, sizes, layout):
        exponentials = Exponentials(block, x, keeps=keeps, lift=lift)
        total = exponentials.total
        normalisers = block.by_row(FORMULAS["log"](k, total) if logarithm else 1 / total)
        for row in block.rows():
            source, target = block.row(x, row), block.row(result, row)
            peak, normaliser = exponentials.peaks[row], normalisers[row]
            for at in block.columns():
                if logarithm:
                    block.write(target, at, source[at] - peak - normaliser)
                else:
                    block.write(target, at, exponentials.read(row, at) * normaliser)
