"""Reductions over any axes, of an array or of a fused formula.

The axes fall into two groups, kept and reduced, each put in memory order and merged. Vectors run
along the last axis of whichever group is cheaper to read. A long reduction is cut into pieces,
whose results are then reduced in turn. That gives threads their work, and it bounds how many
roundings a sum can pile up. The cuts depend on shapes alone.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from pullback.backends.cpu.kernels import reduce_loops, reduce_short
from pullback.backends.cpu.kernels.reduce_axes import (
    Axes,
    group,
    interleaved,
    interleaved_width,
    memory_order,
    outer_axes,
    runs_along,
)
from pullback.backends.cpu.kernels.reduce_kinds import Accumulator, Reducer, reducer_for
from pullback.backends.cpu.kernels.reduce_loops import MOST_COLUMNS, ROWS_PER_BLOCK, Recipe
from pullback.backends.cpu.kernels.strided import Access, access_of, lanes_for
from pullback.backends.cpu.program import CpuProgram, split
from pullback.backends.tiles import MOST_ADDITIONS
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import INEXACT, int64
from pullback.ir.formula import Formula
from pullback.ir.sizes import ceil_div, smaller
from pullback.ir.symbols import on_values
from pullback.ir.views import Shape, View, broadcast_shape, row_major

_LONGEST_PIECE = 1 << 30
"""Positions within a piece have 32 bits."""

_FEWEST_STEPS = 8
"""A piece has at least this many steps, or storing its result would cost more than it saves."""

_TRANSPOSED_FROM = 1 << 12
"""A smaller result that lies across the operands' order is scattered as it is computed."""

_FAR_APART = 4
"""So is one whose neighbours lie closer than this, since its rows are too short to transpose."""


def reduce(
    program: CpuProgram,
    results: Sequence[View],
    *operands: View,
    kind: str,
    axes: tuple[int, ...],
    formula: Formula | None = None,
) -> None:
    """Launches the sum, prod, max, min, argmax or argmin of an operand, or of a formula's output.

    The result may have or lack the reduced axes. Sums and products are computed in its dtype.
    """
    result, formula = results[0], formula or Formula((operands[0].dtype,), (), (0,))
    shape = broadcast_shape([operand.shape for operand in operands])
    reducer = reducer_for(kind, formula, shape, result.dtype)
    if prod(shape) > 0:
        views = [operand.broadcast(shape) for operand in operands]
        _launch(program, result, views, axes, formula, reducer)
    else:
        identity = program.constant(np.array(reducer.identity, reducer.dtype))
        program.copy(result, identity)


