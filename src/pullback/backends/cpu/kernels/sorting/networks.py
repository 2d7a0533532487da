"""Sorting short runs with Batcher's merge exchange network, one run in each lane.

The network is a table, so one kernel serves every length.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu.kernels.sorting.records import (
    Order,
    Runs,
    Writer,
    exchanged,
    key_of,
    largest,
    word_of,
)
from pullback.backends.cpu.kernels.transpose import transposed_squares
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.dtypes import int32
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_LONGEST_RUN = 256
"""A longer run costs more in exchanges than a merge does, and leaves the first cache."""
_PITCH = _LONGEST_RUN + 16
"""The distance between the runs of two lanes before they are transposed."""


@lru_cache(64)
def network(length: int) -> NDArray[Any]:
    """The pairs of positions to put in order, one after another: Knuth's algorithm 5.2.2M."""
    pairs, powers = [np.zeros((0, 2), int32)], [1 << at for at in range((length - 1).bit_length())]
    for bit in reversed(powers):
        later = [(power - bit, bit) for power in reversed(powers) if power > bit]
        for distance, wanted in [(bit, 0), *later]:
            first = np.flatnonzero(np.arange(length - distance) & bit == wanted)
            pairs.append(np.stack([first, first + distance], -1))
    return np.concatenate(pairs).astype(int32)


def launch(program: CpuProgram, rows: View, order: Order) -> Runs:
    (count, length), word = rows.shape, word_of(rows.dtype, order.is_indexed)
    each = ceil_div(length, ceil_div(length, _LONGEST_RUN))
    runs, lanes = Runs.of(program, order, word, length, each), program.target.lanes(word)
    pairs, per_row = network(each), ceil_div(length, each)
    chunks, per_chunk = split(count * per_row, 4 * each + len(pairs) // 2, lanes)
    program.launch(
        _sort_runs, chunks, runs.arguments(order), rows, rows.strides[0], length, each, per_row,
        [program.constant(pairs * lanes)] * 2, pairs.size, count * per_row, per_chunk,
    )  # fmt: skip
    return runs


def _sort_runs(
    k: Builder, outputs: list[Any], x: Pointer, stride: Value, length: Value, each: Value,
    per_row: Value, tables: list[Pointer], entries: Value, count: Value, per_chunk: Value,
) -> None:  # fmt: skip
    writer = Writer(*outputs)
    word = writer.words[0].dtype
    lanes, words = k.target.lanes(word), len(writer.words)
    arrays = [k.workspace.cast(word) + at * lanes * _PITCH for at in range(2 * words)]
    by_lane, by_position = arrays[:words], arrays[words:]
    start, stop = k.share(count, per_chunk)
    for group in k.range(start, stop, lanes):
        used = k.smaller(stop - group, lanes)
        for lane in k.range(used):
            row, first = (group + lane) // per_row, (group + lane) % per_row * each
            source, lines = x + (row * stride + first), [at + lane * _PITCH for at in by_lane]
            _read_run(k, lines, source, first, k.smaller(length - first, each), each, writer.flip)
        for staged, turned in zip(by_lane, by_position, strict=True):
            for at in k.range(0, each, lanes):
                _transpose(k, turned + at * lanes, lanes, staged + at, _PITCH)

        for entry in k.range(0, entries, 2):
            # If LLVM saw that the two tables are one, it would use masked stores, which are slow.
            reads, writes = ([Span(x[entry + side], lanes) for side in (0, 1)] for x in tables)
            records = exchanged(k, *([array[at] for array in by_position] for at in reads))
            for place, record in zip(writes, records, strict=True):
                for array, vector in zip(by_position, record, strict=True):
                    array[place] = vector

        for staged, turned in zip(by_lane, by_position, strict=True):
            for at in k.range(0, writer.size, lanes):
                _transpose(k, staged + at, _PITCH, turned + at * lanes, lanes)
        for lane in k.range(used):
            row, run = (group + lane) // per_row, (group + lane) % per_row
            writer.copy(k, row, run, [at + lane * _PITCH for at in by_lane])


def _read_run(
    k: Builder, lines: Sequence[Pointer], source: Pointer, first: Value, count: Value,
    padded: Value, flip: Value,
) -> None:  # fmt: skip
    """Makes `count` records, and pads them with the largest key at later positions."""
    word = lines[0].dtype
    lanes = k.target.lanes(word)
    for span in k.vectors(count, lanes):
        lines[0][Span(span.start, lanes)] = key_of(k, source[span], flip, is_indexed=len(lines) > 1)
    for at in k.range(count, padded, lanes):
        lines[0][Span(at, lanes)] = k.constant(largest(word), word)
    for positions in lines[1:]:
        for at in k.range(0, padded, lanes):
            positions[Span(at, lanes)] = k.vector(range(lanes), word) + (first + at).to(word)


def _transpose(k: Builder, goal: Pointer, down: int, source: Pointer, pitch: int) -> None:
    lanes = k.target.lanes(source.dtype)
    square = transposed_squares(k, [source[Span(at * pitch, lanes)] for at in range(lanes)])
    for at, vector in enumerate(square):
        goal[Span(at * down, lanes)] = vector
