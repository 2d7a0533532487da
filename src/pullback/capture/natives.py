"""What is known about code that is written in C, and so runs no frames.

These are lists of what is understood. Anything else keeps a function from being compiled.
"""

from operator import attrgetter, methodcaller
from types import BuiltinFunctionType, MethodWrapperType, ModuleType, WrapperDescriptorType
from typing import Any

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_LOOKUPS = set(map(id, (getattr, hasattr, vars, attrgetter, methodcaller)))

TRANSPARENT = {
    *("abc", "array", "builtins", "collections", "contextvars", "datetime", "decimal", "functools"),
    *("itertools", "operator", "re", "struct", "thread", "types", "typing", "weakref", "zoneinfo"),
}
"""Packages whose objects have no state but their contents and what they refer to."""

PURE = TRANSPARENT | {
    *("ast", "binascii", "bisect", "blake2", "cmath", "codecs", "hashlib", "heapq", "json", "math"),
    *("ml_dtypes", "numpy", "scipy", "sre", "stat", "statistics", "string", "unicodedata", "zlib"),
}
"""Packages whose functions depend on their arguments alone, except for `_IMPURE`."""

_IMPURE = {
    *("input", "__subclasses__", "getweakrefcount", "getweakrefs", "copy_context", "getcontext"),
    *("now", "utcnow", "today", "astimezone", "timestamp", "fromtimestamp"),
    *("locked", "_is_owned", "_count", "stack_size", "start_new_thread", "start_joinable_thread"),
    *("fromfile", "_load_from_filelike", "get_state", "_get_extobj_dict", "cache_info"),
}
_HARMLESS = {
    *("io.write", "io.flush", "time.sleep", "gc.collect", "warnings.warn", "sys.exc_info"),
    *("sys.exception", "sys.intern", "posix.fspath", "nt.fspath", "posix._path_normpath"),
}
GETTERS = {"get_ident", "getpid", "getcwd", "cpu_count", "getrecursionlimit"}
"""Functions without arguments that are cheap enough for a guard to call again."""

FRAME_VARIABLES = {"f_globals", "f_locals", "f_builtins"}
"""Attributes through which code reaches variables that it does not name."""


def native_base(kind: type) -> Any:
    """The first class that is written in C, among `kind` and its bases."""
    return next(
        base
        for base in kind.__mro__
        if base.__flags__ & _IMMUTABLE_TYPE or type(vars(base).get("__new__")) is type(len)
    )


def package_of(value: Any) -> str:
    """The package of the C code behind a function or an object: "io" for `_io`."""
    source = native_base(type(value))
    is_function = issubclass(source, BuiltinFunctionType)  # Some methods are of a subclass.
    if is_function and not isinstance(value.__self__, ModuleType | None):
        owner = value.__self__
        source = native_base(owner if isinstance(owner, type) else type(owner))
    elif is_function or "cython_function" in source.__name__:
        source = value
    if source.__module__ == "builtins" and getattr(source, "__flags__", 0) & _HEAP_TYPE:
        return "an extension"  # Its type does not say where it is from.
    return str(source.__module__ or "builtins").partition(".")[0].lstrip("_")


def is_unknown_class(value: Any) -> bool:
    """Whether `value` is a C class whose constructor may read anything. No hook is told of it."""
    if not issubclass(type(value), type) or issubclass(value, BaseException):
        return False
    package = str(value.__module__).partition(".")[0].lstrip("_")
    return native_base(value) is value and package not in PURE


def looks_up_names(value: Any) -> bool:
    """Whether `value` is a C callable that reads the attribute whose name it is given."""
    if type(value) in (WrapperDescriptorType, MethodWrapperType):
        return bool(value.__name__ == "__getattribute__")
    return id(value) in _LOOKUPS


def is_pure(function: Any) -> bool:
    """Whether the result of a C function depends on nothing but its arguments."""
    package, name = package_of(function), getattr(function, "__name__", "")
    return (package in PURE and name not in _IMPURE) or f"{package}.{name}" in _HARMLESS
