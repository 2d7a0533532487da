"""The kernel that fails unless a condition holds."""

from collections.abc import Sequence

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.failures import ERRORS
from pullback.ir.views import View


def require(
    program: CpuProgram, results: Sequence[View], holds: View, *, error: str, message: str
) -> None:
    """Copies `holds`, and fails if any of it is false."""
    chunks, per_chunk = split(holds.size)
    flags = program.contiguous(holds)
    step = program.launch(_require, chunks, results[0], flags, holds.size, per_chunk)
    step.error = ERRORS[error], message


def _require(k: Builder, result: Pointer, flags: Pointer, count: Value, per_chunk: Value) -> None:
    start, stop = k.share(count, per_chunk)
    for at in k.range(start, stop):
        holds = flags[at]
        with k.when(~holds, is_rare=True):
            k.leave(1)
        result[at] = holds
