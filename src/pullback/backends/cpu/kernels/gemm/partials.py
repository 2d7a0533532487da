"""Adding up the partial products of a depth that was shared out, in a fixed order."""

from math import prod

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee, Routine
from pullback.ir.views import View


def add_partials(program: CpuProgram, partials: View, finish: Routine) -> None:
    """Sums the contiguous `partials` over their first axis, in place, and finishes the sum."""
    parts, *leading, columns = partials.shape
    rows = prod(leading)
    chunks, per_chunk = split(rows, parts * columns)
    launch = program.launch(
        _add_partials, chunks, partials, parts, rows, columns, per_chunk, finish
    )
    launch.flops = partials.size


def _add_partials(
    k: Builder,
    partials: Pointer,
    parts: Value,
    rows: Value,
    columns: Value,
    per_chunk: Value,
    finish: Callee,
) -> None:
    start, stop = k.share(rows, per_chunk)
    block = partials + start * columns
    for span in k.vectors((stop - start) * columns, k.target.lanes(partials.dtype)):
        total = k.variable(block[span])
        for part in k.range(1, parts):
            total.value += block[span + part * rows * columns]
        block[span] = total.value
    finish(block, columns, start, stop - start, 0, columns)
