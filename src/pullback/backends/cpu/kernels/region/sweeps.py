"""Emits the loops of a sweep. `pullback.ir.sweep` says what one is.

Vectors run along one axis for as long as they are whole and every guard holds, and a scalar loop
takes the rest. Reduced axes are the innermost, so that totals stay in registers.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from pullback.backends.cpu.kernels.region.elements import Elements, Indices
from pullback.backends.cpu.kernels.region.sweep_order import Order, ordered
from pullback.codegen import formulas
from pullback.codegen.language import Complex, Value
from pullback.codegen.matrices.entries import parts
from pullback.ir.dtypes import COMPLEX, FLOAT, real_part
from pullback.ir.nest import COMBINERS, identity_of
from pullback.ir.sweep import Apply, Sweep

_TOTALS = 4
"""This many vectors of totals hide the latency of an addition."""

_BLOCK_ROWS = 8
"""A sum down long columns reads this many rows at a time, which the processor can prefetch."""

Piece = tuple[int, int]
"""A vector of one turn: how far it starts after the turn's first index, and its lanes."""


class _Total:
    """A running sum, product or extreme."""

    def __init__(self, elements: Elements, sweep: Sweep, lanes: int) -> None:
        k, dtype = elements.k, sweep.dtype
        assert sweep.combine is not None
        self._k, self._sweep, self._elements, self._lanes = k, sweep, elements, lanes
        self.combine = formulas.find(COMBINERS[sweep.combine], [dtype, dtype])
        numbers = [identity_of(sweep.combine, dtype), 0][: 1 + (dtype in COMPLEX)]
        self._parts = [k.variable(k.constant(x, real_part(dtype), lanes)) for x in numbers]

    def get(self) -> Any:
        values = [part.value for part in self._parts]
        return Complex(*values) if len(values) == 2 else values[0]

    def set(self, value: Any) -> None:
        for variable, part in zip(self._parts, parts(value), strict=True):
            variable.value = part

    def take(self, indices: Indices) -> None:
        sweep, term, at = self._sweep, self._sweep.value, self._elements.at(indices, self._lanes)
        if sweep.is_product and sweep.dtype in FLOAT and isinstance(term, Apply):
            left, right = map(at, term.operands)
            self.set(self._k.fma(left, right, self.get()))
        else:
            self.set(self.combine(self._k, self.get(), at(term)))

    def folded(self) -> Any:
        """All lanes combined."""
        k, value, lanes = self._k, self.get(), self._lanes
        while (lanes := lanes // 2) > 0:
            halves = [
                [k.shuffle(x, x, range(first, first + lanes)) for x in parts(value)]
                for first in (0, lanes)
            ]
            value = self.combine(k, *(Complex(*x) if len(x) == 2 else x[0] for x in halves))
        return value


def emit(elements: Elements, sweep: Sweep) -> Any:
    """Emits a sweep, and returns its total if it has no target."""
    sweep, order = ordered(sweep, elements.k.target)
    return _Loops(elements.along(order.axis), sweep, order).emit()


class _Loops:
    def __init__(self, elements: Elements, sweep: Sweep, order: Order) -> None:
        self.k, self._elements, self._sweep, self._order = elements.k, elements, sweep, order
        self._starts: list[Any] = [0] * len(sweep.shape)
        self._stops = [elements.integer(extent) for extent in sweep.extents]

    def emit(self) -> Any:
        sweep, order, total = self._sweep, self._order, None
        for indices in self._points(order.kept, {}):
            if not sweep.reduced:
                self._map(indices)
            elif order.axis in sweep.reduced:
                total = self._reduce_rows(indices)
            elif order.is_blocked:
                self._reduce_in_blocks(indices)
            else:
                self._reduce_columns(indices, resumes=False)
        return total

    def _points(self, axes: Sequence[int], indices: Indices) -> Iterator[Indices]:
        if not axes:
            yield indices
            return
        for index in self.k.range(self._starts[axes[0]], self._stops[axes[0]]):
            yield from self._points(axes[1:], indices | {axes[0]: index})

    def _stages(self, copies: int) -> list[list[Piece]]:
        """The vectors of each loop along the axis. A known rest is one turn of narrower vectors."""
        sweep, lanes = self._sweep, self._order.lanes
        extent, group = sweep.extents[self._order.axis], copies * lanes
        stages = [[(at, lanes) for at in range(0, group, lanes)]] * (lanes > 1)
        is_known = not extent.factors and extent.constant > 0
        if not is_known or lanes == 1 or self._elements.is_guarded(sweep.value):
            return [*stages, *[[(0, lanes)]] * (copies > 1 and lanes > 1), [(0, 1)]]
        stages, rest, done = stages * (extent.constant >= group), [], 0
        while (left := extent.constant % group - done) > 0:
            rest.append((done, min(1 << (left.bit_length() - 1), lanes)))
            done += rest[-1][1]
        if copies == 1 and len(rest) > 1:
            rest = [(0, 1)]
        return [*stages, rest] if rest else stages

    def _turns(
        self, stages: list[list[Piece]], indices: Indices
    ) -> Iterator[tuple[list[Piece], Callable[[int], Indices]]]:
        """Loops along the vector axis. Yields a turn's pieces, and their indices by distance."""
        k, axis = self.k, self._order.axis
        stop, counter = k.index(self._stops[axis]), k.variable(0)
        unguarded = self._elements.unguarded_until(self._sweep.value, indices, stop)
        for pieces in stages:
            width = sum(lanes for _, lanes in pieces)
            last = stop if width == 1 else k.larger(unguarded, 0) - (width - 1)
            with k.repeat_while(lambda last=last: counter.value < last):  # type: ignore[misc]
                first = counter.value
                yield pieces, lambda apart, first=first: indices | {axis: first + apart}  # type: ignore[misc]
                counter.value = first + width

    def _store(self, indices: Indices, lanes: int, value: Any) -> None:
        if self._sweep.target is not None:
            self._elements.store(self._sweep.target, indices, lanes, value)

    def _map(self, indices: Indices) -> None:
        for pieces, at in self._turns(self._stages(1), indices):
            for apart, lanes in pieces:
                own = at(apart)
                self._store(own, lanes, self._elements.at(own, lanes)(self._sweep.value))

    def _reduce_rows(self, indices: Indices) -> Any:
        stages = self._stages(self._order.copies(_TOTALS))
        every = dict.fromkeys(piece for pieces in stages for piece in pieces)
        totals = {piece: _Total(self._elements, self._sweep, piece[1]) for piece in every}
        for inner in self._points(self._order.reduced, indices):
            for pieces, at in self._turns(stages, inner):
                for piece in pieces:
                    totals[piece].take(at(piece[0]))
        widest: dict[int, _Total] = {}
        for (_, lanes), total in totals.items():
            if (first := widest.setdefault(lanes, total)) is not total:
                first.set(first.combine(self.k, first.get(), total.get()))
        values = [total.folded() for total in widest.values()]
        result = reduce(lambda x, y: first.combine(self.k, x, y), values)
        self._store(indices, 1, result)
        return result

    def _reduce_columns(self, indices: Indices, *, resumes: bool) -> None:
        sweep, order = self._sweep, self._order
        for pieces, at in self._turns(self._stages(order.copies(_TOTALS)), indices):
            totals = [(at(apart), _Total(self._elements, sweep, n), n) for apart, n in pieces]
            for own, total, lanes in totals if resumes else ():
                assert sweep.target is not None
                total.set(self._elements.at(own, lanes)(sweep.target))
            for inner in self._points(order.reduced, {}):
                for own, total, _ in totals:
                    total.take(own | inner)
            for own, total, lanes in totals:
                self._store(own, lanes, total.get())

    def _reduce_in_blocks(self, indices: Indices) -> None:
        for pieces, at in self._turns(self._stages(1), indices):
            for apart, lanes in pieces:
                self._store(at(apart), lanes, _Total(self._elements, self._sweep, lanes).get())
        axis = self._order.reduced[0]
        stop: Value | int = self._stops[axis]
        for first in self.k.range(0, stop, _BLOCK_ROWS):
            self._starts[axis], self._stops[axis] = first, self.k.smaller(first + _BLOCK_ROWS, stop)
            self._reduce_columns(indices, resumes=True)
