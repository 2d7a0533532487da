"""Where a nest's places are in the row at hand, and reading and writing through them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from pullback.backends.cpu.kernels.nests.schedule import Style
from pullback.backends.cpu.kernels.strided import from_parts, parts_of
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.recipes import Place, Recipe, Write
from pullback.ir.dtypes import int64, working
from pullback.ir.nest import COMBINERS

LANE_BYTES = 256
"""The workspace starts with this much for each register, for taking its vector apart."""

MOST_INTERLEAVED = 4
"""Elements up to this far apart are moved as whole vectors, and shuffled."""


class Cursor(NamedTuple):
    """A place as the kernel has it: `start` is its address, or its number, at column 0.

    Terms and guards are applied as their values become known, and `pending` lists the others.
    """

    start: Any
    step: Value | int
    pending: Sequence[tuple[int, Value]]
    guards: Sequence[int]
    gate: Value | None = None
    """Whether the guards that are known hold."""

    @classmethod
    def of(cls, place: Place, start: Any, step: Value | None, factors: Sequence[Value]) -> "Cursor":
        terms = list(zip(place.terms, factors, strict=True))
        return cls(start, (place.step or 0) if step is None else step, terms, place.guards)

    def knowing(self, values: Mapping[int, Value]) -> "Cursor":
        """The cursor with the terms and the guards among these registers applied."""
        start = self.start
        for register, factor in self.pending:
            if register in values:
                start = start + values[register].to(int64) * factor
        gates = [values[register] for register in self.guards if register in values]
        gates += [] if self.gate is None else [self.gate]
        return Cursor(
            start,
            self.step,
            [term for term in self.pending if term[0] not in values],
            [register for register in self.guards if register not in values],
            reduce(and_, gates) if gates else None,
        )

    @property
    def needs(self) -> list[int]:
        return [*(register for register, _ in self.pending), *self.guards]

    def at(self, column: Value) -> Any:
        if isinstance(self.step, int) and self.step in (0, 1):
            return self.start + column if self.step else self.start
        return self.start + column * self.step

    def has_step(self, step: int) -> bool:
        return isinstance(self.step, int) and self.step == step


class Row(NamedTuple):
    """The row at hand, from column `first` to `last`."""

    k: Builder
    recipe: Recipe
    style: Style
    zeros: Pointer | None
    first: Value
    last: Value
    cursors: list[Cursor]
    scalars: dict[int, Any]
    """The registers that are the same all along it."""
    kept: dict[int, Pointer]
    """Where earlier passes left registers."""
    is_first: Sequence[Value | None]
    """For each write that combines rows, whether this is its first in the tile."""


def gated(k: Builder, cursor: Cursor, address: Pointer, zeros: Pointer | None) -> Pointer:
    """`address`, or that of some zeros if a guard does not hold."""
    if cursor.gate is None or zeros is None:
        return address
    return k.pointer(k.select(cursor.gate, address.address(), zeros.address()), address.dtype)


def splat(k: Builder, value: Any, lanes: int) -> Any:
    return from_parts([k.splat(part, lanes) for part in parts_of(value)])


def select(k: Builder, condition: Value, yes: Any, no: Any) -> Any:
    pairs = zip(parts_of(yes), parts_of(no), strict=True)
    return from_parts([k.select(condition, *pair) for pair in pairs])


def shuffled(k: Builder, value: Any, picks: Sequence[int]) -> Any:
    return from_parts([k.shuffle(part, part, picks) for part in parts_of(value)])


def from_lanes(k: Builder, scalars: Iterable[Any]) -> Any:
    columns = zip(*map(parts_of, scalars), strict=True)
    return from_parts([k.from_lanes(parts) for parts in columns])


def put(
    k: Builder, write: Write, address: Pointer, span: Span, value: Any, is_first: Value | None
) -> None:
    """Makes a write. If it combines, `is_first` says whether this tile has nothing there yet."""
    address += write.delta
    if write.combine and (write.updates or is_first is not None):
        dtype = working(write.dtype)
        total = formulas.find(COMBINERS[write.combine], [dtype])(k, address[span], value)
        value = total if write.updates or is_first is None else select(k, is_first, value, total)
    address[span] = value
