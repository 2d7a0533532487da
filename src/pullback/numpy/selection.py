"""Picking elements by index or by condition, and writing to those that are picked."""

from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback.core.devices import Device
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import in_float64, numpy_function, write
from pullback.numpy.creation import with_ndim
from pullback.numpy.grids import ix_, unravel_index, within
from pullback.numpy.joining import resize
from pullback.ops.indexing.taking import along_axis, as_indices
from pullback.ops.operands import as_axis, as_ints, as_tensor, as_tensors, device_of, holds_tensor
from pullback.ops.promotion import promote
from pullback.ops.values.conversion import moved


def _truth(condition: Any) -> Tensor:
    x = as_tensor(condition)
    return x if x.dtype == pb.bool else x != 0


def _values_for(target: Any, values: Any) -> Tensor:
    """`values`, ready to be written into `target`."""
    return pb.astype(as_tensor(values, device_of(target)), target.dtype)


@numpy_function
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if (x is None) != (y is None):
        raise ValueError("where: needs both of x and y, or neither")
    if x is None:
        return pb.nonzero(condition)
    return pb.where(_truth(as_tensor(condition, device_of(x, y))), x, y)


@numpy_function
def nonzero(a: Any) -> tuple[Tensor, ...]:
    return pb.nonzero(a)


@numpy_function
def flatnonzero(a: Any) -> Tensor:
    return pb.nonzero(as_tensor(a).flatten())[0]


@numpy_function
def argwhere(a: Any) -> Tensor:
    x = as_tensor(a)
    return pb.stack(pb.nonzero(with_ndim(1, x)), 1)[:, : x.ndim]


@numpy_function
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Tensor:
    x, axis = along_axis("take", as_tensor(a, device_of(indices)), axis)
    places = as_indices("take", indices, x)
    places = places if mode == "raise" else within("take", places, x.shape[axis], mode)
    return pb.take(x, places, axis)


@numpy_function
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    return pb.take_along_axis(as_tensor(arr, device_of(indices)), indices, axis)


@numpy_function
def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Tensor:
    condition, a = as_tensors(condition, a)
    if condition.ndim != 1:
        raise ValueError("compress: the condition must be a vector")
    return pb.take(a, flatnonzero(condition), axis)


@numpy_function
def extract(condition: Any, arr: Any) -> Tensor:
    condition, arr = as_tensors(condition, arr)
    return pb.take(arr, flatnonzero(condition))


def _choices(device: Device, *values: Any) -> list[Tensor]:
    """The values in their common dtype. If none of them is a tensor, they go to `device`."""
    choices = promote(*values)
    return choices if holds_tensor(values) else [moved(x, device) for x in choices]


@numpy_function
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Tensor:
    index = as_tensor(a, device_of(choices))
    index = index.astype(pb.int64) if index.dtype == pb.bool else index
    index, *options = pb.broadcast_arrays(index, *_choices(index.device, *choices))
    places = within("choose", index, len(options), mode)
    return pb.take_along_axis(pb.stack(options), places[None], 0)[0]


@numpy_function
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select: needs a choice for each condition, and at least one")
    *choices, result = _choices(device_of(condlist), *choicelist, default)
    for condition, chosen in reversed(list(zip(condlist, choices, strict=True))):
        result = pb.where(condition, chosen, result)
    return result


