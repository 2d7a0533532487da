"""Random words, from the very rounds that the CPU and the twin compute."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pullback.backends.cuda.arithmetic import Statements
from pullback.backends.cuda.kernels.elementwise import THREADS
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import Array, written
from pullback.codegen.philox import block
from pullback.ir.dtypes import uint32, uint64
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View


def philox(program: CudaProgram, results: Sequence[View], state: View, **_: Any) -> None:
    """Launches the blocks numbered 0, 1, 2, ... for `state`, which is a seed and a draw."""
    if state.ndim > 1:
        raise Unsupported("philox has no kernel for a batch of states")
    count = results[0].size // 4
    program.enqueue(
        "elementwise.philox", ceil_div(count, THREADS), THREADS, {"lanes": 4}, _rounds(),
        result=written(results[0]), state=Array(state, state.strides), count=count,
    )  # fmt: skip


@cache
def _rounds() -> str:
    k = Statements()
    words = block(*(k.named(name, uint64) for name in ("seed", "draw", "index")))
    listed = ", ".join(word.to(uint32).text for word in words)
    header = "static Pack<uint32, 4> block(uint64 seed, uint64 draw, uint64 index) {"
    return "\n".join([header, *k.lines, f"return {{{listed}}}; }}\n"])
