"""The functions that make new arrays: NumPy's own make tensors, and a size may be staged."""

from functools import partial
from typing import Any

import numpy as np

from pullback.capture.loops.containers import arrays_in, mapped
from pullback.capture.loops.numbers import (
    INT,
    Number,
    kind,
    plain,
    tensor,
)
from pullback.capture.loops.session import session
from pullback.capture.loops.varying import Varying
from pullback.core.modes import modes
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import ALL
from pullback.ops.operands import as_tensor
from pullback.ops.values.conversion import moved

_OF_A_LENGTH = {"zeros", "ones", "empty", "full", "arange"}
_BLANK = {
    *_OF_A_LENGTH,
    *(
        "ndarray",
        "eye",
        "identity",
        "linspace",
        "zeros_like",
        "ones_like",
        "empty_like",
        "full_like",
    ),
}
_CONVERTING = {"array", "asarray", "asanyarray", "ascontiguousarray"}
_PLACE_OF_DTYPE = {"full": 2, "full_like": 2, "eye": 3, "arange": 3, "linspace": 5}
_MOST_PADDED = 1 << 20

MAKE_ARRAYS = _BLANK | _CONVERTING | {"tensor", "Tensor", "Parameter", "variable"}
"""Their results are arrays and not scalars, even without axes."""


def for_tensors(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`function`, or its counterpart if it is NumPy's own and a tensor may be needed.

    NumPy's other functions ask their arguments. A blank array is there to be written into.
    """
    name = getattr(function, "__name__", "")
    if name not in _BLANK | _CONVERTING or getattr(function, "__module__", "") != "numpy":
        return function
    position = _PLACE_OF_DTYPE.get(name, 1)
    dtype = options.get("dtype", args[position] if len(args) > position else None)
    if np.dtype(dtype) not in ALL:
        return function
    if arrays_in(args):
        return partial(_counterpart, function)
    is_numeric = name == "array" and args and np.asarray(args[0], dtype).dtype in ALL
    is_needed = session().has_tensors or modes.recording is not None
    return (
        partial(_counterpart, function)
        if is_needed and (name in _BLANK or is_numeric)
        else function
    )


def _counterpart(function: Any, /, *args: Any, **options: Any) -> Any:
    result = tensor(0).__array_function__(function, (Tensor,), args, options)
    return moved(as_tensor(result), session().device)


def of_staged_size(
    name: str, function: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> Varying | None:
    """`zeros(i)` or `arange(i)`, if the range of a staged `i` is known and not too large."""
    if name not in _OF_A_LENGTH or not args or (name == "arange" and args[1:]):
        return None
    sizes = list(args[0]) if isinstance(args[0], tuple | list) else [args[0]]
    staged = [x for x in sizes if isinstance(x, Number)]
    if not staged or not all(kind(x) == INT and x.known.fits(0, _MOST_PADDED) for x in staged):
        return None
    shape = [x.known.high if isinstance(x, Number) else x for x in sizes]
    data = function(shape[0] if name == "arange" else shape, *mapped(plain, args[1:]), **options)
    return Varying(data, [x if isinstance(x, Number) else None for x in sizes])
