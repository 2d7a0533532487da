"""Merging neighbouring runs, a vector at a time and without a branch on the keys.

The next records of one run are compared with those of the other in reverse. The earlier of each
pair are together the next records of the merged run, and they rise and then fall, which a bitonic
network puts in order. How many came from each side says where to go on.
"""

from typing import Any

from pullback.backends.cpu.kernels.sorting.records import (
    Order,
    Record,
    Runs,
    Writer,
    exchanged,
    largest,
    precedes,
)
from pullback.backends.cpu.kernels.strided import whole_or_masked
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.sizes import ceil_div

_PIECE = 4096
"""A merged run is written in pieces of this many records, each of which finds its own start."""


def launch(program: CpuProgram, runs: Runs, order: Order) -> Runs:
    merged = Runs.of(program, order, runs.words[0].dtype, runs.total, 2 * runs.size)
    pairs, pieces = ceil_div(runs.total, 2 * runs.size), ceil_div(merged.size, _PIECE)
    count = runs.rows * pairs * pieces
    chunks, per_chunk = split(count, 4 * min(merged.size, _PIECE))
    program.launch(
        _merge, chunks, merged.arguments(order), runs.words, runs.size, runs.total, pairs, pieces,
        count, per_chunk,
    )  # fmt: skip
    return merged


def _merge(
    k: Builder, outputs: list[Any], words: list[Pointer], size: Value, total: Value, pairs: Value,
    pieces: Value, count: Value, per_chunk: Value,
) -> None:  # fmt: skip
    writer, lanes = Writer(*outputs), 2 * k.target.lanes(words[0].dtype)
    for item in k.range(*k.share(count, per_chunk)):
        row, pair, start = item // pieces // pairs, item // pieces % pairs, item % pieces * _PIECE
        first, middle, last = (
            row * total + k.smaller((2 * pair + at) * size, total) for at in range(3)
        )
        place, length = writer.place(row, pair)
        taken = _taken_from_left(k, words, first, middle, last, start)
        left, right = k.variable(first + taken), k.variable(middle + start - taken)
        for done in k.plain_range(start, k.smaller(start + _PIECE, length), lanes):
            rising = _next(k, words, left.value, middle, lanes)
            falling = _next(k, words, right.value, last, lanes)
            falling = [k.shuffle(x, x, range(lanes)[::-1]) for x in falling]
            from_right = k.count(precedes(falling, rising))
            # Padding ties with the largest key, so it may be counted. What follows is all alike.
            left.value = k.smaller(left.value + lanes - from_right, middle)
            right.value += from_right
            record = _bitonic_sorted(k, exchanged(k, rising, falling)[0])
            for span in whole_or_masked(k, done, length, lanes):
                writer.write(k, span + place, record)


def _taken_from_left(
    k: Builder, words: list[Pointer], first: Value, middle: Value, last: Value, count: Value
) -> Value:
    """How many of the first `count` merged records are from the left run, by bisection."""
    low = k.variable(k.larger(count - (last - middle), 0))
    high = k.variable(k.smaller(count, middle - first))
    with k.repeat_while(lambda: low.value < high.value):
        taken = (low.value + high.value) >> 1
        left, right = ([x[at] for x in words] for at in (first + taken, middle + count - taken - 1))
        is_enough = precedes(right, left)
        low.value = k.select(is_enough, low.value, taken + 1)
        high.value = k.select(is_enough, taken, high.value)
    return low.value


def _next(k: Builder, words: list[Pointer], start: Value, stop: Value, lanes: int) -> Record:
    """The records from `start` on, with the last of all records in place of any from `stop` on."""
    is_inside = k.first_lanes(stop - start, lanes)
    return [k.select(is_inside, x[Span(start, lanes)], largest(x.dtype)) for x in words]


def _bitonic_sorted(k: Builder, record: Record) -> Record:
    lanes = record[0].lanes
    halves = range(lanes // 2), range(lanes // 2, lanes)
    interleaved = [lane for pair in zip(*halves, strict=True) for lane in pair]
    for _ in range(lanes.bit_length() - 1):
        low, high = exchanged(k, *([k.shuffle(x, x, half) for x in record] for half in halves))
        record = [k.shuffle(*pair, interleaved) for pair in zip(low, high, strict=True)]
    return record
