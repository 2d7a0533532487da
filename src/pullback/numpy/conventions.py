"""What all of the namespace's functions have in common: float64, `out=`, and whose result is whose.

A function is written as plain `pullback` code with NumPy's signature, and decorated from here.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from pullback.core import tree
from pullback.core.dispatch import apply
from pullback.core.dtypes import as_dtype, kind_of
from pullback.core.handles import is_view
from pullback.core.modes import modes
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import float64
from pullback.ops.operands import as_tensor, as_tensors
from pullback.ops.values.conversion import IDENTITY, asarray

Function = TypeVar("Function", bound=Callable[..., Any])


def in_float64(function: Function) -> Function:
    """`function`, with float64 as the default dtype while it runs.

    By itself this is for functions that return a view or their argument, or write into it.
    """

    @wraps(function)
    def inside(*args: Any, **kwargs: Any) -> Any:
        before = modes.default_dtype
        try:
            modes.default_dtype = float64
            return function(*args, **kwargs)
        finally:
            modes.default_dtype = before

    inside.__doc__ = function.__doc__ or f"NumPy's `{function.__name__}`, on tensors."
    return cast(Function, inside)


def numpy_function(function: Function) -> Function:
    """`in_float64` for a function whose result is a new array, which its caller may write into.

    If it has a parameter `out`, its body ignores that, and the result is stored there from here.
    """
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    out_at = positional.index("out") if "out" in positional else None

    @wraps(function)
    def finished(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        out = args[out_at] if out_at is not None and out_at < len(args) else kwargs.get("out")
        if out is not None:
            return store(function.__name__, out, result)
        given = (*args, *kwargs.values())
        if type(result) is tuple:
            return tuple(_apart(each, given) for each in result)
        return _apart(result, given)

    return in_float64(cast(Function, finished))


def _apart(result: Any, given: tuple[Any, ...]) -> Any:
    """`result`, as a handle that is none of the `given` ones, nor a view."""
    if isinstance(result, Tensor) and (is_view(result) or id(result) in map(id, given)):
        return apply(IDENTITY, result)
    return result


def in_dtype(name: str, operands: Iterable[Any], dtype: Any, casting: str) -> list[Tensor]:
    """Operands in the `dtype` that a call names, if any. A lower kind needs unsafe `casting`."""
    given = list(operands)
    tensors = as_tensors(*given)
    if dtype is None:
        return tensors
    wanted = as_dtype(dtype)
    for x in tensors:
        if casting != "unsafe" and kind_of(x.dtype) > kind_of(wanted):
            raise TypeError(f'{name}: {x.dtype} becomes {wanted} only with casting="unsafe"')
    return [asarray(a, wanted, device=x.device) for a, x in zip(given, tensors, strict=True)]


def store(name: str, out: Any, result: Tensor, *, broadcasts: bool = False) -> Any:
    """Writes `result` into `out`, and returns that. Only a ufunc's result `broadcasts`."""
    if not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"{name}: out must be a tensor or an array, got {type(out).__name__}")
    if result.ndim > out.ndim if broadcasts else result.shape != out.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, and the result {result.shape}")
    if isinstance(out, np.ndarray) and kind_of(result.dtype) > kind_of(as_tensor(out).dtype):
        raise TypeError(f"{name}: out is {out.dtype}, which cannot hold {result.dtype}")
    write(out, ..., result)
    return out


def write(target: Any, key: Any, value: Any) -> None:
    """`target[key] = value`. A NumPy array as the target refuses a value that has a gradient."""
    if isinstance(target, np.ndarray):
        key, value = tree.tree_map(_as_array, (key, value))
    target[key] = value


def _as_array(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Tensor) else x


def of_constants(original: Callable[..., Any]) -> Callable[..., Any]:
    """One of NumPy's functions that take no array, with tensors for the arrays that it returns."""

    def converted(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        return tree.tree_map(lambda x: as_tensor(x) if isinstance(x, np.ndarray) else x, result)

    converted.__name__ = converted.__qualname__ = original.__name__
    converted.__doc__ = f"NumPy's `{original.__name__}`, as tensors."
    converted.__wrapped__ = original  # type: ignore[attr-defined]
    return converted


def choice(name: str, parameter: str, value: Any, allowed: tuple[Any, ...]) -> None:
    """Raises unless `value` is one of `allowed`."""
    if value not in allowed:
        raise ValueError(f"{name}: {parameter} must be one of {allowed}, got {value!r}")


def not_covered(name: str, what: str) -> NotImplementedError:
    """The error for what NumPy can do and this namespace cannot."""
    return NotImplementedError(f"{name}: {what} is not supported on tensors")
