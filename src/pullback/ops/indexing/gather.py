"""Reading and writing at positions that tensors give.

Both primitives take index tensors of one shape, one for each of the first few axes of `x`.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.handles import array_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, int64, scatter_total, uint64
from pullback.ir.symbols import estimate
from pullback.ir.views import Shape
from pullback.ops.elementwise.logic import where
from pullback.ops.shapes.movement import (
    Movement,
    all_batched,
    expanded,
    filled,
    reshaped,
    with_rank,
)
from pullback.ops.shapes.writes import IndexedWrite
from pullback.ops.values.creation import positions

TWIN_COST = 32
"""For each element that the scatter's twin writes, a kernel could copy about this many."""

_LONG_ROW, _MANY_ELEMENTS = 16, 1 << 12


def _gathered(name: str, x: Spec, indices: Sequence[Spec]) -> Spec:
    for index in indices:
        if index.dtype not in INTEGER:
            raise TypeError(f"{name}: indices must be integers, got {index.dtype}")
        if index.shape != indices[0].shape or len(indices) > x.ndim:
            raise IndexError(f"{name}: the indices {list(indices)} do not fit shape {x.shape}")
    return x.like(indices[0].shape + x.shape[len(indices) :])


def _checked(shape: Shape, indices: Sequence[Any]) -> tuple[Any, ...]:
    """The indices as a key. CuPy would wrap one that is out of range, and NumPy a huge uint64."""
    for index, size in zip(indices, shape, strict=False):
        if index.size:
            for extreme in (int(index.min()), int(index.max())):
                if not -size <= extreme < size:
                    raise IndexError(f"index {extreme} is out of range for an axis of size {size}")
    return tuple(index.astype(int64) if index.dtype == uint64 else index for index in indices)


def _row_numbers(xp: Any, x: Any, key: Sequence[Any]) -> Any:
    """For each position of the indices, its place when the indexed axes are flattened."""
    return xp.ravel_multi_index([index.ravel() for index in key], x.shape[: len(key)], mode="wrap")


def _add_at(xp: Any, x: Any, key: Sequence[Any], values: Any) -> None:
    """`add.at`, which is slow for rows. So it is left only those that come a second time."""
    if values.size >= max(_LONG_ROW * key[0].size, _MANY_ELEMENTS):
        first = xp.unique(_row_numbers(xp, x, key), return_index=True)[1]
        key, values = [index.ravel() for index in key], values.reshape(-1, *x.shape[len(key) :])
        x[tuple(index[first] for index in key)] += values[first]
        is_later = xp.ones(len(values), bool)
        is_later[first] = False
        key, values = [index[is_later] for index in key], values[is_later]
    xp.add.at(x, tuple(key), values)


def _with_batch_index(
    size: int, batched: Sequence[bool], indices: Sequence[Tensor]
) -> list[Tensor]:
    """Indices into a batched `x`: the position in the batch, and then the given ones."""
    indices = all_batched(size, batched, indices)
    which = with_rank(positions(size, indices[0].device), indices[0].ndim - 1)
    return [expanded(which, indices[0].shape), *indices]


class Gather(Movement):
    kernel = "indexing.gather"
    accumulates = True

    def infer(self, x: Spec, *indices: Spec) -> Spec:
        return _gathered("gather", x, indices)

    def twin(self, xp: Any, x: Any, *indices: Any) -> Any:
        return x[_checked(x.shape, indices)]

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return results[0].size

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(1, len(needs))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        indices = step.operands[1:]
        total = step.take_total(0)
        total = filled(step.specs[0], 0) if total is None else total
        if array_of(g) is not None and g.size * TWIN_COST <= total.size:
            total = SCATTER.write(total, g, *indices, mode="add")
        else:
            total = apply(SCATTER, total, g, *indices, mode="add")
        return [total, *[None] * len(indices)]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *indices: Tensor) -> Tensor:
        if batched[0]:
            return apply(self, x, *_with_batch_index(size, batched[1:], indices))
        return apply(self, x, *all_batched(size, batched[1:], indices))


