"""New arrays from the pieces of others: joined, repeated, or with parts put in or taken out."""

from math import prod
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.spec import MOST_AXES
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import in_dtype, numpy_function
from pullback.numpy.creation import with_ndim
from pullback.numpy.views import atleast_3d
from pullback.ops.indexing.taking import along_axis
from pullback.ops.operands import as_shape, as_tensor, as_tensors, device_of


@numpy_function
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Tensor:
    return pb.concat(in_dtype("concatenate", arrays, dtype, casting), axis)


concat = concatenate


@numpy_function
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Tensor:
    pieces = list(arrays) if dtype is None else in_dtype("stack", arrays, dtype, casting)
    return pb.stack(pieces, axis)


@numpy_function
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return concatenate([with_ndim(2, a) for a in as_tensors(*tup)], dtype=dtype, casting=casting)


@numpy_function
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = [with_ndim(1, a) for a in as_tensors(*tup)]
    return concatenate(pieces, int(any(x.ndim > 1 for x in pieces)), dtype=dtype, casting=casting)


@numpy_function
def dstack(tup: Any) -> Tensor:
    return pb.concat([atleast_3d(a) for a in as_tensors(*tup)], 2)


@numpy_function
def column_stack(tup: Any) -> Tensor:
    return pb.concat([x if x.ndim > 1 else with_ndim(2, x).T for x in as_tensors(*tup)], 1)


def _nesting(arrays: Any, depth: int = 0) -> tuple[int, int]:
    """How deep the lists of `block` go, and the most axes that one of their arrays has."""
    if not isinstance(arrays, list):
        return 0, as_tensor(arrays).ndim
    if not arrays or depth >= MOST_AXES:
        raise ValueError(f"block: lists cannot be empty, and may nest {MOST_AXES} deep")
    depths, ndims = zip(*(_nesting(each, depth + 1) for each in arrays), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("block: the lists must nest equally deep")
    return depths[0] + 1, max(ndims)


@numpy_function
def block(arrays: Any) -> Tensor:
    (depth, ndim), device = _nesting(arrays), device_of(arrays)

    def joined(part: Any, levels: int) -> Tensor:
        if not levels:
            return with_ndim(max(depth, ndim), as_tensor(part, device))
        return pb.concat([joined(each, levels - 1) for each in part], -levels)

    return joined(arrays, depth)


@numpy_function
def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


@numpy_function
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """NumPy places the numbers of the old and the new slices, and one gather follows them."""
    x, axis = along_axis("insert", as_tensor(arr, device_of(obj, values)), axis)
    places = obj if isinstance(obj, slice) else np.asarray(obj)
    new = with_ndim(x.ndim, pb.asarray(values, x.dtype, device=x.device))
    length = x.shape[axis]
    if np.ndim(obj) == 0 and not isinstance(obj, slice):
        new = pb.moveaxis(new, 0, axis)
    count = np.insert(np.arange(length), places, 0).size - length
    count = new.shape[axis] if count == 1 else count
    new = pb.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(length), places, length + np.arange(count))
    return pb.take(pb.concat([x, new], axis), order, axis)


@numpy_function
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    x, axis = along_axis("delete", as_tensor(arr, device_of(obj)), axis)
    places = obj.numpy() if isinstance(obj, Tensor) else obj
    return pb.take(x, np.delete(np.arange(x.shape[axis]), places), axis)


@numpy_function
def tile(A: Any, reps: Any) -> Tensor:
    return pb.tile(A, reps)


@numpy_function
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    return pb.repeat(as_tensor(a, device_of(repeats)), repeats, axis)


@numpy_function
def resize(a: Any, new_shape: Any) -> Tensor:
    x, shape = as_tensor(a).flatten(), as_shape("resize", new_shape)
    if not x.size:
        return pb.zeros(shape, x.dtype, device=x.device)
    return pb.tile(x, -(-prod(shape) // x.size))[: prod(shape)].reshape(shape)


@numpy_function
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    if axis is not None and np.ndim(axis) == 0 and np.ndim(shift) == 1:
        shift = sum(shift)
    return pb.roll(a, shift, axis)


@numpy_function
def diagflat(v: Any, k: int = 0) -> Tensor:
    return pb.diag(as_tensor(v).flatten(), k)


def _square_if_vector(m: Any) -> Tensor:
    x = as_tensor(m)
    return pb.broadcast_to(x, x.shape * 2) if x.ndim == 1 else x


@numpy_function
def tril(m: Any, k: int = 0) -> Tensor:
    return pb.tril(_square_if_vector(m), k)


@numpy_function
def triu(m: Any, k: int = 0) -> Tensor:
    return pb.triu(_square_if_vector(m), k)
