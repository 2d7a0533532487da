"""Fused attention, in memory linear in the sequence length.

Queries, keys and values are `[batch, heads, time, width]` with any strides. The output and all
gradients are `[batch, time, heads, width]`, the order in which a model joins and splits its heads.

The forward kernels also give the *statistics*, `[2, batch, heads, queries]`: for each query its
greatest score, and the reciprocal of the sum of its exponentials. They stay apart because a huge
score, as from a float mask, would swallow the logarithm of the sum.
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.attention import blocked, decoding
from pullback.backends.cpu.kernels.attention.gradients import backward
from pullback.backends.cpu.kernels.attention.operands import check
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.views import View

__all__ = ["backward", "forward"]

_FEW_QUERIES = 4


def forward(
    program: CpuProgram,
    results: Sequence[View],
    queries: View,
    keys: View,
    values: View,
    bias: View | None = None,
    *,
    causal: bool,
    scale: float,
) -> None:
    """Launches the output and the statistics. `bias` broadcasts to the scores, and is added."""
    check(queries, keys, values)
    method = decoding if queries.shape[2] <= _FEW_QUERIES else blocked
    method.forward(program, results, queries, keys, values, bias, causal=causal, scale=scale)
