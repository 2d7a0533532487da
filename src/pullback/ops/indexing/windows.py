"""Slices whose place, and perhaps whose length, tensors give.

Shapes are static, so a slice of varying length is *padded*: it has the most elements that it could
have, and those past its length are zero. Native loops compute only the elements before them.

Both primitives take `bounds` as a plain slice does, and for each axis one of these `moves`.

| Move | Scalar operands | Along that axis |
|---|---|---|
| `"none"` | | The bounds alone |
| `"index"` | An index, which may count from the end | One element |
| `"start"` | The first position | As many elements as the bounds say |
| `"span"` | The first position and the length | That many elements, and then padding |
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from pullback.core.calls import Call
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, int64, uint64, working
from pullback.ir.views import Bounds, Shape
from pullback.ops.elementwise.arithmetic import maximum, minimum
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import Movement, expanded, filled, inverse, reshaped, transposed
from pullback.ops.shapes.slicing import SLICE, WRITE_SLICE, whole
from pullback.ops.shapes.writes import IndexedWrite
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions

T = TypeVar("T")

Moves = tuple[str, ...]

_OPERANDS = {"none": 0, "index": 1, "start": 1, "span": 2}
_LARGEST = (1 << 63) - 1


class Span(NamedTuple):
    """Part of a key: `count` elements from `start` on, padded to `most`.

    An element that is out of range raises `IndexError`. A write ignores the padding of its value.
    """

    start: int | Tensor
    count: int | Tensor  # type: ignore[assignment]
    most: int
    step: int = 1

    @classmethod
    def of(cls, given: slice, size: int) -> "Span":
        """What a slice takes of `size` elements. Its start and its stop may be tensors."""
        first, last, step = slice(None, None, given.step).indices(size)
        least, greatest = min(first, last), max(first, last)

        def clipped(bound: Any, default: int) -> Any:
            if not isinstance(bound, Tensor):
                return default if bound is None else slice(bound, None, step).indices(size)[0]
            bound = as_position(bound)
            return where(bound < 0, maximum(bound + size, least), minimum(bound, greatest))

        start, stop = clipped(given.start, first), clipped(given.stop, last)
        distance = stop - start if step > 0 else start - stop
        count = distance if abs(step) == 1 else (distance + (abs(step) - 1)) // abs(step)
        count = maximum(count, 0) if isinstance(count, Tensor) else max(count, 0)
        return cls(start, count, len(range(first, last, step)), step)


def as_position(given: Any, like: Tensor | None = None) -> Tensor:
    """An integer as an int64 scalar. One too large for that stays too large for any axis."""
    x = given if like is None else as_tensor(given, like.device)
    if x.ndim or x.dtype not in INTEGER:
        raise TypeError(f"index: a bound must be one integer, got {x.dtype} of shape {x.shape}")
    return cast(minimum(x, _LARGEST) if x.dtype is uint64 else x, int64)


def by_axis(moves: Moves, scalars: Sequence[T]) -> Iterator[tuple[int, str, Sequence[T]]]:
    """Each axis that moves, with its move and its operands."""
    used = 0
    for axis, move in enumerate(moves):
        if count := _OPERANDS[move]:
            yield axis, move, scalars[used : used + count]
            used += count


def _part(name: str, x: Spec, scalars: Sequence[Spec], bounds: Bounds, moves: Moves) -> Spec:
    if len(moves) != x.ndim or not set(moves) <= set(_OPERANDS) or set(moves) <= {"none"}:
        raise ValueError(f"{name}: cannot move by {moves} in shape {x.shape}")
    if list(scalars) != [x.like((), int64)] * sum(_OPERANDS[move] for move in moves):
        raise TypeError(f"{name}: {moves} needs other operands than {list(scalars)}")
    for (first, count, step), size, move in zip(bounds, x.shape, moves, strict=True):
        is_one = move != "index" or count == 1
        if move != "none" and not (is_one and not first and (count - 1) * abs(step) < size):
            raise IndexError(f"index: {count} elements do not fit an axis of size {size}")
    sizes = SLICE.infer(x, bounds=_fixed_bounds(x.shape, bounds, moves)).shape
    pairs = zip(sizes, bounds, moves, strict=True)
    return x.like(tuple(size if move == "none" else own[1] for size, own, move in pairs))


def _fixed_bounds(shape: Shape, bounds: Bounds, moves: Moves) -> Bounds:
    """The bounds along the axes that do not move, and all of the others."""
    choices = zip(bounds, whole(shape), moves, strict=True)
    return tuple(own if move == "none" else full for own, full, move in choices)


def _keys(shape: Shape, scalars: Sequence[Any], bounds: Bounds, moves: Moves) -> tuple[Any, Any]:
    """Where the elements lie in the whole, and where in the padded part."""
    found = list(bounds)
    for axis, move, operands in by_axis(moves, scalars):
        (_, count, step), size, first = bounds[axis], shape[axis], int(operands[0])
        first += size * (move == "index" and -size <= first < 0)
        count = min(max(int(operands[1]), 0), count) if move == "span" else count
        for end in (first, first + (count - 1) * step) if count else ():
            if not 0 <= end < size:
                raise IndexError(f"index {end} is out of range for an axis of size {size}")
        found[axis] = (first if count else 0, count, step)
    stops = [first + count * step for first, count, step in found]
    outer = [slice(x[0], y if y >= 0 else None, x[2]) for x, y in zip(found, stops, strict=True)]
    return tuple(outer), tuple(slice(count) for _, count, _ in found)


def _along(x: Tensor, axis: int, rank: int) -> Tensor:
    return reshaped(x, (1,) * axis + (x.size,) + (1,) * (rank - 1 - axis))


def _places(
    x: Tensor, scalars: Sequence[Tensor], bounds: Bounds, moves: Moves
) -> tuple[dict[int, Tensor], Tensor | None]:
    """For each axis that moves, its indices; and which elements are not padding, if any may be.

    Padding gets places of its own in range, so writing back what lies there changes nothing.
    """
    indices, is_real = {}, None
    for axis, move, (first, *length) in by_axis(moves, scalars):
        (_, count, step), size = bounds[axis], x.shape[axis]
        if move == "index":
            indices[axis] = first
            continue
        numbers = positions(count, x.device)
        places = first + numbers * step
        indices[axis] = where(places < 0, size, places)
        if length:
            spare = (first % size + numbers * step) % size
            indices[axis] = where(numbers < length[0], indices[axis], spare)
            own = _along(numbers < length[0], axis, x.ndim)
            is_real = own if is_real is None else is_real & own
    return indices, is_real


def _crossed(indices: Sequence[Tensor]) -> list[Tensor]:
    """Indices that pick every combination of these."""
    shape = tuple(index.size for index in indices)
    return [expanded(_along(x, at, len(shape)), shape) for at, x in enumerate(indices)]


class Window(Movement):
    accumulates = is_inlined = True

    def infer(self, x: Spec, *scalars: Spec, bounds: Bounds, moves: Moves) -> Spec:
        return _part("window", x, scalars, bounds, moves)

    def twin(self, xp: Any, x: Any, *scalars: Any, bounds: Bounds, moves: Moves) -> Any:
        outer, inner = _keys(x.shape, scalars, bounds, moves)
        result = xp.zeros([count for _, count, _ in bounds], x.dtype)
        result[inner] = x[outer]
        return result

    def composition(self, x: Tensor, *scalars: Tensor, bounds: Bounds, moves: Moves) -> Tensor:
        indices, is_real = _places(x, scalars, bounds, moves)
        order = [*indices, *(axis for axis in range(x.ndim) if axis not in indices)]
        cut = transposed(apply(SLICE, x, bounds=_fixed_bounds(x.shape, bounds, moves)), order)
        part = transposed(apply(GATHER, cut, *_crossed([*indices.values()])), inverse(order))
        return part if is_real is None else where(is_real, part, _zero(x))

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return results[0].size

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(1, len(needs))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        scalars, total = step.operands[1:], step.take_total(0)
        total = filled(step.specs[0], 0) if total is None else total
        total = WRITE_WINDOW.write(total, g, *scalars, **step.params, mode="add")
        return [total, *[None] * len(scalars)]


class WriteWindow(IndexedWrite):
    """`x` with `values` `"set"` in a window, or with `"add"` added to it."""

    is_inlined = True

    @property
    def reader(self) -> Primitive:
        return WINDOW

    def infer(
        self, x: Spec, values: Spec, *scalars: Spec, bounds: Bounds, moves: Moves, mode: str,
        in_place: bool = False,
    ) -> Spec:  # fmt: skip
        part = _part("write_window", x, scalars, bounds, moves)
        if values != part or mode not in ("set", "add"):
            raise ValueError(f"write_window: cannot {mode} {values} in the bounds {bounds} of {x}")
        return x

    def update(
        self, xp: Any, x: Any, values: Any, *scalars: Any, bounds: Bounds, moves: Moves, mode: str
    ) -> None:
        (outer, inner), wide = _keys(x.shape, scalars, bounds, moves), working(x.dtype)
        new = values[inner]
        x[outer] = new if mode == "set" else x[outer].astype(wide) + new.astype(wide)

    def composition(
        self, x: Tensor, values: Tensor, *scalars: Tensor, bounds: Bounds, moves: Moves, mode: str
    ) -> Tensor:
        indices, is_real = _places(x, scalars, bounds, moves)
        cut = [axis for axis, full in enumerate(whole(x.shape)) if bounds[axis] != full]
        for axis in range(max([*cut, *indices]) + 1):
            first, count, step = bounds[axis]
            if axis not in indices:
                indices[axis] = positions(count, x.device) * step + first
        key = _crossed([indices[axis] for axis in sorted(indices)])
        if is_real is not None:
            # Adding a negative zero changes nothing, not even the sign of a zero.
            values = where(is_real, values, apply(GATHER, x, *key) if mode == "set" else -_zero(x))
        return apply(SCATTER, x, values, *key, mode=mode)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(2, len(needs))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        scalars, place = step.operands[2:], self.place(step.params)
        to_values = apply(WINDOW, g, *scalars, **place) if step.needs[1] else None
        to_x = g if step.needs[0] else None
        if step.needs[0] and step.params["mode"] == "set":
            to_x = self.write(g, filled(step.specs[1], 0), *scalars, **place, mode="set")
        return [to_x, to_values, *[None] * len(scalars)]


class Padded(Movement):
    """`x`, with zeros past its first `count` elements along `axis`."""

    def infer(self, x: Spec, count: Spec, *, axis: int) -> Spec:
        if count is not x.like((), int64) or not 0 <= axis < x.ndim:
            raise ValueError(f"padded: cannot keep {count} elements along axis {axis} of {x}")
        return x

    def composition(self, x: Tensor, count: Tensor, *, axis: int) -> Tensor:
        return where(_is_before(x, count, axis), x, _zero(x))

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (1,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        return [apply(self, g, step.operands[1], **step.params), None]


WINDOW = Window("window")
WRITE_WINDOW = WriteWindow("write_window")
PADDED = Padded("padded")


class Place(NamedTuple):
    """The params of a window. If nothing moves, it is a plain slice."""

    bounds: Bounds
    moves: Moves

    def read(self, x: Tensor, scalars: Sequence[Tensor]) -> Tensor:
        if not scalars:
            return apply(SLICE, x, bounds=self.bounds)
        return apply(WINDOW, x, *map(as_position, scalars), **self._asdict())

    def write(self, x: Tensor, values: Tensor, scalars: Sequence[Tensor], mode: str) -> Tensor:
        if not scalars:
            return apply(WRITE_SLICE, x, values, bounds=self.bounds, mode=mode)
        scalars = list(map(as_position, scalars))
        return apply(WRITE_WINDOW, x, values, *scalars, **self._asdict(), mode=mode)


def place_of(call: Call) -> Place:
    """What a slice, a window, or a gather of one row reads, or what their like write."""
    shape = call.operands[0].shape
    if "bounds" in call.params:
        return Place(call.params["bounds"], call.params.get("moves", ("none",) * len(shape)))
    count = len(call.operands) - 1 - isinstance(call.primitive, IndexedWrite)
    rest = whole(shape[count:])
    return Place(((0, 1, 1),) * count + rest, ("index",) * count + ("none",) * len(rest))


def _zero(x: Tensor) -> Tensor:
    return filled(Spec((), x.dtype, x.device), 0)


def _is_before(x: Tensor, count: Tensor, axis: int) -> Tensor:
    return _along(positions(x.shape[axis], x.device) < count, axis, x.ndim)


def padded(x: Tensor, count: int | Tensor, axis: int, fill: Any = 0) -> Tensor:
    """`x`, with `fill` past its first `count` elements along `axis`."""
    count, axis = as_position(count, x), axis % x.ndim
    if fill == 0:
        return apply(PADDED, x, count, axis=axis)
    return where(_is_before(x, count, axis), x, filled(Spec((), x.dtype, x.device), fill))
