"""How many elements a slice or a mask takes, where that may be a symbol."""

import numpy as np

from pullback.core.arrays import from_array, to_numpy
from pullback.core.dispatch import apply
from pullback.core.handles import node_of
from pullback.core.measuring import PURPOSE, can_measure, measure
from pullback.core.modes import modes
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, resolve
from pullback.ir.dtypes import INTEGER, int64
from pullback.ir.symbols import as_size, is_symbol
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import SCATTER
from pullback.ops.indexing.windows import as_position
from pullback.ops.reductions.cumulative import cumulative_sum
from pullback.ops.shapes.movement import filled, reshaped
from pullback.ops.shapes.slicing import narrow
from pullback.ops.values.creation import positions

_MARGIN = 3
"""Added to a bound while it is measured, so that not even -1 is too small to be a symbol."""


def slice_bounds(given: slice, size: int) -> tuple[int, int, int]:
    """The first element that a slice takes of `size`, how many, and the step between them."""
    step = slice(0, 0, given.step).indices(0)[2]
    least, greatest = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: object, default: int) -> int:
        if bound is None:
            return default
        if isinstance(bound, Tensor) and bound.dtype in INTEGER and can_measure(bound):
            at = as_position(bound)
            at = where(at < 0, at + size, at).clip(least, greatest)
            return measure(at + _MARGIN) - _MARGIN
        index = as_size(bound) if is_symbol(bound) else _index(bound)
        return max(index + size, least) if index < 0 else min(index, greatest)

    start = clipped(given.start, least if step > 0 else greatest)
    stop = clipped(given.stop, greatest if step > 0 else least)
    count = max(-((start - stop) // step) if step > 0 else -((stop - start) // -step), 0)
    return start if count else 0, count, step if step == 1 or count > 1 else 1


def _index(bound: object) -> int:
    if not hasattr(bound, "__index__"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return as_size(bound)


def true_positions(mask: Tensor) -> list[Tensor]:
    """For each axis, where along it the true elements of `mask` lie."""
    if modes.recording is None or not can_measure(mask):
        found = np.nonzero(np.atleast_1d(to_numpy(mask, PURPOSE)))
        return [from_array(index.astype(int64), mask.device) for index in found]
    node, known = node_of(resolve(mask)), modes.recording.masks
    key = node if node.op is None else (node.op, node.index)
    if key not in known:
        known[key] = measure(mask.sum())
    count, flat = known[key], reshaped(mask, (mask.size,))
    # Each true element writes its position at its rank, and all others past the end.
    ranks = where(flat, cumulative_sum(flat) - 1, count)
    table = filled(Spec((count + 1,), int64, mask.device), 0)
    table = apply(SCATTER, table, positions(mask.size, mask.device), ranks, mode="set")
    place, inner = narrow(table, 0, 0, count), []
    for size in reversed(mask.shape[1:]):
        inner.append(place % size)
        place = place // size
    return [place, *reversed(inner)]
