"""Nested state as JSON, with its arrays set aside under dotted names.

None, numbers, strings and lists stand for themselves. All else is an object with one key, its kind.
"""

from collections.abc import Mapping
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import pullback as pb
from pullback.core.arrays import from_array
from pullback.core.devices import Device
from pullback.core.dtypes import as_dtype
from pullback.core.protocols import Container
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import complex128, float64, int32

MOST_DEPTH = 32

Arrays: TypeAlias = dict[str, NDArray[Any]]
Path: TypeAlias = tuple[Any, ...]

_PLAIN = (type(None), bool, int, float, str)
_SPARSE_PARTS = "row_lengths", "columns", "values"


def _check_depth(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise ValueError(f"lists and dicts may nest {MOST_DEPTH} deep")


def encode(value: Any, arrays: Arrays, path: Path = ()) -> Any:
    """The JSON for `value`, whose arrays are added to `arrays`."""
    _check_depth(len(path))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, Tensor | np.ndarray):
        return _encode_array(pb.asarray(value).numpy(), arrays, path)
    if isinstance(value, list | tuple):
        items = [encode(item, arrays, (*path, at)) for at, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping) and all(isinstance(key, _PLAIN) for key in value):
        return {"dict": [[key, encode(item, arrays, (*path, key))] for key, item in value.items()]}
    if isinstance(value, Container) and isinstance(value, pb.sparse.SparseTensor):
        return _encode_sparse(value, arrays, path)
    if hasattr(value, "state_dict"):
        return encode(value.state_dict(), arrays, path)
    raise TypeError(
        f"save: cannot keep the {type(value).__name__} at {list(path)}. It keeps tensors, numbers, "
        "strings, None, and lists, tuples and dicts of those, with strings or numbers as keys"
    )


def _encode_array(array: NDArray[Any], arrays: Arrays, path: Path) -> Any:
    name = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
    while name in arrays or name == "__metadata__":
        name += f"#{len(arrays)}"
    array = np.asarray(array, order="C")
    if array.dtype == complex128:  # The format has no such dtype.
        arrays[name] = array.reshape(-1).view(float64).reshape(*array.shape, 2)
        return {"complex128": name}
    arrays[name] = array
    return {"tensor": name}


def _encode_sparse(matrix: Any, arrays: Arrays, path: Path) -> Any:
    # With a length for every row, the size of the file bounds the memory that loading it takes.
    locations, values = (pb.asarray(part).numpy() for part in matrix.to_coo())
    *row_axes, columns = locations.T
    rows = matrix.shape[:-1]
    flat = np.ravel_multi_index(row_axes, rows) if columns.size else columns
    lengths = np.bincount(flat, minlength=prod(rows)).reshape(rows)
    parts = zip(_SPARSE_PARTS, (lengths.astype(int32), columns.astype(int32), values), strict=True)
    encoded = [_encode_array(part, arrays, (*path, name)) for name, part in parts]
    return {"sparse": [matrix.shape[-1], *encoded]}


def decode(node: Any, arrays: Arrays, device: Device, depth: int = 0) -> Any:
    """What `encode` was given. Each array is used once, and taken out of `arrays`."""
    _check_depth(depth)
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list(items):
            return [decode(item, arrays, device, depth + 1) for item in items]
        case {"tuple": list(items)}:
            return tuple(decode(items, arrays, device, depth))
        case {"dict": list(pairs)}:
            return {key: decode(item, arrays, device, depth + 1) for key, item in pairs}
        case {"complex": [float(real), float(imag)]}:
            return complex(real, imag)
        case {"sparse": [int(width), lengths, columns, values]}:
            parts = (_decode_array(part, arrays) for part in (lengths, columns, values))
            return _sparse(width, device, *parts)
    return as_loaded(_decode_array(node, arrays), device)


def as_loaded(array: NDArray[Any], device: Device) -> Tensor:
    """A tensor on the array itself if that is a window on a file. A write to it makes a copy."""
    return from_array(array, device, borrow=not array.flags.writeable)


def _decode_array(node: Any, arrays: Arrays) -> NDArray[Any]:
    match node:
        case {"tensor": str(name)} if name in arrays:
            return arrays.pop(name)
        case {"complex128": str(name)} if name in arrays:
            pairs = arrays.pop(name)
            if as_dtype(pairs.dtype) is float64 and pairs.shape[-1:] == (2,):
                return pairs.reshape(-1).view(complex128).reshape(pairs.shape[:-1])
    raise ValueError("its description of the state does not match its tensors")


def _sparse(
    width: int, device: Device, lengths: NDArray[Any], columns: NDArray[Any], values: NDArray[Any]
) -> Any:
    is_typed = lengths.dtype == columns.dtype == int32 and lengths.ndim and columns.ndim == 1
    if not is_typed or (lengths < 0).any() or lengths.sum(dtype=np.int64) != columns.size:
        raise ValueError("the row lengths of a sparse tensor do not match its entries")
    rows = np.repeat(np.arange(lengths.size), lengths.reshape(-1))
    row_axes = np.unravel_index(rows, lengths.shape) if rows.size else [rows] * lengths.ndim
    locations = np.stack([*row_axes, columns], axis=1)
    return pb.sparse.from_coo(locations, from_array(values, device), (*lengths.shape, width))
