"""`pad`, with the modes that make a border out of values that are not in the array."""

from typing import Any, get_args

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.numpy.conventions import choice, not_covered, numpy_function
from pullback.numpy.creation import linspace
from pullback.numpy.quantiles import median
from pullback.numpy.scalars import ndim
from pullback.ops.operands import as_shape, as_tensor, device_of
from pullback.ops.shapes.tiling import PadMode

_STATISTICS: dict[str, Any] = {
    "maximum": pb.max,
    "minimum": pb.min,
    "mean": pb.mean,
    "median": median,
}
_OPTION_OF = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(["edge", "wrap", "empty"]),
}


def _border(mode: str, rows: Tensor, width: int, option: Any) -> Tensor:
    """The `width` rows that go before `rows`."""
    if mode == "linear_ramp":
        return as_tensor(linspace(option, rows[0], width, endpoint=False, dtype=rows.dtype))
    if mode in _STATISTICS:
        value = _STATISTICS[mode](rows[:option], 0)
        option = value if rows.dtype in INEXACT else pb.round(value)
    return pb.full((width, *rows.shape[1:]), option, rows.dtype, device=rows.device)


@numpy_function
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    x = as_tensor(array, device_of(*kwargs.values()))
    if callable(mode) or isinstance(pad_width, dict) or kwargs.get("reflect_type") == "odd":
        raise not_covered("pad", 'a function as the mode, a dict of widths or reflect_type="odd"')
    choice("pad", "the mode", mode, tuple(_OPTION_OF))
    if unknown := set(kwargs) - {_OPTION_OF[mode]}:
        raise ValueError(f"pad: mode {mode!r} does not take {sorted(unknown)}")
    given: Any = kwargs.get(_OPTION_OF[mode] or "", None if mode in _STATISTICS else 0)
    if mode == "empty" or (mode == "constant" and not ndim(given)):
        return pb.pad(x, pad_width, constant_values=given)
    if mode != "constant" and mode in get_args(PadMode):
        return pb.pad(x, pad_width, mode)
    given = given if mode in _STATISTICS else as_tensor(given, x.device)
    spread: Any = np.broadcast_to if mode in _STATISTICS else pb.broadcast_to
    widths, options = np.broadcast_to(pad_width, (x.ndim, 2)), spread(given, (x.ndim, 2))
    for axis in range(x.ndim):
        rows, (before, after) = pb.moveaxis(x, axis, 0), as_shape("pad", widths[axis])
        first = _border(mode, rows, before, options[axis, 0])
        last = _border(mode, rows[::-1], after, options[axis, 1])[::-1]
        x = pb.moveaxis(pb.concat([first, rows, last]), 0, axis)
    return x
