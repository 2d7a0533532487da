"""The loops of a nest's kernel: over tiles, over the rows of each, and passes over each row.

A pass ends where a reduction of the row is needed. A value that a later pass uses again waits in
the thread's workspace, unless it is cheap to compute anew.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Any

from pullback.backends.cpu.kernels.nests.columns import Pass, check_index
from pullback.backends.cpu.kernels.nests.places import LANE_BYTES, Cursor, Row, gated, put
from pullback.backends.cpu.kernels.nests.schedule import Style
from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.recipes import Check, Count, Level, Read, Recipe, levels_of, passes_of
from pullback.ir.dtypes import working
from pullback.ir.formula import Instruction
from pullback.ir.nest import Fold, behind

_MOST_KEPT = 12
"""This many of the longest rows that are kept fit in the workspace."""

_DEAR = 4


def emit(
    k: Builder,
    numbers: list[list[Any]],
    shape: list[Value],
    tile: list[Value],
    grid: list[Value],
    count: Value,
    per_chunk: Value,
    zeros: Pointer | None,
    *,
    recipe: Recipe,
    style: Style,
) -> None:
    levels, passes = levels_of(recipe), passes_of(recipe.values)
    kept = _kept(recipe, levels, passes) if style.keeps_rows else []
    for number in k.range(*k.share(count, per_chunk)):
        which = unravel(number, [count, *grid])
        firsts = [at * size for at, size in zip(which, tile, strict=True)]
        stops = [
            k.smaller(first + size, end)
            for first, size, end in zip(firsts, tile, shape, strict=True)
        ]
        cursors = [
            Cursor.of(place, advance(start, which, tile_strides or ()), step, factors)
            for place, (start, step, _, factors, tile_strides) in zip(
                recipe.places, numbers, strict=True
            )
        ]
        whole = Row(k, recipe, style, zeros, firsts[-1], stops[-1], cursors, {}, {}, [])
        _compute_scalars(whole, [at for at, level in enumerate(levels) if level is Level.TILE])
        strides = [each[2] for each in numbers]
        for moved, are_first in _rows(k, cursors, strides, firsts[:-1], stops[:-1]):
            starts = [
                reduce(and_, [are_first[axis] for axis in write.reduced]) if write.reduced else None
                for write in recipe.writes
            ]
            row = whole._replace(
                cursors=moved, scalars=dict(whole.scalars), kept={}, is_first=starts
            )
            _run_passes(row, levels, passes, kept)


def _rows(
    k: Builder, cursors: list[Cursor], strides: Sequence[Any], firsts: Sequence[Value],
    stops: Sequence[Value], axis: int = 0,
) -> Iterator[tuple[list[Cursor], list[Value]]]:  # fmt: skip
    """For each row of a tile: the cursors, and along each axis whether it is the tile's first."""
    if axis == len(firsts):
        yield list(cursors), []
        return
    for at in k.range(firsts[axis], stops[axis]):
        moved = [
            cursor._replace(start=cursor.start + at * steps[axis]) if steps else cursor
            for cursor, steps in zip(cursors, strides, strict=True)
        ]
        for inner, are_first in _rows(k, moved, strides, firsts, stops, axis + 1):
            yield inner, [at == firsts[axis], *are_first]


def _compute_scalars(row: Row, registers: Sequence[int]) -> None:
    """Adds values that are the same all along the row to `row.scalars`."""
    k, values, scalars = row.k, row.recipe.values, row.scalars
    for at in registers:
        value = values[at]
        if isinstance(value, Read | Count):
            cursor = row.cursors[value.place].knowing(scalars)
            if isinstance(value, Read):
                scalars[at] = gated(k, cursor, cursor.start, row.zeros)[value.delta]
            else:
                scalars[at] = cursor.start < 0 if value.is_test else cursor.start
        elif isinstance(value, Check):
            scalars[at] = check_index(k, scalars[value.operands[0]], row.cursors[value.place].start)
        elif isinstance(value, Instruction):
            formulas.run(k, {at: value}, scalars)


def _run_passes(
    row: Row, levels: Sequence[Level], passes: Sequence[int], kept: Sequence[int]
) -> None:
    k, (_, values, writes) = row.k, row.recipe
    pitch = (row.last - row.first + 127) & -64
    start = k.workspace + LANE_BYTES * (len(values) + 1)
    rooms = {}
    for at in kept:
        dtype = working(values[at].dtype)
        rooms[at] = start.cast(dtype) + -row.first
        start += pitch * dtype.itemsize
    for number in range(max(passes) + 1):
        own = [at for at in range(len(values)) if passes[at] == number]
        _compute_scalars(row, [at for at in own if levels[at] is Level.ROW])
        if number == 0:
            row.cursors[:] = [cursor.knowing(row.scalars) for cursor in row.cursors]
        due = [at for at, write in enumerate(writes) if passes[write.value] == number]
        for at in due:
            write = writes[at]
            if write.per_row:
                value, cursor = row.scalars[write.value], row.cursors[write.place]
                put(k, write, cursor.start, Span(0, 1), value, row.is_first[at])
        folds = [
            at for at, value in enumerate(values)
            if isinstance(value, Fold) and not value.is_running and passes[at] == number + 1
        ]  # fmt: skip
        saved = {at: rooms[at] for at in own if at in rooms}
        along = [at for at in due if not writes[at].per_row]
        if folds or along or saved:
            Pass(row, folds, along, saved).emit()
            row.kept.update(saved)


def _kept(recipe: Recipe, levels: Sequence[Level], passes: Sequence[int]) -> list[int]:
    """The registers that one pass leaves in the workspace for later ones."""
    values = recipe.values
    work: list[int] = []
    for value, level in zip(values, levels, strict=True):
        own = _DEAR if isinstance(value, Fold) else 0
        if isinstance(value, Instruction):
            own = formulas.instruction_cost(value.name)
        elif isinstance(value, Read) and recipe.places[value.place].step not in (0, 1):
            own = _DEAR
        work.append(own + sum(work[at] for at in value.operands) if level is Level.COLUMN else 0)
    # Only what a pass computes for its own folds and writes is worth keeping.
    roots = [write.value for write in recipe.writes]
    roots += [
        value.operands[0] for value in values if isinstance(value, Fold) and not value.is_running
    ]
    computed = set[int]()
    for number in range(max(passes)):
        needed = behind(values, [at for at in roots if passes[at] == number])
        computed.update(at for at in needed if passes[at] == number and work[at] >= _DEAR)
    kept = set[int]()
    for number in range(1, max(passes) + 1):
        earlier = {at for at in computed if passes[at] < number}
        known = earlier | {at for at, level in enumerate(levels) if level is not Level.COLUMN}
        due = [at for at in roots if passes[at] == number]
        operands = [x for at in behind(values, due, known) for x in values[at].operands]
        kept.update(earlier.intersection(due + operands))
    return sorted(kept)[:_MOST_KEPT]
