"""A region as one function. `pullback.ir.region` says what a region is.

Alone, it packs each tensor's elements into vectors. Over a batch it gives each member a lane
instead, and each thread takes whole members from start to end.
"""

from collections.abc import Sequence
from typing import Any

from pullback.backends.cpu import frame
from pullback.backends.cpu.kernels.region.function import Function
from pullback.backends.cpu.kernels.region.places import Place
from pullback.backends.cpu.kernels.region.registers import Registers
from pullback.backends.cpu.program import FRAME, CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import DType, int64
from pullback.ir.region import Batch, Block, steps_within, varying
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View

_TURNS_BETWEEN_LOOKS = 1024
"""A turn is a bounded number of instructions, so this many take a few milliseconds at most."""


def launch(
    program: CpuProgram,
    arrays: Sequence[View],
    block: Block,
    dtype: DType,
    errors: Sequence[tuple[type[BaseException], str]],
    batch: Batch | None = None,
) -> None:
    """Launches `block`. Vectors are sized for `dtype`, and a step's `error` counts from 1."""
    batch = batch or Batch(1, (False,) * len(arrays), work=0, most_vectors=0)
    lanes = program.target.lanes(dtype)
    # Two vectors at a time hide each other's latency, if that still leaves work for many threads.
    members = max(lanes * min(batch.most_vectors, 2 if batch.size >= 16 * lanes else 1), 1)
    chunks, per_chunk = split(ceil_div(batch.size, members), batch.work)
    pairs = list(zip(arrays, batch.arrays, strict=True))
    has_loops = any(step.kind == "loop" for step in steps_within(block))
    step = program.launch(
        _region, chunks, arrays, [x.strides[0] if has_axis else None for x, has_axis in pairs],
        FRAME if has_loops else None, (batch.size, per_chunk * members) if batch.size > 1 else None,
        block=block, strides=tuple(x.strides[has_axis:] for x, has_axis in pairs),
        members=members if batch.size > 1 else 1, lanes=lanes,
    )  # fmt: skip
    if errors or has_loops:
        step.error, *step.other_errors = [*errors, (KeyboardInterrupt, "")]


def _region(
    k: Builder,
    pointers: list[Pointer],
    batch_strides: list[Value | None],
    own: Pointer | None,
    batch: list[Value] | None,
    *,
    block: Block,
    strides: tuple[Shape, ...],
    members: int,
    lanes: int,
) -> None:
    countdown = k.variable(_TURNS_BETWEEN_LOOKS)

    def on_turns(count: Value | int) -> None:
        assert own is not None
        countdown.value -= count
        with k.when(countdown.value <= 0, is_rare=True):
            countdown.value = k.index(_TURNS_BETWEEN_LOOKS)
            with k.when(frame.is_interrupted(k, own, k.workspace)):
                k.leave(0)

    def emit(member: Any) -> None:
        arrays = []
        for pointer, apart, steps in zip(pointers, batch_strides, strides, strict=True):
            is_shared = apart is None or member is None
            offset = [] if is_shared else [member * apart]
            arrays.append(Place(pointer, (1,) * len(offset) + steps).row(*offset))
        found = varying(block, tuple(apart is not None for apart in batch_strides))
        registers = Registers(k, lanes if members == 1 else 1)
        Function(registers, arrays, member, found, on_turns).emit(block)

    if batch is None:
        emit(None)
        return
    start, stop = k.share(*batch)
    for first in k.plain_range(start, stop, members):
        # Lanes past the end repeat the last member, so they do no harm and need no mask.
        emit(k.smaller(k.vector(range(members), int64) + first, stop - 1))
