"""A reduction's axes, kept and reduced, and which way through them is the cheapest to read."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from pullback.backends.cpu.kernels.strided import Access, access_of
from pullback.backends.cpu.program import WORK_PER_CHUNK
from pullback.codegen import formulas
from pullback.ir.formula import Formula
from pullback.ir.symbols import guarded
from pullback.ir.views import Shape, View, merge_axes

_FEWEST_ROWS = 8
"""Reducing outer axes first pays from this many rows, since the partial result is read again."""

_INTERLEAVED_FROM = 1 << 10
"""Each width of interleaved results has a kernel of its own, which fewer elements do not earn."""

_FOLD_COST = 6
"""What it costs to combine the lanes of one result, in operations on vectors."""

_SHORT_RUN = 128
"""Reduced rows this short, with kept axes between them, are too scattered to read in turn."""


class Axes(NamedTuple):
    """A group of merged axes, with the strides of each array along them."""

    sizes: Shape
    strides: list[Shape]


def memory_order(views: Sequence[View], axes: Sequence[int]) -> list[int]:
    """The positions among `axes`, from that of the longest stride to that of the shortest."""
    longest = [max(abs(view.strides[axis]) for view in views) for axis in axes]
    return sorted(range(len(axes)), key=lambda at: -longest[at])


def group(views: Sequence[View], axes: Sequence[int], *more_strides: Shape) -> Axes:
    """The `axes` of `views` in memory order. `more_strides` have one entry for each of `axes`."""
    strides = [*([view.strides[axis] for axis in axes] for view in views), *more_strides]
    order = memory_order(views, axes)
    sizes = tuple(views[0].shape[axes[at]] for at in order)
    return Axes(*merge_axes(sizes, [tuple(steps[at] for at in order) for steps in strides]))


def outer_axes(
    views: Sequence[View], axes: tuple[int, ...], kept: Axes, reduced: Axes
) -> tuple[int, ...]:
    """The axes to reduce first, if that reads long rows where all `axes` would read short ones."""
    width, height = reduced.sizes[-1], prod(reduced.sizes[:-1])
    is_scattered = kept.sizes[-1] > 1 and width <= _SHORT_RUN and height >= _FEWEST_ROWS
    if not is_scattered or prod(views[0].shape) < WORK_PER_CHUNK:
        return ()
    span = max(abs(steps[-1]) for steps in kept.strides[:-1])
    outer = tuple(axis for axis in axes if max(abs(view.strides[axis]) for view in views) > span)
    return outer if prod(views[0].shape[axis] for axis in outer) == height else ()


def interleaved_width(kept: Axes, reduced: Axes, lanes: int) -> int:
    """The size of a last kept axis that is short, and lies within the reduced rows. Or else 1."""
    width = kept.sizes[-1]
    steps = {
        (own[-1], other[-1]) for own, other in zip(kept.strides, reduced.strides, strict=False)
    }
    fits = steps <= {(1, width), (0, 0)} and 2 * width <= lanes <= 2 * width * reduced.sizes[-1]
    return width if fits and prod(kept.sizes) * prod(reduced.sizes) >= _INTERLEAVED_FROM else 1


def interleaved(kept: Axes, reduced: Axes) -> tuple[Axes, Axes]:
    """The two groups, once the last kept axis has become part of the reduced rows."""
    width = kept.sizes[-1]
    sizes = (*reduced.sizes[:-1], reduced.sizes[-1] * width)
    rows = Axes(sizes, [(*steps[:-1], steps[-1] // width) for steps in reduced.strides])
    return Axes(*merge_axes(kept.sizes[:-1], [steps[:-1] for steps in kept.strides])), rows


def _cost_of_vector(formula: Formula, strides: Sequence[Shape], lanes: int) -> int:
    gathered = sum(access_of(steps) is Access.STRIDED for steps in strides)
    return formulas.cost(formula) + 1 + gathered * (lanes - 1)


def runs_along(formula: Formula, kept: Axes, reduced: Axes, lanes: int) -> bool:
    """Whether an element costs less with vectors along the reduced axis than across it."""
    costs = [
        _cost_of_vector(formula, steps, lanes) for steps in (reduced.strides, kept.strides[:-1])
    ]
    return guarded(_is_cheaper_along, *costs, reduced.sizes, kept.sizes[-1], lanes)


def _is_cheaper_along(along: int, across: int, reduced: Shape, kept: int, lanes: int) -> bool:
    width = reduced[-1]
    each = max(width / lanes, 1) * along / width + _FOLD_COST / prod(reduced)
    return each <= across / min(kept, lanes)
