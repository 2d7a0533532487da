"""Basic indexing as arithmetic on positions, so that a view of a view is a window on their base."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from pullback.capture.loops.bounds import Affine
from pullback.capture.loops.errors import refusal, required
from pullback.capture.loops.numbers import (
    Integer,
    Number,
    as_integer,
    greatest,
    known,
    least,
    number,
    plain,
    plus,
    steps_between,
    tensor,
    times,
)
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.extents import slice_bounds
from pullback.ops.indexing.windows import Span

_NEAR = 16


class Run(NamedTuple):
    """`length` positions along an axis of the base, which is never more than `most`."""

    start: Integer
    length: Integer
    step: int
    most: int


Window: TypeAlias = "tuple[Run | Integer, ...]"
"""For each axis of the base, a run of positions or one index."""


def whole(lengths: Sequence[Integer], shape: Sequence[int]) -> Window:
    pairs = zip(lengths, shape, strict=True)
    return tuple(Run(0, n if isinstance(n, Number) else most, 1, most) for n, most in pairs)


def runs_of(window: Window) -> list[Run]:
    return [each for each in window if isinstance(each, Run)]


def narrowed(window: Window, shape: Sequence[int], key: Sequence[slice | Integer]) -> Window:
    """What `key` picks of a window on a base of this shape. It has an entry for each run."""
    entries = iter(key)

    def part(run: Run, size: int) -> Run | Integer:
        if isinstance(entry := next(entries), slice):
            return _sliced(run, entry)
        if not isinstance(run.length, Number) and run.length == size and run.step == 1:
            return _on_whole_axis(entry, size)
        return plus(run.start, times(_position(entry, run.length), run.step))

    pairs = zip(window, shape, strict=True)
    return tuple(part(each, size) if isinstance(each, Run) else each for each, size in pairs)


def as_key(window: Window) -> tuple[Any, ...]:
    """The key that takes this window of its base. A run of staged length is padded."""
    return tuple(_as_entry(each) if isinstance(each, Run) else plain(each) for each in window)


def _as_entry(run: Run) -> slice | Span:
    start, length, step, most = run
    if not most:
        return slice(0, 0)
    if isinstance(start, Number) or isinstance(length, Number):
        return Span(plain(start), plain(length), most, step)
    stop = start + length * step
    return slice(start, stop if stop >= 0 else None, step)


def _on_whole_axis(index: Integer, size: int) -> Integer:
    """The read or the write wraps and checks an index, but cannot name the user's line.

    So one whose range is off by a little, as in `x[i + 1]`, is checked here too.
    """
    if not isinstance(index, Number) or index.known.fits(-size, size - 1):
        return index
    if not index.known.fits(-size - _NEAR, size + _NEAR):
        return index
    at = tensor(index)
    at = required(at, (at >= -size) & (at < size), IndexError, "an index is out of range")
    return number(at, index.known)  # type: ignore[no-any-return]


def _position(index: Integer, length: Integer) -> Integer:
    """An index counted from the front, which must be in range."""
    if not isinstance(index, Number) and not isinstance(length, Number):
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of range for an axis of size {length}")
        return index + length if index < 0 else index
    if known(index).high < 0:
        index = plus(index, length)
    elif known(index).low >= 0 and known(length).minus(known(index)).low > 0:
        return index
    elif known(index).low < 0:
        index = _by_sign(index, plus(least(index, 0), length), greatest(index, 0))
    at, bounds = tensor(index), Affine.between(0, max(known(length).high - 1, 1))
    is_inside = (at >= 0) & (at < tensor(length))
    return number(required(at, is_inside, IndexError, "an index is out of range"), bounds)  # type: ignore[no-any-return]


def _by_sign(value: Integer, if_negative: Integer, otherwise: Integer) -> Integer:
    first, second = known(if_negative), known(otherwise)
    bounds = Affine.between(min(first.low, second.low), max(first.high, second.high))
    return number(where(tensor(value) < 0, tensor(if_negative), tensor(otherwise)), bounds)  # type: ignore[no-any-return]


def _sliced(run: Run, given: slice) -> Run:
    start, stop, step = (
        None if each is None else as_integer(each) for each in (given.start, given.stop, given.step)
    )
    if isinstance(step, Number):
        raise refusal("the step of a slice is not known while it is recorded", "Index in a loop.")
    most, step = slice_bounds(slice(None, None, step), run.most)[1], step or 1
    first: Integer
    length: Integer
    if not any(isinstance(each, Number) for each in (start, stop, run.length)):
        first, length, _ = slice_bounds(slice(start, stop, step), run.most)
    else:
        ends = (0, run.length) if step > 0 else (-1, plus(run.length, -1))
        first = ends[step < 0] if start is None else _clipped(start, run.length, *ends)
        last = ends[step > 0] if stop is None else _clipped(stop, run.length, *ends)
        length = steps_between(first, last, step)
        if start is not None and stop is not None and step > 0:
            gap = known(stop).minus(known(start))
            most = min(most, -(-gap.high // step)) if gap.low >= 0 else most
    most = min(most, known(length).high)
    return Run(plus(run.start, times(first, run.step)), length, run.step * step, most)


def _clipped(bound: Integer, length: Integer, low: Integer, high: Integer) -> Integer:
    """A bound of a slice, counted from the front, and brought between `low` and `high`."""
    if known(bound).low >= 0:
        return least(bound, high)
    from_end = greatest(plus(least(bound, -1), length), low)
    if known(bound).high < 0:
        return from_end
    return _by_sign(bound, from_end, least(greatest(bound, 0), high))
