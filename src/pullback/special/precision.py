"""Formulas that need double precision on the way to a result in any."""

from collections.abc import Callable, Sequence
from functools import wraps

from pullback.core.errors import user_operation
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, float64
from pullback.ops.elementwise.base import fuse
from pullback.ops.promotion import inexact, promote
from pullback.ops.values.conversion import cast


def real_operands(name: str, *values: TensorLike) -> list[Tensor]:
    operands = promote(*values, then=inexact)
    if operands[0].dtype in COMPLEX:
        raise TypeError(f"{user_operation(name)}: needs real numbers, got {operands[0].dtype}")
    return operands


def in_double(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An elementwise `formula` for float64, as one kernel for real operands of any dtype."""

    @wraps(formula)
    def rounded_once(*operands: Tensor) -> Tensor:
        return cast(formula(*(cast(x, float64) for x in operands)), operands[0].dtype)

    fused: Callable[..., Tensor] = fuse(rounded_once)
    return lambda *values: fused(*real_operands(formula.__name__, *values))


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule. The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]
