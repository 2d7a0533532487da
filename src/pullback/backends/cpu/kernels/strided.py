"""Walking several strided arrays of one shape together, a vector at a time."""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, TypeAlias

from pullback.codegen.language import Builder, Complex, Pointer, Span, Value
from pullback.codegen.targets import Target
from pullback.ir.dtypes import COMPLEX, DType, int64, real_part, working

_PREFETCH_BYTES = 1024


class Access(Enum):
    """How an array is read or written along the innermost axis."""

    UNIFORM = "one value for the whole array"
    REPEATED = "one value for each row"
    CONTIGUOUS = "whole vectors"
    STRIDED = "lane by lane"


Row: TypeAlias = tuple[Pointer, Value, Access]
"""The start of a row, its stride, and how it is accessed."""


def access_of(strides: Sequence[int]) -> Access:
    if strides[-1] == 0:
        return Access.REPEATED if any(strides) else Access.UNIFORM
    return Access.CONTIGUOUS if strides[-1] == 1 else Access.STRIDED


def lanes_for(target: Target, dtypes: Sequence[DType]) -> int:
    """The lanes at which the widest of `dtypes` fills a register, but no more than for float32."""
    return min(target.vector_bytes // 4, *(target.lanes(dtype) for dtype in dtypes))


def unravel(index: Value, sizes: Sequence[Value]) -> list[Value]:
    """The position along each axis of the element that is `index`-th in row-major order."""
    positions = []
    for size in reversed(sizes[1:]):
        outer = index // size
        positions.append(index - outer * size)
        index = outer
    return [index, *reversed(positions)] if sizes else []


def advance(pointer: Pointer, positions: Sequence[Value], strides: Sequence[Value]) -> Pointer:
    """`pointer`, moved to `positions` along its leading axes."""
    for position, stride in zip(positions, strides, strict=False):
        pointer += position * stride
    return pointer


def clamped(k: Builder, count: int, available: Value) -> list[Value]:
    """The numbers below `count`, where those that are not below `available` repeat the last."""
    last = available - 1
    return [k.index(0), *(k.smaller(last, at) for at in range(1, count))]


def rows_between(
    k: Builder, sizes: Sequence[Value], start: Value, stop: Value
) -> Iterator[tuple[list[Value], Value, Value]]:
    """Loops over the rows that hold the elements from `start` to `stop`, in row-major order.

    Yields a row's position along the leading axes, its first column, and the one after its last.
    """
    if len(sizes) == 1:
        yield [], start, stop
        return
    width = sizes[-1]
    for row in k.range(start // width, (stop + width - 1) // width):
        first, last = k.larger(start - row * width, 0), k.smaller(stop - row * width, width)
        yield unravel(row, sizes[:-1]), first, last


def rows_at(
    arrays: Sequence[Pointer],
    positions: Sequence[Value],
    strides: Sequence[Sequence[Value]],
    accesses: Sequence[Access],
) -> list[Row]:
    """The row of each array at `positions`."""
    return [
        (advance(array, positions, steps), steps[-1], access)
        for array, steps, access in zip(arrays, strides, accesses, strict=True)
    ]


def whole_or_masked(k: Builder, column: Value, last: Value, lanes: int) -> Iterator[Span]:
    """The vector at `column` in two branches: all of it is before `last`, or only a part."""
    for is_whole in k.either(column <= last - lanes):
        yield Span(column, lanes, None if is_whole else k.first_lanes(last - column, lanes))


def prefetch_ahead(address: Pointer) -> None:
    """A long formula fills the processor's window by itself, so it asks for its arrays early."""
    (address + _PREFETCH_BYTES // address.dtype.itemsize).prefetch()


def _offsets(k: Builder, at: Span, stride: Value) -> Value:
    return (k.vector(range(at.lanes), int64) + at.start) * stride


def read(k: Builder, row: Pointer, stride: Value, access: Access, at: Span) -> Any:
    """One vector of a row."""
    if access is Access.CONTIGUOUS:
        return row[at]
    if access is Access.STRIDED and at.mask is not None:
        return row.gather(_offsets(k, at, stride), at.mask)
    if access is Access.STRIDED:
        return row.load_strided(at.start, stride, at.lanes)
    return from_parts([k.splat(part, at.lanes) for part in parts_of(row[0])])


def read_up_to(
    k: Builder, rows: Sequence[Row], column: Value, last: Value, lanes: int
) -> list[Any]:
    """The vector at `column` of each row, masked off from `last` on if it reaches that far."""
    loaded = [Carried(k, zero(k, row[0].dtype, lanes)) for row in rows]
    for span in whole_or_masked(k, column, last, lanes):
        for variable, row in zip(loaded, rows, strict=True):
            variable.value = read(k, *row, span)
    return [variable.value for variable in loaded]


def write(
    k: Builder, row: Pointer, stride: Value, access: Access, at: Span, value: Value | Complex
) -> None:
    if access is Access.STRIDED:
        row.scatter(_offsets(k, at, stride), value, at.mask)
    else:
        row[at] = value


def halves_of_runs(count: int, lanes: int) -> Iterator[tuple[list[int], list[int]]]:
    """The shuffles that fold each of `count` vectors to one lane, all of them together.

    In each round the vectors go in pairs, or a last one alone. The two shuffles pick the lower and
    the upper half of each run of lanes that belong together, which are then combined.
    """
    run = lanes
    while run > 1:
        run, span = run // 2, lanes * min(count, 2)
        low = [lane for lane in range(span) if lane // run % 2 == 0]
        yield low, [lane + run for lane in low]
        count, lanes = max(count // 2, 1), span // 2


def parts_of(value: Value | Complex) -> list[Value]:
    return [value.real, value.imag] if isinstance(value, Complex) else [value]


def from_parts(parts: Sequence[Value]) -> Any:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def zero(k: Builder, dtype: DType, lanes: int) -> Any:
    part = k.constant(0, real_part(working(dtype)), lanes)
    return Complex(part, part) if dtype in COMPLEX else part


class Carried:
    """A variable that may be complex."""

    def __init__(self, k: Builder, initial: Value | Complex) -> None:
        self._parts = [k.variable(part) for part in parts_of(initial)]

    @property
    def value(self) -> Any:
        return from_parts([part.value for part in self._parts])

    @value.setter
    def value(self, value: Value | Complex) -> None:
        for variable, part in zip(self._parts, parts_of(value), strict=True):
            variable.value = part
