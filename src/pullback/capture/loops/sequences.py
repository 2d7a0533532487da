"""What a native `for` runs over: ranges, arrays, and their `zip`, `enumerate` and `reversed`."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from pullback.capture.loops.bounds import Affine
from pullback.capture.loops.errors import refusal, required
from pullback.capture.loops.numbers import (
    Integer,
    Number,
    arithmetic,
    as_integer,
    greatest,
    known,
    least,
    minus,
    number,
    plus,
    steps_between,
    tensor,
)
from pullback.capture.loops.session import changing
from pullback.capture.loops.subscripts import get_item
from pullback.capture.loops.varying import Varying
from pullback.capture.loops.views import read_only
from pullback.core.modes import modes
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import maximum

ITERATORS = (range, zip, enumerate, reversed, product, np.ndindex)


class Counted:
    """`count` items, of which `at` makes the one at any position, staged or not."""

    def __init__(self, count: Integer, at: Callable[[Any], Any], is_range: bool = False) -> None:
        self.count, self.at, self.is_range = count, at, is_range

    def __len__(self) -> int:
        if isinstance(self.count, Number):
            raise refusal(
                "Python must run over a number of items that is not known while it is recorded",
                "Write a for statement, over a range or an array.",
            )
        return int(self.count)

    def __iter__(self) -> Iterator[Any]:
        return map(self.at, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return map(self.at, reversed(range(len(self))))

    def rest(self) -> "Counted":
        """All but the first item, which must exist."""
        return Counted(steps_between(1, self.count, 1), lambda at: self.at(plus(at, 1)))


def _range(*bounds: Any) -> Counted:
    range(*[1] * len(bounds))  # Raises Python's own error for another number of them.
    start, stop, step = map(as_integer, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if isinstance(step, Number):
        return _range_by_staged_step(start, stop, step)
    range(0, 1, step)
    first, last = known(start), known(stop)
    ends = (first.low, last.high - 1) if step > 0 else (last.low + 1, first.high)

    def at(position: Integer) -> Any:
        if not isinstance(position, Number):
            return plus(start, position * step)
        value = tensor(position) if step == 1 else tensor(position) * step
        if isinstance(start, Number):
            # This changes no start, but shows the compiler that an index will not wrap round.
            value = value + (maximum(tensor(start), first.low) if first.low >= 0 else tensor(start))
        elif start:
            value = value + tensor(start)
        return number(value, first.plus(position.known.scaled(step)).within(*ends))

    return Counted(steps_between(start, stop, step), at, is_range=True)


def _range_by_staged_step(start: Integer, stop: Integer, step: Number) -> Counted:
    by = tensor(step)
    by = required(by, by != 0, ValueError, "the step of a range must not be zero")
    count = minus(0, arithmetic("floordiv", minus(start, stop), number(by)))
    first, last = known(start), known(stop)
    ends = min(first.low, last.low + 1), max(first.high, last.high - 1)

    def at(position: Integer) -> Any:
        return number(tensor(start) + tensor(position) * by, Affine.between(*ends))

    return Counted(greatest(count, 0), at, is_range=True)


def _product(sources: list[Counted]) -> Counted:
    def at(position: Integer) -> tuple[Any, ...]:
        places = []
        for source in reversed(sources[1:]):
            places.append(arithmetic("mod", position, source.count))
            position = arithmetic("floordiv", position, source.count)
        return tuple(
            x.at(place) for x, place in zip(sources, [position, *places[::-1]], strict=True)
        )

    return Counted(reduce(partial(arithmetic, "mul"), [x.count for x in sources]), at)


def _row(array: Any, position: Integer) -> Any:
    if isinstance(array, np.ndarray) and not isinstance(position, Number):
        return array[position]
    return get_item(read_only(array) if isinstance(array, np.ndarray) else array, position)


def as_counted(source: Any) -> Counted | None:
    if type(source) is range:
        return _range(source.start, source.stop, source.step)
    is_array = type(source) is np.ndarray and source.dtype.kind in "biufc"
    if (is_array or isinstance(source, Tensor | Varying)) and source.ndim:
        return Counted(as_integer(source.shape[0]), partial(_row, source))
    return source if isinstance(source, Counted) else None


def each(source: Any, pattern: Any = None) -> Any:
    """What Python should iterate over for `source`, so that rows are views of their array."""
    if isinstance(source, Tensor | Varying) and source.ndim:
        source = as_counted(source)
    elif isinstance(source, Iterator):
        changing(source, "advances")
    return map(partial(unpacked, pattern=pattern), source) if pattern else source


def unpacked(value: Any, pattern: tuple[Any, ...]) -> Any:
    """`value`, for a target with this pattern."""
    value = each(value)
    if not any(isinstance(part, tuple) for part in pattern):
        return value
    items = list(value)
    star = pattern.index(...) if ... in pattern else len(pattern)
    for at, part in enumerate(pattern if len(items) >= len(pattern) - (... in pattern) else ()):
        if isinstance(part, tuple):
            position = at if at < star else at - len(pattern)
            items[position] = unpacked(items[position], part)
    return items


def iterator(function: Any, parts: list[Any], options: dict[str, Any]) -> Counted | None:
    """`function(*parts, **options)`, if that is one of Python's iterators and can be recorded."""
    if modes.recording is None:
        return None
    if function is range:
        return None if options else _range(*parts)
    if function is np.ndindex:
        shape = parts[0] if len(parts) == 1 and isinstance(parts[0], tuple) else parts
        return _product(list(map(_range, shape))) if shape and not options else None
    if function is enumerate and len(parts) == 2:
        parts, options = parts[:1], {"start": parts[1], **options}
    sources = [found for part in parts if (found := as_counted(part)) is not None]
    if not sources or len(sources) < len(parts):
        return None
    first = sources[0]
    if function is product:  # It copies the items of an array before the first step.
        return _product(sources) if not options and all(x.is_range for x in sources) else None
    if function is zip:
        counts = [source.count for source in sources]
        gaps = [known(count).minus(known(first.count)) for count in counts]
        if set(options) - {"strict"} or (
            options.get("strict") and not all(x.fits(0, 0) for x in gaps)
        ):
            return None
        return Counted(reduce(least, counts), lambda at: tuple(x.at(at) for x in sources))
    if function is enumerate and len(parts) == 1 and set(options) <= {"start"}:
        start = as_integer(options.get("start", 0))
        return Counted(first.count, lambda at: (plus(at, start), first.at(at)))
    if function is reversed and len(parts) == 1 and not options:
        return Counted(first.count, lambda at: first.at(_from_end(first.count, at)))
    return None


def _from_end(count: Integer, position: Integer) -> Integer:
    found = minus(minus(count, 1), position)
    if not isinstance(found, Number):
        return found
    return number(tensor(found), found.known.within(0, known(count).high - 1))  # type: ignore[no-any-return]
