"""Reading and writing by index arrays.

A first launch checks the indices and turns them into offsets. The launch that moves the data runs
only if that one succeeds, and reads nothing but those offsets, so it cannot leave its buffers.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.backends.cpu.kernels import elementwise
from pullback.backends.cpu.kernels.strided import (
    Access,
    access_of,
    lanes_for,
    read_up_to,
    rows_at,
    rows_between,
    whole_or_masked,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import SIGNED, DType, int64, scatter_total, uint64, working
from pullback.ir.formula import Formula, Instruction, single
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, merge_axes

_COLUMNS_PER_SCAN = 32
"""Each chunk of a scatter scans all offsets. One scan costs about as much as this many columns."""

_MOST_SCANS = 16


def gather(program: CpuProgram, results: Sequence[View], x: View, *indices: View) -> None:
    """Launches `x[indices]`, for index arrays of one shape along the leading axes."""
    offsets = _locate(program, x, indices)
    result, x = results[0].as_bits(), x.as_bits()
    rest = result.ndim - indices[0].ndim
    sizes, (reading, writing) = merge_axes(
        x.shape[len(indices) :], [x.strides[len(indices) :], result.strides[result.ndim - rest :]]
    )
    if sizes == (1,):
        chunks, per_chunk = split(result.size, 4, multiple=64)
        program.launch(_gather_elements, chunks, result, x, offsets, result.size, per_chunk)
        return
    chunks, per_chunk = split(result.size, multiple=64)
    program.launch(
        _gather_rows, chunks, [x, result], offsets, [(0, *reading), (prod(sizes), *writing)],
        (offsets.size, *sizes), result.size, per_chunk, access=access_of((1, *reading)),
    )  # fmt: skip


def scatter(
    program: CpuProgram, results: Sequence[View], x: View, values: View, *indices: View, mode: str
) -> None:
    """Launches a copy of `x` with `values` set or added at `indices`, in the indices' order."""
    result = results[0]
    if indices[0].size == 0:
        program.copy(result, x)
        return
    wide = scatter_total(result.dtype, indices[0].size, prod(x.shape[: len(indices)]))
    is_widened = mode == "add" and wide != result.dtype
    goal = program.scratch(result.shape, wide) if is_widened else result
    offsets = _locate(program, goal, indices)
    program.copy(goal, x)
    _update(program, goal, values, offsets, goal.shape[len(indices) :], mode)
    program.copy(result, goal)


def iota(program: CpuProgram, results: Sequence[View], **_: Any) -> None:
    """Launches 0, 1, 2, ... in int64."""
    chunks, per_chunk = split(results[0].size, multiple=64)
    program.launch(_iota, chunks, results[0], results[0].size, per_chunk)


def _iota(k: Builder, result: Pointer, size: Value, per_chunk: Value) -> None:
    start, stop = k.share(size, per_chunk)
    for at in k.vectors(stop, k.target.lanes(int64), start):
        result[at] = k.vector(range(at.lanes), int64) + at.start


def _locate(program: CpuProgram, x: View, indices: Sequence[View]) -> View:
    """How many elements into `x` each position of the index arrays leads."""
    offsets = program.scratch(indices[0].shape, int64)
    views, extents = [*indices, offsets], x.shape[: len(indices)]
    sizes, strides = merge_axes(offsets.shape, [view.strides for view in views])
    chunks, per_chunk = split(offsets.size, len(views), multiple=64)
    launch = program.launch(
        _offsets, chunks, views, strides, sizes, extents, x.strides[: len(indices)],
        offsets.size, per_chunk, accesses=tuple(map(access_of, strides)),
    )  # fmt: skip
    axes = f"an axis of size {extents[0]}" if len(extents) == 1 else f"axes of sizes {extents}"
    launch.error = IndexError, f"index: an index is out of range for {axes}"
    return offsets


