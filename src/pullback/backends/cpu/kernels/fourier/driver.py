"""The kernel for transforms that fit a thread's cache. Its parts are routines, compiled apart."""

from math import prod

from pullback.backends.cpu.kernels.fourier import schedules, transfers
from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee
from pullback.ir.dtypes import COMPLEX, real_part
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, merge_axes

LONGEST = 4096
"""In complex numbers. Beyond this the two groups leave the second cache."""
_GAP = 5
"""Positions between the groups: one for a half spectrum's last, and some to shift cache sets."""


def launch(program: CpuProgram, goal: View, source: View, is_inverse: bool, scale: float) -> None:
    """Transforms along the last axis. The views may be the same, or one of them may be real."""
    part, widths = real_part(goal.dtype), [1 + (x.dtype in COMPLEX) for x in (source, goal)]
    lanes, is_real = program.target.lanes(part), 1 in widths
    length = (goal if is_inverse else source).shape[-1]
    positions = schedules.positions(length, is_real)
    sizes, strides = merge_axes(goal.shape[:-1], [source.strides[:-1], goal.strides[:-1]])

    def merit(axis: int) -> tuple[int, int]:
        return sum(steps[axis] == 1 and 2 * sizes[axis] >= lanes for steps in strides), sizes[axis]

    axis = max(range(len(sizes)), key=merit)
    others = [at for at in range(len(sizes)) if at != axis]
    grid = [*(sizes[at] for at in others), ceil_div(sizes[axis], lanes)]
    steps = [
        [*(width * each[at] for at in others), width * each[axis] * lanes]
        for each, width in zip(strides, widths, strict=True)
    ]
    schedule = schedules.of_real if is_real else schedules.of_complex
    chunks, per_chunk = split(prod(grid), lanes * positions * positions.bit_length())
    step = program.launch(
        _fourier, chunks, source.reinterpret(part), goal.reinterpret(part), steps, grid,
        sizes[axis], positions, prod(grid), per_chunk,
        transfers.loader(source, strides[0][axis], lanes),
        schedule(program, length, part, is_inverse),
        transfers.storer(goal, strides[1][axis], lanes, scale),
    )  # fmt: skip
    step.flops = 5 * prod(sizes) * length * (length.bit_length() - 1) // (1 + is_real)


def _fourier(
    k: Builder, source: Pointer, goal: Pointer, strides: list[list[Value]], grid: list[Value],
    signals: Value, positions: Value, count: Value, per_chunk: Value,
    load: Callee, passes: list[Callee], store: Callee,
) -> None:  # fmt: skip
    lanes, group = k.target.lanes(goal.dtype), k.workspace.cast(goal.dtype)
    other = group + (positions + _GAP) * (2 * lanes)
    for item in k.range(*k.share(count, per_chunk)):
        place = unravel(item, grid)
        used = k.smaller(signals - place[-1] * lanes, lanes)
        load(group, advance(source, place, strides[0]), used)
        for run in passes:
            run(group, other)
            group, other = other, group
        store(group, advance(goal, place, strides[1]), used)
