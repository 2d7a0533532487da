"""The two loops of a reduction: vectors along the reduced axis, or across it.

Where a few kept positions lie within the reduced rows, as the colours of an image do, `along` takes
them together. Both loops work on *pieces*, which are runs of the reduced elements in row-major
order, and store one result for each piece and kept position. The first kept axis counts the pieces.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pullback.backends.cpu.kernels.reduce_kinds import Accumulator, Reducer, State
from pullback.backends.cpu.kernels.strided import (
    Access,
    Row,
    advance,
    from_parts,
    parts_of,
    read,
    read_up_to,
    rows_at,
    rows_between,
    write,
)
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.targets import LINE_BYTES
from pullback.ir.dtypes import int32, uint8
from pullback.ir.formula import Formula

ROWS_PER_BLOCK = 8
"""How many rows `across` reads side by side. More would evict each other from the first cache."""

MOST_COLUMNS = 2048
"""How many running results `across` keeps, so that they stay in the first cache."""

_BYTES_AHEAD = 512


class Recipe(NamedTuple):
    """All that the loops are specialised on. `accesses` covers the operands, then the results."""

    formula: Formula
    reducer: Reducer
    accesses: tuple[Access, ...]
    lanes: int
    unroll: int
    width: int = 1
    """For `along`: how many results have their elements interleaved in each reduced row."""

    @property
    def period(self) -> int:
        """How far one vector advances `along`, so that each lane stays with one result."""
        return self.lanes // self.width * self.width

    def state_of(
        self, k: Builder, inputs: Sequence[Any], position: Value, mask: Value | None = None
    ) -> State:
        (element,) = formulas.evaluate(k, self.formula, inputs)
        return self.reducer.of(k, element, position, mask)


def _piece(k: Builder, number: Value, per_piece: Value, length: Value) -> tuple[Value, Value]:
    start = number * per_piece
    return start, k.smaller(start + per_piece, length)


def along(
    k: Builder,
    arrays: list[Pointer],
    kept_sizes: list[Value],
    kept_strides: list[list[Value]],
    reduced_sizes: list[Value],
    reduced_strides: list[list[Value]],
    counts: list[Value],
    *,
    recipe: Recipe,
    is_short: bool,
    prefetches: bool,
) -> None:
    """For each kept position, runs vectors down its reduced rows and folds their lanes."""
    size, per_chunk, length, per_piece, spacing = counts
    reducer, count = recipe.reducer, len(recipe.formula.inputs)
    for outer, first, last in rows_between(k, kept_sizes, *k.share(size, per_chunk)):
        start, stop = _piece(k, outer[0], per_piece, length)
        bases = rows_at(arrays, outer, kept_strides, recipe.accesses)
        for kept in k.range(first, last):
            here = [base + kept * stride for base, stride, _ in bases]
            total = Accumulator(k, reducer, reducer.empty(k, recipe.lanes))
            for positions, begin, end in rows_between(k, reduced_sizes, start, stop):
                rows = rows_at(here[:count], positions, reduced_strides, recipe.accesses[:count])
                if is_short:
                    _take_short_row(k, recipe, total, rows, begin, end)
                else:
                    _take_row(k, recipe, total, rows, begin, end, prefetches)
            if recipe.width == 1:
                states = [reducer.fold(k, total.state)]
            else:
                states = reducer.fold_groups(k, total.state, recipe.width)
            for at, state in enumerate(states):
                for result, value in zip(here[count:], reducer.finish(state, start), strict=False):
                    result[at * spacing] = value


def _positions(k: Builder, first: Value, lanes: int) -> Value:
    return k.vector(range(lanes), int32) + first.to(int32)


def _take_short_row(
    k: Builder, recipe: Recipe, total: Accumulator, rows: list[Row], first: Value, last: Value
) -> None:
    span = Span(first, recipe.lanes, k.first_lanes(last - first, recipe.lanes))
    inputs = [read(k, *row, span) for row in rows]
    total.take(recipe.state_of(k, inputs, k.vector(range(span.lanes), int32), span.mask))


def _take_row(
    k: Builder, recipe: Recipe, total: Accumulator, rows: list[Row], first: Value, last: Value,
    prefetches: bool,
) -> None:  # fmt: skip
    reducer, lanes, period, rest = recipe.reducer, recipe.lanes, recipe.period, first
    if recipe.unroll > 1:
        wide, stride = lanes * recipe.unroll, period * recipe.unroll
        rest = first + (last - first - (lanes - period)) // stride * stride
        with k.when(rest > first):
            several = Accumulator(k, reducer, reducer.empty(k, wide))
            for column in k.plain_range(first, rest, stride):
                inputs = [_read_several(k, recipe, row, column) for row in rows]
                several.take(recipe.state_of(k, inputs, _positions(k, column - first, wide)))
                for pointer, _, access in rows:
                    if prefetches and access is Access.CONTIGUOUS:
                        _prefetch(pointer + column, stride)
            total.take(reducer.fold(k, several.state, lanes))
    for column in k.plain_range(rest, last, period):
        inputs = read_up_to(k, rows, column, last, lanes)
        mask = k.first_lanes(k.smaller(last - column, lanes), lanes)
        total.take(recipe.state_of(k, inputs, _positions(k, column - first, lanes), mask))


def _read_several(k: Builder, recipe: Recipe, row: Row, column: Value) -> Any:
    """`unroll` vectors of a row, each a period after the last, as one."""
    if recipe.period == recipe.lanes:
        return read(k, *row, Span(column, recipe.lanes * recipe.unroll))
    spans = (Span(column + at * recipe.period, recipe.lanes) for at in range(recipe.unroll))
    vectors = [parts_of(read(k, *row, span)) for span in spans]
    return from_parts([k.join(parts) for parts in zip(*vectors, strict=True)])


def _prefetch(start: Pointer, count: int) -> None:
    """Asks for `count` later elements. Vectors that straddle cache lines are slow without that."""
    for at in range(0, count * start.dtype.itemsize, LINE_BYTES):
        (start.cast(uint8) + (at + _BYTES_AHEAD)).prefetch()


def across(
    k: Builder,
    arrays: list[Pointer],
    kept_sizes: list[Value],
    kept_strides: list[list[Value]],
    reduced_sizes: list[Value],
    reduced_strides: list[list[Value]],
    counts: list[Value],
    *,
    recipe: Recipe,
) -> None:
    """Gives each kept position a lane, and sweeps over a few reduced rows at a time."""
    size, per_chunk, length, per_piece = counts
    count = len(recipe.formula.inputs)
    for outer, first, last in rows_between(k, kept_sizes, *k.share(size, per_chunk)):
        start, stop = _piece(k, outer[0], per_piece, length)
        rows = rows_at(arrays, outer, kept_strides, recipe.accesses)
        for left in k.range(first, last, MOST_COLUMNS):
            right = k.smaller(left + MOST_COLUMNS, last)
            done = k.variable(0)
            for positions, begin, end in rows_between(k, reduced_sizes, start, stop):
                for top in k.range(begin, end, ROWS_PER_BLOCK):
                    operands = [
                        (advance(pointer, [*positions, top], steps), stride, access)
                        for (pointer, stride, access), steps in zip(
                            rows, reduced_strides, strict=False
                        )
                    ]
                    height = k.smaller(end - top, ROWS_PER_BLOCK)
                    steps = [strides[-1] for strides in reduced_strides]
                    block = _Block(operands, steps, height, done.value, start, stop)
                    _take_block(k, recipe, block, rows[count:], left, right)
                    done.value += height


class _Block(NamedTuple):
    """`height` reduced rows, `steps` apart, after `done` others between `start` and `stop`."""

    rows: list[Row]
    steps: list[Value]
    height: Value
    done: Value
    start: Value
    stop: Value


def _take_block(
    k: Builder, recipe: Recipe, block: _Block, results: list[Row], left: Value, right: Value
) -> None:
    reducer = recipe.reducer
    running = [
        (k.workspace + at * 16 * MOST_COLUMNS).cast(dtype) + -left
        for at, dtype in enumerate(reducer.dtypes)
    ]
    is_last = block.start + block.done + block.height == block.stop
    for span in _spans(k, left, right, recipe):
        total = Accumulator(k, reducer, reducer.empty(k, span.lanes))
        for row in k.plain_range(block.height):
            inputs = [
                read(k, pointer + row * step, stride, access, span)
                for (pointer, stride, access), step in zip(block.rows, block.steps, strict=True)
            ]
            position = k.splat((block.done + row).to(int32), span.lanes)
            total.take(recipe.state_of(k, inputs, position))
        whole = Span(span.start, span.lanes)
        with k.when(block.done > 0):
            total.state = reducer.join(k, [each[whole] for each in running], total.state)
        for finished in k.either(is_last):
            if finished:
                values = reducer.finish(total.state, block.start)
                for result, value in zip(results, values, strict=False):
                    write(k, *result, span, value)
            else:
                for each, value in zip(running, total.state, strict=True):
                    each[whole] = value


def _spans(k: Builder, first: Value, last: Value, recipe: Recipe) -> Iterator[Span]:
    if recipe.unroll > 1:
        wide = recipe.lanes * recipe.unroll
        rest = last - ((last - first) & (wide - 1))
        for column in k.range(first, rest, wide):
            yield Span(column, wide)
        first = rest
    yield from k.vectors(last, recipe.lanes, first)
