"""The elementwise functions and comparisons that are not ufuncs."""

from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.numpy.conventions import (
    choice,
    in_float64,
    numpy_function,
    write,
)
from pullback.ops.indexing.taking import along_axis
from pullback.ops.operands import as_tensor, as_tensors, device_of
from pullback.ops.promotion import promote


@numpy_function
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x, *_ = promote(a, *(bound for bound in (low, high) if bound is not None))
    return pb.clip(x, low, high)


@numpy_function
def round(a: Any, decimals: int = 0, out: Any = None) -> Tensor:
    x = as_tensor(a)
    if decimals == 0 or (decimals > 0 and x.dtype not in INEXACT):
        return pb.round(x) if x.dtype in INEXACT else x
    scale = 10.0 ** abs(decimals)
    rounded = pb.round(x * scale) / scale if decimals > 0 else pb.round(x / scale) * scale
    return rounded.astype(x.dtype)


around = round


@numpy_function
def fix(x: Any, out: Any = None) -> Tensor:
    return pb.trunc(x)


@numpy_function
def angle(z: Any, deg: bool = False) -> Tensor:
    return pb.angle(z) * (180 / pb.pi) if deg else pb.angle(z)


@numpy_function
def sinc(x: Any) -> Tensor:
    return pb.special.sinc(x)


@numpy_function
def i0(x: Any) -> Tensor:
    return pb.special.i0(x)


@numpy_function
def kaiser(M: int, beta: Any) -> Tensor:
    device = device_of(beta)
    if M == 1:
        return pb.ones(1, device=device)
    across = pb.arange(M, device=device) * 2 / (M - 1) - 1
    return i0(beta * pb.sqrt(1 - across * across)) / i0(beta)


@in_float64
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = pb.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)
    if copy or not isinstance(x, Tensor | np.ndarray):
        return result
    write(x, ..., result)
    return x


@numpy_function
def iscomplex(x: Any) -> Tensor:
    return pb.imag(x) != 0


@numpy_function
def isreal(x: Any) -> Tensor:
    return pb.imag(x) == 0


def _real_operand(name: str, x: Any) -> Tensor:
    tensor = as_tensor(x)
    if tensor.dtype in COMPLEX:
        raise TypeError(f"{name}: is not defined for {tensor.dtype}")
    return tensor


@numpy_function
def isposinf(x: Any, out: Any = None) -> Tensor:
    return _real_operand("isposinf", x) == pb.inf


@numpy_function
def isneginf(x: Any, out: Any = None) -> Tensor:
    return _real_operand("isneginf", x) == -pb.inf


@numpy_function
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return pb.isclose(a, b, rtol, atol, equal_nan)


@numpy_function
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return pb.allclose(a, b, rtol, atol, equal_nan)


@numpy_function
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    x, y = as_tensors(a1, a2)
    if x.shape != y.shape:
        return False
    return bool(pb.all((x == y) | (pb.isnan(x) & pb.isnan(y) & equal_nan)))


@numpy_function
def array_equiv(a1: Any, a2: Any) -> bool:
    try:
        x, y = pb.broadcast_arrays(*as_tensors(a1, a2))
    except ValueError:
        return False
    return array_equal(x, y)


def _bit_places(name: str, bitorder: str, x: Tensor) -> Tensor:
    choice(name, "bitorder", bitorder, ("big", "little"))
    places = pb.arange(8, dtype=pb.uint8, device=x.device)
    return places[::-1] if bitorder == "big" else places


@numpy_function
def packbits(a: Any, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    x, axis = along_axis("packbits", a, axis)
    if x.dtype in INEXACT:
        raise TypeError(f"packbits: needs integers or booleans, got {x.dtype}")
    bits = pb.moveaxis(x != 0, axis, -1).astype(pb.uint8)
    bits = pb.pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, -bits.shape[-1] % 8)])
    eights = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    packed = pb.sum(eights << _bit_places("packbits", bitorder, x), -1, dtype=pb.uint8)
    return pb.moveaxis(packed, -1, axis)


@numpy_function
def unpackbits(
    a: Any, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Tensor:
    x, axis = along_axis("unpackbits", a, axis)
    if x.dtype != pb.uint8:
        raise TypeError(f"unpackbits: needs uint8, got {x.dtype}")
    shifted = pb.moveaxis(x, axis, -1)[..., None] >> _bit_places("unpackbits", bitorder, x)
    bits = (shifted & 1).flatten(-2)
    extra = 0 if count is None else max(count - bits.shape[-1], 0)
    bits = pb.pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, extra)])
    return pb.moveaxis(bits[..., :count], -1, axis)
