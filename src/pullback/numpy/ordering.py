"""Sorting and sets. Every sort is stable, and a partition is a whole sort."""

from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, FLOAT
from pullback.numpy.conventions import not_covered, numpy_function
from pullback.ops.indexing.taking import along_axis
from pullback.ops.operands import as_ints, as_tensor, as_tensors, device_of


@numpy_function
def lexsort(keys: Any, axis: int = -1) -> Tensor:
    if not len(keys):
        raise TypeError("lexsort: needs at least one key")
    first, *others = as_tensors(*keys)
    order = argsort(first, axis)
    for key in others:
        order = pb.take_along_axis(order, argsort(pb.take_along_axis(key, order, axis), axis), axis)
    return order


@numpy_function
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: bool = False,
) -> Tensor:
    if order is not None:
        raise not_covered("argsort", "order=")
    x, axis = along_axis("argsort", a, axis)
    if x.dtype not in COMPLEX and not descending:
        return pb.argsort(x, axis)
    parts = [x.imag, x.real] if x.dtype in COMPLEX else [x]
    keys = [-part if part.dtype in FLOAT else ~part for part in parts] if descending else parts
    return lexsort([*keys, *map(pb.isnan, parts)], axis)


@numpy_function
def sort(
    a: Any,
    axis: int | None = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: bool = False,
) -> Tensor:
    x, axis = along_axis("sort", a, axis)
    if x.dtype not in COMPLEX and order is None and not descending:
        return pb.sort(x, axis)
    return pb.take_along_axis(x, argsort(x, axis, order=order, descending=descending), axis)


@numpy_function
def sort_complex(a: Any) -> Tensor:
    x = sort(a)
    return x if x.dtype in COMPLEX else x.astype(pb.complex128)


def _partitioned(name: str, a: Any, kth: Any, axis: int | None) -> tuple[Tensor, int]:
    x, axis = along_axis(name, a, axis)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in as_ints(name, "kth", kth)):
        raise ValueError(f"{name}: kth={kth} is out of range for an axis of size {x.shape[axis]}")
    return x, axis


@numpy_function
def partition(
    a: Any,
    kth: Any,
    axis: int | None = -1,
    kind: Any = "introselect",
    order: Any = None,
    descending: bool = False,
) -> Tensor:
    return sort(*_partitioned("partition", a, kth, axis), order=order, descending=descending)


@numpy_function
def argpartition(
    a: Any,
    kth: Any,
    axis: int | None = -1,
    kind: Any = "introselect",
    order: Any = None,
    descending: bool = False,
) -> Tensor:
    return argsort(*_partitioned("argpartition", a, kth, axis), order=order, descending=descending)


@numpy_function
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Tensor:
    return pb.searchsorted(a, v, side, sorter)


@numpy_function
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """A gradient goes to the first occurrence."""
    x = as_tensor(ar)
    _, *found = np.unique(x.detach().numpy(), True, True, True, axis, equal_nan=equal_nan)
    wanted = zip(found, (return_index, return_inverse, return_counts), strict=True)
    extras = [as_tensor(each, x.device) for each, is_wanted in wanted if is_wanted]
    values = pb.take(x, found[0], axis)
    return (values, *extras) if extras else values


@numpy_function
def unique_all(x: Any) -> Any:
    return pb.unique_all(x)


@numpy_function
def unique_counts(x: Any) -> Any:
    return pb.unique_counts(x)


@numpy_function
def unique_inverse(x: Any) -> Any:
    return pb.unique_inverse(x)


@numpy_function
def unique_values(x: Any) -> Tensor:
    return pb.unique_values(x)


@numpy_function
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Tensor:
    return pb.isin(element, test_elements, invert=invert)


@numpy_function
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(pb.concat(as_tensors(ar1, ar2), None))


@numpy_function
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    x, y = as_tensors(ar1, ar2)
    _, *places = np.intersect1d(x.detach().numpy(), y.detach().numpy(), assume_unique, True)
    values = pb.take(x, places[0]).astype(pb.result_type(x, y))
    return (values, *(as_tensor(each, x.device) for each in places)) if return_indices else values


@numpy_function
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    x = as_tensor(ar1, device_of(ar2))
    x = x.flatten() if assume_unique else unique(x)
    return x[pb.isin(x, ar2, invert=True)]


@numpy_function
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Tensor:
    return sort(pb.concat([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))
