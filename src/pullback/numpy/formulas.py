"""The universal functions that the library has no operation for, written with those that it has."""

import math
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, INTEGER
from pullback.ops.operands import as_tensor, as_tensors
from pullback.ops.promotion import inexact, promote

_WIDEST_SHIFT = 2200
"""A shift by more than this takes every float64 to 0 or to infinity."""


def _floats(name: str, *operands: Any) -> list[Tensor]:
    tensors = promote(*operands, then=inexact)
    if tensors[0].dtype not in FLOAT:
        raise TypeError(f"{name}: is not defined for {tensors[0].dtype}")
    return tensors


def _integers(name: str, *operands: Any) -> list[Tensor]:
    tensors = promote(*operands)
    if tensors[0].dtype not in INTEGER:
        raise TypeError(f"{name}: needs integers, got {tensors[0].dtype}")
    return tensors


def logical_and(x1: Any, x2: Any) -> Tensor:
    return pb.logical_and(*as_tensors(x1, x2))


def logical_or(x1: Any, x2: Any) -> Tensor:
    return pb.logical_or(*as_tensors(x1, x2))


def logical_xor(x1: Any, x2: Any) -> Tensor:
    return pb.logical_xor(*as_tensors(x1, x2))


def fabs(x: Any) -> Tensor:
    return pb.abs(*_floats("fabs", x))


def rint(x: Any) -> Tensor:
    return pb.round(*promote(x, then=inexact))


def cbrt(x: Any) -> Tensor:
    (x,) = _floats("cbrt", x)
    guess = pb.copysign(pb.abs(x) ** (1 / 3), x)
    # A third is not a float, so the power is a little off. One step of Newton's method mends that.
    refined = guess - (guess - x / (guess * guess)) / 3
    return pb.where(pb.isfinite(refined), refined, guess)


def float_power(x1: Any, x2: Any) -> Tensor:
    base, exponent = as_tensors(x1, x2)
    dtype = pb.result_type(base, exponent, pb.float64)
    return base.astype(dtype) ** exponent.astype(dtype)


def logaddexp2(x1: Any, x2: Any) -> Tensor:
    x, y = _floats("logaddexp2", x1, x2)
    top = pb.maximum(x, y).detach()
    shift = pb.where(pb.isfinite(top), top, 0)
    return shift + pb.logaddexp((x - shift) * math.log(2), (y - shift) * math.log(2)) / math.log(2)


def fmax(x1: Any, x2: Any) -> Tensor:
    x, y = promote(x1, x2)
    return pb.maximum(pb.where(pb.isnan(x), y, x), pb.where(pb.isnan(y), x, y))


def fmin(x1: Any, x2: Any) -> Tensor:
    x, y = promote(x1, x2)
    return pb.minimum(pb.where(pb.isnan(x), y, x), pb.where(pb.isnan(y), x, y))


def fmod(x1: Any, x2: Any) -> Tensor:
    x, y = promote(x1, x2)
    if x.dtype in FLOAT:
        size = pb.where(pb.signbit(x), -x, x) % pb.abs(y)
        return pb.where(pb.signbit(x), -size, size)
    rest = x % y
    return pb.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def modf(x: Any) -> tuple[Tensor, Tensor]:
    (x,) = _floats("modf", x)
    whole = pb.trunc(x)
    return pb.where(pb.isinf(x), pb.copysign(0, x), fmod(x, 1)), whole


def heaviside(x1: Any, x2: Any) -> Tensor:
    x, at_zero = _floats("heaviside", x1, x2)
    return pb.where(x == 0, at_zero, pb.maximum(pb.sign(x), 0))


def ldexp(x1: Any, x2: Any) -> Tensor:
    x, shift = as_tensors(x1, x2)
    (x,), (shift,) = _floats("ldexp", x), _integers("ldexp", shift)
    shift = shift.astype(pb.float64).clip(-_WIDEST_SHIFT, _WIDEST_SHIFT)
    third = pb.trunc(shift / 3)  # The whole power of two may be out of range.
    return (x.astype(pb.float64) * 2 ** (shift - 2 * third) * 2**third * 2**third).astype(x.dtype)


def frexp(x: Any) -> tuple[Tensor, Tensor]:
    (x,) = _floats("frexp", x)
    is_usual = pb.isfinite(x) & (x != 0)
    size = pb.where(is_usual, pb.abs(x.detach()), 0.5).astype(pb.float64)
    guess = pb.floor(pb.log2(size)).astype(pb.int32) + 1
    scaled = ldexp(size, -guess)  # The logarithm may have been rounded across an integer.
    exponent = guess + (scaled >= 1).astype(pb.int32) - (scaled < 0.5).astype(pb.int32)
    return ldexp(x, -exponent), exponent


def spacing(x: Any) -> Tensor:
    x = _floats("spacing", x)[0].detach()
    return pb.subtract(pb.nextafter(x, pb.where(x < 0, -math.inf, math.inf).astype(x.dtype)), x)


def gcd(x1: Any, x2: Any) -> Tensor:
    def step(pair: Any) -> tuple[Tensor, Tensor]:
        x, y = pair
        return pb.where(y == 0, x, y), x % pb.where(y == 0, 1, y)

    start = tuple(pb.broadcast_arrays(*_integers("gcd", x1, x2)))
    return pb.abs(pb.while_loop(lambda pair: pb.any(pair[1]), step, start)[0])


def lcm(x1: Any, x2: Any) -> Tensor:
    x, y = _integers("lcm", x1, x2)
    return pb.abs(x // pb.maximum(gcd(x, y), 1) * y)


def bitwise_count(x: Any) -> Tensor:
    """Counts within pairs of bits, then fours, then bytes. A product adds the bytes up."""
    x = as_tensor(x)
    (x,) = _integers("bitwise_count", x.astype(pb.uint8) if x.dtype == pb.bool else x)
    bits = x.astype(pb.uint64) if x.dtype.kind == "u" else abs(x.astype(pb.int64)).astype(pb.uint64)
    bits = bits - ((bits >> 1) & 0x5555555555555555)
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return pb.astype((bits * 0x0101010101010101) >> 56, pb.uint8)


def matvec(x1: Any, x2: Any) -> Tensor:
    matrix, vector = as_tensors(x1, x2)
    return pb.matmul(matrix, vector[..., None])[..., 0].copy()


def vecmat(x1: Any, x2: Any) -> Tensor:
    vector, matrix = as_tensors(x1, x2)
    return pb.matmul(pb.conj(vector)[..., None, :], matrix)[..., 0, :].copy()