@numpy_function
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    """Each function is given the elements that its condition picks, so shapes depend on values."""
    x, conditions = as_tensors(x, condlist)
    masks = list(with_ndim(x.ndim + 1, _truth(conditions)))
    if len(funclist) == len(masks) + 1:
        masks.append(~pb.any(pb.stack(masks), 0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: needs {len(masks)} or {len(masks) + 1} functions")
    result = pb.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = _values_for(x, piece)
        elif mask.any():
            result[mask] = _values_for(x, piece(x[mask], *args, **kw))
    return result


@numpy_function
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Tensor:
    """Calls `func1d` once for each line, as NumPy does. `pb.vmap` calls it once for all."""
    x = as_tensor(arr)
    axis = as_axis("apply_along_axis", axis, x.ndim)
    lines = pb.moveaxis(x, axis, -1)
    if 0 in lines.shape[:-1]:
        raise ValueError(f"apply_along_axis: has no line to apply to in shape {x.shape}")
    rows = pb.unstack(lines.flatten(0, -2)) if x.ndim > 1 else [lines]
    results = pb.stack([as_tensor(func1d(row, *args, **kwargs), x.device) for row in rows])
    made = results.ndim - 1
    results = results.reshape(lines.shape[:-1] + results.shape[1:])
    return pb.moveaxis(results, range(x.ndim - 1, results.ndim), range(axis, axis + made))


@numpy_function
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Tensor:
    x = as_tensor(a)
    for each in as_ints("apply_over_axes", "the axes", axes):
        axis = as_axis("apply_over_axes", each, x.ndim)
        result = as_tensor(func(x, axis), x.device)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"apply_over_axes: got shape {result.shape} from shape {x.shape}")
        x = result if result.ndim == x.ndim else pb.expand_dims(result, axis)
    return x


def _write_flat(a: Any, places: Tensor, values: Any) -> None:
    """Writes `values`, repeated as often as is needed, at places that count through all axes."""
    if as_tensor(values).size and places.size:
        key = unravel_index(places, a.shape) if a.shape else ...
        repeated = resize(_values_for(a, values), places.shape)
        write(a, key, repeated if a.shape else repeated[-1])


@in_float64
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places = as_tensor(ind, device_of(a)).flatten()
    if places.size:
        places = pb.where(places < 0, places + a.size, places) if mode == "raise" else places
        _write_flat(a, within("put", places, a.size, mode, IndexError), v)


def _mask_for(name: str, a: Any, mask: Any) -> Tensor:
    found = _truth(as_tensor(mask, device_of(a)))
    if found.size != a.size:
        raise ValueError(f"{name}: needs a mask of {a.size} elements, got {found.size}")
    return found.reshape(a.shape)


@in_float64
def place(arr: Any, mask: Any, vals: Any) -> None:
    chosen, values = _mask_for("place", arr, mask), _values_for(arr, vals).flatten()
    if values.size:
        ranks = (pb.cumulative_sum(chosen.flatten()) - 1) % values.size
        write(arr, ..., pb.where(chosen, values[ranks].reshape(arr.shape), arr))
    elif chosen.any():
        raise ValueError("place: has no values to write")


@in_float64
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if as_tensor(values).size:
        repeated = resize(_values_for(a, values), a.shape)
        write(a, ..., pb.where(_mask_for("putmask", a, mask), repeated, a))


@in_float64
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    device = device_of(arr)
    places = as_tensor(indices, device)
    if axis is None:
        put(arr, places, pb.broadcast_to(as_tensor(values, device), places.shape))
        return
    if places.ndim != arr.ndim:
        raise ValueError(f"put_along_axis: needs {arr.ndim} axes, got indices of {places.shape}")
    key = list(ix_(*(pb.arange(size, device=device) for size in arr.shape)))
    key[as_axis("put_along_axis", axis, arr.ndim)] = places
    write(arr, tuple(key), values)


@in_float64
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and any(size != a.shape[0] for size in a.shape)):
        raise ValueError(f"fill_diagonal: needs a matrix, or equal axes, got shape {a.shape}")
    if wrap and a.ndim == 2:
        _write_flat(a, pb.arange(0, a.size, a.shape[1] + 1, device=a.device), val)
    elif as_tensor(val).size:
        places = pb.arange(min(a.shape), device=a.device)
        write(a, (places,) * a.ndim, resize(_values_for(a, val), places.shape))


@in_float64
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    values = _values_for(dst, src) if casting == "unsafe" else src
    write(dst, ..., values if where is True else pb.where(where, values, dst))
