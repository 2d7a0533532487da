"""Arithmetic, powers, rounding and the parts of complex numbers."""

import math
from typing import Any

import numpy as np

from pullback.core.calls import Call
from pullback.core.dispatch import apply, as_view_of
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.primitive import Linearity, Primitive
from pullback.core.tape import History, Link
from pullback.core.tensor import Tensor, TensorLike, resolve, wrap
from pullback.ir import dtypes
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT, INTEGER, NUMERIC, REAL
from pullback.ops.elementwise.base import Composite, Elementwise
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import as_tensor
from pullback.ops.promotion import binary, inexact, promote, unary, unary_inexact
from pullback.ops.shapes.movement import filled
from pullback.ops.values.conversion import IDENTITY, cast


def chain(g: TensorLike, derivative: TensorLike) -> Tensor:
    """`g * derivative`, but 0 wherever `g` is 0. That keeps NaN out of unused branches."""
    return binary(CHAIN, g, derivative)


def conjugated(x: Tensor) -> Tensor:
    """The conjugate of `x`, which is `x` itself if it is real."""
    return apply(CONJ, x) if spec_of(x).dtype in COMPLEX else x


def along(g: Tensor, derivative: Tensor) -> Tensor:
    """The gradient through a holomorphic function that has this derivative."""
    return binary(CHAIN, g, conjugated(derivative))


def chain_divide(g: TensorLike, divisor: TensorLike) -> Tensor:
    """`g / divisor`, but 0 wherever `g` is 0. The reciprocal may overflow where this does not."""
    return binary(CHAIN_DIVIDE, g, divisor)


def over(g: Tensor, divisor: Tensor) -> Tensor:
    """The gradient through a holomorphic function whose derivative is `1 / divisor`."""
    return binary(CHAIN_DIVIDE, g, conjugated(divisor))


def flat(g: Tensor) -> Tensor:
    """The gradient through a function that is constant almost everywhere."""
    return filled(spec_of(g), 0)


def _chain_twin(xp: Any, g: Any, derivative: Any) -> Any:
    product = g * derivative
    # Counting is several times cheaper than selecting, and most gradients have no zero.
    return product if xp.count_nonzero(g) == g.size else xp.where(g == 0, 0, product)


def _chain_divide_twin(xp: Any, g: Any, divisor: Any) -> Any:
    quotient = g / divisor
    return quotient if xp.count_nonzero(g) == g.size else xp.where(g == 0, 0, quotient)


def _complex_twin(xp: Any, x: Any, y: Any) -> Any:
    result = xp.empty(np.broadcast_shapes(x.shape, y.shape), dtypes.complex_of(x.dtype))
    result.real, result.imag = x, y
    return result


def _power_twin(xp: Any, x: Any, y: Any) -> Any:
    if x.dtype.kind == "f" and xp.count_nonzero(is_root := y == 0.5):
        # NumPy may take a square root, which differs from the power at -0 and -inf.
        x = xp.where(is_root & (x == -math.inf), math.inf, x)
        return xp.where(is_root & (x == 0), 0, xp.power(x, y))
    if x.dtype.kind != "i":
        return xp.power(x, y)
    reciprocal = xp.where(xp.abs(x) == 1, xp.power(x, y & 1), 0)
    return xp.where(y < 0, reciprocal, xp.power(x, xp.maximum(y, 0)))


def _floor_divide_twin(xp: Any, x: Any, y: Any) -> Any:
    """With an infinite operand the Array API prefers the plain quotient to Python's answer."""
    if x.dtype not in FLOAT:
        return xp.floor_divide(x, y)
    return xp.where(xp.isinf(x) | xp.isinf(y), x / y, xp.floor_divide(x, y))


def _share(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, g * 0.5, g))


