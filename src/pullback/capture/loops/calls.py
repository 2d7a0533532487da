"""What stands in for a function that converted code calls.

The user's functions are converted in turn. Code that cannot be converted may have effects, so
inside a staged block it is called only if it is known to have none.
"""

import copy
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import CO_GENERATOR, getattr_static
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pullback.capture.compiled import Compiled
from pullback.capture.loops import library
from pullback.capture.loops.builtins import REPLACEMENTS
from pullback.capture.loops.numbers import COMPARISONS
from pullback.capture.loops.operators import OURS, as_python, binary, keyed_by_value
from pullback.capture.loops.sequences import each
from pullback.capture.loops.session import changing, made, needs_python
from pullback.capture.loops.syntax.conversion import converted
from pullback.capture.loops.syntax.sources import NoSource
from pullback.capture.loops.varying import Method
from pullback.core.errors import is_our_file
from pullback.core.modes import modes
from pullback.core.tensor import Tensor

WRAPPER = "_pullback_loops"
"""The attribute in which the result of `loops` names itself, since `wraps` copies it to others."""

_OTHER_LIBRARIES = {"scipy", "ml_dtypes", "torch", "jax", "numba", "matplotlib", "pandas"}
_NUMPY_IO = ("load", "save", "genfromtxt", "fromfile", "fromregex", "memmap", "set", "get")
_ITERATING = (
    list,
    tuple,
    set,
    frozenset,
    zip,
    enumerate,
    reversed,
    sorted,
    iter,
    next,
    map,
    filter,
)
_PURE = (range, slice, dict, callable, issubclass, id, getattr, hasattr, super, object)
_OF_VALUES = (str, repr, format, hash, chr, bin, hex)
_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, range, slice, np.generic, np.dtype)
_READING = {"get", "keys", "values", "items", "index", "count", "copy", "format"}
_WRITING_ARRAYS = {"sort", "fill", "put", "resize", "partition", "setflags", "tofile", "dump"}
_BINARY = {
    getattr(operator, x): x for x in ("add", "sub", "mul", "truediv", "matmul", *COMPARISONS)
}


def original_of(function: Any) -> Any:
    """The function that `loops` made this one of, if it did."""
    wrapper = getattr(function, WRAPPER, None)
    return function.__wrapped__ if wrapper and wrapper() is function else None


def callee(function: Any, runtime: ModuleType) -> Any:
    kind = type(function)
    if kind is Method:
        return partial(library.call_method, function.name, function.owner)
    if kind is MethodType:
        return _method(function, runtime)
    if kind is FunctionType:
        if (original := original_of(function)) is not None:
            return callee(original, runtime)
        if _is_users(function):
            return _users(function, runtime)
    if function is Counter or (kind is BuiltinFunctionType and function == dict.fromkeys):
        return partial(_of_keys, function)
    if function is partial:
        return function
    if kind is partial:
        return partial(callee(function.func, runtime), *function.args, **function.keywords)
    if isinstance(function, Compiled) and modes.recording is not None:
        return callee(function.__wrapped__, runtime)  # type: ignore[attr-defined]
    if kind is BuiltinFunctionType or (kind is type and function.__module__ == "builtins"):
        if (found := _native(function, runtime)) is not None:
            return found
    elif isinstance(function, type) and not _is_array_library(function):
        return _constructor(function, runtime)
    elif type(method := getattr_static(kind, "__call__", None)) is FunctionType:
        if _is_users(method) or users_method(function, "forward", runtime):  # A module's.
            return partial(_users(method, runtime), function)
        if is_our_file(method.__code__.co_filename):
            return partial(library.call_function, function)
    if _is_array_library(function) or function in (copy.copy, copy.deepcopy):
        return partial(library.call_function, function)
    return _unknown(function)


def users_method(owner: Any, name: str, runtime: ModuleType) -> Any:
    """The special method of this name, converted, if the user has written it."""
    method = getattr(type(owner), name, None)
    is_users = type(method) is FunctionType and _is_users(method)
    return partial(_users(method, runtime), owner) if is_users else None  # type: ignore[arg-type]


def _unknown(function: Any) -> Any:
    needs_python(f"it calls {getattr(function, '__name__', type(function).__name__)}")
    return function


def _package(function: Any) -> str:
    return str(getattr(function, "__module__", None)).partition(".")[0]


