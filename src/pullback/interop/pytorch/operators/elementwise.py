"""Operators that work on each element."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pullback as pb
from pullback import nn, special
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.table import Layout, Promotion, rule
from pullback.ir.dtypes import INEXACT, DType
from pullback.ops.values.conversion import cast

arithmetic = partial(rule, layout=Layout.POINTWISE, promotion=Promotion.WORKING)
on_pairs = partial(rule, layout=Layout.POINTWISE, promotion=Promotion.COMMON)
pointwise = partial(rule, layout=Layout.POINTWISE)


def _both(*names: str) -> str:
    """The operators whose second operand is a tensor, and those where it is a number."""
    return " ".join(f"{name}.Tensor {name}.Scalar" for name in names)


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "cos", "cosh", "erf"),
    *("erfc", "exp", "expm1", "floor", "hypot", "log", "log10", "log1p", "log2", "logaddexp"),
    *("maximum", "minimum", "reciprocal", "round", "sigmoid", "sin", "sinh", "sqrt", "square"),
    *("tan", "tanh", "trunc"),
):
    arithmetic(_name)(getattr(pb, _name))

for _name in ("abs", "isinf", "isnan", "isfinite", "signbit", "real", "imag", "angle"):
    pointwise(_name)(getattr(pb, _name))

_ON_PAIRS: dict[str, Callable[..., Tensor]] = {
    _both("eq"): pb.equal,
    _both("ne"): pb.not_equal,
    _both("lt"): pb.less,
    _both("le"): pb.less_equal,
    _both("gt"): pb.greater,
    _both("ge"): pb.greater_equal,
    _both("bitwise_and", "__and__"): pb.bitwise_and,
    _both("bitwise_or", "__or__"): pb.bitwise_or,
    _both("bitwise_xor", "__xor__"): pb.bitwise_xor,
    _both("__lshift__"): pb.bitwise_left_shift,
    _both("__rshift__"): pb.bitwise_right_shift,
}
for _names, _function in _ON_PAIRS.items():
    on_pairs(_names)(_function)

pointwise("bitwise_not")(pb.bitwise_invert)
pointwise("logical_not")(lambda x: ~cast(x, pb.bool))
pointwise("logical_and")(lambda x, y: cast(x, pb.bool) & cast(y, pb.bool))
pointwise("logical_or")(lambda x, y: cast(x, pb.bool) | cast(y, pb.bool))
pointwise("logical_xor")(lambda x, y: cast(x, pb.bool) ^ cast(y, pb.bool))
pointwise("complex")(pb.complex)
pointwise("polar")(lambda size, angle: pb.complex(size * pb.cos(angle), size * pb.sin(angle)))
pointwise("conj _conj conj_physical")(pb.conj)
pointwise("detach")(Tensor.detach)

arithmetic("neg")(pb.negative)
arithmetic(_both("mul"))(pb.multiply)
arithmetic(_both("remainder") + " remainder.Scalar_Tensor")(pb.remainder)
arithmetic(_both("copysign"))(pb.copysign)
arithmetic("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")(pb.pow)
arithmetic("max.other")(pb.maximum)
arithmetic("min.other")(pb.minimum)
arithmetic("floor_divide floor_divide.Scalar")(pb.floor_divide)
arithmetic("rsqrt")(lambda x: 1 / pb.sqrt(x))
arithmetic("exp2")(lambda x: pb.pow(2.0, x))
arithmetic("sign")(lambda x: pb.where(pb.isnan(x), 0, pb.sign(x)))
arithmetic("lgamma")(special.gammaln)
arithmetic("digamma")(special.digamma)
arithmetic("erfinv")(special.erfinv)
arithmetic("relu")(nn.relu)
arithmetic("gelu")(nn.gelu)
arithmetic("silu")(nn.silu)
arithmetic("leaky_relu")(nn.leaky_relu)
arithmetic("log_sigmoid")(special.log_expit)


@arithmetic(_both("add"))
def add(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return pb.add(x, y if alpha == 1 else y * alpha)


@arithmetic(_both("sub"))
def subtract(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return pb.subtract(x, y if alpha == 1 else y * alpha)


@arithmetic(_both("rsub"))
def subtract_from(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return subtract(y, x, alpha)


@arithmetic(_both("fmod"))
def fmod(x: Tensor, y: Any) -> Tensor:
    """The remainder with the sign of `x`."""
    sign = cast(pb.where(x < 0, -1, 1), x.dtype)
    return pb.remainder(x * sign, abs(y)) * sign


@arithmetic(_both("div") + " div.Tensor_mode div.Scalar_mode")
def divide(x: Tensor, y: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return pb.divide(x, y)
    if rounding_mode == "floor":
        return pb.floor_divide(x, y)
    return pb.trunc(x / y) if x.dtype in INEXACT else (x - fmod(x, y)) // y


@arithmetic("round.decimals")
def round_to(x: Tensor, decimals: int) -> Tensor:
    if x.dtype not in INEXACT:
        raise TypeError(f"round with decimals needs floats, got {x.dtype}")
    scale = 10.0 ** abs(decimals)
    return pb.round(x * scale) / scale if decimals >= 0 else pb.round(x / scale) * scale


@arithmetic("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def clamp(x: Tensor, low: Any, high: Any = None) -> Tensor:
    """At a bound, the gradient goes to `x`. A bound that is NaN gives NaN."""
    if low is not None:
        x = pb.where((x < low) | (low != low), low, x)
    return x if high is None else pb.where((x > high) | (high != high), high, x)


@arithmetic("clamp_max clamp_max.Tensor")
def clamp_above(x: Tensor, high: Any) -> Tensor:
    return clamp(x, None, high)


@arithmetic("hardtanh relu6")
def hardtanh(x: Tensor, low: float = 0, high: float = 6) -> Tensor:
    """Unlike `clamp`, it has no gradient at a bound."""
    return pb.where(x <= low, low, pb.where(x >= high, high, x))


arithmetic("hardsigmoid")(lambda x: hardtanh(x + 3) / 6)
arithmetic("hardswish")(lambda x: x * hardtanh(x + 3) / 6)


@arithmetic("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return scale * pb.where(x > 0, x, alpha * pb.expm1(x * input_scale))


@arithmetic("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return pb.where(x * beta > threshold, x, nn.softplus(x * beta) / beta)


@pointwise("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(condition: Tensor, x: Any, y: Any, *, dtype: DType) -> Tensor:
    x, y = (pb.asarray(each, dtype, device=condition.device) for each in (x, y))
    return pb.where(cast(condition, pb.bool), x, y)


@pointwise("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(mask, value, x, dtype=x.dtype)


@pointwise("alias clone contiguous lift_fresh_copy lift_fresh resolve_conj resolve_neg positive")
def same(x: Tensor) -> Tensor:
    """Tensors are values, so a copy is the tensor itself."""
    return x


@pointwise("_to_copy to.dtype to.dtype_layout to.device prims.convert_element_type")
def convert(x: Tensor, *, dtype: DType) -> Tensor:
    return cast(x, dtype)


@rule("type_as to.other")
def convert_like(x: Tensor, other: Tensor) -> Tensor:
    return cast(x, other.dtype)


@pointwise("dropout")
def dropout(x: Tensor, p: float, is_training: bool) -> Tensor:
    return nn.dropout(x, p) if is_training and p else x
