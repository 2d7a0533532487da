"""The first few records of a long run, kept in a heap whose root is the last of them.

Soon nearly every vector holds nothing that beats the root, and costs one comparison.
"""

from collections.abc import Sequence
from typing import Any

from pullback.backends.cpu.kernels.sorting.records import (
    Order,
    Record,
    Runs,
    Writer,
    key_of,
    precedes,
    word_of,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_MOST_KEPT, _LEAST_RATIO = 1 << 15, 32
_RUN, _RUN_RATIO = 1 << 16, 512
"""A row is shared among threads in runs of about this length, or this many times what is kept."""


def suits(length: int, count: int) -> bool:
    return count < _MOST_KEPT and length >= _LEAST_RATIO * count


def launch(program: CpuProgram, rows: View, order: Order) -> Runs:
    count, length = rows.shape
    per_row = ceil_div(length, max(_RUN, _RUN_RATIO * order.wanted))
    each = ceil_div(length, per_row)
    runs = Runs.of(program, order, word_of(rows.dtype, order.is_indexed), length, each)
    chunks, per_chunk = split(count * per_row, each)
    program.launch(
        _select, chunks, runs.arguments(order), rows, rows.strides[0], length, each, per_row,
        count * per_row, per_chunk,
    )  # fmt: skip
    return runs


def _select(
    k: Builder, outputs: list[Any], x: Pointer, stride: Value, length: Value, each: Value,
    per_row: Value, count: Value, per_chunk: Value,
) -> None:  # fmt: skip
    writer = Writer(*outputs)
    word = writer.words[0].dtype
    keys, lanes = k.workspace.cast(word), k.target.lanes(word)
    heap = keys, keys + (writer.size + 1)

    def key(element: Value) -> Value:
        return key_of(k, element, writer.flip, is_indexed=True)

    for item in k.range(*k.share(count, per_chunk)):
        row, run = item // per_row, item % per_row
        line, first, (_, kept) = x + row * stride, run * each, writer.place(row, run)
        for done in k.range(kept):
            at = kept - 1 - done
            _sink(k, heap, kept, at, [key(line[first + at]), (first + at).to(word)])
        stop = k.smaller(first + each, length)
        for span in k.vectors(stop, lanes, first + kept):
            with k.when(k.any(key(line[span]) < keys[0])):
                for at in k.range(span.start, k.smaller(span.start + lanes, stop)):
                    rival = key(line[at])
                    with k.when(rival < keys[0]):
                        _sink(k, heap, kept, k.index(0), [rival, at.to(word)])
        for done in k.range(1, kept):
            end = kept - done
            displaced = [words[end] for words in heap]
            for words in heap:
                words[end] = words[0]
            _sink(k, heap, end, k.index(0), displaced)
        writer.copy(k, row, run, heap)


def _sink(k: Builder, heap: Sequence[Pointer], count: Value, start: Value, record: Record) -> None:
    """Fills the hole at `start` with a record, below any of the first `count` that follow it."""
    hole, child = k.variable(start), k.variable(2 * start + 1)
    with k.repeat_while(lambda: child.value < count):
        left, right = ([words[child.value + at] for words in heap] for at in (0, 1))
        later = child.value + ((child.value + 1 < count) & precedes(left, right)).to(count.dtype)
        rising = [words[later] for words in heap]
        for goes_on in k.either(precedes(record, rising)):
            if goes_on:
                for words, word in zip(heap, rising, strict=True):
                    words[hole.value] = word
                hole.value, child.value = later, 2 * later + 1
            else:
                child.value = count
    for words, word in zip(heap, record, strict=True):
        words[hole.value] = word
