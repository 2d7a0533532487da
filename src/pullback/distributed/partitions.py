"""Collectives for a tensor that is split among the ranks. Each is the transpose of one of them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.core.dispatch import apply
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributed.collectives import Collective
from pullback.distributed.world import World, size
from pullback.ir.dtypes import INEXACT, working
from pullback.ops.operands import as_axis, as_tensor
from pullback.ops.reductions.basic import total_dtype
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast


class _Linear(Collective):
    moves_data = True

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()


class _AlongAxis(_Linear):
    def batch(self, size: int, batched: Sequence[bool], x: Tensor, **params: Any) -> Tensor:
        return apply(self, x, **params | {"axis": params["axis"] + 1})


def _resized(x: Spec, axis: int, length: int) -> Spec:
    return x.like((*x.shape[:axis], length, *x.shape[axis + 1 :]))


class AllGather(_AlongAxis):
    def infer(self, x: Spec, **params: Any) -> Spec:
        return _resized(x, params["axis"], x.shape[params["axis"]] * size())

    def exchange(self, joined: World, array: Any, *, axis: int) -> Any:
        return np.concatenate(joined.all_gather(array, axis), axis)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [reduce_scatter(g, step.params["axis"])]


class ReduceScatter(_AlongAxis):
    def infer(self, x: Spec, **params: Any) -> Spec:
        length = x.shape[params["axis"]]
        if length % size():
            raise ValueError(
                f"reduce_scatter: cannot cut an axis of size {length} into {size()} equal parts, "
                "one for each rank. Pad it"
            )
        return _resized(x, params["axis"], length // size())

    def exchange(self, joined: World, array: Any, *, axis: int) -> Any:
        return joined.reduce_scatter(np.stack(np.split(array, joined.size, axis)), axis)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [all_gather(g, step.params["axis"])]


class Shift(_Linear):
    def exchange(self, joined: World, array: Any, *, by: int) -> Any:
        return joined.shift(array, by)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [shift(g, -step.params["by"])]


ALL_GATHER = AllGather("all_gather")
REDUCE_SCATTER = ReduceScatter("reduce_scatter")
SHIFT = Shift("shift_ranks")


def all_gather(x: TensorLike, axis: int = 0) -> Tensor:
    """The ranks' tensors, of one shape, joined along `axis` in the order of the ranks.

    Scalars are joined into a vector.

    >>> pb.distributed.all_gather(pb.tensor([1.0, 2.0]))
    tensor([1., 2.])
    """
    x = as_tensor(x)
    x = x if x.ndim else reshaped(x, (1,))
    return apply(ALL_GATHER, x, axis=as_axis("all_gather", axis, x.ndim), device=str(x.device))


def reduce_scatter(x: TensorLike, axis: int = 0) -> Tensor:
    """This rank's part of the sum of the ranks' tensors, which is cut evenly along `axis`.

    Half precision is summed in float32, and integers in 64 bits.

    >>> pb.distributed.reduce_scatter(pb.tensor([1.0, 2.0]))
    tensor([1., 2.])
    """
    x = as_tensor(x)
    axis = as_axis("reduce_scatter", axis, x.ndim)
    wide = working(x.dtype) if x.dtype in INEXACT else total_dtype(x.dtype)
    part = apply(REDUCE_SCATTER, cast(x, wide), axis=axis, device=str(x.device))
    return cast(part, x.dtype) if x.dtype in INEXACT else part


def shift(x: TensorLike, by: int = 1) -> Tensor:
    """Sends `x` to the rank `by` places further round the ring, and returns what arrives here.

    >>> pb.distributed.shift(pb.tensor([1.0, 2.0]), -1)
    tensor([1., 2.])
    """
    x = as_tensor(x)
    return apply(SHIFT, x, by=operator.index(by) % size(), device=str(x.device))
