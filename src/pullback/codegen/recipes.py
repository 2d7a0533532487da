"""A nest without its numbers, which is all that shapes its kernel on any device.

Addresses, sizes, strides and factors reach the kernel when it runs, so it serves every size.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from pullback.ir.dtypes import DType, bool_, int64
from pullback.ir.formula import Instruction
from pullback.ir.nest import Checked, Fold, Load, Nest, Position, Terms
from pullback.ir.sizes import Size
from pullback.ir.views import Shape, View

MOST_DELTA = 64
"""Elements up to this far apart, such as those along an unrolled axis, share one address."""


class Place(NamedTuple):
    """An address, or a plain number, that moves with the indices."""

    step: int | None
    """How far it moves along a row, or None if that is known only at run time.

    For a number, a step that is known is -1, 0 or 1.
    """
    moves_between_rows: bool
    terms: tuple[int, ...]
    guards: tuple[int, ...]


class Numbers(NamedTuple):
    """What a kernel is told about a place. It gets only those that `Place` leaves open."""

    start: "View | Size"
    step: int | None
    strides: Shape | None
    factors: Shape
    tile_strides: Shape | None
    """For partial results: how far they lie apart for each tile along each axis."""


class Read(NamedTuple):
    place: int
    delta: int
    dtype: DType
    operands: tuple[int, ...]


class Count(NamedTuple):
    """A `Position`."""

    place: int
    dtype: DType
    operands: tuple[int, ...]

    @property
    def is_test(self) -> bool:
        return self.dtype == bool_


class Check(NamedTuple):
    """A `Checked` index. Its place is the size of the axis."""

    place: int
    dtype: DType
    operands: tuple[int]


Step: TypeAlias = Read | Count | Check | Fold | Instruction


class Write(NamedTuple):
    """A `Store`. `reduced` lists only the axes between rows."""

    place: int
    delta: int
    dtype: DType
    value: int
    combine: str | None
    updates: bool
    per_row: bool
    reduced: tuple[int, ...]


class Recipe(NamedTuple):
    places: tuple[Place, ...]
    values: tuple[Step, ...]
    writes: tuple[Write, ...]


def recipe_of(nest: Nest, tile_strides: Mapping[int, Shape]) -> tuple[Recipe, list[Numbers]]:
    """The recipe, and its numbers. `tile_strides` are those of some of the stores."""
    places = _Places()
    values: list[Step] = []
    for value in nest.values:
        if type(value) is Load:
            values.append(Read(*places.of_view(*value), value.dtype, value.operands))
        elif type(value) is Position:
            place = places.add(value.offset, value.strides, value.terms)
            values.append(Count(place, value.dtype, value.operands))
        elif type(value) is Checked:
            values.append(Check(places.add(value.size, (0,), ()), int64, value.operands))
        else:
            assert isinstance(value, Instruction | Fold)
            values.append(value)
    writes, last = [], len(nest.shape) - 1
    for at, store in enumerate(nest.stores):
        place, delta = places.of_view(store.view, store.terms, (), tile_strides.get(at))
        reduced = tuple([axis for axis in store.reduced_axes if axis < last])
        per_row = store.per_row or nest.shape[-1] == 1
        options = store.combine, store.updates, per_row, reduced
        writes.append(Write(place, delta, store.view.dtype, store.value, *options))
    return Recipe(tuple(places.places), tuple(values), tuple(writes)), places.numbers


class _Places:
    def __init__(self) -> None:
        self.places: list[Place] = []
        self.numbers: list[Numbers] = []
        self._bundles: dict[tuple[object, ...], tuple[int, Size]] = {}

    def add(
        self, start: "View | Size", strides: Shape, terms: Terms, guards: tuple[int, ...] = (),
        tile_strides: Shape | None = None,
    ) -> int:  # fmt: skip
        is_every_other = isinstance(start, View) and type(strides[-1]) is int and strides[-1] == 2
        step = strides[-1] if is_every_other or -1 <= strides[-1] <= 1 else None
        moves = len(strides) > 1 and (step != 0 or any(strides))
        registers, factors = zip(*terms, strict=True) if terms else ((), ())
        self.places.append(Place(step, moves, registers, guards))
        between, along = strides[:-1] if moves else None, strides[-1] if step is None else None
        self.numbers.append(Numbers(start, along, between, factors, tile_strides))
        return len(self.places) - 1

    def of_view(
        self, view: View, terms: Terms, guards: tuple[int, ...], tile_strides: Shape | None = None
    ) -> tuple[int, int]:
        """A place, and how many elements past it `view` lies."""
        step = view.strides[-1]
        if -1 <= step <= 1 and not terms:
            return self.add(view, view.strides, terms, guards, tile_strides), 0
        key = view.buffer, view.dtype, view.strides, terms, guards, tile_strides
        if key in self._bundles:
            place, first = self._bundles[key]
            delta = (view.offset - first) // view.dtype.itemsize
            if isinstance(delta, int) and abs(delta) <= MOST_DELTA:
                if abs(step) <= MOST_DELTA:  # This kernel is for one shape of element anyway.
                    self.places[place] = self.places[place]._replace(step=step)
                    self.numbers[place] = self.numbers[place]._replace(step=None)
                return place, delta
        place = self.add(view, view.strides, terms, guards, tile_strides)
        self._bundles[key] = place, view.offset
        return place, 0


class Level(IntEnum):
    """How often a value changes."""

    TILE = 0
    ROW = 1
    COLUMN = 2


def levels_of(recipe: Recipe) -> list[Level]:
    levels: list[Level] = []
    for value in recipe.values:
        level = max([levels[at] for at in value.operands], default=Level.TILE)
        if isinstance(value, Fold):
            level = Level.COLUMN if value.is_running else Level.ROW
        elif isinstance(value, Read | Count):
            place = recipe.places[value.place]
            level = Level.COLUMN if place.step != 0 else max(level, Level(place.moves_between_rows))
        levels.append(level)
    return levels


def passes_of(values: Sequence[Step]) -> list[int]:
    """For each value, how many passes over the row must end before it can be computed."""
    passes: list[int] = []
    for value in values:
        waits = isinstance(value, Fold) and not value.is_running
        passes.append(max([passes[at] for at in value.operands], default=0) + waits)
    return passes
