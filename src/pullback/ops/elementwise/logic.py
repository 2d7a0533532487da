"""Comparisons, boolean and bitwise operations, and `where`."""

from math import inf
from numbers import Integral
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.primitive import Linearity
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT, INTEGER, REAL, SIGNED, DType, bool_
from pullback.ops.elementwise.base import Elementwise
from pullback.ops.operands import as_tensor, device_of
from pullback.ops.promotion import binary, promote, unary_inexact
from pullback.ops.values.conversion import cast, moved


def _boolean(dtype: DType) -> DType:
    return bool_


class Where(Elementwise):
    moves_data = True

    def infer(self, *specs: Spec) -> Spec:
        if specs[0].dtype is not bool_:
            raise TypeError(
                f"where: the condition must be bool, got {specs[0].dtype}. Compare it, as in x != 0"
            )
        return super().infer(*specs)


_ORDERED, _BITS = REAL | {bool_}, INTEGER | {bool_}

EQUAL = Elementwise("equal", "equal", gives=_boolean)
NOT_EQUAL = Elementwise("not_equal", "not_equal", gives=_boolean)
LESS = Elementwise("less", "less", takes=_ORDERED, gives=_boolean)
LESS_EQUAL = Elementwise("less_equal", "less_equal", takes=_ORDERED, gives=_boolean)
SIGNBIT = Elementwise("signbit", "signbit", takes=FLOAT, gives=_boolean)
BITWISE_AND = Elementwise("bitwise_and", "bitwise_and", takes=_BITS)
BITWISE_OR = Elementwise("bitwise_or", "bitwise_or", takes=_BITS)
BITWISE_XOR = Elementwise("bitwise_xor", "bitwise_xor", takes=_BITS)
LEFT_SHIFT = Elementwise("bitwise_left_shift", "left_shift", takes=INTEGER)
RIGHT_SHIFT = Elementwise("bitwise_right_shift", "right_shift", takes=INTEGER)
WHERE = Where(
    "where",
    "where",
    None,
    lambda g, x: where(x, g, 0),
    lambda g, x: where(x, 0, g),
    cost=8,
    linearity=Linearity.JOINT,
)


def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere. The other gets a gradient of exactly 0.

    >>> x = pb.tensor([-4.0, 4.0], requires_grad=True)
    >>> pb.where(x > 0, x.sqrt(), x).backward()[x]
    tensor([1.  , 0.25])
    """
    branches = promote(x1, x2)
    condition = as_tensor(condition, branches[0].device)
    if not (isinstance(x1, Tensor) or isinstance(x2, Tensor)):
        branches = [moved(branch, condition.device) for branch in branches]
    return apply(WHERE, condition, *branches)


def _truths(*values: Any) -> list[Any]:
    device = device_of(*values)
    return [x if isinstance(x, bool) else cast(as_tensor(x, device), bool_) for x in values]


def _compare(primitive: Elementwise, x: Any, y: Any) -> Tensor:
    try:
        return binary(primitive, x, y)
    except OverflowError:  # An integer that the dtype cannot hold is beyond all that it can.
        if isinstance(x, Tensor) and x.dtype not in INEXACT and isinstance(y, Integral):
            return binary(primitive, x, -inf if y < 0 else inf)
        if isinstance(y, Tensor) and y.dtype not in INEXACT and isinstance(x, Integral):
            return binary(primitive, -inf if x < 0 else inf, y)
        raise


def equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether `x1 == x2`.

    >>> pb.equal(pb.tensor([1, 2]), 2)
    tensor([False,  True])
    """
    return _compare(EQUAL, x1, x2)


def not_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether `x1 != x2`.

    >>> pb.not_equal(pb.tensor([1, 2]), 2)
    tensor([ True, False])
    """
    return _compare(NOT_EQUAL, x1, x2)


def less(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether `x1 < x2`.

    >>> pb.less(pb.tensor([1, 2]), 2)
    tensor([ True, False])
    """
    return _compare(LESS, x1, x2)


