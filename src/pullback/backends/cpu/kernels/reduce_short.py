"""Reducing many short rows, where folding each row's lanes would cost more than reading it.

Several rows are taken together. Their vectors are folded in pairs, so that each shuffle serves two
rows at first and all of them at last, and one store writes all of their results.
"""

from collections.abc import Sequence
from math import prod

from pullback.backends.cpu.kernels.reduce_axes import Axes
from pullback.backends.cpu.kernels.reduce_kinds import Accumulator
from pullback.backends.cpu.kernels.reduce_loops import Recipe
from pullback.backends.cpu.kernels.strided import (
    access_of,
    clamped,
    read,
    rows_at,
    rows_between,
    write,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.dtypes import bool_, int32
from pullback.ir.views import View

_LONGEST = 128
"""Beside the reading of a longer row, its fold costs little."""

_FEWEST_ROWS = 256
"""Fewer rows do not earn a kernel of their own."""


def suits(kept: Axes, reduced: Axes, recipe: Recipe) -> bool:
    """For a recipe of the loop `along`."""
    is_short = len(reduced.sizes) == 1 and reduced.sizes[0] <= _LONGEST and recipe.width == 1
    are_many = kept.sizes[-1] >= _rows_together(recipe) and prod(kept.sizes) >= _FEWEST_ROWS
    is_cheap = recipe.unroll > 1  # Each row takes a copy of the formula, as unrolling does.
    is_mask = recipe.reducer.dtype == bool_  # Masks are quick to fold, and slow to shuffle.
    return is_short and are_many and is_cheap and not is_mask


def _rows_together(recipe: Recipe) -> int:
    return min(recipe.lanes, 8 // len(recipe.reducer.dtypes))


def launch(
    program: CpuProgram, result: View, operands: Sequence[View], kept: Axes, reduced: Axes,
    recipe: Recipe,
) -> None:  # fmt: skip
    length, size = reduced.sizes[0], prod(kept.sizes)
    chunks, per_chunk = split(size, length * formulas.cost(recipe.formula), multiple=16)
    accesses = (*recipe.accesses[: len(operands)], access_of(kept.strides[-1]))
    step = program.launch(
        _short_rows, chunks, [*operands, result], *kept, size, per_chunk, length,
        recipe=recipe._replace(accesses=accesses),
    )  # fmt: skip
    step.flops = size * length * (1 + len(recipe.formula.instructions))


def _short_rows(
    k: Builder, arrays: list[Pointer], sizes: list[Value], strides: list[list[Value]], size: Value,
    per_chunk: Value, length: Value, *, recipe: Recipe,
) -> None:  # fmt: skip
    reducer, lanes, height = recipe.reducer, recipe.lanes, _rows_together(recipe)
    for outer, first, last in rows_between(k, sizes, *k.share(size, per_chunk)):
        *operands, result = rows_at(arrays, outer, strides, recipe.accesses)
        for top in k.plain_range(first, last, height):
            rows = [
                [(base + (top + at) * stride, stride, access) for base, stride, access in operands]
                for at in clamped(k, height, last - top)
            ]
            totals = [Accumulator(k, reducer, reducer.empty(k, lanes)) for _ in rows]
            for span in k.vectors(length, lanes, is_plain=True):
                positions = k.vector(range(lanes), int32) + k.index(span.start).to(int32)
                for total, row in zip(totals, rows, strict=True):
                    inputs = [read(k, *operand, span) for operand in row]
                    total.take(recipe.state_of(k, inputs, positions, span.mask))
            folded = reducer.fold_each(k, [total.state for total in totals])
            span = Span(top, height, k.first_lanes(k.smaller(last - top, height), height))
            write(k, *result, span, reducer.finish(folded, k.index(0))[0])
