"""Elements as records of words, whose rising order is the order that is wanted.

The first word is the key. If positions are wanted the second word is the position, so no two
records are equal, and any way of sorting them is stable.

Words are signed integers, but for float64 elements that are sorted alone: without AVX-512, the
lesser of two floats is one instruction and that of two int64 is several. No float is above
infinity, so NaN is sorted as infinity, and put back by `restore_nans`.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.dtypes import FLOAT, UNSIGNED, DType, float64, int32, int64, working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

Record: TypeAlias = list[Value]

SLACK = 64
"""Scratch has this many words to spare, so that a vector can be read from the end of any run."""


def word_of(dtype: DType, is_indexed: bool) -> DType:
    if dtype == float64 and not is_indexed:
        return float64
    return int64 if dtype.itemsize == 8 else int32


def largest(word: DType) -> Any:
    return inf if word == float64 else (1 << (8 * word.itemsize - 1)) - 1


def _is_offset(dtype: DType) -> bool:
    return dtype in UNSIGNED and dtype.itemsize >= 4


def _negated(x: Value, flip: Value) -> Value:
    return (x.bits_as(int64) ^ (flip << 63)).bits_as(float64)


def key_of(k: Builder, x: Value, flip: Value, *, is_indexed: bool) -> Value:
    """The key of `x`. All of its bits are inverted if `flip` is -1, for a falling order.

    Where positions are wanted, both zeros have one key and so do all NaNs. Otherwise the element
    can be had back from its key, but for the sign of a NaN.
    """
    word = word_of(x.dtype, is_indexed)
    if word == float64:
        return _negated(k.smaller(x, inf), flip)
    if x.dtype not in FLOAT:
        key = x.to(word) ^ ~largest(word) if _is_offset(x.dtype) else x.to(word)
        return key ^ flip.to(word)
    bits = x.bits_as(word)
    size = bits & largest(word)
    if is_indexed:
        key = k.select(x != x, largest(word), k.select(bits < 0, -size, size))
    else:
        key = k.select((bits < 0) & (x == x), ~size, size)
    return key ^ flip.to(word)


def _element_of(k: Builder, key: Value, flip: Value, dtype: DType) -> Value:
    if key.dtype == float64:
        return _negated(key, flip)
    key ^= flip.to(key.dtype)
    if dtype in FLOAT:
        return k.select(key < 0, key ^ largest(key.dtype), key).bits_as(working(dtype))
    return (key ^ ~largest(key.dtype) if _is_offset(dtype) else key).to(dtype)


def precedes(a: Record, b: Record) -> Value:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def exchanged(k: Builder, a: Record, b: Record) -> tuple[Record, Record]:
    """The earlier and the later record in each lane."""
    if len(a) == 1:
        return [k.smaller(b[0], a[0])], [k.larger(a[0], b[0])]
    is_swapped, pairs = precedes(b, a), list(zip(a, b, strict=True))
    earlier = [k.select(is_swapped, second, first) for first, second in pairs]
    return earlier, [k.select(is_swapped, first, second) for first, second in pairs]


class Order(NamedTuple):
    """What is asked for: a result that holds sorted elements, or else their positions."""

    result: View
    descending: bool
    is_indexed: bool

    @property
    def wanted(self) -> int:
        """How many of each row's order."""
        return self.result.shape[-1]


class Runs(NamedTuple):
    """Rows of sorted runs. Each has `size` records, but for a row's last, which ends at `total`."""

    words: list[View]
    rows: int
    size: int
    total: int

    @property
    def is_final(self) -> bool:
        """Whether each row is one run, which is then in the result instead of in `words`."""
        return self.total <= self.size

    @classmethod
    def of(cls, program: CpuProgram, order: Order, word: DType, length: int, each: int) -> "Runs":
        """Room for sorting every `each` of the `length` records in a row."""
        rows, size = order.result.size // order.wanted, min(each, order.wanted)
        before = ceil_div(length, each) - 1
        total = before * size + min(length - before * each, size)
        shape = (rows * total + SLACK if before else 0,)
        words = [program.scratch(shape, word) for _ in range(1 + order.is_indexed)]
        return cls(words, rows, size, total)

    def arguments(self, order: Order) -> tuple[object, ...]:
        """What a kernel makes its `Writer` from."""
        return order.result, self.words, self.size, self.total, -order.descending


class Writer(NamedTuple):
    """Where a kernel puts its runs."""

    result: Pointer
    words: list[Pointer]
    size: Value
    total: Value
    flip: Value

    def place(self, row: Value, run: Value) -> tuple[Value, Value]:
        """Where a run begins, and how many records it has."""
        first = run * self.size
        return row * self.total + first, row.k.smaller(self.total - first, self.size)

    def write(self, k: Builder, at: Span, record: Record) -> None:
        for is_final in k.either(self.total <= self.size):
            if not is_final:
                for words, word in zip(self.words, record, strict=True):
                    words[at] = word
            elif len(record) == 2:
                self.result[at] = record[1].to(int64)
            else:
                self.result[at] = _element_of(k, record[0], self.flip, self.result.dtype)

    def copy(self, k: Builder, row: Value, run: Value, sorted_words: Sequence[Pointer]) -> None:
        """Writes a run from the first of these records."""
        first, count = self.place(row, run)
        for span in k.vectors(count, k.target.lanes(self.words[0].dtype)):
            self.write(k, span + first, [words[span] for words in sorted_words])


def restore_nans(program: CpuProgram, rows: View, order: Order) -> None:
    """Turns as many of each sorted row's infinities into NaN as the row had of those."""
    (count, length), (chunks, per_chunk) = rows.shape, split(rows.shape[0], 4)
    end, step = (0, 1) if order.descending else (length - 1, -1)
    ends = order.result.restride((count, length), (length, step), end)
    source = rows, rows.strides[0], length
    program.launch(_restore_nans, chunks, ends, step, *source, count, per_chunk)


def _restore_nans(
    k: Builder, ends: Pointer, step: Value, x: Pointer, stride: Value, length: Value, count: Value,
    per_chunk: Value,
) -> None:  # fmt: skip
    for row in k.range(*k.share(count, per_chunk)):
        place = k.variable(row * length)
        for at in k.range(k.select(ends[place.value] == inf, length, 0)):
            element = x[row * stride + at]
            with k.when(element != element):
                ends[place.value] = element
                place.value += step
