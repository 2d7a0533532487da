"""The state that C code keeps inside an object, as facts. No method of a subclass is called."""

import ctypes
import gc
from collections import defaultdict, deque
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from weakref import ProxyTypes, ref

import numpy as np

from pullback.capture.facts import MISSING, Fact, observe
from pullback.capture.natives import TRANSPARENT, native_base, package_of
from pullback.core.tensor import Tensor

_LONGEST_SPELLED_OUT = 16


def contents(value: Any, label: str) -> Iterator[Fact]:
    """Facts about all that is in a mutable container, if `value` is one."""
    native = native_base(type(value))
    if issubclass(native, dict):
        yield from _items(value, label, native)
    elif type(value) is list and len(value) <= _LONGEST_SPELLED_OUT:
        yield observe(f"the length of {label}", "len({0})", value)
        yield from (observe(f"{label}[{at}]", "{0}[{1}]", value, at) for at in range(len(value)))
    elif native in (list, deque, set):
        yield observe(label, "tuple({1}.__iter__({0}))", value, native)
    elif native is np.void and value.dtype.hasobject:
        return
    elif native in (bytearray, memoryview, np.void) or native.__module__ == "array":
        yield observe(label, "bytes({0})", value)
    elif native is ContextVar:
        yield observe(label, "({0}.get({1}), *{2}({0}))", value, MISSING, gc.get_referents)
    elif native is ref:
        yield observe(label, "{1}.__call__({0})", value, ref)
    elif native in ProxyTypes:
        yield observe(label, "{0}.__repr__.__self__", value)
    elif is_array(value) and native is not np.ndarray:
        yield observe(label, "{1}({0})", value, _exported)
    elif hasattr(native, "__next__") and package_of(value) in TRANSPARENT:
        yield observe(f"the iterator {label}", "{1}({0})", value, state_of)


def _items(value: Any, label: str, native: Any) -> Iterator[Fact]:
    keys = tuple(native.keys(value))
    is_short = type(value) is dict and len(keys) <= _LONGEST_SPELLED_OUT
    if is_short and all(type(key) is str for key in keys):  # `same` takes five times as long.
        yield observe(f"the keys of {label}", "tuple({0}) == {1}", value, keys)
    else:
        yield observe(f"the keys of {label}", "tuple({1}.keys({0}))", value, native)
    if len(keys) <= _LONGEST_SPELLED_OUT and all(type(key) in (str, int) for key in keys):
        read = "{0}[{1}]" if is_short else "dict.get({0}, {1})"
        yield from (observe(f"{label}[{key!r}]", read, value, key) for key in keys)
    else:
        yield observe(label, "tuple({1}.values({0}))", value, native)
    if native is defaultdict:
        yield observe(label, "{0}.default_factory", value)


def is_array(value: Any) -> bool:
    """Whether `value` is an array of NumPy's, or of another library's that speaks DLPack."""
    kind = type(value)
    return hasattr(kind, "__dlpack__") and not issubclass(kind, Tensor | np.generic)


def _exported(array: Any) -> tuple[Any, ...]:
    view = np.from_dlpack(array)
    return view.shape, view.dtype, view.tobytes()


def state_of(value: Any) -> tuple[Any, ...]:
    """An object's C struct and what it refers to, which hold an iterator's place or a seed."""
    start = object.__basicsize__
    size = native_base(type(value)).__basicsize__ - start
    return ctypes.string_at(id(value) + start, size), *gc.get_referents(value)


def cached_by(function: Any) -> dict[tuple[int, int], Any]:
    """The results that a `functools.lru_cache` holds, by the identities of them and their keys."""
    parts = gc.get_referents(function)  # Its class, its linked list, its table, its function.
    _, *links, table = parts[: list(map(id, parts)).index(id(function.__wrapped__))]
    links = [part for part in links if type(part) is not type or part.__name__ != "_lru_list_elem"]
    pairs = zip(links[::2], links[1::2], strict=True) if links else table.items()
    return {(id(key), id(result)): (key, result) for key, result in pairs}


def is_output(value: Any) -> bool:
    """Whether `value` is a stream that can be written, and has nothing left to read."""
    if package_of(value) != "io" or not hasattr(value, "writable"):
        return False
    return value.closed or (
        value.writable() and not (hasattr(value, "getvalue") and value.getvalue()[value.tell() :])
    )
