"""A nest: loops over a domain of indices, the values computed at each, and where they are stored.

It says what to compute and leaves the looping to a backend. The last axis runs along a *row*.
Values are numbered in order, and these numbers are their *registers*. Every view in a nest has the
domain's shape, so an address is a view's element at the current indices, moved by its `terms`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf, prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from pullback.ir.dtypes import FLOAT, DType, bool_, int64
from pullback.ir.formula import Formula, Instruction
from pullback.ir.views import Shape, View, merge_axes

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

Terms: TypeAlias = tuple[tuple[int, int], ...]
"""Registers, each with a factor. They hold checked indices, or tests that count as 0 or 1."""

COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
"""Each kind of reduction, and the instruction that combines two of its elements."""


def identity_of(kind: str, dtype: DType) -> float:
    """The result of a kind of reduction over no elements."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype in FLOAT:
        lowest, highest = -inf, inf
    elif dtype == bool_:
        lowest, highest = False, True
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return lowest if kind.endswith("max") else highest


class Load(NamedTuple):
    """An element. Unless all of the tests in `guards` hold it is zero, and touches no memory."""

    view: View
    terms: Terms = ()
    guards: tuple[int, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.view.dtype

    @property
    def operands(self) -> tuple[int, ...]:
        return (*(register for register, _ in self.terms), *self.guards)


class Position(NamedTuple):
    """An affine function of the indices or, as a test, whether that is negative."""

    offset: int
    strides: Shape
    terms: Terms
    is_test: bool

    @property
    def dtype(self) -> DType:
        return bool_ if self.is_test else int64

    @property
    def operands(self) -> tuple[int, ...]:
        return tuple([register for register, _ in self.terms])


class Fold(NamedTuple):
    """A reduction of the whole row or, if it is running, of the row up to here."""

    kind: str
    dtype: DType
    operands: tuple[int]
    is_running: bool = False


class Checked(NamedTuple):
    """An index into an axis of `size`, counted from its start. One out of range fails the nest."""

    operands: tuple[int]
    size: int

    @property
    def dtype(self) -> DType:
        return int64


Value: TypeAlias = Load | Position | Instruction | Fold | Checked


class Store(NamedTuple):
    """Writes a register. It is *reduced* along the axes where its view has stride 0.

    With `combine`, the values that meet at one address are reduced, together with what was there
    if the store `updates`. Without it the last one wins. A store `per_row` happens once in a row.
    """

    view: View
    value: int
    terms: Terms = ()
    combine: str | None = None
    updates: bool = False
    per_row: bool = False

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.value, *(register for register, _ in self.terms))

    @property
    def reduced_axes(self) -> list[int]:
        steps = self.view.strides[:-1] if self.per_row else self.view.strides
        return [axis for axis, step in enumerate(steps) if not step and self.view.shape[axis] > 1]


Restride: TypeAlias = Callable[[Shape], Shape]