class Scatter(IndexedWrite):
    """`x` with `values` added at the indices, or `"set"` there, in which case the last one wins."""

    kernel = "indexing.scatter"

    @property
    def reader(self) -> Primitive:
        return GATHER

    def infer(
        self, x: Spec, values: Spec, *indices: Spec, mode: str, in_place: bool = False
    ) -> Spec:
        if values != _gathered("scatter", x, indices) or mode not in ("set", "add"):
            raise ValueError(f"scatter: cannot {mode} {values} at {list(indices)} of {x}")
        return x

    def update(self, xp: Any, x: Any, values: Any, *indices: Any, mode: str) -> None:
        key = _checked(x.shape, indices)
        if mode == "add":
            wide = scatter_total(x.dtype, key[0].size, prod(x.shape[: len(key)]))
            if wide == x.dtype:
                _add_at(xp, x, key, values)
            elif values.size:  # Only the rows that are added to are widened.
                rows, places = xp.unique(_row_numbers(xp, x, key), return_inverse=True)
                touched = xp.unravel_index(rows, x.shape[: len(key)])
                total = x[touched].astype(wide)
                xp.add.at(total, places.reshape(key[0].shape), values.astype(wide))
                x[touched] = total.astype(x.dtype)
        elif values.size:
            # Array libraries do not promise which of several writes wins, so only the last is made.
            flat = _row_numbers(xp, x, key)
            last = flat.size - 1 - xp.unique(flat[::-1], return_index=True)[1]
            rows = values.reshape(flat.size, *x.shape[len(key) :])
            x[tuple(index.ravel()[last] for index in key)] = rows[last]

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        copying = super().work(operands, results, params)
        return copying and max(copying, TWIN_COST * operands[1].size)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(2, len(needs))

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        indices, is_set = step.operands[2:], step.params["mode"] == "set"
        to_x = to_values = None
        if step.needs[1]:
            to_values = apply(GATHER, g, *indices)
            if is_set and indices[0].size > 1:
                wins = _winners(g.shape[: len(indices)], indices)
                wins = reshaped(wins, wins.shape + (1,) * (g.ndim - len(indices)))
                to_values = where(wins, to_values, 0)
        if step.needs[0]:
            to_x = self.write(g, filled(step.specs[1], 0), *indices, mode="set") if is_set else g
        return [to_x, to_values, *[None] * len(indices)]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, mode: str) -> Tensor:
        x, values = all_batched(size, batched[:2], operands[:2])
        return apply(
            self, x, values, *_with_batch_index(size, batched[2:], operands[2:]), mode=mode
        )


def _winners(shape: Shape, indices: Sequence[Tensor]) -> Tensor:
    """Which of the writes at `indices` are not overwritten by a later one."""
    first = indices[0]
    if estimate(first.size) ** 2 <= estimate(prod(shape)):
        return _winners_by_pairs(shape, indices)
    numbers = reshaped(positions(prod(first.shape), first.device), first.shape)
    last = apply(
        SCATTER, filled(Spec(shape, int64, first.device), 0), numbers, *indices, mode="set"
    )
    return apply(GATHER, last, *indices) == numbers


def _winners_by_pairs(shape: Shape, indices: Sequence[Tensor]) -> Tensor:
    """`_winners`, in a time that does not depend on `shape`."""
    first = indices[0]
    numbers = positions(first.size, first.device)
    overwrites = numbers[:, None] < numbers
    for index, size in zip(indices, shape, strict=True):
        places = reshaped(index, numbers.shape).astype(int64) % size
        overwrites = overwrites & (places[:, None] == places)
    return reshaped(~overwrites.any(1), first.shape)


GATHER = Gather("gather")
SCATTER = Scatter("scatter")