ADD = Elementwise("add", "add", lambda g: g, lambda g: g, linearity=Linearity.JOINT)
SUBTRACT = Elementwise(
    "subtract", "subtract", lambda g: g, lambda g: -g, takes=NUMERIC, linearity=Linearity.JOINT
)
NEGATIVE = Elementwise(
    "negative", "negative", lambda g: -g, takes=NUMERIC, linearity=Linearity.JOINT
)
MULTIPLY = Elementwise(
    "multiply",
    "multiply",
    lambda g, y: along(g, y),
    lambda g, x: along(g, x),
    linearity=Linearity.EACH,
)
CHAIN = Elementwise(
    "chain",
    _chain_twin,
    lambda g, y: along(g, y),
    lambda g, x: chain(conjugated(x), g),
    takes=INEXACT,
    cost=8,
    linearity=Linearity.EACH,
)
DIVIDE = Elementwise(
    "divide",
    "divide",
    lambda g, y: over(g, y),
    lambda g, y, out: over(along(g, -out), y),
    takes=INEXACT,
    linearity=Linearity.FIRST,
)
CHAIN_DIVIDE = Elementwise(
    "chain_divide",
    _chain_divide_twin,
    lambda g, y: over(g, y),
    lambda g, x, y: -over(chain(conjugated(x), over(g, y)), y),
    takes=INEXACT,
    cost=8,
    linearity=Linearity.FIRST,
)
FLOOR_DIVIDE = Elementwise("floor_divide", _floor_divide_twin, flat, flat, takes=REAL, cost=4)
REMAINDER = Elementwise(
    "remainder", "remainder", lambda g: g, lambda g, x, y: chain(g, -(x // y)), takes=REAL, cost=4
)
POW = Elementwise(
    "pow",
    _power_twin,
    lambda g, x, y: along(g, chain(y, x ** (y - 1))),
    lambda g, x, out: along(g, out * where(x == 0, 1, x).log()),
    takes=NUMERIC,
    is_precise=True,
    cost=4,
)
NEGATIVE_POWER = Composite(  # Its derivative overflows before its value, so is never formed.
    "negative_power",
    lambda x, y: binary(POW, x, y),
    lambda g, x, y, out: over(along(g, y * out), x),
    lambda g, x, out: along(g, out * where(x == 0, 1, x).log()),
)
SQUARE = Composite("square", lambda x: x * x, lambda g, x: along(g, 2 * x))
SQRT = Elementwise("sqrt", "sqrt", lambda g, out: along(g, 0.5 / out), takes=INEXACT)
ABS = Elementwise("abs", "abs", lambda g, x: chain(g, sign(x)), gives=dtypes.real_part)
SQUARED_ABS = Composite(
    "squared_abs", lambda x: apply(SQUARE, abs(x)), lambda g, x: chain(g, 2 * x)
)
LENGTH = Composite(  # Graph files may hold this root of a sum of squares. Its gradient at 0 is 0.
    "length", lambda x: sqrt(x), lambda g, x: chain(where(x == 0, 0, g), 0.5 / sqrt(x))
)
SQUARED_LENGTH = Composite("squared_length", lambda x: apply(SQUARE, sqrt(x)), lambda g: g)
SMOOTH_SQUARES: dict[Primitive, Primitive] = {ABS: SQUARED_ABS, LENGTH: SQUARED_LENGTH}
"""Primitives with a kink at 0, and their squares, which have none."""
SIGN = Elementwise("sign", "sign", flat, takes=REAL)
COPYSIGN = Elementwise(
    "copysign", "copysign", lambda g, x, out: chain(g, sign(x) * sign(out)), flat, takes=FLOAT
)
NEXTAFTER = Elementwise("nextafter", "nextafter", lambda g: g, flat, takes=FLOAT)
NEXTAFTER.moves_data = True  # Its twin must step in the operands' own precision.
MAXIMUM = Elementwise(
    "maximum",
    "maximum",
    lambda g, x, y: _share(g, x < y, x == y),
    lambda g, x, y: _share(g, y < x, x == y),
    takes=dtypes.ALL - COMPLEX,
    cost=4,
)
MINIMUM = Elementwise(
    "minimum",
    "minimum",
    lambda g, x, y: _share(g, x > y, x == y),
    lambda g, x, y: _share(g, y > x, x == y),
    takes=dtypes.ALL - COMPLEX,
    cost=4,
)
CLIP = Composite(
    "clip",
    lambda x, low, high: minimum(maximum(x, low), high),
    lambda g, x, y, z: where((x < y) | (x > z), 0, g),
    lambda g, x, y, z: where((x < y) & (y <= z), g, 0),
    lambda g, x, y, z: where((x > z) | ((x < y) & (y > z)), g, 0),
)
FLOOR = Elementwise("floor", "floor", flat, takes=FLOAT)
CEIL = Elementwise("ceil", "ceil", flat, takes=FLOAT)
TRUNC = Elementwise("trunc", "trunc", flat, takes=FLOAT)
ROUND = Elementwise("round", "rint", flat, takes=INEXACT)
CONJ = Elementwise(
    "conj", "conj", lambda g: conjugated(g), takes=COMPLEX, linearity=Linearity.JOINT
)
REAL_PART = Elementwise(
    "real", "real", lambda g: g, takes=COMPLEX, gives=dtypes.real_part, linearity=Linearity.JOINT
)
IMAG_PART = Elementwise(
    "imag",
    "imag",
    lambda g: complex(0, g),
    takes=COMPLEX,
    gives=dtypes.real_part,
    linearity=Linearity.JOINT,
)
FROM_PARTS = Elementwise(
    "complex",
    _complex_twin,
    lambda g: real(g),
    lambda g: imag(g),
    takes=FLOAT - dtypes.HALF,
    gives=dtypes.complex_of,
    linearity=Linearity.JOINT,
)


def pow(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1` to the power `x2`. A negative power of an integer is truncated towards 0.

    >>> pb.pow(pb.tensor([2.0, 3.0]), 3)
    tensor([ 8., 27.])
    """
    if isinstance(x1, Tensor) and type(x2) is int:
        if x2 == 2:
            return square(x1)
        if x2 in (3, 4) and x1.dtype is dtypes.float32:
            return square(x1) * x1 if x2 == 3 else square(square(x1))
        if x2 < 0 and x1.dtype not in INEXACT:
            raise TypeError(f"pow: a negative power of {x1.dtype} is no integer. Use a float power")
    elif isinstance(x1, Tensor) and type(x2) is float and x2 == 2 and x1.dtype in FLOAT:
        return square(x1)
    if isinstance(x2, int | float) and x2 < 0 and isinstance(x1, Tensor) and x1.dtype in INEXACT:
        return binary(NEGATIVE_POWER, x1, x2)
    return binary(POW, x1, x2)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`x`, limited to the range from `min` to `max`. On a bound, the gradient goes to `x`.

    >>> pb.clip(pb.tensor([-2.0, 0.5, 2.0]), 0, 1)
    tensor([0. , 0.5, 1. ])
    """
    x = as_tensor(x)
    is_integer = x.dtype in INTEGER
    lowest, highest = (
        (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if is_integer else (-math.inf, math.inf)
    )
    low = lowest if min is None or (type(min) is int and min < lowest) else min
    high = highest if max is None or (type(max) is int and max > highest) else max
    return apply(CLIP, *promote(x, low, high))


def affine(x: TensorLike, scale: TensorLike, shift: TensorLike) -> Tensor:
    """`x * scale + shift`.

    >>> pb.affine(pb.tensor([1.0, 2.0]), 10, 1)
    tensor([11., 21.])
    """
    return add(multiply(x, scale), shift)


def _rounded(primitive: Elementwise, x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return apply(primitive if x.dtype in INEXACT else IDENTITY, x)


def add(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 + x2`.

    >>> pb.add(pb.tensor([1, 2]), 10)
    tensor([11, 12])
    """
    return binary(ADD, x1, x2)


def subtract(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 - x2`.

    >>> pb.subtract(pb.tensor([1, 2]), 1)
    tensor([0, 1])
    """
    return binary(SUBTRACT, x1, x2)


def multiply(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 * x2`.

    >>> pb.multiply(pb.tensor([1, 2]), 3)
    tensor([3, 6])
    """
    if type(x2) is Tensor and (maker := history_of(x2) or node_of(x2).op) is not None:
        call = getattr(maker, "call", None)  # A glance at this spares nearly every product.
        is_kinked = call is not None and call.primitive in SMOOTH_SQUARES
        if is_kinked and isinstance(x1, Tensor) and (smooth := _without_kink(x1, x2)) is not None:
            return smooth
    return binary(MULTIPLY, x1, x2)


def divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 / x2`. Integers give the default float.

    >>> pb.divide(pb.tensor([1, 2]), 2)
    tensor([0.5, 1. ])
    """
    return binary(DIVIDE, x1, x2, inexact)


def floor_divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 // x2`, rounded down.

    >>> pb.floor_divide(pb.tensor([7, -7]), 2)
    tensor([ 3, -4])
    """
    return binary(FLOOR_DIVIDE, x1, x2)


def remainder(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 % x2`, with the sign of `x2`.

    >>> pb.remainder(pb.tensor([7, -7]), 3)
    tensor([1, 2])
    """
    return binary(REMAINDER, x1, x2)


def maximum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The greater of the two, or NaN if either is. Ties share the gradient.

    >>> pb.maximum(pb.tensor([1, 5]), 3)
    tensor([3, 5])
    """
    return binary(MAXIMUM, x1, x2)


def minimum(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The lesser of the two, or NaN if either is. Ties share the gradient.

    >>> pb.minimum(pb.tensor([1, 5]), 3)
    tensor([1, 3])
    """
    return binary(MINIMUM, x1, x2)


def copysign(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The size of `x1` with the sign of `x2`.

    >>> pb.copysign(pb.tensor(2.0), -0.0)
    tensor(-2.)
    """
    return binary(COPYSIGN, x1, x2, inexact)


def nextafter(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The float next to `x1`, on the side of `x2`.

    >>> pb.nextafter(pb.tensor(1.0), 2.0)
    tensor(1.0000001)
    """
    return binary(NEXTAFTER, x1, x2, inexact)


def negative(x: TensorLike, /) -> Tensor:
    """`-x`.

    >>> pb.negative(pb.tensor(2))
    tensor(-2)
    """
    return unary(NEGATIVE, x)


def positive(x: TensorLike, /) -> Tensor:
    """`+x`.

    >>> pb.positive(pb.tensor(2))
    tensor(2)
    """
    return unary(IDENTITY, x)


def abs(x: TensorLike, /) -> Tensor:
    """The absolute value. Its gradient at 0 is 0.

    >>> pb.abs(pb.tensor(3 + 4j))
    tensor(5.)
    """
    return unary(ABS, x)


def sign(x: TensorLike, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0.

    >>> pb.sign(pb.tensor([-3.0, 0.0, 2.0]))
    tensor([-1.,  0.,  1.])
    """
    x = as_tensor(x)
    return where(x == 0, 0, x / abs(x)) if x.dtype in COMPLEX else apply(SIGN, x)


def square(x: TensorLike, /) -> Tensor:
    """`x * x`.

    >>> pb.square(pb.tensor(3))
    tensor(9)
    """
    smooth = _without_kink(x, x) if isinstance(x, Tensor) else None
    return unary(SQUARE, x) if smooth is None else smooth


def _without_kink(x: Tensor, y: Tensor) -> Tensor | None:
    """`smooth_square`, wherever the `abs` or the norm may be left out."""
    if modes.recording is not None:
        return smooth_square(resolve(x), resolve(y))
    # An expression keeps all of its parts, since `derive` may be asked for any.
    return None if array_of(x) is None else smooth_square(x, y)


def smooth_square(x: Tensor, y: Tensor) -> Tensor | None:
    """`x * y` from their operand, if both are its `abs` or its norm. Otherwise None.

    The kink would make the Hessian 0 at 0.
    """
    if (first := _before_kink(x)) is None or (second := _before_kink(y)) is None:
        return None
    (call, node, history), (other_call, other, other_history) = first, second
    is_same = node is other or (node.op and (node.op, node.index) == (other.op, other.index))
    is_alike = call.primitive is other_call.primitive and call.params == other_call.params
    if not (is_same and is_alike and history is other_history):
        return None
    return apply(SMOOTH_SQUARES[call.primitive], wrap(node, history), **call.params)


def _before_kink(x: Tensor) -> tuple[Call, Node, History | None] | None:
    """If `x` is an `abs` or a norm: its call, and its operand."""
    link, op = history_of(x), node_of(x).op
    if isinstance(link, Link):
        if link.saved and link.call.primitive in SMOOTH_SQUARES:
            return link.call, link.saved[0], link.parents[0]
    elif link is None and op is not None and op.call.primitive in SMOOTH_SQUARES:
        is_differentiable = op.passes_gradients and op.call.is_differentiable
        return (op.call, op.operands[0], None) if is_differentiable else None
    return None


def sqrt(x: TensorLike, /) -> Tensor:
    """The square root.

    >>> pb.sqrt(pb.tensor(9.0))
    tensor(3.)
    """
    return unary_inexact(SQRT, x)


def reciprocal(x: TensorLike, /) -> Tensor:
    """`1 / x`.

    >>> pb.reciprocal(pb.tensor(4.0))
    tensor(0.25)
    """
    return divide(1, as_tensor(x))


def floor(x: TensorLike, /) -> Tensor:
    """Rounded down.

    >>> pb.floor(pb.tensor(-1.5))
    tensor(-2.)
    """
    return _rounded(FLOOR, x)


def ceil(x: TensorLike, /) -> Tensor:
    """Rounded up.

    >>> pb.ceil(pb.tensor(-1.5))
    tensor(-1.)
    """
    return _rounded(CEIL, x)


def trunc(x: TensorLike, /) -> Tensor:
    """Rounded towards 0.

    >>> pb.trunc(pb.tensor(-1.5))
    tensor(-1.)
    """
    return _rounded(TRUNC, x)


def round(x: TensorLike, /) -> Tensor:
    """Rounded to the nearest whole number, and halves to the even one.

    >>> pb.round(pb.tensor([1.5, 2.5]))
    tensor([2., 2.])
    """
    return _rounded(ROUND, x)


def conj(x: TensorLike, /) -> Tensor:
    """The complex conjugate.

    >>> pb.conj(pb.tensor(1 + 2j))
    tensor(1.-2.j)
    """
    x = as_tensor(x)
    return apply(CONJ if x.dtype in COMPLEX else IDENTITY, x)


def real(x: TensorLike, /) -> Tensor:
    """The real part.

    >>> pb.real(pb.tensor(1 + 2j))
    tensor(1.)
    """
    x = as_tensor(x)
    return as_view_of(x, apply(REAL_PART if x.dtype in COMPLEX else IDENTITY, x))


def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part.

    >>> pb.imag(pb.tensor(1 + 2j))
    tensor(2.)
    """
    x = as_tensor(x)
    return as_view_of(x, apply(IMAG_PART, x) if x.dtype in COMPLEX else where(False, x, False))


def complex(real: TensorLike, imag: TensorLike, /) -> Tensor:
    """The complex numbers that have these parts.

    >>> pb.complex(pb.tensor(1.0), 2.0)
    tensor(1.+2.j)
    """
    parts = promote(real, imag, then=inexact)
    return apply(FROM_PARTS, *(cast(part, dtypes.working(part.dtype)) for part in parts))
