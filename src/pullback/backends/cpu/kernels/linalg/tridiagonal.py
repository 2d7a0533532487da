"""Tridiagonal systems, by elimination with partial pivoting. Threads take different systems."""

from math import prod

from numpy.linalg import LinAlgError

from pullback.backends.cpu.kernels.strided import Carried, advance, unravel
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.matrices.entries import Entry, divide, each_part, like, select, size
from pullback.codegen.matrices.factors import is_better_pivot
from pullback.ir.dtypes import COMPLEX, complex128, float64, real_part, working
from pullback.ir.views import View, merge_axes


def solve(program: CpuProgram, result: View, bands: View, b: View, failure: str) -> None:
    *shape, side, columns = result.shape
    bands, b = bands.broadcast((*shape, side, 3)), b.broadcast(result.shape)
    batch, steps = merge_axes(tuple(shape), [bands.strides[:-2], b.strides[:-2]])
    strides = (*steps[0], *bands.strides[-2:]), (*steps[1], *b.strides[-2:])
    chunks, per_chunk = split(prod(shape), 16 * side * columns)
    # A row of U and of the right sides for each step, and two rows of zeros below them.
    wide = complex128 if b.dtype in COMPLEX else float64
    rows = program.scratch((chunks, side + 2, 3 + columns), wide)
    step = program.launch(
        _tridiagonal, chunks, result, bands, b, rows, strides, batch, side, columns, prod(shape),
        per_chunk,
    )  # fmt: skip
    step.error = LinAlgError, failure


def _wide(array: Pointer, place: list[Value], strides: list[Value]) -> Entry:
    return each_part(lambda part: part.to(float64), advance(array, place, strides)[0])


def _tridiagonal(
    k: Builder, out: Pointer, bands: Pointer, b: Pointer, scratch: Pointer,
    strides: list[list[Value]], batch: list[Value], side: Value, columns: Value, count: Value,
    per_chunk: Value,
) -> None:  # fmt: skip
    pitch, part = columns + 3, real_part(working(out.dtype))
    rows = scratch + k.chunk * (side + 2) * pitch
    for system in k.range(*k.share(count, per_chunk)):
        place = unravel(system, batch)
        matrix, sides = advance(bands, place, strides[0]), advance(b, place, strides[1])
        _eliminate(k, rows, matrix, sides, [each[-2:] for each in strides], side, columns)
        for done in k.range(side):
            step = side - 1 - done
            row, goal = rows + step * pitch, out + (system * side + step) * columns
            with k.when(size(k, row[0]) == 0):
                k.leave(1)
            for column in k.range(columns):
                x = row + (column + 3)
                x[0] = divide(k, x[0] - row[2] * x[2 * pitch] - row[1] * x[pitch], row[0])
                goal[column] = each_part(lambda value: value.to(part), x[0])


def _eliminate(
    k: Builder, rows: Pointer, bands: Pointer, b: Pointer, strides: list[list[Value]],
    side: Value, columns: Value,
) -> None:  # fmt: skip
    pitch, first = columns + 3, k.index(0)
    pending = [Carried(k, _wide(bands, [first, k.index(at)], strides[0])) for at in (1, 2)]
    zero = like(pending[0].value, 0)
    for column in k.range(columns):
        rows[column + 3] = _wide(b, [first, column], strides[1])
        rows[side * pitch + column + 3] = rows[(side + 1) * pitch + column + 3] = zero
    for step in k.range(1, side):
        own = [*(entry.value for entry in pending), zero]
        rival = [_wide(bands, [step, k.index(at)], strides[0]) for at in range(3)]
        is_swapped = is_better_pivot(k, rival[0], own[0])
        top = [select(k, is_swapped, *pair) for pair in zip(rival, own, strict=True)]
        bottom = [select(k, is_swapped, *pair) for pair in zip(own, rival, strict=True)]
        row, multiplier = rows + (step - 1) * pitch, divide(k, bottom[0], top[0])
        row[0], row[1], row[2] = top
        for entry, below, above in zip(pending, bottom[1:], top[1:], strict=True):
            entry.value = below - multiplier * above
        for column in k.range(columns):
            x, fresh = row + (column + 3), _wide(b, [step, column], strides[1])
            above, below = select(k, is_swapped, fresh, x[0]), select(k, is_swapped, x[0], fresh)
            x[0], x[pitch] = above, below - multiplier * above
    last = rows + (side - 1) * pitch
    last[0], last[1], last[2] = pending[0].value, zero, zero