@on_values
def _piece_length(reducer: Reducer, sizes: Shape, step: int, wanted_pieces: int) -> int:
    """How many elements make a piece, if an accumulator takes up to `step` of a row at a time."""
    length, step = prod(sizes), min(step, sizes[-1])
    is_rounded = reducer.kind == "sum" and reducer.dtype in INEXACT
    longest = MOST_ADDITIONS * step if is_rounded else _LONGEST_PIECE
    pieces = max(ceil_div(length, longest), min(wanted_pieces, length // (_FEWEST_STEPS * step)))
    return ceil_div(ceil_div(length, pieces), step) * step


def _launch(
    program: CpuProgram,
    result: View,
    operands: Sequence[View],
    axes: tuple[int, ...],
    formula: Formula,
    reducer: Reducer,
) -> None:
    shape = operands[0].shape
    kept_axes = [axis for axis in range(len(shape)) if axis not in axes]
    kept = group(operands, kept_axes, row_major(tuple(shape[axis] for axis in kept_axes)))
    reduced = group(operands, axes)
    if not reducer.finds_position and (outer := outer_axes(operands, axes, kept, reduced)):
        narrowed = tuple(1 if axis in outer else size for axis, size in enumerate(shape))
        partial = program.scratch(narrowed, reducer.dtype)
        _launch(program, partial, operands, outer, formula, reducer)
        reduce(program, [result], partial, kind=reducer.kind, axes=axes)
        return
    lanes = lanes_for(program.target, [*formula.dtypes, reducer.dtype])
    width = 1 if reducer.finds_position else interleaved_width(kept, reduced, lanes)
    spacing = kept.strides[-1][-1]
    if width > 1:
        kept, reduced = interleaved(kept, reduced)
    is_along = width > 1 or runs_along(formula, kept, reduced, lanes)
    is_reordered = memory_order(operands, kept_axes) != list(range(len(kept_axes)))
    is_worth_transposing = spacing >= _FAR_APART and result.size >= _TRANSPOSED_FROM
    if not is_along and is_reordered and is_worth_transposing:
        _launch_in_memory_order(program, result, operands, axes, formula, reducer)
        return
    accesses = [access_of(steps) for steps in (reduced if is_along else kept).strides]
    unroll = 4 if formulas.is_cheap(formula) and Access.STRIDED not in accesses else 1
    writes = Access.STRIDED if spacing > 1 and not is_along else Access.CONTIGUOUS
    accesses[len(operands) :] = [writes] * len(reducer.dtypes)
    recipe = Recipe(formula, reducer, tuple(accesses), lanes, unroll, width)
    if is_along and reduce_short.suits(kept, reduced, recipe):
        reduce_short.launch(program, result, operands, kept, reduced, recipe)
    else:
        _launch_loop(
            program, result, operands, kept, reduced, recipe, spacing if is_along else None
        )


def _launch_in_memory_order(
    program: CpuProgram, result: View, operands: Sequence[View], axes: tuple[int, ...],
    formula: Formula, reducer: Reducer,
) -> None:  # fmt: skip
    """Reduces into the operands' order of axes and then transposes, which beats scattering."""
    shape = operands[0].shape
    order = memory_order(operands, range(len(shape)))
    narrowed = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    laid = program.scratch(tuple(narrowed[axis] for axis in order), result.dtype)
    transposed = [operand.transpose(order) for operand in operands]
    _launch(program, laid, transposed, tuple(sorted(map(order.index, axes))), formula, reducer)
    back = [order.index(axis) for axis in range(len(shape))]
    program.copy(result.restride(narrowed, row_major(narrowed)), laid.transpose(back))


def _launch_loop(
    program: CpuProgram, result: View, operands: Sequence[View], kept: Axes, reduced: Axes,
    recipe: Recipe, spacing: int | None,
) -> None:  # fmt: skip
    """`spacing` is None for the loop `across`, or else the stride between interleaved results."""
    formula, reducer, is_along = recipe.formula, recipe.reducer, spacing is not None
    length, cost, positions = prod(reduced.sizes), formulas.cost(formula), prod(kept.sizes)
    # Chunks that share out short kept rows would each read a sliver of every reduced row.
    shares = positions if is_along else ceil_div(positions, MOST_COLUMNS)
    wanted_pieces = split(positions * length, cost)[0] // shares
    step = recipe.period * recipe.unroll if is_along else ROWS_PER_BLOCK
    per_piece = _piece_length(reducer, reduced.sizes, step, wanted_pieces)
    pieces = ceil_div(length, per_piece)
    outputs = [result]
    if pieces > 1:
        dtypes = [int64, reducer.dtype] if reducer.finds_position else [reducer.dtype]
        outputs = [program.scratch((pieces, result.size), dtype) for dtype in dtypes]

    *reading, writing = kept.strides
    strides = [*((0, *steps) for steps in reading), *[(result.size, *writing)] * len(outputs)]
    recipe = recipe._replace(accesses=recipe.accesses[: len(operands) + len(outputs)])
    size, multiple = pieces * positions, 1 if is_along else smaller(kept.sizes[-1], 64)
    chunks, per_chunk = split(size, per_piece * cost, multiple)
    arguments = [*operands, *outputs], (pieces, *kept.sizes), strides, *reduced
    counts = size, per_chunk, length, per_piece
    if is_along:
        is_ragged = reduced.sizes[-1] % recipe.lanes and positions * length > reduced.sizes[-1]
        straddles = bool(is_ragged) and reduced.sizes[-1] > step
        launch = program.launch(
            reduce_loops.along, chunks, *arguments, (*counts, spacing),
            recipe=recipe, is_short=reduced.sizes[-1] <= recipe.lanes, prefetches=straddles,
        )  # fmt: skip
    else:
        launch = program.launch(reduce_loops.across, chunks, *arguments, counts, recipe=recipe)
    launch.flops = positions * length * (1 + len(formula.instructions))
    if pieces > 1 and reducer.finds_position:
        program.launch(_best_piece, 1, result, *outputs, pieces, result.size, reducer=reducer)
    elif pieces > 1:
        reduce(program, [result], *outputs, kind=reducer.kind, axes=(0,))


def _best_piece(
    k: Builder,
    result: Pointer,
    positions: Pointer,
    values: Pointer,
    pieces: Value,
    size: Value,
    *,
    reducer: Reducer,
) -> None:
    for kept in k.range(size):
        best = Accumulator(k, reducer, [values[kept], positions[kept]])
        for at in k.range(kept + size, pieces * size, size):
            best.take([values[at], positions[at]])
        result[kept] = best.state[1]