def less_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether `x1 <= x2`.

    >>> pb.less_equal(pb.tensor([2, 3]), 2)
    tensor([ True, False])
    """
    return _compare(LESS_EQUAL, x1, x2)


def greater(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether `x1 > x2`.

    >>> pb.greater(pb.tensor([2, 3]), 2)
    tensor([False,  True])
    """
    return _compare(LESS, x2, x1)


def greater_equal(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether `x1 >= x2`.

    >>> pb.greater_equal(pb.tensor([1, 2]), 2)
    tensor([False,  True])
    """
    return _compare(LESS_EQUAL, x2, x1)


def logical_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether both are true, or not zero.

    >>> pb.logical_and(pb.tensor([True, False]), True)
    tensor([ True, False])
    """
    return binary(BITWISE_AND, *_truths(x1, x2))


def logical_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether either is true, or not zero.

    >>> pb.logical_or(pb.tensor([True, False]), False)
    tensor([ True, False])
    """
    return binary(BITWISE_OR, *_truths(x1, x2))


def logical_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """Whether exactly one is true, or not zero.

    >>> pb.logical_xor(pb.tensor([True, False]), True)
    tensor([False,  True])
    """
    return binary(BITWISE_XOR, *_truths(x1, x2))


def logical_not(x: TensorLike, /) -> Tensor:
    """Whether `x` is false, or zero.

    >>> pb.logical_not(pb.tensor([True, False]))
    tensor([False,  True])
    """
    return binary(EQUAL, x, False)


def bitwise_and(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 & x2`.

    >>> pb.bitwise_and(pb.tensor(6), 3)
    tensor(2)
    """
    return binary(BITWISE_AND, x1, x2)


def bitwise_or(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 | x2`.

    >>> pb.bitwise_or(pb.tensor(6), 3)
    tensor(7)
    """
    return binary(BITWISE_OR, x1, x2)


def bitwise_xor(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 ^ x2`.

    >>> pb.bitwise_xor(pb.tensor(6), 3)
    tensor(5)
    """
    return binary(BITWISE_XOR, x1, x2)


def bitwise_invert(x: TensorLike, /) -> Tensor:
    """`~x`.

    >>> pb.bitwise_invert(pb.tensor(6))
    tensor(-7)
    """
    x = as_tensor(x)
    if x.dtype not in _BITS:
        raise TypeError(f"bitwise_invert: needs bool or integers, got {x.dtype}")
    ones = True if x.dtype is bool_ else -1 if x.dtype in SIGNED else 256**x.dtype.itemsize - 1
    return binary(BITWISE_XOR, x, ones)


def bitwise_left_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 << x2`.

    >>> pb.bitwise_left_shift(pb.tensor(6), 1)
    tensor(12)
    """
    return binary(LEFT_SHIFT, x1, x2)


def bitwise_right_shift(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 >> x2`.

    >>> pb.bitwise_right_shift(pb.tensor(6), 1)
    tensor(3)
    """
    return binary(RIGHT_SHIFT, x1, x2)


def isnan(x: TensorLike, /) -> Tensor:
    """Whether `x` is NaN.

    >>> pb.isnan(pb.tensor([1.0, pb.nan]))
    tensor([False,  True])
    """
    x = as_tensor(x)
    return x != x


def isinf(x: TensorLike, /) -> Tensor:
    """Whether `x`, or either of its parts, is infinite.

    >>> pb.isinf(pb.tensor([1.0, -pb.inf]))
    tensor([False,  True])
    """
    x = as_tensor(x)
    return isinf(x.real) | isinf(x.imag) if x.dtype in COMPLEX else abs(x) == inf


def isfinite(x: TensorLike, /) -> Tensor:
    """Whether `x` is neither infinite nor NaN.

    >>> pb.isfinite(pb.tensor([1.0, pb.nan]))
    tensor([ True, False])
    """
    x = as_tensor(x)
    return isfinite(x.real) & isfinite(x.imag) if x.dtype in COMPLEX else abs(x) < inf


def signbit(x: TensorLike, /) -> Tensor:
    """Whether the sign bit of `x` is set.

    >>> pb.signbit(pb.tensor([0.0, -0.0]))
    tensor([False,  True])
    """
    return unary_inexact(SIGNBIT, x)
