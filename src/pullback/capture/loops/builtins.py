"""Python's built-in functions and the module `math`, for staged values."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pullback.capture.loops import contractions, numbers
from pullback.capture.loops.errors import required
from pullback.capture.loops.forms import RESULT, Fixed, Slot, as_slot, from_slot, joined_part
from pullback.capture.loops.library import call_function, call_method
from pullback.capture.loops.logic import truth
from pullback.capture.loops.numbers import DTYPES, FLOAT, INT, TYPES, Number, is_number, number
from pullback.capture.loops.operators import OURS, binary, unary
from pullback.capture.loops.sequences import each
from pullback.capture.loops.session import is_scalar, is_staged, produced
from pullback.capture.loops.subscripts import get_item
from pullback.capture.loops.varying import Varying, data_of, extents_of
from pullback.core.dtypes import kind_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, float64, int64
from pullback.ops.elementwise import arithmetic, logic, transcendental
from pullback.ops.operands import is_tracked
from pullback.ops.values.conversion import cast


def _stays_tensor(value: Any) -> bool:
    """Whether a Python number cannot stand for `value`: it is staged, or it has a gradient."""
    return is_staged(value) or is_tracked(value)


def _single(value: Any, kind: int) -> Tensor:
    """A number or a tensor of one element, without axes and in the dtype of this kind."""
    if is_number(value):
        value = numbers.tensor(value)
    elif not isinstance(value, Tensor):
        return numbers.tensor(TYPES[kind](value))
    if value.size != 1 or kind_of(value.dtype) > max(kind, FLOAT):
        raise TypeError(
            f"needs one {TYPES[kind].__name__}, got {value.dtype} of shape {value.shape}"
        )
    return cast(value.reshape(()) if value.ndim else value, DTYPES[kind])


def _rounded(rounding: Callable[[Tensor], Tensor], native: Any, *args: Any, **options: Any) -> Any:
    """`int`, `round` or `math.floor`, which give a Python integer."""
    if len(args) != 1 or options or not isinstance(value := args[0], Tensor):
        return native(*args, **options)
    if not is_staged(value):
        return native(value.item())
    if isinstance(value, Number) and numbers.kind(value) <= INT:
        return numbers.as_integer(value)
    if kind_of(value.dtype) <= INT:
        return number(
            numbers.plain(value).reshape(()) if kind_of(value.dtype) else _single(value, INT)
        )
    x = _single(value, FLOAT)
    x = required(x, ~logic.isnan(x), ValueError, "cannot convert float NaN to integer")
    x = required(x, (x >= -(2.0**63)) & (x < 2.0**63), OverflowError, "a float does not fit int64")
    return number(cast(rounding(x), int64))


def _round(*args: Any, **options: Any) -> Any:
    if len(args) == 2 and type(args[0]) is Tensor and args[1] is not None:
        return call_function(np.round, *args)
    return _rounded(arithmetic.round, round, *args, **options)


def _float(*args: Any) -> Any:
    is_kept = len(args) == 1 and _stays_tensor(args[0])
    return number(_single(args[0], FLOAT)) if is_kept else float(*args)


def _complex(*args: Any, **options: Any) -> Any:
    if options or not any(map(_stays_tensor, args)):
        return complex(*args, **options)
    if len(args) == 1:
        return number(_single(args[0], numbers.COMPLEX))
    return number(arithmetic.complex(*(_single(part, FLOAT) for part in args)))


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, OURS) and value.ndim else len(value)


def _extreme(native: Any, *args: Any, **options: Any) -> Any:
    """`min` or `max`. Of equal items, or where one is NaN, the earlier is kept."""
    if len(args) == 1 and isinstance(args[0], OURS) and not options:
        whole = args[0]
        if whole.ndim == 1 and (isinstance(whole, Varying) or is_staged(whole)):
            return _extreme_element(native, whole)
    items = list(each(args[0])) if len(args) == 1 else list(args)
    if not args or options.get("key") or not any(map(is_staged, items)):
        return native(items, **options) if args else native(**options)
    return reduce(partial(_better, native), items)


def _as_varying(x: Any) -> Varying:
    return Varying(data_of(x), extents_of(x))


def _extreme_element(native: Any, x: Any) -> Any:
    """Python passes over a NaN, unless that is the first element."""
    whole = _as_varying(x)
    if kind_of(x.dtype) == FLOAT:
        first = get_item(x, 0)
        whole = Varying(logic.where(logic.isnan(whole.data), first, whole.data), whole.extents)
    return produced(contractions.reduced(native.__name__, whole))


def _better(native: Any, best: Any, item: Any) -> Any:
    if all(is_number(x) and numbers.kind(x) == INT for x in (best, item)):
        return (numbers.least if native is min else numbers.greatest)(best, item)
    flag = truth(binary("lt" if native is min else "gt", item, best))
    slot = joined_part(RESULT, Fixed(item), Fixed(best))
    if not isinstance(flag, Number) or not isinstance(slot, Slot):
        return item if flag is True else best
    return from_slot(
        logic.where(numbers.tensor(flag), as_slot(item, slot), as_slot(best, slot)), slot
    )


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Varying) or (is_staged(items) and items.ndim):
        total = contractions.reduced("sum", _as_varying(items), 0)
        if items.dtype in INTEGER:  # They are added in their own dtype.
            total = call_method("astype", total, items.dtype)
        return binary("add", start, produced(total))
    items = list(each(items))
    if not any(isinstance(x, OURS) for x in (start, *items)):
        return sum(items, start)
    return reduce(partial(binary, "add"), items, start)


def _quantified(native: Any, items: Any) -> Any:
    """`any` or `all`. Past a staged item it cannot stop early, so it reads the rest."""
    if isinstance(items, Varying) and items.ndim == 1:
        return truth(contractions.reduced(native.__name__, items))
    if is_staged(items) and items.ndim == 1:
        return truth(getattr(items, native.__name__)())
    result: Any = native is all
    for item in each(items):
        if (flag := truth(item)) is (native is any):
            return flag
        result = numbers.arithmetic("or_" if native is any else "and_", result, flag)
    return result


def _divmod(a: Any, b: Any) -> Any:
    if not (isinstance(a, OURS) or isinstance(b, OURS)):
        return divmod(a, b)
    return binary("floordiv", a, b), binary("mod", a, b)


def _pow(*args: Any, **options: Any) -> Any:
    return binary("pow", *args) if len(args) == 2 and not options else pow(*args, **options)


def _isinstance(value: Any, kinds: Any) -> bool:
    """An array is an instance of what NumPy's would be, besides being a tensor."""
    if isinstance(value, Number):
        return isinstance(TYPES[numbers.kind(value)](0), kinds)
    if not isinstance(value, OURS):
        return isinstance(value, kinds)
    is_single = isinstance(value, Tensor) and is_scalar(value)
    if is_single and isinstance(value.dtype.type(0), kinds):
        return True
    data = value.data if isinstance(value, Varying) else value
    return isinstance(data, kinds) or (not is_single and isinstance(np.empty(0), kinds))


