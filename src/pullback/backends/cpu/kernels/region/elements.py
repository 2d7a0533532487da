"""Emits the terms of a sweep, for one element or for a vector of them along one axis."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pullback.codegen import formulas
from pullback.codegen.language import Builder, Complex, Pointer, Value
from pullback.codegen.matrices.entries import each_part, parts
from pullback.ir.dtypes import COMPLEX, SIGNED, int64, real_part, uint64, working
from pullback.ir.formula import single
from pullback.ir.sweep import (
    Affine,
    Apply,
    Locate,
    Position,
    Read,
    Scalar,
    Term,
    Within,
    positions_in,
    terms_in,
)

Indices = dict[int, Any]
"""The index of each loop that has begun, by its axis."""


def located(k: Builder, index: Value, size: Value) -> tuple[Value, Value]:
    """An index counted from 0 up, as an int64, and whether it is out of range."""
    found = index.to(int64)
    if index.dtype in SIGNED:
        found += k.select(found < 0, size, 0)
    return found, found.bits_as(uint64) >= size.bits_as(uint64)


@dataclass(frozen=True)
class Elements:
    """`scalar` and `pointer` give the region's values by their numbers."""

    k: Builder
    scalar: Callable[[int], Any]
    pointer: Callable[[int], Pointer]
    fail: Callable[..., None]
    axis: int = 0

    def along(self, axis: int) -> "Elements":
        return replace(self, axis=axis)

    def integer(self, form: Affine) -> Any:
        """An int64, or a Python int if it is a constant."""
        total: Any = form.constant
        for number, factor in form.factors:
            term = self.scalar(number) if factor == 1 else self.scalar(number) * factor
            total = term if isinstance(total, int) and not total else term + total
        return total

    def first(self, at: Position, indices: Indices) -> Value:
        """A position in the first lane. Loops that have not begun count as at their start."""
        total = self.k.index(self.integer(at.offset))
        for axis, index in indices.items():
            if stride := at.strides[axis]:
                total += index if stride == 1 else index * stride
        return total

    def _guards(self, term: Term) -> list[Within]:
        guards = (each for each in terms_in(term) if isinstance(each, Within))
        return [guard for guard in dict.fromkeys(guards) if guard.at.strides[self.axis]]

    def is_guarded(self, term: Term) -> bool:
        return bool(self._guards(term))

    def unguarded_until(self, term: Term, indices: Indices, stop: Value) -> Value:
        """The index on the vector axis before which all guards that vary along it hold."""
        k = self.k
        for guard in self._guards(term):
            first, end = self.first(guard.at, indices), k.index(self.integer(guard.stop))
            stride = guard.at.strides[self.axis]
            own = (end - first + (stride - 1)) // stride if stride > 0 else stop
            stop = k.select(first < end, k.smaller(own, stop), 0)
        return stop

    def at(self, indices: Indices, lanes: int) -> Callable[[Term], Any]:
        """The function from a term to its `lanes` elements from these indices on."""
        return _Point(self, indices, lanes).vector

    def store(self, target: Read, indices: Indices, lanes: int, value: Any) -> None:
        pointer, stride = _Point(self, indices, lanes).address(target), target.at.strides[self.axis]
        if lanes == 1 or abs(stride) == 1:
            value = value if stride >= 0 else _reversed(self.k, value, lanes)
            (pointer + min(stride * (lanes - 1), 0)).store(value, lanes)
            return
        for lane in range(lanes):
            pointer[lane * stride] = each_part(lambda x, at=lane: self.k.lane(x, at), value)  # type: ignore[misc]


def _reversed(k: Builder, value: Any, lanes: int) -> Any:
    return each_part(lambda x: k.shuffle(x, x, range(lanes)[::-1]), value)


class _Point:
    """A term that is the same in every lane is computed as a scalar."""

    def __init__(self, elements: Elements, indices: Indices, lanes: int) -> None:
        self._elements, self._indices, self._lanes = elements, indices, lanes
        self._k, self._axis = elements.k, elements.axis
        self._known: ChainMap[Term, Any] = ChainMap()

    def vector(self, term: Term) -> Any:
        return self._spread(self._value(term), self._lanes)

    def _spread(self, value: Any, lanes: int) -> Any:
        return each_part(lambda part: self._k.splat(part, lanes), value)

    def _value(self, term: Term) -> Any:
        if (found := self._known.get(term)) is None:
            found = self._known[term] = self._computed(term)
        return found

    def _computed(self, term: Term) -> Any:
        k, elements = self._k, self._elements
        match term:
            case Scalar(number):
                return elements.scalar(number)
            case Position(_, strides):
                first, stride = elements.first(term, self._indices), strides[self._axis]
                steps = [stride * lane for lane in range(self._lanes)]
                return first + k.vector(steps, int64) if stride else first
            case Read():
                return self._loaded(term)
            case Locate(operand, size, error):
                index, is_outside = located(k, self._value(operand), k.index(size))
                elements.fail(is_outside, error=error)
                return index
            case Within():
                return self._guarded(term)
        assert isinstance(term, Apply)
        values = list(map(self._value, term.operands))
        lanes = max(part.lanes for value in values for part in parts(value))
        formula = single(term.name, tuple(value.dtype for value in values), term.dtype)
        return formulas.evaluate(k, formula, [self._spread(x, lanes) for x in values])[0]

    def address(self, read: Read) -> Pointer:
        offset = self._elements.first(read.at, self._indices)
        for index, stride in read.lookups:
            offset += self._value(index) * stride
        return self._elements.pointer(read.place) + offset

    def _loaded(self, read: Read) -> Any:
        pointer, stride, lanes = self.address(read), read.at.strides[self._axis], self._lanes
        if lanes == 1 or not stride:
            return pointer.load()
        if abs(stride) > 1:
            return pointer.load_strided(0, stride, lanes)  # type: ignore[arg-type]
        if stride == 1:
            return pointer.load(lanes)
        return _reversed(self._k, (pointer + (1 - lanes)).load(lanes), lanes)

    def _guarded(self, term: Within) -> Any:
        k, elements = self._k, self._elements
        if self._lanes > 1 and term.at.strides[self._axis]:
            return self._value(term.operand)  # Vectors stop where this guard would fail.
        is_uniform = not any(x.strides[self._axis] for x in positions_in(term))
        zero = k.constant(0, real_part(working(term.dtype)), 1 if is_uniform else self._lanes)
        variables = [k.variable(zero) for _ in range(1 + (term.dtype in COMPLEX))]
        with k.when(elements.first(term.at, self._indices) < elements.integer(term.stop)):
            self._known = self._known.new_child()
            for variable, part in zip(variables, parts(self._value(term.operand)), strict=True):
                variable.value = part
            self._known = self._known.parents
        values = [variable.value for variable in variables]
        return Complex(*values) if len(values) == 2 else values[0]
