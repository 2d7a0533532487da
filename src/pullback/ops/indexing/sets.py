"""Distinct elements, non-zero ones, and membership.

Distinct elements are found on the host, so that cannot be recorded.
"""

from typing import NamedTuple

import numpy as np

from pullback.core.arrays import from_array, to_numpy
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, bool_, int64, working
from pullback.ops.elementwise.arithmetic import minimum
from pullback.ops.indexing.extents import true_positions
from pullback.ops.indexing.sorting import searchsorted, sort
from pullback.ops.operands import as_tensor
from pullback.ops.promotion import promote
from pullback.ops.reductions import basic, statistics
from pullback.ops.values.conversion import cast


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct values, where each first occurs, which of them each element is, and how often.

    They are in rising order, and each NaN is distinct. A gradient goes to the first occurrence.

    >>> pb.unique_all(pb.tensor([7, 5, 7])).indices
    tensor([1, 0])
    """
    x = as_tensor(x)
    values = to_numpy(x, "makes a shape that depends on a tensor's values")
    found = np.unique(values.astype(working(x.dtype)).ravel(), True, True, True, equal_nan=False)
    first, inverse, counts = (from_array(each.astype(int64), x.device) for each in found[1:])
    return UniqueAll(x.flatten()[first], first, inverse.reshape(x.shape), counts)


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct values in rising order, and how often each occurs.

    >>> pb.unique_counts(pb.tensor([7, 5, 7])).counts
    tensor([1, 2])
    """
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct values in rising order, and which of them each element is.

    >>> pb.unique_inverse(pb.tensor([7, 5, 7])).inverse_indices
    tensor([1, 0, 1])
    """
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values in rising order.

    >>> pb.unique_values(pb.tensor([7, 5, 7]))
    tensor([5, 7])
    """
    return unique_all(x).values


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, where along it the elements that are not zero lie.

    >>> pb.nonzero(pb.tensor([0, 3, 4]))
    (tensor([1, 2]),)
    """
    x = as_tensor(x)
    if not x.ndim:
        raise ValueError("nonzero: needs at least one axis, got a 0-d tensor. Use x != 0")
    return tuple(true_positions(cast(x, bool_)))


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, along some axes or all.

    >>> pb.count_nonzero(pb.tensor([0, 3, 4]))
    tensor(2)
    """
    return basic.sum(cast(as_tensor(x), bool_), axis, keepdims=keepdims)


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` occurs in `x2`.

    >>> pb.isin(pb.tensor([1, 2, 3]), [3, 1])
    tensor([ True, False,  True])
    """
    x, members = promote(x1, x2)
    members = members.flatten()
    if x.dtype in COMPLEX or not members.size:
        found = statistics.any(x[..., None] == members, -1)
    else:
        members = sort(members)
        found = members[minimum(searchsorted(members, x), members.size - 1)] == x
    return ~found if invert else found
