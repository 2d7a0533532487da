"""Grids of coordinates, and arrays of indices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import (
    choice,
    in_float64,
    not_covered,
    numpy_function,
    of_constants,
)
from pullback.numpy.creation import linspace, with_ndim
from pullback.ops.indexing.taking import as_indices
from pullback.ops.operands import as_ints, as_tensor, as_tensors, device_of
from pullback.ops.values.checks import checked

diag_indices = of_constants(np.diag_indices)
tril_indices = of_constants(np.tril_indices)
triu_indices = of_constants(np.triu_indices)


def _along(axis: int, ndim: int, x: Tensor) -> Tensor:
    return x.reshape([x.size if at == axis else 1 for at in range(ndim)])


def _open_grid(lines: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(_along(axis, len(lines), line) for axis, line in enumerate(lines))


def _points(key: slice) -> Tensor:
    """The numbers that a slice stands for. An imaginary step is a count, with the end included."""
    start = 0 if key.start is None else key.start
    if isinstance(key.step, complex):
        return linspace(start, key.stop, int(abs(key.step)))  # type: ignore[no-any-return]
    return pb.arange(start, key.stop, 1 if key.step is None else key.step)


class Grid:
    """`mgrid` and `ogrid`: coordinates, from a slice for each axis."""

    def __init__(self, is_open: bool) -> None:
        self._is_open = is_open

    @in_float64
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _points(key)
        lines = [_points(each) for each in key]
        grid = _open_grid([line.astype(pb.result_type(*lines)) for line in lines])
        return grid if self._is_open else pb.stack(pb.broadcast_arrays(*grid))


class Joiner:
    """`r_` and `c_`: numbers, arrays and slices, joined as rows or as columns."""

    def __init__(self, as_columns: bool) -> None:
        self._as_columns = as_columns

    @in_float64
    def __getitem__(self, key: Any) -> Tensor:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in items):
            raise not_covered("c_" if self._as_columns else "r_", "a string directive")
        device = device_of(*items)
        pieces = [_points(x).to(device) if isinstance(x, slice) else x for x in items]
        parts = [with_ndim(1, x) for x in as_tensors(*pieces)]
        if self._as_columns:
            return pb.concat([x[:, None] if x.ndim == 1 else x for x in parts], -1)
        return pb.concat(parts)


mgrid = Grid(is_open=False)
ogrid = Grid(is_open=True)
r_ = Joiner(as_columns=False)
c_ = Joiner(as_columns=True)


@numpy_function
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> tuple[Tensor, ...]:
    if not sparse:
        return tuple(pb.meshgrid(*as_tensors(*xi), indexing=indexing))
    choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    grid = _open_grid(as_tensors(*xi))
    return tuple(x.swapaxes(0, 1) for x in grid) if indexing == "xy" and len(xi) > 1 else grid


@numpy_function
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grid = _open_grid([pb.arange(size, dtype=dtype) for size in dimensions])
    if sparse:
        return grid
    return pb.stack(pb.broadcast_arrays(*grid)) if grid else pb.zeros(0, dtype)


@in_float64
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return function(*indices(shape, dtype), **kwargs)


@numpy_function
def ix_(*args: Any) -> tuple[Tensor, ...]:
    lines = as_tensors(*args)
    if any(line.ndim != 1 for line in lines):
        raise ValueError(f"ix_: needs vectors, got shapes {[line.shape for line in lines]}")
    lines = [line if line.size else line.astype(pb.int64) for line in lines]
    return _open_grid([pb.nonzero(x)[0] if x.dtype == pb.bool else x for x in lines])


def _matrix_shape(name: str, arr: Any) -> tuple[int, int]:
    shape = as_tensor(arr).shape
    if len(shape) != 2:
        raise ValueError(f"{name}: needs a matrix, got shape {shape}")
    return shape[0], shape[1]


def _beside(arr: Any, indices: tuple[Any, ...]) -> tuple[Tensor, ...]:
    return tuple(as_tensor(each, device_of(arr)) for each in indices)


@in_float64
def tril_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return _beside(arr, np.tril_indices(rows, k, columns))


@in_float64
def triu_indices_from(arr: Any, k: int = 0) -> Any:
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return _beside(arr, np.triu_indices(rows, k, columns))


@in_float64
def diag_indices_from(arr: Any) -> Any:
    shape = as_tensor(arr).shape
    if len(shape) < 2 or any(size != shape[0] for size in shape):
        raise ValueError(f"diag_indices_from: needs two or more equal axes, got shape {shape}")
    return _beside(arr, np.diag_indices(shape[0], len(shape)))


@in_float64
def mask_indices(n: int, mask_func: Callable[..., Any], k: Any = 0) -> tuple[Tensor, ...]:
    return pb.nonzero(mask_func(pb.ones((n, n), pb.int64), k))


def within(
    name: str, index: Any, size: int, mode: str, error: type[Exception] = ValueError
) -> Tensor:
    """`index` brought into `range(size)` by one of NumPy's modes."""
    choice(name, "the mode", mode, ("raise", "wrap", "clip"))
    index = as_indices(name, index, as_tensor(index)).astype(pb.int64)
    if mode == "raise":
        return checked(
            index, (index >= 0) & (index < size), f"{name}: an index is out of range", error
        )
    return pb.remainder(index, size) if mode == "wrap" else pb.clip(index, 0, size - 1)


@numpy_function
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Tensor:
    name, sizes = "ravel_multi_index", as_ints("ravel_multi_index", "dims", dims)
    choice(name, "the order", order, ("C", "F"))
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    axes = list(zip(as_tensors(*multi_index), sizes, modes, strict=True))
    flat = pb.zeros((), pb.int64, device=device_of(multi_index))
    for index, size, own_mode in axes if order == "C" else axes[::-1]:
        flat = flat * size + within(name, index, size, own_mode)
    return flat


@numpy_function
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    choice("unravel_index", "the order", order, ("C", "F"))
    sizes = as_ints("unravel_index", "the shape", shape)
    rest, found = within("unravel_index", indices, math.prod(sizes), "raise"), []
    for size in sizes[::-1] if order == "C" else sizes:
        found.append(rest % size)
        rest = rest // size
    return tuple(found[::-1] if order == "C" else found)
