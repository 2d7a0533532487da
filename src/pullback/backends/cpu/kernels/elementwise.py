"""One kernel for any formula over strided, broadcast operands.

Axes that all operands walk alike are merged, and the last one that remains is vectorised. A chunk
is a range of elements in row-major order, so it may begin and end in the middle of a row. The
formula is emitted once, between loads and stores that each come in a whole and a masked form: a
long formula would take twice as long to compile if a row's last vector had a copy of its own.
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels import transpose
from pullback.backends.cpu.kernels.strided import (
    Access,
    Row,
    access_of,
    lanes_for,
    read,
    read_up_to,
    rows_at,
    rows_between,
    whole_or_masked,
    write,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.dtypes import COMPLEX
from pullback.ir.formula import Formula
from pullback.ir.views import Shape, View, merge_axes

_TILED_FROM = 1 << 12
"""From this many elements on, an operand that lies the other way is transposed first."""

_PREFETCH_BYTES = 1024
"""How far ahead a long formula asks for its arrays: it alone fills the processor's window."""

_STREAMED_BYTES = 8 << 20
"""A result this large would leave the cache before it is read, so it is written past the cache."""

_SHORT_ROW = 4


def fused(program: CpuProgram, results: Sequence[View], *operands: View, formula: Formula) -> None:
    """See `Program.fused`."""
    formulas.check(formula)
    shape, size = results[0].shape, results[0].size
    if size == 0:
        return
    views = [*(_aligned_with(program, operand, shape) for operand in operands), *results]
    sizes, strides = merge_axes(shape, [view.strides for view in views])
    has_short_rows = len(sizes) > 1 and sizes[-1] <= _SHORT_ROW < sizes[-2]
    if has_short_rows and Access.STRIDED in map(access_of, strides):
        # Lanes are moved one by one either way, and along the longer axis none is idle.
        sizes, *strides = ((*each[:-2], each[-1], each[-2]) for each in (sizes, *strides))
    accesses = tuple(map(access_of, strides))
    lanes = lanes_for(program.target, formula.dtypes)
    streams = sizes[-1] % lanes == 0 or len(sizes) == 1
    streams &= all(_can_stream(result, operands, lanes) for result in results)
    chunks, per_chunk = split(size, formulas.cost(formula), multiple=64)
    launch = program.launch(
        _elementwise, chunks, views, strides, sizes, size, per_chunk,
        formula=formula, accesses=accesses, streams=streams,
    )  # fmt: skip
    launch.flops = size * len(formula.instructions)


def _can_stream(result: View, operands: Sequence[View], lanes: int) -> bool:
    return (
        result.size * result.dtype.itemsize >= _STREAMED_BYTES
        and result.is_contiguous
        and result.dtype not in COMPLEX
        and lanes * result.dtype.itemsize == LINE_BYTES
        and all(operand.buffer is not result.buffer for operand in operands)
    )


def _aligned_with(program: CpuProgram, operand: View, shape: Shape) -> View:
    """`operand` broadcast to `shape`, and transposed first if that makes its rows contiguous."""
    if operand.size >= _TILED_FROM and not operand.is_contiguous:
        transposed = program.scratch(operand.shape, operand.dtype)
        if transpose.suits(transposed, operand):
            transpose.copy(program, transposed, operand)
            operand = transposed
    return operand.broadcast(shape)


def _elementwise(
    k: Builder,
    arrays: list[Pointer],
    strides: list[list[Value]],
    sizes: list[Value],
    size: Value,
    per_chunk: Value,
    *,
    formula: Formula,
    accesses: tuple[Access, ...],
    streams: bool,
) -> None:
    lanes = lanes_for(k.target, formula.dtypes)
    for positions, first, last in rows_between(k, sizes, *k.share(size, per_chunk)):
        rows = rows_at(arrays, positions, strides, accesses)
        along_row(k, formula, rows, first, last, lanes, streams=streams)


def along_row(
    k: Builder,
    formula: Formula,
    rows: Sequence[Row],
    first: Value | int,
    last: Value,
    lanes: int,
    *,
    streams: bool = False,
) -> None:
    """Emits `formula` from column `first` to `last` of its operands' rows and its results' rows."""
    operands, results = rows[: len(formula.inputs)], rows[len(formula.inputs) :]
    repeated = {
        at: read(k, *row, Span(0, lanes))
        for at, row in enumerate(operands)
        if row[2] in (Access.UNIFORM, Access.REPEATED)
    }
    varying = {at: row for at, row in enumerate(operands) if at not in repeated}
    for column in k.plain_range(first, last, lanes):
        for pointer, _, access in operands if streams else rows:
            if access is Access.CONTIGUOUS and not formulas.is_cheap(formula):
                (pointer + column + _PREFETCH_BYTES // pointer.dtype.itemsize).prefetch()
        loaded = read_up_to(k, list(varying.values()), column, last, lanes)
        inputs = repeated | dict(zip(varying, loaded, strict=True))
        outputs = formulas.evaluate(k, formula, [inputs[at] for at in range(len(operands))])
        for span in whole_or_masked(k, column, last, lanes):
            for row, output in zip(results, outputs, strict=True):
                if streams and span.mask is None:
                    _stream_if_aligned(k, row[0] + column, k.splat(output, lanes))
                else:
                    write(k, *row, span, output)


def _stream_if_aligned(k: Builder, place: Pointer, vector: Value) -> None:
    for is_aligned in k.either(place.address() & (LINE_BYTES - 1) == 0):
        if is_aligned:
            place.stream(vector)
        else:
            place.store(vector, vector.lanes)


def copy(program: CpuProgram, result: View, source: View) -> None:
    """See `Program.copy`."""
    if result.dtype != source.dtype:
        program.single([result], source, name="cast")
    elif result.size >= _TILED_FROM and transpose.suits(result, source.broadcast(result.shape)):
        transpose.copy(program, result, source.broadcast(result.shape))
    elif result != source:
        program.single([result.as_bits()], source.as_bits(), name="copy")
