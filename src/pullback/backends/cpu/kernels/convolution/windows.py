"""Matrices whose rows and depth each run over several axes, and the routines that multiply them.

The matrix of an image's windows is never written out. Its fetcher leaves a table instead: the
address of each row, and the *runs* into which the depth falls, each an offset and a number of
evenly spaced steps. For a 3 by 3 window over contiguous channels there are three runs.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from pullback.backends.cpu.kernels.gemm.dots import Products, multiply_by_dots
from pullback.backends.cpu.kernels.gemm.packing import packed_panels, packer
from pullback.backends.cpu.kernels.gemm.tile import Panels, Sums, Tile, panels_across
from pullback.backends.cpu.kernels.strided import advance, clamped, rows_between
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Callee, Routine, routine
from pullback.ir.dtypes import DType, int64, uint8, working
from pullback.ir.views import Shape, merge_axes

_FIRST_RUN = 128  # Before it come the rows' addresses, and then the number of runs.
_OVERSHOOT = 8  # A packer may write this many steps past those that it was asked for.


class Nested(NamedTuple):
    """One axis of a matrix, as the array's axes that it runs over."""

    sizes: Shape
    strides: Shape

    @classmethod
    def merged(cls, sizes: Shape, strides: Shape) -> "Nested":
        sizes, (strides,) = merge_axes(sizes, [strides])
        return cls(sizes, strides)

    @property
    def size(self) -> int:
        return prod(self.sizes)

    @property
    def is_flat(self) -> bool:
        return len(self.sizes) == 1


def table_maker(dtype: DType, rows: Nested, depth: Nested) -> Routine:
    """The fetcher of a left operand, for `table_multiplier`."""
    return routine(_make_table, (int64, dtype, int, int, int, int), rows, depth)


def _make_table(
    k: Builder, table: Pointer, matrix: Pointer, first: Value, count: Value, first_step: Value,
    depth: Value, rows: list[list[Value]], steps: list[list[Value]],
) -> None:  # fmt: skip
    (sizes, strides), entry = rows, k.variable(0)
    for positions, start, stop in rows_between(k, sizes, first, first + count):
        line = advance(matrix, positions, strides)
        for at in k.range(start, stop):
            table[entry.value] = (line + at * strides[-1]).address()
            entry.value += 1
    (sizes, strides), entry = steps, k.variable(_FIRST_RUN)
    for positions, start, stop in rows_between(k, sizes, first_step, first_step + depth):
        run = advance(matrix, [*positions, start], strides)
        table[entry.value], table[entry.value + 1] = run.address() - matrix.address(), stop - start
        entry.value += 2
    table[_FIRST_RUN - 1] = entry.value
    k.leave(table.address())


def table_multiplier(
    tile: Tile, lanes: int, dtype: DType, step: int, right: Panels, *, is_padded: bool
) -> Routine:
    """Like `gemm.multiply.multiplier`, for a left operand whose runs have the stride `step`."""
    takes = (dtype, int, int64, dtype, int, int, int, int)
    return routine(_multiply_table, takes, step, right, int(is_padded), tile=tile, lanes=lanes)


def _multiply_table(
    k: Builder, out: Pointer, out_stride: Value, table: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, step: Value, right_strides: list[Value],
    is_padded: Value, *, tile: Tile, lanes: int,
) -> None:  # fmt: skip
    _, along, between = right_strides
    for row in k.plain_range(0, rows, tile.rows):
        numbers = clamped(k, tile.rows, rows - row)
        sources = [k.pointer(table[row + at], out.dtype) for at in numbers]
        panels = panels_across(k, right, between, columns, tile.vectors * lanes, is_padded)
        for column, panel, back in panels:
            sums = Sums(k, tile, out.dtype, lanes)
            for offset, done, length in _runs(k, table):
                sums.add_products(sources, step, panel + done * along, along, length, offset)
            corner = out + (row * out_stride + column)
            sums.store(corner, out_stride, rows - row, columns - column, accumulate != 0, back)


def table_dot_multiplier(shape: tuple[int, int], lanes: int, dtype: DType, right: int) -> Routine:
    """A `multiply` by dot products, for a left operand whose runs are contiguous."""
    takes = (dtype, int, int64, dtype, int, int, int, int)
    return routine(_dots_table, takes, right, shape=shape, lanes=lanes)


def _dots_table(
    k: Builder, out: Pointer, out_stride: Value, table: Pointer, right: Pointer, rows: Value,
    columns: Value, depth: Value, accumulate: Value, right_stride: Value, *,
    shape: tuple[int, int], lanes: int,
) -> None:  # fmt: skip
    def products(down: list[Value], rights: list[Pointer], sums: Products) -> None:
        addresses = [table[at] for at in down]
        for offset, done, length in _runs(k, table):
            lefts = [k.pointer(address + offset, out.dtype) for address in addresses]
            sums.add(lefts, [column + done for column in rights], length)

    multiply_by_dots(
        k, out, out_stride, right, right_stride, rows, columns, accumulate, products, shape, lanes
    )


def _runs(k: Builder, table: Pointer) -> Iterator[tuple[Value, Value, Value]]:
    """Loops over a table's runs: the offset in bytes, the steps so far, and the run's own."""
    done = k.variable(0)
    for run in k.plain_range(_FIRST_RUN, table[_FIRST_RUN - 1], 2):
        length = table[run + 1]
        yield table[run], done.value, length
        done.value += length


def run_packer(
    dtype: DType, lanes: int, across: int, depth: Nested, width: int, most_depth: int
) -> tuple[Routine, Panels]:
    """The fetcher that packs a right operand one run at a time, and the layout that it gives."""
    panels = packed_panels(width, most_depth + _OVERSHOOT)
    pack = packer(dtype, lanes, across, depth.strides[-1], panels)
    in_bytes = [stride * dtype.itemsize for stride in depth.strides]
    takes, line = (uint8, uint8, int, int, int, int), width * working(dtype).itemsize
    return routine(_pack_runs, takes, depth.sizes, in_bytes, line, pack), panels


def _pack_runs(
    k: Builder, buffer: Pointer, matrix: Pointer, first: Value, count: Value, first_step: Value,
    depth: Value, sizes: list[Value], strides: list[Value], line_bytes: Value, pack: Callee,
) -> None:  # fmt: skip
    done = k.variable(0)
    for positions, start, stop in rows_between(k, sizes, first_step, first_step + depth):
        run = advance(matrix, positions, strides)
        pack(buffer + done.value * line_bytes, run, first, count, start, stop - start)
        done.value += stop - start
    k.leave(buffer.address())
