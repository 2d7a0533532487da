"""The first few records of a long run, kept in order by insertion.

Soon nearly every vector holds nothing that beats the last of those, and costs one comparison.
"""

from typing import Any

from pullback.backends.cpu.kernels.sorting.records import Order, Runs, Writer, key_of, word_of
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_MOST_KEPT, _LEAST_RATIO = 128, 32
_LONGEST_RUN = 1 << 16


def suits(length: int, count: int) -> bool:
    return count <= _MOST_KEPT and length >= _LEAST_RATIO * count


def launch(program: CpuProgram, rows: View, order: Order) -> Runs:
    count, length = rows.shape
    each = ceil_div(length, ceil_div(length, _LONGEST_RUN))
    runs, per_row = Runs.of(program, order, word_of(rows.dtype), length, each), ceil_div(length, each)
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
    writer, word = Writer(*outputs), word_of(x.dtype)
    keys, lanes = k.workspace.cast(word), k.target.lanes(word)
    best = keys, keys + _MOST_KEPT

    def key(element: Value) -> Value:
        return key_of(k, element, writer.flip, is_indexed=True)

    for item in k.range(*k.share(count, per_chunk)):
        row, run = item // per_row, item % per_row
        line, first, (_, kept) = x + row * stride, run * each, writer.place(row, run)
        for at in k.range(kept):
            _insert(k, *best, at, key(line[first + at]), first + at)
        stop = k.smaller(first + each, length)
        for span in k.vectors(stop, lanes, first + kept):
            with k.when(k.any(key(line[span]) < keys[kept - 1])):
                for at in k.range(span.start, k.smaller(span.start + lanes, stop)):
                    rival = key(line[at])
                    with k.when(rival < keys[kept - 1]):
                        _insert(k, *best, kept - 1, rival, at)
        writer.copy(k, row, run, best)


def _insert(
    k: Builder, keys: Pointer, positions: Pointer, count: Value, key: Value, position: Value
) -> None:
    """Puts a record among the first `count`, after those with an equal key."""
    free = k.variable(count)
    with k.repeat_while(lambda: (free.value > 0) & (key < keys[k.larger(free.value - 1, 0)])):
        for words in (keys, positions):
            words[free.value] = words[free.value - 1]
        free.value -= 1
    keys[free.value], positions[free.value] = key, position.to(key.dtype)
