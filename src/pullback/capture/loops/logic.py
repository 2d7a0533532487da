"""Truth, and the expressions that choose by it: `and`, `or`, `not` and `a if c else b`."""

from collections.abc import Callable
from typing import Any

from pullback.capture.loops.forms import RESULT
from pullback.capture.loops.numbers import BOOL, Number, arithmetic, kind, number, tensor
from pullback.capture.loops.session import is_staged
from pullback.capture.loops.staging import branches
from pullback.ir.dtypes import bool_
from pullback.ops.shapes.movement import reshaped


def truth(value: Any) -> bool | Number:
    """`bool(value)`, which is staged if `value` is."""
    if type(value) is bool or not is_staged(value):
        return bool(value)
    if isinstance(value, Number):
        return value if kind(value) == BOOL else arithmetic("ne", value, 0)
    if value.size != 1:
        raise ValueError(
            f"the truth of an array of shape {value.shape} is ambiguous. Use .any() or .all()"
        )
    return number(reshaped(value if value.dtype is bool_ else value != 0, ()))  # type: ignore[no-any-return]


def negation(flag: bool | Number) -> Any:
    return number(~tensor(flag)) if isinstance(flag, Number) else not flag


def conditional(flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if not isinstance(flag, Number):
        return if_true() if flag else if_false()
    return branches(flag, lambda: {RESULT: if_true()}, lambda: {RESULT: if_false()})[RESULT]


def both(first: Any, second: Callable[[], Any]) -> Any:
    flag = truth(first)
    return conditional(flag, second, lambda: False if flag is first else first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    flag = truth(first)
    return conditional(flag, lambda: True if flag is first else first, second)
