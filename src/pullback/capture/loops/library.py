"""Calling NumPy's functions and our own, which know neither staged numbers nor views."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pullback.capture.loops import contractions, creation, views
from pullback.capture.loops.containers import arrays_in, mapped
from pullback.capture.loops.measured import or_measured
from pullback.capture.loops.numbers import (
    COMPLEX,
    FLOAT,
    Number,
    is_number,
    kind,
    number,
    plain,
    tensor,
)
from pullback.capture.loops.operators import is_array, weakened
from pullback.capture.loops.session import changing, is_scalar, is_staged, made, produced, session
from pullback.capture.loops.subscripts import get_item
from pullback.capture.loops.varying import Varying, elementwise, unsupported
from pullback.core.dtypes import default_of_kind
from pullback.core.handles import node_of
from pullback.core.tensor import Tensor, resolve
from pullback.ops.operands import as_axes
from pullback.ops.values.conversion import copy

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
_WITH_DEFAULT_DTYPE = ("pullback.ops", "pullback.special")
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
    if name == "isscalar" and len(args) == 1 and isinstance(args[0], Tensor | Varying):
        return not is_array(args[0])
    if name == "outer" and any(isinstance(x, Varying) for x in args):
        by = getattr(function, "__self__", operator.mul)
        return contractions.outer(by, *args, **options)
    if isinstance(function, type) and issubclass(function, np.number) and arrays_in(args):
        return produced(call_method("astype", plain(args[0]), function))
    is_ours = str(getattr(function, "__module__", "")).startswith(_WITH_DEFAULT_DTYPE)
    if is_ours and name in _ELEMENTWISE and all(map(is_number, args)):
        args = tuple(map(_in_default_dtype, args))
    function = creation.for_tensors(function, args, options)
    if (padded := creation.of_staged_size(name, function, args, options)) is not None:
        return padded
    result = _call(name, function, args, options)
    is_new = isinstance(result, list | dict) or _is_new_array(result, args)
    return made(result) if is_new else result


def _is_new_array(result: Any, args: tuple[Any, ...]) -> bool:
    return type(result) is np.ndarray and result.base is None and all(result is not x for x in args)


def _in_default_dtype(x: Any) -> Any:
    is_inexact = isinstance(x, Number) and kind(x) in (FLOAT, COMPLEX)
    return tensor(x, default_of_kind(kind(x))) if is_inexact else x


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
    result = _with_writes_passed_on(partial(function, *args, **options), found)
    if args and isinstance(args[0], Tensor) and name != "einsum" and not options.get("copy"):
        result = views.tie(name, args[0], lambda x: function(x, *args[1:], **options), result)
    if (
        name == "einsum"
        and len(args) == 2
        and isinstance(args[1], Tensor)
        and _sums_nothing(args[0])
    ):
        result = views.tie(name, args[1], partial(function, args[0], **options), result)
    if name == "flatten" and isinstance(result, Tensor):  # NumPy's makes a copy.
        return copy(result)
    copies_array = name == "copy" and not (found and is_scalar(found[0]))
    if not (copies_array or name in creation.MAKE_ARRAYS):
        for x in result if isinstance(result, tuple | list) else [result]:
            if all(x is not given for given in found) and not session().aliases.is_tied(x):
                produced(x)
    return result


def _sums_nothing(subscripts: Any) -> bool:
    """Whether an `einsum` of one operand only takes diagonals and moves axes."""
    given, arrow, kept = str(subscripts).partition("->")
    labels = [each for each in given if each.isalpha()]
    return set(labels) <= set(kept) if arrow else len(set(labels)) == len(labels)


def _with_writes_passed_on(call: Callable[[], Any], operands: list[Tensor]) -> Any:
    aliases = session().aliases
    watched = [(aliases.unlocked(x), node_of(resolve(x))) for x in operands if aliases.is_tied(x)]
    try:
        result = call()
        for x in [x for x, before in watched if node_of(resolve(x)) is not before]:
            aliases.written(x)
        return result
    finally:
        for x, _ in watched:
            aliases.lock(x)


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
        if not (args[1:] or options):
            if name in ("copy", "array"):
                return Varying(copy(first.data), first.extents)
            if name in ("shape", "size", "ndim"):
                return getattr(first, name)
            if name == "transpose":
                return attribute(first, "T")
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
