"""Calling NumPy's functions and our own, which know neither staged numbers nor views."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.capture.loops import contractions, views
from pullback.capture.loops.containers import arrays_in, mapped
from pullback.capture.loops.measured import or_measured
from pullback.capture.loops.numbers import (
    COMPLEX,
    FLOAT,
    INT,
    Number,
    is_number,
    kind,
    number,
    plain,
    tensor,
)
from pullback.capture.loops.operators import weakened
from pullback.capture.loops.session import changing, is_staged, made, produced, session
from pullback.capture.loops.subscripts import get_item
from pullback.capture.loops.varying import Varying, elementwise, unsupported
from pullback.core.dtypes import default_of_kind
from pullback.core.handles import is_view, node_of, set_node
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, resolve
from pullback.ir.dtypes import ALL
from pullback.ops.operands import as_axes, as_tensor
from pullback.ops.values.conversion import copy, moved

_ELEMENTWISE = {
    *("where", "clip", "round", "around", "isclose", "nan_to_num", "sinc", "angle", "astype"),
    *("sigmoid", "erf", "erfc", "relu", "zeros_like", "ones_like", "empty_like", "full_like"),
    *(
        name
        for name, x in vars(np).items()
        if type(x) is np.ufunc and (x.nout, x.signature) == (1, None)
    ),
}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_BLANK = {"zeros", "ones", "empty", "full", "ndarray", "eye", "identity", "linspace", "arange"}
_BLANK |= {f"{name}_like" for name in ("zeros", "ones", "empty", "full")}
_CONVERTING = {"array", "asarray", "asanyarray", "ascontiguousarray"}
_MAKE_ARRAYS = _BLANK | _CONVERTING | {"tensor", "Tensor", "Parameter", "variable"}
_OF_A_LENGTH = {"zeros", "ones", "empty", "full", "arange"}
_MOST_PADDED = 1 << 20
_WRITE_THEIR_FIRST = {"at", "copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"}

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{x: partial(contractions.reduced, x) for x in ("sum", "prod", "max", "min", "any", "all")},
    **{x: partial(contractions.reduced, x) for x in ("argmax", "argmin")},
    **{f"a{x}": partial(contractions.reduced, x) for x in ("max", "min")},
    "mean": contractions.mean,
    "var": contractions.variance,
    "std": contractions.deviation,
    "norm": contractions.norm,
    "count_nonzero": contractions.count_nonzero,
    "cumsum": contractions.running_sum,
}


def call_method(name: str, owner: Any, /, *args: Any, **options: Any) -> Any:
    """A method of a tensor or of a varying array."""
    if name == "item" and not args and isinstance(owner, Tensor) and is_staged(owner):
        return number(plain(owner).detach().reshape(()))
    return _call(
        name, lambda x, *rest, **more: getattr(x, name)(*rest, **more), (owner, *args), options
    )


def call_unconverted(function: Any, /, *args: Any, **options: Any) -> Any:
    """A user's function without source. What it writes into its arguments is passed on."""
    return _call("", function, args, options)


def call_function(function: Any, /, *args: Any, **options: Any) -> Any:
    name = getattr(function, "__name__", "")
    outs = [options.get("out"), *args[getattr(function, "nin", len(args)) :]]
    for target in [*outs, *args[: name in _WRITE_THEIR_FIRST]]:
        mapped(lambda x: changing(x) if isinstance(x, np.ndarray) else x, target)
    if name == "outer" and any(isinstance(x, Varying) for x in args):
        by = getattr(function, "__self__", operator.mul)
        return contractions.outer(by, *args, **options)
    module = str(getattr(function, "__module__", ""))
    is_ours = name in _ELEMENTWISE and module.startswith(("pullback.ops", "pullback.special"))
    if is_ours and all(map(is_number, args)):
        args = tuple(map(_in_default_dtype, args))
    if module == "numpy" and _makes_tensor(name, args, options):
        function = partial(_as_ours, function)
    elif isinstance(function, type) and issubclass(function, np.number) and arrays_in(args):
        return produced(call_method("astype", plain(args[0]), function))
    if (
        name in _OF_A_LENGTH
        and args
        and (padded := _padded(name, function, args, options)) is not None
    ):
        return padded
    result = _call(name, function, args, options)
    return (
        made(result) if isinstance(result, list | dict) or _is_new_array(result, args) else result
    )


