"""Reduces each row of a pattern to one row of a dense result, with the loops that it is given.

A first launch finds each chunk's bounds. Where a chunk ends inside a heavy row, it reduces its
piece of that row into a *carry*. A second launch reduces the rows that each chunk finishes, takes
in the carries of the first one in a fixed order, and applies the epilogue block by block.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pullback.backends.cpu.kernels.epilogue import finisher
from pullback.backends.cpu.kernels.sparse.shares import (
    Part,
    Shares,
    SharesInKernel,
    finished_by_chunk,
)
from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee, Routine, routine
from pullback.codegen.targets import WORKSPACE_BYTES
from pullback.ir.dtypes import DType, int64, working
from pullback.ir.epilogue import Epilogue
from pullback.ir.views import View

Combine: TypeAlias = Callable[[Builder, Any, Any], Any]

_BLOCK_BYTES = 16 << 10
_NO_ROW = -1


def add(k: Builder, left: Any, right: Any) -> Any:
    return left + right


def reducer(
    function: Callable[..., None], dtype: DType, *arguments: Any, **constants: Any
) -> Routine:
    """Binds `function(k, out, part, *arguments)`, which writes a part's rows one after another."""
    takes = (working(dtype), int, int, int, int)
    return routine(_reduce_part, takes, *arguments, body=function, **constants)


def _reduce_part(
    k: Builder, out: Pointer, *arguments: Any, body: Callable[..., None], **constants: Any
) -> None:
    fields = len(Part._fields)
    body(k, out, Part(*arguments[:fields]), *arguments[fields:], **constants)


def unrounded(program: CpuProgram, result: View) -> View:
    """Where to sum `result` in its working dtype: itself, unless it is in half precision."""
    wide = working(result.dtype)
    return result if wide == result.dtype else program.scratch(result.shape, wide)


def round_into(program: CpuProgram, result: View, sums: View) -> None:
    """Finishes what was summed in `unrounded(program, result)`."""
    if sums is not result:
        program.copy(result, sums)


def launch(
    program: CpuProgram,
    results: Sequence[View],
    shares: Shares,
    reduce: Routine,
    dtype: DType,
    *,
    epilogue: Epilogue | None = None,
    combine: Combine = add,
) -> Launch:
    """Launches `reduce`, whose rows of `dtype` become the `[rows, width]` results."""
    width, wide = results[0].shape[1], working(dtype)
    if epilogue is None and not (dtype == wide and results[0].is_contiguous):
        epilogue = Epilogue.identity(dtype)
    if epilogue is not None and width * wide.itemsize > WORKSPACE_BYTES:
        whole = program.scratch(results[0].shape, wide)
        step = launch(program, [whole], shares, reduce, wide, combine=combine)
        rounded = program.scratch(whole.shape, dtype)
        program.copy(rounded, whole)
        program.fused(results, rounded, *epilogue.operands, formula=epilogue.formula)
        return step
    parts = program.scratch((shares.chunks, len(Part._fields)), int64)
    carries = program.scratch((shares.chunks, width), wide)
    carried_rows = program.scratch((shares.chunks,), int64)
    shared = parts, carries, carried_rows, width, reduce
    program.launch(_carry_heavy_rows, shares.chunks, shares, *shared)
    output = results[0] if epilogue is None else finisher(epilogue, results)
    per_block = max(_BLOCK_BYTES // (width * wide.itemsize), 1)
    return program.launch(_reduce_rows, shares.chunks, output, per_block, *shared, combine=combine)


def _carry_heavy_rows(
    k: Builder,
    shares: SharesInKernel,
    parts: Pointer,
    carries: Pointer,
    carried_rows: Pointer,
    width: Value,
    reduce: Callee,
) -> None:
    indptr, rows = shares[:2]
    part = finished_by_chunk(k, shares)
    for at, bound in enumerate(part):
        parts[k.chunk * len(part) + at] = bound
    row = part.last_row
    is_cut = (row < rows) & (part.last_entry > indptr[row].to(int64))
    carried_rows[k.chunk] = k.select(is_cut, row, _NO_ROW)
    with k.when(is_cut):
        reduce(carries + k.chunk * width, row, row + 1, part.first_entry, part.last_entry)


def _reduce_rows(
    k: Builder,
    output: Pointer | Callee,
    per_block: Value,
    parts: Pointer,
    carries: Pointer,
    carried_rows: Pointer,
    width: Value,
    reduce: Callee,
    *,
    combine: Combine,
) -> None:
    fields = len(Part._fields)
    part = Part(*(parts[k.chunk * fields + at] for at in range(fields)))
    for first in k.range(part.first_row, part.last_row, per_block):
        last = k.smaller(first + per_block, part.last_row)
        block = k.workspace.cast(carries.dtype)
        if isinstance(output, Pointer):
            block = output + first * width
        reduce(block, first, last, part.first_entry, part.last_entry)
        for earlier in k.range(k.select(first == part.first_row, k.chunk, 0)):
            with k.when(carried_rows[earlier] == first):
                for column in k.range(width):
                    block[column] = combine(k, block[column], carries[earlier * width + column])
        if not isinstance(output, Pointer):
            output(block, width, first, last - first, 0, width)
