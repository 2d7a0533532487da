"""`x[key]` and `x[key] = value` on arrays, with NumPy's views."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pullback.capture.loops import windows
from pullback.capture.loops.aliases import View
from pullback.capture.loops.measured import can_be_measured, exact, or_measured
from pullback.capture.loops.numbers import BOOL, Number, as_integer, kind, plain, tensor
from pullback.capture.loops.session import is_staged, produced, session
from pullback.capture.loops.varying import (
    Extent,
    Mask,
    Varying,
    are_same,
    as_array,
    data_of,
    extents_of,
    fitted,
    is_broadcast,
    unsupported,
    varying,
)
from pullback.capture.loops.windows import Window
from pullback.core.arrays import concrete
from pullback.core.dtypes import kind_of
from pullback.core.handles import node_of, set_node
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, resolve
from pullback.ir.dtypes import INTEGER, bool_
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.assignment import update
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import copy
from pullback.transforms.control.loops import fori_loop

Array = Tensor | Varying


def _is_element(x: Array, key: Any) -> bool:
    """Whether Python integers name one element of a tensor that is no view."""
    if type(x) is not Tensor or session().aliases.view_of(x):
        return False
    if type(key) is int:
        return x.ndim == 1
    return type(key) is tuple and len(key) == x.ndim and all(type(each) is int for each in key)


def get_item(x: Array, key: Any) -> Any:
    if not _is_element(x, key):
        return _part(x, key)
    element = data_of(x)[key]
    set_node(element, node_of(element))
    return produced(element)


@or_measured
def _part(x: Array, key: Any) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    if not all(map(_is_basic, entries)):
        return _gathered(x, entries)
    base, window = _window(x, entries)
    part = base[windows.as_key(window)]
    if not part.ndim and not any(each is ... or each is None for each in entries):
        set_node(part, node_of(part))  # An element is a copy.
        return produced(part)
    view = View(base, lambda: base[windows.as_key(window)], partial(_store, base, window), window)
    session().aliases.add_view(part, view)
    return _with_new_axes(varying(part, _extents(window)), _spelt_out(entries, x.ndim))


def set_item(x: Array, key: Any, value: Any) -> None:
    entries = key if isinstance(key, tuple) else (key,)
    if isinstance(value, Number):
        value = tensor(value, x.dtype if kind(value) <= kind_of(x.dtype) else None)
    if _is_element(x, key) and not isinstance(value, Varying):
        _store(data_of(x), entries, value)
    elif not all(map(_is_basic, entries)):
        _scatter(x, entries, value)
    elif any(each is None for each in entries):
        set_item(get_item(x, entries), ..., value)
    else:
        base, window = _window(x, entries)
        shape = [run.most for run in windows.runs_of(window)]
        extents = _extents(window)
        if isinstance(value, Varying) or any(each is not None for each in extents):
            value = fitted(value, extents, shape)
        _store(base, window, value)


def overwrite(x: Array, value: Any) -> None:
    """Finishes `x += y`, given `x + y`."""
    if value.ndim != x.ndim:
        raise ValueError(f"in-place operation: the result has {value.ndim} axes, and not {x.ndim}")
    aliases, data = session().aliases, data_of(x)
    value, view = fitted(value, extents_of(x), data.shape), aliases.view_of(data)
    if view and view.window is not None:
        view.write(value)
    else:
        update(aliases.unlocked(data), value)
        aliases.written(data)


def _store(base: Tensor, window: Window, value: Any) -> None:
    key = windows.as_key(window)
    session().aliases.unlocked(base)[key] = value
    session().aliases.written(base, key)


def _is_basic(entry: Any) -> bool:
    if isinstance(entry, Tensor):
        return not entry.ndim and entry.dtype in INTEGER
    if entry is None or entry is ... or isinstance(entry, slice):
        return True
    return hasattr(type(entry), "__index__") and not isinstance(entry, bool | np.bool_ | np.ndarray)


def _spelt_out(entries: Sequence[Any], ndim: int) -> list[Any]:
    """A basic key, with whole slices for its ellipsis and for the axes that it leaves out."""
    ellipses = [at for at, each in enumerate(entries) if each is ...]
    unused = ndim - sum(each is not None and each is not ... for each in entries)
    if unused < 0:
        raise IndexError(f"index: too many indices ({ndim - unused}) for {ndim} axes")
    if len(ellipses) > 1:
        raise IndexError("index: only one ellipsis is allowed")
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], *[slice(None)] * unused, *entries[at + 1 :]]


def _window(x: Array, entries: Sequence[Any]) -> tuple[Tensor, Window]:
    """The tensor that holds the elements of `x[entries]`, and where they lie in it."""
    data = data_of(x)
    if any(isinstance(each, Mask) for each in extents_of(x)):
        raise unsupported("it indexes what a mask has picked, which is")
    view = session().aliases.view_of(data)
    if view and view.window is not None:
        base, window = view.parent, view.window
    else:
        base, window = data, windows.whole(x.shape, data.shape)
    key = [
        each if isinstance(each, slice) else as_integer(each)
        for each in _spelt_out(entries, x.ndim)
        if each is not None
    ]
    return base, windows.narrowed(window, base.shape, key)


def _extents(window: Window) -> list[Extent]:
    lengths = [run.length for run in windows.runs_of(window)]
    return [length if isinstance(length, Number) else None for length in lengths]


def _with_new_axes(x: Array, entries: Sequence[Any]) -> Any:
    kept = [each for each in entries if each is None or isinstance(each, slice)]
    if len(kept) == x.ndim:
        return x
    data, axes = data_of(x), iter(zip(extents_of(x), data_of(x).shape, strict=True))
    extents, shape = zip(*((None, 1) if each is None else next(axes) for each in kept), strict=True)

    def write(value: Tensor) -> None:
        overwrite(x, varying(reshaped(value, data.shape), extents_of(x)))

    read = partial(reshaped, data, shape)
    return varying(session().aliases.add_view(read(), View(data, read, write)), extents)


def _staged_mask(x: Array, entries: Sequence[Any]) -> Tensor | None:
    """The key, if it is one mask over the first axes whose values are not known."""
    mask = entries[0]
    if len(entries) > 1 or not isinstance(mask, Tensor):
        return None
    if mask.dtype is not bool_ or not mask.ndim or mask.shape != data_of(x).shape[: mask.ndim]:
        return None
    return mask if is_staged(mask) else None


def _plain_key(x: Array, entries: Sequence[Any]) -> Any:
    if isinstance(x, Varying) or any(isinstance(each, Varying) for each in entries):
        raise unsupported("it indexes by an array, and uses")
    if any(isinstance(each, Number) and kind(each) == BOOL for each in entries):
        raise unsupported("a bool as an index makes")
    return plain(entries[0]) if len(entries) == 1 else tuple(map(plain, entries))


def _is_varying_index(x: Array, entries: Sequence[Any]) -> bool:
    """Whether the key is a varying array of integers, with at most plain slices after it."""
    index, *rest = entries
    is_first = isinstance(x, Tensor) and isinstance(index, Varying) and index.dtype in INTEGER
    return is_first and all(isinstance(each, int | slice) for each in rest)


def _compute_if_constant(x: Any) -> None:
    """A mask that is not staged is computed at once, and so would be all before it, each time."""
    if modes.recording is not None and type(x) is Tensor and not (is_staged(x) or x.requires_grad):
        set_node(resolve(x), concrete(x))
        session().aliases.lock(x)


def _gathered(x: Array, entries: Sequence[Any]) -> Any:
    """Indexing by arrays, which copies."""
    if isinstance(x, Tensor) and (mask := _staged_mask(x, entries)) is not None:
        rest = x.shape[mask.ndim :]
        picks = Mask(_flat(mask))
        return Varying(copy(reshaped(x, (mask.size, *rest))), [picks, *[None] * len(rest)])
    if _is_varying_index(x, entries):
        index = entries[0]
        data = data_of(x)[(index.filled(range(index.ndim)), *entries[1:])]
        return Varying(data, [*index.extents, *[None] * (data.ndim - index.ndim)])
    if any(isinstance(each, Tensor) and each.dtype is bool_ for each in entries):
        for each in (x, *entries):
            _compute_if_constant(each)
    result = data_of(x)[_plain_key(x, entries)]
    set_node(result, node_of(result))
    return produced(result)


def _follows(mask: Tensor, value: Any, ndim: int) -> bool:
    """Whether `value` has one row for all that `mask` picks, or was picked by the same mask."""
    value, axis = as_array(value), mask.ndim - 1 - ndim
    if is_broadcast(value, axis):
        return True
    picked = extents_of(value)[axis]
    return isinstance(picked, Mask) and are_same(node_of(picked.picks), node_of(_flat(mask)))


def _flat(mask: Tensor) -> Tensor:
    return copy(reshaped(mask, (mask.size,)))


def _scatter(x: Array, entries: Sequence[Any], value: Any) -> None:
    data, index, mask = data_of(x), entries[0], _staged_mask(x, entries)
    session().aliases.unlocked(data)
    if mask is not None and can_be_measured() and not _follows(mask, value, x.ndim):
        mask, value = None, exact(value)
    if isinstance(x, Tensor) and mask is not None:
        rows = copy(reshaped(x, (mask.size, *x.shape[mask.ndim :])))
        extents = [Mask(_flat(mask)), *[None] * (rows.ndim - 1)]
        rows[...] = fitted(value, extents, rows.shape)
        picks = reshaped(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        update(x, where(picks, reshaped(rows, x.shape), x))
    elif _is_varying_index(x, entries) and isinstance(index.extents[0], Number) and index.ndim == 1:
        picked = _gathered(x, entries)
        rows = copy(picked.data)
        rows[...] = fitted(value, picked.extents, rows.shape)

        def write(at: Tensor, _: None) -> None:
            data[(index.data[at], *entries[1:])] = rows[at]

        fori_loop(0, tensor(index.extents[0]), write, None)
    else:
        key = _plain_key(x, entries)
        if isinstance(value, Varying):
            shape = data[key].shape
            value = fitted(value, [None] * len(shape), shape)
        data[key] = value
    session().aliases.written(data)
