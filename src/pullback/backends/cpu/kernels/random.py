"""Random words, with the rounds of `pullback.codegen.philox` in vectors."""

from collections.abc import Sequence
from typing import Any

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.philox import block
from pullback.ir.dtypes import uint64
from pullback.ir.program import Unsupported
from pullback.ir.views import View

_VECTORS_AT_ONCE = 2
"""Each round waits for the one before it, so a single vector would leave the multiplier idle."""


def philox(
    program: CpuProgram, results: Sequence[View], state: View, *, skipped: int = 0, **_: Any
) -> None:
    """Launches the blocks numbered from `skipped` on for `state`, which is a seed and a draw."""
    if state.ndim > 1:
        raise Unsupported("philox has no kernel for a batch of states")
    pairs = results[0].size // 2
    chunks, per_chunk = split(pairs, work_each=8, multiple=64)
    program.launch(_philox, chunks, results[0], state, state.strides[0], skipped, pairs, per_chunk)


def _philox(
    k: Builder, result: Pointer, state: Pointer, stride: Value, skipped: Value, pairs: Value,
    per_chunk: Value,
) -> None:  # fmt: skip
    lanes = _VECTORS_AT_ONCE * k.target.lanes(uint64)
    in_turn = [lane + half * lanes for lane in range(lanes) for half in (0, 1)]
    seed, draw = state[0], state[stride]
    start, stop = k.share(pairs, per_chunk)
    for first in k.plain_range(start, stop, 2 * lanes):
        index = k.vector(range(lanes), uint64) + ((first >> 1) + skipped).to(uint64)
        a, b, c, d = block(seed, draw, index)
        words = k.shuffle(a | b << 32, c | d << 32, in_turn)
        mask = k.first_lanes(k.smaller(stop - first, 2 * lanes), 2 * lanes)
        (result.cast(uint64) + first).store(words, 2 * lanes, mask)
