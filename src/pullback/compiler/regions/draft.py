"""A region while it is being written: its steps, its arrays, and where each value lies."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pullback.compiler.regions import is_small, terms
from pullback.compiler.regions.integers import Integers
from pullback.core.node import Node
from pullback.core.spec import Spec, StackSpec
from pullback.ir.dtypes import COMPLEX, INEXACT, INTEGER, DType, bool_, int64
from pullback.ir.failures import Unsupported
from pullback.ir.region import Block, Step
from pullback.ir.sizes import ceil_div
from pullback.ir.sweep import ZERO, Affine, Read, Term, terms_in
from pullback.ir.symbols import is_symbol
from pullback.ir.views import Shape, row_major

MOST_INSTRUCTIONS = 6000
"""LLVM compiles about this many in a fifth of a second."""

_LARGEST_LITERAL = 32
"""Other numbers are passed at run time, so that a new step size or bound compiles nothing."""

_PER_MOVE = 3

Error = tuple[type[BaseException], str]


def vectors_of(spec: Spec) -> int:
    """Roughly how many registers hold a tensor, on a processor with wide ones."""
    if spec.size <= 4 or spec.dtype in COMPLEX:
        return spec.size
    return ceil_div(spec.size, 6 if spec.dtype.itemsize == 8 else 12)


@dataclass(eq=False)
class Array:
    """One of the function's arrays: an operand, a constant's `data`, or else its own memory."""

    spec: Spec
    operand: int | None = None
    data: Any = None
    is_written: bool = False
    must_be_contiguous: bool = False
    within: "Array | None" = None
    """For the rows of a stack of stacks: that stack. Each step writes at most `rows_each`."""
    rows_each: int = 0
    symbol: float | None = None
    """For a scalar that depends on sizes: its value."""


@dataclass(eq=False)
class Held:
    """A value. It has a `tensor` in registers, a `place` in an `array`, or both.

    Or it is not computed yet, and has a `term`.
    """

    spec: Spec
    steps: list[Step]
    """The block that made it. It is loaded and stored there, outside any loop that it can be."""
    tensor: int | None = None
    place: int | None = None
    array: Array | None = None
    strides: Shape = ()
    """Those of the place, provided that the array is contiguous."""
    is_whole: bool = False
    """Whether the place is all of the array, in its order."""
    term: Term | None = None

    def become(self, other: "Held") -> None:
        """From now on the value is found where `other` is."""
        vars(self).update(vars(other))


class Region(NamedTuple):
    """A finished region. `outputs` are positions among its `arrays`."""

    block: Block
    arrays: Sequence[Array]
    outputs: Sequence[int]
    errors: Sequence[Error]
    dtype: DType
    instructions: int
    computing: int
    """How many of the instructions neither load nor store."""
    scalar_instructions: int
    """Its length if no vector holds more than one element of a tensor."""
    work: int
    """Roughly how many instructions it runs."""


class Draft:
    """Holds only small tensors. If it `has_lanes`, idle members of a batch may run its steps."""

    def __init__(self, *, has_lanes: bool = False) -> None:
        self.has_lanes, self.integers = has_lanes, Integers()
        self.arrays: list[Array] = []
        self.array_at: dict[int, Array] = {}
        """The array of each place that terms read."""
        self.steps: list[Step] = []
        self.turns = 1
        """How often the steps that are added now will run."""
        self._outermost, self._values = self.steps, 0
        self._errors: dict[Error, int] = {}
        self._dtypes: Counter[DType] = Counter()
        self._numbers: dict[tuple[Spec, bytes], Held] = {}
        self._known: dict[Hashable, tuple[list[Step], int]] = {}
        self.instructions = self._scalar_instructions = self._work = self._moving = 0

    def fits(self, spec: Spec) -> bool:
        """Whether such a tensor is computed in registers."""
        return is_small(spec)

    def numbers(self, count: int) -> tuple[int, ...]:
        self._values += count
        return tuple(range(self._values - count, self._values))

    def add(
        self,
        kind: str,
        operands: Sequence[int],
        /,
        results: int = 1,
        blocks: tuple[Block, ...] = (),
        **params: Any,
    ) -> tuple[int, ...]:
        step = Step(kind, tuple(operands), self.numbers(results), tuple(params.items()), blocks)
        self.steps.append(step)
        return step.results

    def _once(self, kind: str, operands: Sequence[int], /, **params: Any) -> int:
        """The result of a step, which is not added again to a block that has it."""
        key = (id(self.steps), kind, *operands, *params.items())
        if key not in self._known:
            self._known[key] = self.steps, self.add(kind, operands, **params)[0]
        return self._known[key][1]

    def computed(self, spec: Spec, kind: str, operands: Sequence[int], /, **params: Any) -> Held:
        return self.in_registers(spec, self.add(kind, operands, **params)[0])

    def in_registers(self, spec: Spec, number: int) -> Held:
        if not is_small(spec):
            raise Unsupported(f"registers cannot hold {spec}")
        self._dtypes[spec.dtype] += spec.size
        return Held(spec, self.steps, tensor=number)

    def charge(self, each: int, spec: Spec | None = None) -> None:
        """Counts instructions, or that many for each register of `spec`."""
        count = each * (vectors_of(spec) if spec else 1)
        self.instructions += count
        self._scalar_instructions += each * (spec.size if spec else 1)
        self._work += count * self.turns
        if self.instructions > MOST_INSTRUCTIONS:
            raise Unsupported("the region would take too long to compile")

    def _charge_move(self, spec: Spec) -> None:
        self.charge(_PER_MOVE, spec)
        self._moving += _PER_MOVE * vectors_of(spec)

    def error(self, error: Error | None) -> int:
        """What the function returns in order to raise `error`."""
        return self._errors.setdefault(error, len(self._errors) + 1) if error else 0

    @contextmanager
    def inside(self, steps: list[Step]) -> Iterator[list[Step]]:
        """Adds steps to another block meanwhile."""
        outer, self.steps = self.steps, steps
        yield steps
        self.steps = outer

    def whole(self, array: Array) -> Held:
        """A new array, as a value."""
        with self.inside(self._outermost):
            (place,) = self.add("array", [], number=len(self.arrays))
        self.arrays.append(array)
        strides = row_major(array.spec.shape)
        return Held(array.spec, self.steps, None, place, array, strides, is_whole=True)

    def constant(self, node: Node) -> Held:
        spec, data = node.spec, node.data
        if isinstance(spec, StackSpec):
            raise Unsupported("a region cannot hold a constant stack")
        with self.inside(self._outermost):
            if spec.ndim:
                return self.whole(Array(spec, data=np.ascontiguousarray(data)))
            if (key := (spec, data.tobytes())) not in self._numbers:
                self._numbers[key] = self._number(spec, data)
            return self._numbers[key]

    def _number(self, spec: Spec, data: Any) -> Held:
        number, is_zero = data.item(), not any(data.tobytes())
        is_plain = spec.dtype in INTEGER and abs(number) <= _LARGEST_LITERAL
        if is_zero or is_plain or number in (1, -1, 2):
            held = self.computed(spec, "literal", [], number=number.real, dtype=spec.dtype)
            if spec.dtype in (int64, bool_):
                self.integers.define(self.tensor(held), Affine(int(number)))
            return held
        return self.whole(Array(spec, data=data))

    def size(self, number: int, like: Spec) -> int:
        """An int64 that is not built into the code unless it is small."""
        if is_symbol(number):
            return self.tensor(self.whole(Array(like.like((), int64), symbol=number)))
        return self.tensor(self.constant(Node(like.like((), int64), np.array(number, int64))))

    def tensor(self, value: Held) -> int:
        if value.tensor is None:
            assert value.place is not None
            with self.inside(value.steps):
                loaded = self.loaded(value.spec, value.place)
            value.tensor = self.tensor(loaded)
            data = value.array.data if value.array else None
            if data is not None and not data.ndim and data.dtype == int64:
                self.integers.define(value.tensor, Affine(int(data)))
        return value.tensor

    def loaded(self, spec: Spec, place: int) -> Held:
        """What lies at a place now, so that later writes miss it."""
        self._charge_move(spec)
        return self.computed(spec, "load", [place], shape=spec.shape)

    def form(self, value: Held) -> Affine:
        return self.integers.form(self.tensor(value))

    def integer(self, form: Affine) -> int:
        number = self._once("integer", [atom for atom, _ in form.factors], form=form)
        self.integers.define(number, form)
        return number

    def extreme(self, name: str, x: Affine, y: Affine) -> Affine:
        """The `"minimum"` or the `"maximum"`."""
        if (found := self.integers.outcome(name, [x, y])) is not None:
            return found
        number = self._once("map", [self.integer(x), self.integer(y)], name=name, dtype=int64)
        self.integers.note(number, name, [x, y])
        return self.integers.form(number)

    def located(self, index: Held, size: int, error: int) -> int:
        """Indices into an axis, counted from 0 up, and checked unless they are surely in range."""
        number, is_ordered = self.tensor(index), self.integers.is_ordered
        if index.spec.dtype == int64 and not index.spec.ndim:
            form = self.integers.form(number)
            if is_ordered(ZERO, form) and is_ordered(form, Affine(size), 1):
                return number
        self.charge(10 * index.spec.size)
        found = self._once("locate", [number, self.size(size, index.spec)], error=error)
        self.integers.bound(found, ZERO, Affine(size - 1))
        return found

    def place(self, value: Held) -> int:
        """A place from which the value can be read."""
        if value.place is None:
            with self.inside(value.steps):
                copy = self.copy(value)
            value.place, value.array, value.strides = copy.place, copy.array, copy.strides
        assert value.place is not None
        return value.place

    def read(self, value: Held) -> Read:
        """The term that reads a value from memory."""
        if isinstance(value.term, Read) and not value.term.lookups:
            return value.term
        place = self.place(value)
        assert value.array is not None
        value.array.must_be_contiguous, self.array_at[place] = True, value.array
        return Read(place, terms.position(ZERO, value.spec.shape, value.strides))

    def place_of(self, read: Read) -> int:
        (start,) = self.add("view", [read.place], strides=(1, *read.at.strides), skip=0)
        (place,) = self.add("row", [start, self.integer(read.at.offset)])
        return place

    def row(self, sequence: Held, index: int, spec: Spec) -> Held:
        """Where a row of a value in memory lies. It is not loaded."""
        (place,) = self.add("row", [self.place(sequence), index])
        return Held(spec, self.steps, None, place, sequence.array, sequence.strides[1:])

    def arrays_of(self, value: Held) -> set[Array | None]:
        """The arrays that reading a value may read."""
        if value.term is None:
            return {value.array}
        return {self.array_at[x.place] for x in terms_in(value.term) if isinstance(x, Read)}

    def prepare_to_repeat(self, value: Held) -> None:
        """Says that each element of a value will be read many times."""

    def prepare_to_share(self, value: Held) -> None:
        """Says that several steps will read a value."""

    def set_apart(self, table: Held, readers: Collection[Held]) -> Held:
        """Lets values that read a table outlive a write to it, if it can. Returns the table."""
        return table

    def assign(self, target: Held, value: Held) -> None:
        self.store(self.place(target), value)

    def store(self, place: int | None, value: Held) -> None:
        assert place is not None
        self.add("store", [place, self.tensor(value)], results=0)
        self._charge_move(value.spec)

    def copy(self, value: Held) -> Held:
        """A value in an array of its own."""
        held = self.whole(Array(value.spec, is_written=True))
        self.assign(held, value)
        return held

    def finish(self, outputs: Sequence[Held]) -> Region:
        positions = [self.arrays.index(value.array) for value in outputs if value.array]
        dtype = max(self._dtypes, key=lambda x: (x in INEXACT, self._dtypes[x]), default=int64)
        return Region(
            Block((), tuple(self.steps), ()), self.arrays, positions, list(self._errors),
            dtype if dtype in INEXACT else int64,
            self.instructions, self.instructions - self._moving, self._scalar_instructions,
            self._work,
        )  # fmt: skip
