"""Random words, with the rounds of `pullback.codegen.philox` in vectors."""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.philox import block
from pullback.ir.dtypes import int64, uint64
from pullback.ir.views import View

_VECTORS_AT_ONCE = 2
"""Each round waits for the one before it, so a single vector would leave the multiplier idle."""


def philox(
    program: CpuProgram, results: Sequence[View], state: View, *, skipped: int = 0, **_: Any
) -> None:
    """Launches the blocks numbered from `skipped` on for `state`, which is a seed and a draw.

    A batch of states lies along the first axes of the blocks.
    """
    shape, batch_axes = results[0].shape, state.ndim - 1
    pairs, per_state = results[0].size // 2, prod(shape[batch_axes:-1]) if batch_axes else None
    if batch_axes:
        state = program.contiguous(state.broadcast((*shape[:batch_axes], 2)))
    chunks, per_chunk = split(pairs, work_each=8, multiple=64)
    program.launch(
        _philox, chunks, results[0], state, state.strides[-1], per_state, skipped, pairs, per_chunk
    )


def _philox(
    k: Builder, result: Pointer, state: Pointer, stride: Value, per_state: Value | None,
    skipped: Value, pairs: Value, per_chunk: Value,
) -> None:  # fmt: skip
    lanes = _VECTORS_AT_ONCE * k.target.lanes(uint64)
    in_turn = [lane + half * lanes for lane in range(lanes) for half in (0, 1)]
    seed, draw = state[0], state[stride]
    start, stop = k.share(pairs, per_chunk)
    for first in k.plain_range(start, stop, 2 * lanes):
        places = k.vector(range(lanes), int64) + (first >> 1)
        if per_state is not None:
            own = k.smaller(places, (pairs >> 1) - 1) // per_state * 2
            seed, draw = state.gather(own), (state + 1).gather(own)
        a, b, c, d = block(seed, draw, (places + skipped).to(uint64))
        words = k.shuffle(a | b << 32, c | d << 32, in_turn)
        mask = k.first_lanes(k.smaller(stop - first, 2 * lanes), 2 * lanes)
        (result.cast(uint64) + first).store(words, 2 * lanes, mask)
