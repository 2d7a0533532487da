"""NumPy's indexing rules, as a slice, then a reshape, then a gather."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pullback.core.dispatch import apply, as_view_of
from pullback.core.handles import spec_of
from pullback.core.modes import modes
from pullback.core.ownership import is_contested
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, bool_, int64
from pullback.ir.symbols import as_size, estimate
from pullback.ir.views import Bounds, Shape
from pullback.ops.indexing.gather import GATHER, TWIN_COST
from pullback.ops.indexing.windows import WINDOW, Moves, Span, as_position
from pullback.ops.operands import as_tensor, common_shape
from pullback.ops.shapes.movement import expanded, reshaped, transposed
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.shapes.slicing import SLICE, whole
from pullback.ops.shapes.writes import apart_from
from pullback.ops.values.creation import arange
from pullback.ops.values.interchange import is_foreign


class Selection(NamedTuple):
    """A key taken apart.

    `bounds` cut a region out, which is then given `shape`. If there are `indices`, `order` brings
    their axes to the front, and the axes that they make end up at `place` in the result. They
    pick along these `axes` of the tensor. If there are `scalars`, the region is a window.
    """

    bounds: Bounds
    shape: Shape
    indices: list[Tensor]
    order: list[int]
    place: int
    axes: Sequence[int] = ()
    moves: Moves = ()
    scalars: Sequence[Tensor] = ()

    @property
    def gathered_shape(self) -> Shape:
        """`result_shape`, with the axes that the indices make first."""
        rest = (self.shape[axis] for axis in self.order[len(self.indices) :])
        return (*self.indices[0].shape, *rest)

    @property
    def result_shape(self) -> Shape:
        rest = tuple(self.shape[axis] for axis in self.order[len(self.indices) :])
        picked = self.indices[0].shape if self.indices else ()
        return rest[: self.place] + picked + rest[self.place :]

    def is_leading(self, x: Tensor) -> bool:
        """Whether the indices pick along the first axes of `x`, and nothing else is cut."""
        is_whole = self.bounds == whole(x.shape) and self.shape == x.shape
        return is_whole and self.order == sorted(self.order) and not self.scalars

    def region(self, x: Tensor) -> Tensor:
        """The part of `x` that the indices pick from, with their axes first."""
        if self.scalars:
            x = apply(WINDOW, x, *self.scalars, bounds=self.bounds, moves=self.moves)
        elif self.bounds != whole(x.shape):
            x = apply(SLICE, x, bounds=self.bounds)
        return transposed(reshaped(x, self.shape), self.order)

    def leading_indices(self, x: Tensor) -> list[Tensor] | None:
        """Indices for the first axes of `x` itself, if few enough, that pick the same elements.

        Writes and gradients then touch those elements alone, instead of the whole region.
        """
        cut = [axis for axis, full in enumerate(whole(x.shape)) if self.bounds[axis] != full]
        count = max([*cut, *self.axes], default=-1) + 1
        sliced = [axis for axis in range(count) if axis not in self.axes]
        picked = self.indices[0].shape
        shape = (*picked, *(self.bounds[axis][1] for axis in sliced))
        is_few = prod(shape) > 0 and estimate(prod(shape)) * TWIN_COST <= estimate(prod(self.shape))
        if not is_few or len(self.axes) != len(self.indices) or self.scalars:
            return None
        found = {
            axis: reshaped(index, picked + (1,) * len(sliced))
            for axis, index in zip(self.axes, self.indices, strict=True)
        }
        for at, axis in enumerate(sliced):
            first, size, step = self.bounds[axis]
            places = arange(first, first + size * step, step, device=x.device)
            found[axis] = reshaped(places, (size,) + (1,) * (len(sliced) - 1 - at))
        return [expanded(found[axis], shape) for axis in range(count)]


def _entry(x: Tensor, entry: Any) -> Any:
    """One part of a key, as None, an ellipsis, a slice, a span, an int, or a tensor."""
    if entry is None or entry is ... or type(entry) in (int, slice, Span):
        return entry
    if isinstance(entry, np.integer):
        return int(entry)
    kinds = (Tensor, np.ndarray, list, tuple, range, bool, np.bool_)
    if isinstance(entry, kinds) or is_foreign(entry):
        is_empty = isinstance(entry, list | tuple | range) and not entry
        index = as_tensor(np.zeros(0, int64) if is_empty else entry, x.device)
        if index.dtype in INTEGER or index.dtype is bool_:
            return index
        raise TypeError(
            f"index: needs integers or booleans, got {index.dtype}. Use astype(pb.int64)"
        )
    try:
        return as_size(entry)
    except TypeError:
        raise TypeError(
            f"index: needs integers, slices, None, ... or tensors, got {type(entry).__name__}"
        ) from None


def _axes_used(entry: Any) -> int:
    if isinstance(entry, Tensor):
        return entry.ndim if entry.dtype is bool_ else 1
    return entry is not None and entry is not ...


def _is_window(x: Tensor, entries: Sequence[Any]) -> bool:
    """Whether all tensors in a key are scalars that move a slice. A whole row is a gather."""
    tensors = [entry for entry in entries if isinstance(entry, Tensor)]
    if not tensors or not x.size or any(each.ndim or each.dtype is bool_ for each in tensors):
        return False
    rest = entries[len(tensors) :]
    return not all(each is ... or (type(each) is slice and _is_whole(each)) for each in rest)


def _is_whole(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and entry.step is None


def _fits(mask: Shape, sizes: Shape) -> bool:
    """As in NumPy, an empty axis of a mask fits an axis of any size."""
    return all(own in (0, size) for own, size in zip(mask, sizes, strict=True))


def _slice_bounds(given: slice, size: int) -> tuple[int, int, int]:
    if modes.recording is None and type(size) is int:
        chosen = range(*given.indices(size))
        return chosen.start if chosen else 0, len(chosen), chosen.step if len(chosen) > 1 else 1
    from pullback.ops.indexing import extents  # It would slow down importing the package.

    return extents.slice_bounds(given, size)


def _true_positions(mask: Tensor) -> list[Tensor]:
    from pullback.ops.indexing import extents

    return extents.true_positions(mask)


def select(x: Tensor, key: Any) -> Selection:
    if type(key) is int and x.ndim and 0 <= key < x.shape[0]:  # As in a loop that writes rows.
        rest = x.shape[1:]
        return Selection(((key, 1, 1), *whole(rest)), rest, [], list(range(len(rest))), 0)
    is_several = isinstance(key, tuple) and not isinstance(key, Span)
    entries = [_entry(x, entry) for entry in (key if is_several else (key,))]
    unused, ellipses = (
        x.ndim - sum(map(_axes_used, entries)),
        sum(entry is ... for entry in entries),
    )
    if unused < 0:
        raise IndexError(f"index: too many indices ({x.ndim - unused}) for shape {x.shape}")
    if ellipses > 1:
        raise IndexError("index: only one ellipsis is allowed")
    bounds: list[tuple[int, int, int]] = []
    shape: list[int] = []
    indices: dict[int, Tensor] = {}
    axes: list[int] = []
    picking: list[tuple[int, int]] = []  # Each index's place in the key, and in the result.
    is_window = _is_window(x, entries)
    moves: dict[int, str] = {}
    scalars: list[Any] = []

    def keep(sizes: Shape) -> None:
        bounds.extend(whole(sizes))
        shape.extend(sizes)

    for at, entry in enumerate(entries if ellipses else [*entries, ...]):
        axis = len(bounds)
        if entry is None:
            shape.append(1)
        elif entry is ...:
            keep(x.shape[axis : axis + unused])
        elif isinstance(entry, slice):
            bounds.append(_slice_bounds(entry, x.shape[axis]))
            shape.append(bounds[-1][1])
        elif isinstance(entry, Span):
            is_full = not isinstance(entry.count, Tensor) and entry.count == entry.most
            moves[axis] = "start" if is_full else "span"
            scalars += entry[: 1 if is_full else 2]
            bounds.append((0, entry.most, entry.step))
            shape.append(entry.most)
        elif is_window and isinstance(entry, Tensor):
            moves[axis] = "index"
            scalars.append(entry)
            bounds.append((0, 1, 1))
        elif isinstance(entry, int):
            if not -x.shape[axis] <= entry < x.shape[axis]:
                raise IndexError(
                    f"index {entry} is out of range for axis {axis} of shape {x.shape}"
                )
            picking.append((at, len(shape)))
            bounds.append((entry + x.shape[axis] if entry < 0 else entry, 1, 1))
        else:
            picking.append((at, len(shape)))
            sizes = x.shape[axis : axis + _axes_used(entry)]
            if entry.dtype is bool_ and not _fits(entry.shape, sizes):
                raise IndexError(
                    f"index: a mask of shape {entry.shape} does not fit axes of {sizes}"
                )
            indices.update(
                enumerate(_true_positions(entry) if entry.dtype is bool_ else [entry], len(shape))
            )
            axes.extend(range(axis, axis + len(sizes)))
            keep(sizes)
            shape.extend([] if sizes else [1])
    order = [*indices, *(axis for axis in range(len(shape)) if axis not in indices)]
    selection = Selection(tuple(bounds), tuple(shape), [], order, 0)
    if moves:
        selection = selection._replace(
            moves=tuple(moves.get(axis, "none") for axis in range(x.ndim)),
            scalars=[as_position(scalar, x) for scalar in scalars],
        )
    if not indices:
        return selection
    try:
        picked = common_shape("index", [index.shape for index in indices.values()])
    except ValueError as error:
        raise IndexError(*error.args) from None
    are_adjacent = picking[-1][0] - picking[0][0] == len(picking) - 1
    broadcast = [expanded(index, picked) for index in indices.values()]
    place = picking[0][1] if are_adjacent else 0
    return selection._replace(indices=broadcast, place=place, axes=axes)


def _sliced(x: Tensor, bounds: Bounds, shape: Shape) -> Tensor:
    part = apply(SLICE, x, bounds=bounds)
    return as_view_of(x, reshaped(apart_from(x, part) if is_contested(x) else part, shape))


def get_item(x: Tensor, key: Any) -> Tensor:
    shape = spec_of(x).shape
    if type(key) is int and shape and 0 <= key < shape[0]:  # As in a loop over rows.
        return _sliced(x, ((key, 1, 1), *whole(shape[1:])), shape[1:])
    selection = select(x, key)
    if selection.scalars and not selection.indices:
        return as_view_of(x, selection.region(x))
    if not selection.indices:
        return _sliced(x, selection.bounds, selection.shape)
    is_scattered_back = modes.grad_enabled and x.requires_grad and not selection.is_leading(x)
    if is_scattered_back and (indices := selection.leading_indices(x)):
        result = reshaped(apply(GATHER, x, *indices), selection.gathered_shape)
    else:
        result = apply(GATHER, selection.region(x), *selection.indices)
    count = selection.indices[0].ndim
    if not count:  # A 0-d index stands for an int, so `x[i][j] = v` must raise as well.
        return as_view_of(x, result)
    if not selection.place:
        return result
    return moveaxis(result, range(count), range(selection.place, selection.place + count))