def _padded(name: str, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`zeros(i)` or `arange(i)`, if the range of a staged `i` is known and not too large."""
    sizes = list(args[0]) if type(args[0]) in (tuple, list) else [args[0]]
    staged = [x for x in sizes if isinstance(x, Number)]
    if not staged or (name == "arange" and args[1:]):
        return None
    if not all(kind(x) == INT and x.known.fits(0, _MOST_PADDED) for x in staged):
        return None
    shape = [x.known.high if isinstance(x, Number) else x for x in sizes]
    data = function(shape[0] if name == "arange" else shape, *mapped(plain, args[1:]), **options)
    return Varying(data, [x if isinstance(x, Number) else None for x in sizes])


def _is_new_array(result: Any, args: tuple[Any, ...]) -> bool:
    return type(result) is np.ndarray and result.base is None and all(result is not x for x in args)


def _in_default_dtype(x: Any) -> Any:
    is_inexact = isinstance(x, Number) and kind(x) in (FLOAT, COMPLEX)
    return tensor(x, default_of_kind(kind(x))) if is_inexact else x


def _makes_tensor(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether NumPy's own function would make an array where a tensor may be needed.

    These do not ask their arguments, as its others do. A blank array is there to be written into.
    """
    if name not in _BLANK | _CONVERTING:
        return False
    position = {"full": 2, "full_like": 2, "eye": 3, "linspace": 5, "arange": 3}.get(name, 1)
    dtype = options.get("dtype", args[position] if len(args) > position else None)
    if np.dtype(dtype) not in ALL:
        return False
    if arrays_in(args):
        return True
    is_new = name in _BLANK or (name == "array" and np.asarray(*args[:1], dtype=dtype).dtype in ALL)
    return is_new and (session().has_tensors or modes.recording is not None)


def _as_ours(function: Any, /, *args: Any, **options: Any) -> Any:
    result = tensor(0).__array_function__(function, (Tensor,), args, options)
    return moved(as_tensor(result), session().device)


@or_measured
def _call(name: str, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    found = arrays_in((args, options))
    if any(isinstance(x, Varying) for x in found):
        return produced(_on_varying(name, function, args, options))
    if any(isinstance(x, Number) for x in found):
        if name in _ELEMENTWISE:
            skipped = int(name == "where")
            args = (*args[:skipped], *weakened(args[skipped:], compares=name in _COMPARISONS))
        args, options = mapped(plain, (args, options))
    aliases = session().aliases
    watched = [(x, node_of(resolve(x))) for x in found if aliases.is_tied(x)]
    for x, _ in watched:
        aliases.unlocked(x)
    result = function(*args, **options)
    for x in [x for x, before in watched if node_of(resolve(x)) is not before]:
        aliases.written(x)
    for x, _ in watched:
        aliases.lock(x)
    if args and isinstance(args[0], Tensor) and not options.get("copy"):
        result = views.tie(name, args[0], lambda x: function(x, *args[1:], **options), result)
    is_copied = name == "copy" and not (found and id(found[0]) in session().scalars)

    def finished(x: Any) -> Any:
        if isinstance(x, Tensor) and all(x is not given for given in found):
            if is_view(x) and not aliases.view_of(x) and name:  # NumPy would have copied it.
                set_node(x, node_of(x))
            if not (name in _MAKE_ARRAYS or is_copied or aliases.view_of(x)):
                produced(x)
        return x

    return mapped(finished, result, depth=1)


def _on_varying(name: str, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    first = args[0] if args else None
    has_arrays = any(isinstance(x, Varying) or getattr(x, "ndim", 0) for x in options.values())
    is_plain = not has_arrays and len(args) == getattr(function, "nin", len(args))
    if name in _ELEMENTWISE and is_plain and (name != "where" or len(args) == 3):
        return elementwise(lambda *data: _call(name, function, data, options), args)
    if name in ("dot", "matmul") and len(args) == 2 and not options:
        return contractions.product(*args)
    if isinstance(first, Varying) and not has_arrays:
        if name in _REDUCTIONS:
            try:
                return _REDUCTIONS[name](*args, **options)
            except TypeError:
                raise unsupported(f"it calls {name} with such arguments on") from None
        if name == "flip":
            axes = as_axes(name, (*args, options.get("axis"))[1], first.ndim)
            steps = [-1 if axis in axes else 1 for axis in range(first.ndim)]
            return get_item(first, tuple(slice(None, None, step) for step in steps))
        if name in ("copy", "array", "transpose", "shape", "size", "ndim") and not (
            args[1:] or options
        ):
            if name in ("copy", "array"):
                return Varying(copy(first.data), first.extents)
            return attribute(first, "T") if name == "transpose" else getattr(first, name)
    raise unsupported(f"it calls {name or type(function).__name__} on")


def attribute(x: Tensor | Varying, name: str) -> Any:
    """`x.T`, or another attribute that is a view."""
    if isinstance(x, Varying):
        if name not in ("T", "real", "imag"):
            raise unsupported(f"it reads .{name} of")
        return Varying(attribute(x.data, name), x.extents[:: -1 if name == "T" else 1])
    if name == "flat":
        return views.tie("ravel", x, lambda each: each.reshape(-1), x.reshape(-1))
    take = operator.attrgetter(name)
    result = views.tie(name, x, take, take(plain(x)))
    return result if session().aliases.is_tied(result) else produced(result)
