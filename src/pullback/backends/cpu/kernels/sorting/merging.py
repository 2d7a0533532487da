"""Merging neighbouring runs, a vector at a time and without a branch on the keys.

The next records of one run are compared with those of the other in reverse. The earlier of each
pair are together the next records of the merged run, and they rise and then fall, which a bitonic
network puts in order. How many came from each side says where to go on.
"""

from collections.abc import Sequence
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

_VECTORS, _MOST_LANES = 4, 32
"""Each step waits for the count of the one before, so it takes several vectors at once."""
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
    writer = Writer(*outputs)
    lanes = min(_VECTORS // len(words) * k.target.lanes(words[0].dtype), _MOST_LANES)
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
    record = [k.variable(x[Span(start, lanes)]) for x in words]
    with k.when(start + lanes > stop):
        is_inside = k.first_lanes(stop - start, lanes)
        for word in record:
            word.value = k.select(is_inside, word.value, largest(words[0].dtype))
    return [word.value for word in record]


def _picked(k: Builder, a: Record, b: Record, picks: Sequence[int]) -> Record:
    return [k.shuffle(*pair, picks) for pair in zip(a, b, strict=True)]


def _bitonic_sorted(k: Builder, record: Record) -> Record:
    """Sorts records that rise and then fall, and fill two registers or more."""
    lanes = record[0].lanes // 2
    halves = [_picked(k, record, record, range(at, at + lanes)) for at in (0, lanes)]
    low, high = exchanged(k, *halves)
    if lanes > k.target.lanes(record[0].dtype):
        return _picked(k, _bitonic_sorted(k, low), _bitonic_sorted(k, high), range(2 * lanes))
    # Two registers trade blocks of lanes, so that partners face each other. That is undone once.
    held = list(range(2 * lanes))
    for block in (lanes >> at for at in range(1, lanes.bit_length())):
        lower = [lane + (lanes - block) * bool(lane & block) for lane in range(lanes)]
        upper = [pick + block for pick in lower]
        low, high = exchanged(k, _picked(k, low, high, lower), _picked(k, low, high, upper))
        held = [held[pick] for pick in lower + upper]
    return _picked(k, low, high, [held.index(at) for at in range(2 * lanes)])
