"""Sorting, the largest few, and searching what is sorted. NaN counts as the largest value."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal, NamedTuple

from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, float32, int32, int64
from pullback.ops.indexing.taking import take, take_along_axis
from pullback.ops.operands import as_axis, as_shape, as_tensor
from pullback.ops.promotion import promote
from pullback.ops.shapes.movement import all_batched, reshaped
from pullback.ops.shapes.reshaping import swapaxes

_FEW = 4
"""When at most one element in this many is wanted, they are selected before they are sorted."""

_STEPS_OF_A_SEARCH = 16

_PACKED, _PACKED_FROM = (float32, int32), 64


class OnRows(Primitive):
    """A primitive that orders the elements along its operands' last axis."""

    def check(self, x: Spec) -> None:
        if x.dtype in COMPLEX:
            raise TypeError(f"{self.name}: complex numbers have no order. Use pb.abs or pb.real")

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Tensor:
        return apply(self, *all_batched(size, batched, operands), **params)


class Sort(OnRows):
    kernel = "sorting.sort"

    def infer(self, x: Spec, *, descending: bool) -> Spec:
        self.check(x)
        return x

    def twin(self, xp: Any, x: Any, *, descending: bool) -> Any:
        return xp.sort(x)[..., ::-1].copy() if descending else xp.sort(x)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        ranks = argsort(argsort(step.operands[0], descending=step.params["descending"]))
        return [take_along_axis(g, ranks)]


class Argsort(OnRows):
    """The first `count` positions of each row's stable order."""

    kernel = "sorting.argsort"

    def infer(self, x: Spec, *, descending: bool, count: int) -> Spec:
        self.check(x)
        return x.like((*x.shape[:-1], count), int64)

    def twin(self, xp: Any, x: Any, *, descending: bool, count: int) -> Any:
        if x.size and 0 < count * _FEW <= x.shape[-1] and not (x != x).any():
            chosen = _first_few(xp, x, descending, count)
            order = _stable_order(xp, xp.take_along_axis(x, chosen, -1), descending)
            return xp.take_along_axis(chosen, order, -1)
        return _stable_order(xp, x, descending)[..., :count].copy()


def _stable_order(xp: Any, x: Any, descending: bool) -> Any:
    if x.dtype in _PACKED and _PACKED_FROM <= x.shape[-1] < 1 << 32:
        # With its position in the low bits no key is tied, so the fast unstable sort will do.
        keys = _as_rising_integers(xp, x)
        packed = (~keys if descending else keys).astype(int64) << 32 | xp.arange(x.shape[-1])
        return xp.sort(packed) & 0xFFFFFFFF
    if not descending:
        return xp.argsort(x, -1, kind="stable")
    return x.shape[-1] - 1 - xp.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1]


def _as_rising_integers(xp: Any, x: Any) -> Any:
    """Numbers of 32 bits in the order of `x`. Both zeros are one number, and so are all NaNs."""
    if x.dtype == int32:
        return x
    bits = x.view(int32)
    return xp.where(x != x, 0x7FFFFFFF, xp.where(bits < 0, -(bits & 0x7FFFFFFF), bits))


def _first_few(xp: Any, x: Any, descending: bool, count: int) -> Any:
    """Where each row's `count` largest or least elements lie. Of equal ones, the earliest."""
    at = x.shape[-1] - count if descending else count - 1
    bound = xp.partition(x, at, -1)[..., at, None]
    is_chosen = x >= bound if descending else x <= bound
    if xp.count_nonzero(is_chosen) > count * bound.size:
        ties = x == bound
        allowed = count - (is_chosen & ~ties).sum(-1, keepdims=True)
        is_chosen &= ~ties | (ties.cumsum(-1) <= allowed)
    return (xp.flatnonzero(is_chosen) % x.shape[-1]).reshape(*x.shape[:-1], count)


class SearchSorted(OnRows):
    """Where each row of `values` would go in the same row of `ordered`."""

    kernel = "sorting.searching.search"

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return _STEPS_OF_A_SEARCH * results[0].size

    def infer(self, ordered: Spec, values: Spec, *, side: str) -> Spec:
        self.check(ordered)
        return values.like(dtype=int64)

    def twin(self, xp: Any, ordered: Any, values: Any, *, side: str) -> Any:
        count = prod(ordered.shape[:-1])
        rows = (each.reshape(count, each.shape[-1]) for each in (ordered, values))
        found = xp.empty((count, values.shape[-1]), int64)
        for at, (row, sought) in enumerate(zip(*rows, strict=True)):
            found[at] = xp.searchsorted(row, sought, side)
        return found.reshape(values.shape)


SORT = Sort("sort")
ARGSORT = Argsort("argsort")
SEARCHSORTED = SearchSorted("searchsorted")


def _with_axis_last(name: str, x: TensorLike, axis: int) -> Tensor:
    x = as_tensor(x)
    return _swapped(x, as_axis(name, axis, x.ndim))


def _swapped(x: Tensor, axis: int) -> Tensor:
    return x if axis % x.ndim == x.ndim - 1 else swapaxes(x, axis, -1)


def sort(
    x: TensorLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The elements in order along an axis. Each gradient goes back to where its element was.

    >>> pb.sort(pb.tensor([3, 1, 2]))
    tensor([1, 2, 3])
    """
    rows = _with_axis_last("sort", x, axis)
    return _swapped(apply(SORT, rows, descending=bool(descending)), axis)


def argsort(
    x: TensorLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along an axis. Equal elements always keep their order.

    >>> pb.argsort(pb.tensor([3, 1, 3]), descending=True)
    tensor([0, 2, 1])
    """
    rows = _with_axis_last("argsort", x, axis)
    return _swapped(apply(ARGSORT, rows, descending=bool(descending), count=rows.shape[-1]), axis)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(x: TensorLike, k: int, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest, or least, elements along an axis, best first, and their positions.

    >>> pb.top_k(pb.tensor([1.0, 5.0, 3.0]), 2)
    TopK(values=tensor([5., 3.]), indices=tensor([1, 2]))
    """
    rows, (count,) = _with_axis_last("top_k", x, axis), as_shape("top_k", k)
    if count > rows.shape[-1]:
        raise ValueError(f"top_k: k is {k}, but axis {axis} has {rows.shape[-1]} elements")
    indices = apply(ARGSORT, rows, descending=bool(largest), count=count)
    return TopK(_swapped(take_along_axis(rows, indices), axis), _swapped(indices, axis))


def searchsorted(
    x1: TensorLike,
    x2: TensorLike,
    /,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
) -> Tensor:
    """Where each of `x2` would go in the rising vector `x1`, or in `x1[sorter]`.

    >>> pb.searchsorted(pb.tensor([1, 3, 5]), pb.tensor([3, 4]))
    tensor([1, 2])
    """
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: side must be "left" or "right", got {side!r}')
    ordered, values = promote(x1, x2)
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted: needs a vector to search, got shape {ordered.shape}")
    ordered = ordered if sorter is None else take(ordered, sorter)
    found = apply(SEARCHSORTED, ordered, reshaped(values, (values.size,)), side=side)
    return reshaped(found, values.shape)
