"""Cutting a nest into tiles that can run in any order, on any device.

Where tiles would meet in a store, each gets partial results of its own, and another nest combines
those. The cuts depend on sizes alone, so the bits of a result do not depend on the threads.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from pullback.ir.dtypes import INEXACT
from pullback.ir.nest import COMBINERS, Load, Nest, Store, identity_of
from pullback.ir.program import Program
from pullback.ir.sizes import ceil_div
from pullback.ir.symbols import on_values
from pullback.ir.views import Buffer, Shape, View, row_major

MOST_ADDITIONS = 128
"""How many times in a row a floating-point sum adds into one accumulator."""


class Tiles:
    """The size of a tile along each axis of a nest. It starts as the whole."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.sizes = shape, list(shape)

    @property
    def grid(self) -> Shape:
        """The number of tiles along each axis."""
        return tuple(map(ceil_div, self.shape, self.sizes))

    def limit(self, axis: int, most: int, multiple: int = 1) -> None:
        """Makes tiles about equal along `axis`, and no longer than `most` rounded up."""
        self.sizes[axis] = _limited(self.shape[axis], self.sizes[axis], most, multiple)

    def spread(self, axis: int, wanted: int, least: int = 1, multiple: int = 1) -> None:
        """Cuts along `axis` until there are `wanted` tiles, or they are only `least` long."""
        self.sizes[axis] = _spread(self.shape, tuple(self.sizes), axis, wanted, least, multiple)

    def bound_sums(self, nest: Nest, longest_row: int) -> None:
        """Keeps each sum that rounds to `MOST_ADDITIONS` rows, of at most `longest_row`."""
        last = len(self.shape) - 1
        for store in nest.stores:
            if store.combine == "sum" and store.view.dtype in INEXACT and not store.updates:
                rows = MOST_ADDITIONS
                for axis in reversed(store.reduced_axes):
                    if axis < last:
                        self.limit(axis, rows)
                        rows //= self.sizes[axis]
                    elif not nest.needs_whole_rows:
                        self.limit(axis, longest_row, 64)


@on_values
def _limited(length: int, size: int, most: int, multiple: int) -> int:
    even = ceil_div(length, ceil_div(length, most))
    return min(size, ceil_div(even, multiple) * multiple)


@on_values
def _spread(shape: Shape, sizes: Shape, axis: int, wanted: int, least: int, multiple: int) -> int:
    grid = tuple(map(ceil_div, shape, sizes))
    if prod(grid) >= wanted:
        return sizes[axis]
    pieces = ceil_div(wanted * grid[axis], prod(grid))
    return _limited(shape[axis], sizes[axis], max(ceil_div(shape[axis], pieces), least), multiple)


class Tiled(NamedTuple):
    """A nest whose tiles do not meet, and the nests that must follow it."""

    nest: Nest
    tile_strides: dict[int, Shape]
    """For each store of partial results, how far they lie apart from tile to tile."""
    finishers: list[Nest]


def kept_apart(program: Program, nest: Nest, grid: Shape, *, has_atomics: bool = False) -> Tiled:
    """`nest` with partial results where it needs them. With atomics, updates do not."""
    stores, tile_strides, finishers = list(nest.stores), {}, list[Nest]()
    copies: dict[Buffer, View] = {}
    for at, store in enumerate(stores):
        cut = [axis for axis in store.reduced_axes if grid[axis] > 1]
        if not cut or store.combine is None or (store.updates and has_atomics):
            continue
        view = store.view
        if store.updates:
            counts = tuple(count if axis in cut else 1 for axis, count in enumerate(grid))
            if view.buffer not in copies:
                copies[view.buffer] = _private_copies(program, store, prod(counts), finishers)
            private = copies[view.buffer]
            view = View(private.buffer, view.dtype, view.shape, view.strides, view.offset)
            strides = tuple(stride * private.strides[0] for stride in row_major(counts))
        else:
            counts = tuple(
                size if stride else count if axis in cut else 1
                for axis, (size, stride, count) in enumerate(
                    zip(view.shape, view.strides, grid, strict=True)
                )
            )
            partial = program.scratch(counts, view.dtype)
            finishers.append(
                _reduction(view.restride(counts, view.strides), partial, store.combine)
            )
            strides = partial.strides
            kept = [stride if own else 0 for stride, own in zip(strides, view.strides, strict=True)]
            view = partial.restride(view.shape, kept)
        stores[at] = store._replace(view=view)
        tile_strides[at] = tuple(stride * (axis in cut) for axis, stride in enumerate(strides))
    return Tiled(nest.pruned(stores) if finishers else nest, tile_strides, finishers)


def _private_copies(program: Program, store: Store, count: int, finishers: list[Nest]) -> View:
    """Empty totals in the layout of the whole buffer that is updated, once for each tile."""
    view, kind = store.view, str(store.combine)
    size = view.buffer.nbytes // view.dtype.itemsize
    private = program.scratch((count, size), view.dtype)
    program.copy(private, program.constant(np.array(identity_of(kind, view.dtype), view.dtype)))
    whole = View(view.buffer, view.dtype, (size,), (1,))
    nest = Nest((size,))
    total = nest.add(Load(whole))
    for at in range(count):
        part = nest.add(Load(private.restride((size,), (1,), at * size)))
        total = nest.apply(COMBINERS[kind], view.dtype, total, part)
    nest.stores.append(Store(whole, total))
    finishers.append(nest.compacted())
    return private


def _reduction(result: View, partial: View, kind: str) -> Nest:
    nest = Nest(partial.shape)
    nest.stores.append(Store(result, nest.add(Load(partial)), combine=kind))
    return nest.compacted()
