"""One element of a value, as the loads and instructions of a nest.

A value that is stored is loaded. Any other is inlined: its op's rule says which elements of the
operands make it up.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import accumulate, product
from typing import Protocol, TypeAlias

from pullback.compiler.indices import (
    Index,
    Indices,
    broadcast_from,
    fixed,
    flattened,
    reshaped_from,
)
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.ir.dtypes import DType, working
from pullback.ir.nest import COMBINERS, Load, Nest, Position, Terms
from pullback.ir.symbols import as_size
from pullback.ir.views import View
from pullback.ops.indexing.gather import GATHER
from pullback.ops.products.matmul import MATMUL
from pullback.ops.reductions.basic import MAX, MIN, PROD, SUM
from pullback.ops.shapes.movement import BROADCAST, COPY, RESHAPE, TRANSPOSE, inverse
from pullback.ops.shapes.slicing import CONCAT, SLICE, SPLIT, WRITE_SLICE
from pullback.ops.values.conversion import BARRIER
from pullback.ops.values.creation import IOTA

Guards: TypeAlias = tuple[int, ...]
"""The tests that hold wherever an element is wanted. Elsewhere its indices may be out of range."""


class Memory(Protocol):
    """What a reader needs to know about the values that are stored."""

    views: dict[Node, View]
    rolls: dict[Op, tuple[Node, list[int]]]
    """For a join of windows of one value: that value, and where each window starts in it."""
    checked: dict[tuple[Op, int], View]
    """For a gather or a scatter and an axis: its checked index, unless that is a plain range."""

    def view(self, node: Node) -> View:
        """Where `node` lies. It is stored now if it was not."""


class Reader:
    """Adds elements to a nest, and notes the ops that it computes for them."""

    def __init__(self, memory: Memory, nest: Nest) -> None:
        self.memory, self.nest, self.loops = memory, nest, nest.shape
        self.ops: dict[Op, None] = {}
        self._known: dict[tuple[Node, Indices, Guards], int] = {}

    def element(self, node: Node, indices: Indices, guards: Guards = ()) -> int:
        """The register of one element."""
        key = node, indices, guards
        if key not in self._known:
            op = node.op
            if op is None or node in self.memory.views:
                self._known[key] = self.load(self.memory.view(node), indices, guards)
            else:
                if not op.call.primitive.is_view:
                    self.ops[op] = None
                rule = _RULES.get(op.call.primitive, _elementwise)
                self._known[key] = rule(self, node, op, indices, guards)
        return self._known[key]

    def address(self, view: View, indices: Sequence[Index]) -> tuple[View, Terms]:
        flat = flattened(indices, view.strides, self.loops)
        return view.restride(self.loops, flat.strides, flat.offset), flat.terms

    def load(self, view: View, indices: Sequence[Index], guards: Guards = ()) -> int:
        moving, terms = self.address(view, indices)
        is_safe = not any(view.strides)
        return self.nest.add(Load(moving, terms, () if is_safe else guards))

    def is_negative(self, index: Index) -> int | bool:
        """The register of a test, or its outcome if that is the same everywhere."""
        least, greatest = index.bounds(self.loops)
        if (least < 0) == (greatest < 0):
            return least < 0
        return self.nest.add(Position(*index, is_test=True))

    def within(self, index: Index, first: int | None, stop: int | None) -> Guards | None:
        """The tests for `first <= index < stop`, or None if that never holds."""
        margins = [] if first is None else [index.affine(-1, first - 1)]
        margins += [] if stop is None else [index.affine(1, -stop)]
        if any(margin.bounds(self.loops)[0] >= 0 for margin in margins):
            return None
        return tuple([test for test in map(self.is_negative, margins) if test is not True])

    def choose(self, tests: Guards, inside: int, outside: int) -> int:
        for test in tests:
            inside = self.nest.apply("where", self.nest.values[inside].dtype, test, inside, outside)
        return inside

    def combined(self, kind: str, dtype: DType, registers: Iterable[int]) -> int:
        """A short reduction, computed in the working dtype of `dtype` and left in that."""
        wide = working(dtype)
        elements = [self.nest.cast(register, wide) for register in registers]
        return reduce(lambda x, y: self.nest.apply(COMBINERS[kind], wide, x, y), elements)

    def looked_up(self, op: Op, operands: Sequence[Node], at: Indices, guards: Guards) -> Indices:
        """The place in the first operand of a gather or a scatter that element `at` stands for."""
        rank = operands[0].spec.ndim
        found = []
        for axis, node in enumerate(operands):
            view = self.memory.checked.get((op, axis))
            if view is None:
                found.append(self._index_in_range(node, at[:rank]))
            else:
                term = self.load(view, at[:rank], guards), 1
                found.append(fixed(0, self.loops)._replace(terms=(term,)))
        return (*found, *at[rank:])

    def _index_in_range(self, node: Node, indices: Indices) -> Index:
        """The element of a value for which `range_length` is known."""
        op = node.op
        assert op is not None
        if op.call.primitive is IOTA:
            return indices[0]
        source = op.operands[0]
        if op.call.primitive is BROADCAST:
            inner = broadcast_from(indices, source.spec.shape, self.loops)
        else:
            inner = reshaped_from(indices, node.spec.shape, source.spec.shape, self.loops) or ()
        return self._index_in_range(source, inner)


def range_length(node: Node) -> int | None:
    """`n`, if `node` is `arange(n)` in another shape, or broadcast. Such an index needs no load."""
    for primitive in (BROADCAST, RESHAPE):
        if node.op is not None and node.op.call.primitive is primitive:
            node = node.op.operands[0]
    return node.spec.size if node.op is not None and node.op.call.primitive is IOTA else None


def start_of_piece(piece: Node) -> int:
    """Where a result of a split starts along its axis."""
    assert piece.op is not None
    return as_size(sum(piece.op.call.params["sizes"][: piece.index]))


def _elementwise(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    operands = [
        reader.element(x, broadcast_from(indices, x.spec.shape, reader.loops), guards)
        for x in op.operands
    ]
    return reader.nest.apply(op.call.primitive.name, node.spec.dtype, *operands)


def _broadcast(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    (x,) = op.operands
    return reader.element(x, broadcast_from(indices, x.spec.shape, reader.loops), guards)


def _reshape(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    (x,) = op.operands
    inner = reshaped_from(indices, node.spec.shape, x.spec.shape, reader.loops)
    if inner is None:
        return reader.load(reader.memory.view(node), indices, guards)
    return reader.element(x, inner, guards)


def _transpose(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    inner = tuple([indices[axis] for axis in inverse(op.call.params["order"])])
    return reader.element(op.operands[0], inner, guards)


def _slice(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    pairs = zip(indices, op.call.params["bounds"], strict=True)
    inner = tuple([index.affine(step, first) for index, (first, _, step) in pairs])
    return reader.element(op.operands[0], inner, guards)


def _with(indices: Indices, axis: int, index: Index) -> Indices:
    return (*indices[:axis], index, *indices[axis + 1 :])


def _split(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    axis = op.call.params["axis"]
    inner = _with(indices, axis, indices[axis].affine(1, start_of_piece(node)))
    return reader.element(op.operands[0], inner, guards)


def _iota(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    return reader.nest.add(Position(*indices[0], is_test=False))


def _gather(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    inner = reader.looked_up(op, op.operands[1:], indices, guards)
    return reader.load(reader.memory.view(op.operands[0]), inner, guards)


def _concat(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    axis = op.call.params["axis"]
    index, pieces = indices[axis], [piece for piece in op.operands if piece.spec.size]
    starts = [0, *accumulate(piece.spec.shape[axis] for piece in pieces)]
    if op in reader.memory.rolls:
        source, firsts = reader.memory.rolls[op]
        shifts = [first - start for first, start in zip(firsts, starts, strict=False)]
        offset, terms = index.offset + shifts[0], list(index.terms)
        for start, before, after in zip(starts[1:], shifts, shifts[1:], strict=False):
            tests = reader.within(index, start, None)
            terms += [(test, after - before) for test in tests or ()]
            offset += after - before if tests == () else 0
        wrapped = Index(offset, index.strides, tuple(terms))
        return reader.element(source, _with(indices, axis, wrapped), guards)
    result = None
    for piece, start, stop in zip(pieces, starts, starts[1:], strict=False):
        tests = reader.within(index, start or None, stop if stop < starts[-1] else None)
        if tests is not None:
            inner = _with(indices, axis, index.affine(1, -start))
            own = reader.element(piece, inner, (*guards, *tests))
            result = own if result is None else reader.choose(tests, own, result)
    assert result is not None
    return result


def _write_slice(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    whole, window = op.operands
    tests: Guards = ()
    inner = []
    axes = zip(indices, op.call.params["bounds"], whole.spec.shape, strict=True)
    for index, (first, count, _), size in axes:
        own = reader.within(index, first or None, first + count if first + count < size else None)
        if own is None:
            return reader.element(whole, indices, guards)
        tests += own
        inner.append(index.affine(1, -first))
    inside = reader.element(window, tuple(inner), (*guards, *tests))
    adds = op.call.params.get("mode") == "add"
    if not tests and not adds:
        return inside
    outside = reader.element(whole, indices, guards)
    if adds:
        inside = reader.nest.apply("add", node.spec.dtype, outside, inside)
    return reader.choose(tests, inside, outside)


def _reduction(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    (x,), axes, dtype = op.operands, op.call.params["axes"], node.spec.dtype
    if op.call.params["keepdims"]:
        indices = tuple([index for axis, index in enumerate(indices) if axis not in axes])
    kept = iter(indices)
    choices = [
        [fixed(at, reader.loops) for at in range(size)] if axis in axes else [next(kept)]
        for axis, size in enumerate(x.spec.shape)
    ]
    elements = [reader.element(x, inner, guards) for inner in product(*choices)]
    return reader.nest.cast(reader.combined(op.call.primitive.name, dtype, elements), dtype)


def _matmul(reader: Reader, node: Node, op: Op, indices: Indices, guards: Guards) -> int:
    (*batch, row, column), nest, wide = indices, reader.nest, working(node.spec.dtype)
    products = []
    for step in (fixed(at, reader.loops) for at in range(op.operands[0].spec.shape[-1])):
        factors = [
            reader.element(x, broadcast_from((*batch, *own), x.spec.shape, reader.loops), guards)
            for x, own in zip(op.operands, [(row, step), (step, column)], strict=True)
        ]
        products.append(nest.apply("multiply", wide, *[nest.cast(x, wide) for x in factors]))
    return nest.cast(reader.combined("sum", wide, products), node.spec.dtype)


_RULES: dict[Primitive, Callable[[Reader, Node, Op, Indices, Guards], int]] = {
    BROADCAST: _broadcast,
    COPY: _broadcast,
    BARRIER: _broadcast,
    RESHAPE: _reshape,
    TRANSPOSE: _transpose,
    SLICE: _slice,
    SPLIT: _split,
    IOTA: _iota,
    GATHER: _gather,
    CONCAT: _concat,
    WRITE_SLICE: _write_slice,
    MATMUL: _matmul,
    **dict.fromkeys((SUM, PROD, MAX, MIN), _reduction),
}
