"""Names a kernel by what it is generated from, so that a cached one need not be generated."""

import dataclasses
import hashlib
import os
import sys
from enum import Enum
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from pullback import codegen, ir
from pullback.backends import cpu, settings

_PACKAGES = ("pullback.ir.", "pullback.codegen.", "pullback.backends.cpu.")
_FOLDERS = (*ir.__path__, *codegen.__path__, *cpu.__path__)
_WRITTEN_OUT = frozenset({str, int, bool, float, type(None)})
_INTERPRETER = f"{sys.implementation.cache_tag}, objects of {object.__basicsize__} bytes"
"""The runner reads Python's objects, whose header is larger in a free-threaded build."""


class _Unnameable(Exception):
    """A value's text would not tell it from every other, or its code is not ours."""


def of(*values: Any) -> str | None:
    """A text that differs whenever the code generated from `values` can, or None if unsure."""
    try:
        return (sources := _digest_of_sources()) and sources + _INTERPRETER + _describe(values)
    except _Unnameable:
        return None


def _name_of(definition: type | FunctionType) -> str:
    if not definition.__module__.startswith(_PACKAGES) or "<" in definition.__qualname__:
        raise _Unnameable
    return f"{definition.__module__}.{definition.__qualname__}"


def _describe(value: Any) -> str:
    kind = type(value)
    if kind in _WRITTEN_OUT or value is int:
        return repr(value)
    if isinstance(value, np.dtype):
        return value.type.__name__
    if isinstance(value, tuple):
        return f"{'' if kind is tuple else _name_of(kind)}({','.join(map(_describe, value))})"
    if isinstance(value, FunctionType) and value.__closure__ is None:
        return _name_of(value)
    if isinstance(value, Enum):
        return f"{_name_of(kind)}.{value.name}"
    if dataclasses.is_dataclass(kind):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(kind))
        return _name_of(kind) + _describe(fields)
    raise _Unnameable


@cache
def _digest_of_sources() -> str | None:
    """None if the files may not hold the code that is running: one is new, or there are none."""
    paths = []
    for folder in _FOLDERS:
        for parent, children, names in os.walk(folder):
            children[:] = [name for name in children if name != "__pycache__"]
            paths += [os.path.join(parent, name) for name in names if name.endswith(".py")]
    digest = hashlib.sha256()
    try:
        for path in sorted(paths):
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read())
                if os.fstat(file.fileno()).st_mtime > settings.imported_at:
                    return None
    except OSError:
        return None
    return digest.hexdigest() if paths else None