class Nest:
    """A domain of at least one axis and one element. No two of its values are the same.

    A load and a store share memory only if they have the very same view, and there is no fold.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.values: list[Value] = []
        self.stores: list[Store] = []
        self._registers: dict[Value, int] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nest) and self._parts() == other._parts()

    def __hash__(self) -> int:
        """A nest must not change while it is a key."""
        return hash(self._parts())

    def _parts(self) -> tuple[Any, ...]:
        return self.shape, tuple(self.values), tuple(self.stores)

    def substituted(self, substitute: "Substitution") -> "Nest":
        return self.mapped(substitute(self.shape), substitute)

    @classmethod
    def of_formula(
        cls, formula: Formula, results: Sequence[View], operands: Sequence[View]
    ) -> "Nest":
        """The nest that applies `formula` to operands which broadcast to the results."""
        nest = cls(results[0].shape or (1,))
        registers = [nest.add(Load(view.broadcast(nest.shape))) for view in operands]
        for name, dtype, reads in formula.instructions:
            registers.append(nest.apply(name, dtype, *[registers[at] for at in reads]))
        for view, output in zip(results, formula.outputs, strict=True):
            nest.stores.append(Store(view.broadcast(nest.shape), registers[output]))
        return nest

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def loads(self) -> list[Load]:
        return [value for value in self.values if type(value) is Load]

    @property
    def needs_whole_rows(self) -> bool:
        """Whether the last axis must stay last, and be walked from end to end."""
        return Fold in map(type, self.values) or any(store.per_row for store in self.stores)

    @property
    def is_formula(self) -> bool:
        """Whether it only applies instructions to views, element by element."""
        is_plain = not any(each.terms or each.combine or each.per_row for each in self.stores)
        return is_plain and self._only_applies_instructions()

    def _only_applies_instructions(self) -> bool:
        return all(
            type(value) is Instruction or (type(value) is Load and not value.operands)
            for value in self.values
        )

    def add(self, value: Value) -> int:
        """The register of `value`."""
        register = self._registers.setdefault(value, len(self.values))
        if register == len(self.values):
            self.values.append(value)
        return register

    def apply(self, name: str, dtype: DType, *operands: int) -> int:
        return self.add(Instruction(name, dtype, operands))

    def cast(self, register: int, dtype: DType) -> int:
        is_right = self.values[register].dtype == dtype
        return register if is_right else self.apply("cast", dtype, register)

    def behind(self, registers: Iterable[int], known: Any = ()) -> list[int]:
        """In order, `registers` and all that they are computed from, short of those `known`."""
        return behind(self.values, registers, known)

    def include(self, other: "Nest", forwarded: Mapping[int, int]) -> None:
        """Takes on the work of a nest of this shape. `forwarded` replaces some of its registers."""
        registers = dict(forwarded)
        for at, value in enumerate(other.values):
            if at not in registers:
                registers[at] = self.add(_renumbered(value, registers))
        self.stores += [_renumbered(store, registers) for store in other.stores]

    def pruned(self, stores: Sequence[Store]) -> "Nest":
        """The nest that makes only these stores."""
        nest, registers = Nest(self.shape), dict[int, int]()
        for at in self.behind(register for store in stores for register in store.operands):
            registers[at] = nest.add(_renumbered(self.values[at], registers))
        nest.stores = [_renumbered(store, registers) for store in stores]
        return nest

    def mapped(self, shape: Shape, change: Callable[[Any], Any]) -> "Nest":
        """The nest with `change(item)` for each value and store, which must stay distinct."""
        nest = Nest(shape)
        nest.values, nest.stores = list(map(change, self.values)), list(map(change, self.stores))
        nest._registers = {value: at for at, value in enumerate(nest.values)}
        return nest

    def restrided(self, shape: Shape, restride: Restride) -> "Nest":
        """The same work over another domain, given what becomes of any strides."""

        def change(item: Any) -> Any:
            kind = type(item)
            if kind is Load or kind is Store:
                return kind(item.view.restride(shape, restride(item.view.strides)), *item[1:])
            return item._replace(strides=restride(item.strides)) if kind is Position else item

        return self.mapped(shape, change)

    def all_strides(self) -> list[Shape]:
        found = [store.view.strides for store in self.stores]
        for value in self.values:
            if type(value) is Load:
                found.append(value.view.strides)
            elif type(value) is Position:
                found.append(value.strides)
        return found

    def compacted(self) -> "Nest":
        """The same walk with the fewest axes."""
        if len(self.shape) == 1 and self.shape[0] > 1:
            return self
        strides = self.all_strides()
        if self.needs_whole_rows:
            strides.append((0,) * (len(self.shape) - 1) + (1,))
        distinct = list(set(strides))
        shape, merged = merge_axes(self.shape, distinct)
        if shape == self.shape and shape != (1,):
            return self
        return self.restrided(shape, dict(zip(distinct, merged, strict=True)).__getitem__)

    def refined(self, shape: Shape) -> "Nest":
        """The same walk over `shape`, which cuts some of the axes into several."""
        if shape == self.shape:
            return self
        origins, axis, inside = [], len(self.shape) - 1, 1
        for size in reversed(shape):
            if inside == self.shape[axis] and axis:
                axis, inside = axis - 1, 1
            origins.append((axis, inside))
            inside *= size
        origins.reverse()
        return self.restrided(shape, lambda steps: tuple([steps[at] * n for at, n in origins]))

    def permuted(self, order: Sequence[int]) -> "Nest":
        if list(order) == sorted(order):
            return self

        def reorder(numbers: Shape) -> Shape:
            return tuple([numbers[axis] for axis in order])

        return self.restrided(reorder(self.shape), reorder)

    def as_reduction(self) -> tuple[Formula, View, list[View], tuple[int, ...]] | None:
        """If it only reduces a formula to a contiguous result: those, the operands and axes."""
        store, axes = self.stores[0], tuple(self.stores[0].reduced_axes)
        if len(self.stores) > 1 or not (store.combine and axes) or store.updates or store.per_row:
            return None
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        result = store.view.transpose([*kept, *axes])
        result = result.restride(result.shape[: len(kept)], result.strides[: len(kept)])
        if not (result.is_contiguous and self.loads and self._only_applies_instructions()):
            return None
        formula, _, operands = self.as_formula()
        return formula, result, operands, axes

    def as_formula(self, first: Load | None = None) -> tuple[Formula, list[View], list[View]]:
        """For a nest that `is_formula`: that, its results and its operands, `first` the first."""
        loads = list(dict.fromkeys([first, *self.loads] if first else self.loads))
        registers = {self._registers.get(load, -1): at for at, load in enumerate(loads)}
        instructions: list[Instruction] = []
        for at, value in enumerate(self.values):
            if type(value) is Instruction:
                registers[at] = len(loads) + len(instructions)
                instructions.append(_renumbered(value, registers))
        outputs = tuple([registers[store.value] for store in self.stores])
        formula = Formula(tuple([load.dtype for load in loads]), tuple(instructions), outputs)
        return formula, [store.view for store in self.stores], [load.view for load in loads]


def behind(values: Sequence[Any], registers: Iterable[int], known: Any = ()) -> list[int]:
    """`Nest.behind`, for any values that have `operands`."""
    found, waiting = set[int](), list(registers)
    while waiting:
        register = waiting.pop()
        if register not in found and register not in known:
            found.add(register)
            waiting += values[register].operands
    return sorted(found)


def _renumbered(item: Any, registers: Mapping[int, int]) -> Any:
    kind = type(item)
    if kind is Instruction:
        return Instruction(item.name, item.dtype, tuple([registers[at] for at in item.operands]))
    if kind is Fold or kind is Checked:
        return item._replace(operands=(registers[item.operands[0]],))
    if kind is Store:
        item = item._replace(value=registers[item.value])
    elif kind is Load and item.guards:
        item = item._replace(guards=tuple([registers[at] for at in item.guards]))
    if item.terms:
        item = item._replace(terms=tuple([(registers[at], factor) for at, factor in item.terms]))
    return item