def _is_users(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and _is_loaded_from_python(package)
    is_library = is_standard or package == "numpy" or package in _OTHER_LIBRARIES
    return not (is_library or is_our_file(function.__code__.co_filename))


def _is_loaded_from_python(package: str) -> bool:
    """False for a module of the user's own that has the name of a standard one."""
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(operator.__file__.removesuffix("operator.py"))


def _is_array_library(function: Any) -> bool:
    """Whether this is one of our functions, or one of NumPy's that reads and writes no state."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return True
    if _package(function) != "numpy":
        return _package(function) == "pullback"
    is_stateful = function.__module__.startswith(("numpy.random", "numpy.testing"))
    return not is_stateful and not getattr(function, "__name__", "").startswith(_NUMPY_IO)


def _users(function: FunctionType, runtime: ModuleType) -> Any:
    try:
        result = converted(function, runtime)
    except NoSource as reason:
        needs_python(f"it calls {function.__name__}, which cannot be converted ({reason}),")
        return partial(library.call_unconverted, function)
    return partial(_making, result) if function.__code__.co_flags & CO_GENERATOR else result


def _making(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return keyed_by_value(function(*args, **options))


def _method(method: MethodType, runtime: ModuleType) -> Any:
    owner, function = method.__self__, method.__func__
    if type(function) is FunctionType and is_our_file(function.__code__.co_filename):
        if original_of(function) is None:
            if isinstance(owner, Tensor) and hasattr(Tensor, method.__name__):
                return partial(library.call_method, method.__name__, owner)
            return partial(library.call_function, method)
    elif isinstance(owner, tuple) and method.__name__ in ("_replace", "_asdict"):
        return method
    found = callee(function, runtime)
    return method if found is function else partial(found, owner)


def _constructor(kind: Any, runtime: ModuleType) -> Any:
    initialize = getattr_static(kind, "__init__")
    is_usual = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
    is_record = hasattr(kind, "_fields") or hasattr(kind, "__dataclass_fields__")
    if issubclass(kind, BaseException) or (is_record and not hasattr(kind, "__post_init__")):
        return partial(_making, kind)
    if not (is_usual and type(initialize) is FunctionType and _is_users(initialize)) or is_record:
        return _unknown(kind)

    def construct(*args: Any, **options: Any) -> Any:
        instance = made(object.__new__(kind))
        _users(initialize, runtime)(instance, *args, **options)
        return instance

    return construct


def _native(function: Any, runtime: ModuleType) -> Any:
    """What stands in for a built-in function or type, if anything is known about it."""
    owner = getattr(function, "__self__", None)
    if not isinstance(owner, ModuleType | None):
        return _native_method(function, owner)
    if function in REPLACEMENTS:
        return REPLACEMENTS[function]
    if function in _BINARY:
        return partial(binary, _BINARY[function])
    if function in _ITERATING:
        return partial(_iterating, function, runtime)
    if function in _OF_VALUES:
        return partial(_of_values, function)
    if function is dict:
        return partial(_making, dict)
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    return (
        function
        if is_error or function in _PURE or _package(function) in ("math", "cmath")
        else None
    )


def _native_method(method: Any, owner: Any) -> Any:
    name = method.__name__
    if isinstance(owner, np.ufunc):
        return None
    if isinstance(owner, np.ndarray):
        if name in _WRITING_ARRAYS:
            changing(owner)
        return method if name in ("tofile", "dump") else partial(library.call_function, method)
    is_reading = isinstance(owner, list | dict | set) and name in _READING
    if not (is_reading or isinstance(owner, _IMMUTABLE)):
        changing(owner, f"calls {name} on")
    if isinstance(owner, dict | set) and name in ("get", "pop", "setdefault", "add", "discard"):
        return partial(_by_key, method)
    return partial(_of_values, method) if isinstance(owner, str) and name == "format" else method


def _of_values(function: Any, /, *args: Any, **options: Any) -> Any:
    """A function that makes a text or a key of its arguments."""
    return function(*map(as_python, args), **{key: as_python(x) for key, x in options.items()})


def _of_keys(function: Any, /, *args: Any, **options: Any) -> Any:
    """A function that makes keys of the items of its first argument."""
    if args and not isinstance(args[0], Mapping | None):
        args = (list(map(as_python, each(args[0]))), *args[1:])
    return made(function(*args, **options))


def _by_key(method: Any, /, *args: Any, **options: Any) -> Any:
    return method(*map(as_python, args[:1]), *args[1:], **options)


def _iterating(function: Any, runtime: ModuleType, /, *args: Any, **options: Any) -> Any:
    """A built-in that runs over its arguments. Rows of arrays are views, as in a `for`."""
    given = [each(x) if isinstance(x, (*OURS, Iterator)) else x for x in args]
    if function is next:
        return next(*args, **options)
    if function is map and given:
        given[0] = callee(given[0], runtime)
    return keyed_by_value(function(*given, **options))
