"""Fused attention, in memory linear in the length. `pullback.ir.attention` has the layouts."""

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