def _type(*args: Any, **options: Any) -> Any:
    is_staged_number = len(args) == 1 and isinstance(args[0], Number)
    return TYPES[numbers.kind(args[0])] if is_staged_number else type(*args, **options)


def _math(native: Any, function: Callable[..., Tensor], *args: Any) -> Any:
    """A function of `math`, which raises where its result would be NaN or infinite."""
    if not any(map(_stays_tensor, args)):
        return native(*args)
    if native is math.log and len(args) == 2:
        return binary("truediv", *(_math(native, function, each) for each in args))
    operands = [_single(each, FLOAT) for each in args]
    result = function(*operands)
    if result.dtype is float64 and native.__name__ not in _NEVER_FAIL:
        total = reduce(logic.logical_and, map(logic.isfinite, operands))
        is_nan = reduce(logic.logical_or, map(logic.isnan, operands))
        result = required(result, is_nan | ~logic.isnan(result), ValueError, "math domain error")
        error = ValueError if native.__name__.startswith(("log", "atanh")) else OverflowError
        result = required(result, ~total | logic.isfinite(result), error, "math range error")
    return number(result)


_NEVER_FAIL = ("tanh", "atan", "atan2", "asinh", "erf", "erfc", "fabs", "copysign")
_TRANSCENDENTAL = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "hypot", "atan2"),
)
_MATH: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(transcendental, name) for name in _TRANSCENDENTAL},
    **{name: getattr(arithmetic, name) for name in ("sqrt", "pow", "copysign")},
    **{name: getattr(logic, name) for name in ("isnan", "isinf", "isfinite")},
    "fabs": arithmetic.abs,
    "fmod": lambda x, y: abs(x) % abs(y) * arithmetic.copysign(1.0, x.detach()),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
}

REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    abs: partial(unary, "abs"),
    all: partial(_quantified, all),
    any: partial(_quantified, any),
    bool: lambda value=False: truth(value),
    complex: _complex,
    divmod: _divmod,
    float: _float,
    int: partial(_rounded, arithmetic.trunc, int),
    isinstance: _isinstance,
    len: _length,
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    pow: _pow,
    round: _round,
    sum: _sum,
    type: _type,
    math.floor: partial(_rounded, arithmetic.floor, math.floor),
    math.ceil: partial(_rounded, arithmetic.ceil, math.ceil),
    math.trunc: partial(_rounded, arithmetic.trunc, math.trunc),
    **{getattr(math, x): partial(_math, getattr(math, x), ours) for x, ours in _MATH.items()},
}