def _offsets(
    k: Builder,
    arrays: list[Pointer],
    strides: list[list[Value]],
    sizes: list[Value],
    extents: list[Value],
    steps: list[Value],
    size: Value,
    per_chunk: Value,
    *,
    accesses: tuple[Access, ...],
) -> None:
    lanes = k.target.lanes(int64)
    for positions, first, last in rows_between(k, sizes, *k.share(size, per_chunk)):
        *rows, (offsets, _, _) = rows_at(arrays, positions, strides, accesses)
        for column in k.plain_range(first, last, lanes):
            total = k.constant(0, int64, lanes)
            indices = read_up_to(k, rows, column, last, lanes)
            for index, extent, step in zip(indices, extents, steps, strict=True):
                wide = index.to(int64)
                if index.dtype in SIGNED:
                    wide = k.select(wide < 0, wide + extent, wide)
                with k.when(k.any(wide.bits_as(uint64) >= extent.bits_as(uint64))):
                    k.leave(1)
                total += wide * step
            for span in whole_or_masked(k, column, last, lanes):
                offsets[span] = total


def _gather_elements(
    k: Builder, result: Pointer, x: Pointer, offsets: Pointer, size: Value, per_chunk: Value
) -> None:
    for at in k.range(*k.share(size, per_chunk)):
        result[at] = x[offsets[at]]


def _gather_rows(
    k: Builder,
    arrays: list[Pointer],
    offsets: Pointer,
    strides: list[list[Value]],
    sizes: list[Value],
    size: Value,
    per_chunk: Value,
    *,
    access: Access,
) -> None:
    x, result = arrays
    formula, lanes = single("copy", (x.dtype,), x.dtype), lanes_for(k.target, [x.dtype])
    for positions, first, last in rows_between(k, sizes, *k.share(size, per_chunk)):
        starts = [x + offsets[positions[0]], result]
        rows = rows_at(starts, positions, strides, [access, Access.CONTIGUOUS])
        elementwise.along_row(k, formula, rows, first, last, lanes)


def _update(
    program: CpuProgram, goal: View, values: View, offsets: View, rest: tuple[int, ...], mode: str
) -> None:
    count, width = offsets.size, prod(rest)
    values = program.reshaped(values.broadcast(offsets.shape + rest), (count, width))
    if mode == "add":
        formula = _addition(values.dtype, goal.dtype)
    else:
        goal, values = goal.as_bits(), values.as_bits()
        formula = single("copy", (values.dtype,), goal.dtype)
    if width == 1:
        program.launch(
            _scatter_elements, 1, goal, values, offsets, count, values.strides[0], formula=formula
        )
        return
    # A chunk owns a range of the result, so every element sees its updates in their order.
    scans = min(split(count, width)[0], ceil_div(width, _COLUMNS_PER_SCAN), _MOST_SCANS)
    program.launch(
        _scatter_rows, scans, goal, values, offsets, values.shape, values.strides,
        ceil_div(goal.size, scans), formula=formula, access=access_of((1, values.strides[1])),
    )  # fmt: skip


def _addition(value: DType, total: DType) -> Formula:
    """Adds a value to a total, which may be wider."""
    if working(value) == total:
        return single("add", (value, total), total)
    steps = Instruction("cast", total, (0,)), Instruction("add", total, (2, 1))
    return Formula((value, total), steps, (3,))


def _scatter_elements(
    k: Builder,
    goal: Pointer,
    values: Pointer,
    offsets: Pointer,
    count: Value,
    stride: Value,
    *,
    formula: Formula,
) -> None:
    for at in k.range(count):
        place = goal + offsets[at]
        inputs = [values[at * stride], place[0]][: len(formula.inputs)]
        (place[0],) = formulas.evaluate(k, formula, inputs)


def _scatter_rows(
    k: Builder,
    goal: Pointer,
    values: Pointer,
    offsets: Pointer,
    shape: list[Value],
    strides: list[Value],
    per_chunk: Value,
    *,
    formula: Formula,
    access: Access,
) -> None:
    (count, width), start = shape, k.chunk * per_chunk
    for at in k.range(count):
        offset = offsets[at]
        with k.when((offset - start).bits_as(uint64) < per_chunk.bits_as(uint64)):
            place = goal + offset, k.index(1), Access.CONTIGUOUS
            inputs = [(values + at * strides[0], strides[1], access), place]
            rows = [*inputs[: len(formula.inputs)], place]
            elementwise.along_row(k, formula, rows, 0, width, lanes_for(k.target, formula.dtypes))
