"""Small elementwise functions that NumPy code expects."""

from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import FLOAT, working
from pullback.ops.elementwise.arithmetic import abs, complex, positive
from pullback.ops.elementwise.logic import isfinite, isnan, where
from pullback.ops.elementwise.transcendental import atan2
from pullback.ops.operands import as_tensor
from pullback.ops.promotion import inexact, promote
from pullback.ops.reductions import statistics
from pullback.ops.values.conversion import cast
from pullback.ops.values.inspection import finfo


def angle(x: TensorLike, /) -> Tensor:
    """The argument of a complex number, from -π to π.

    >>> pb.angle(pb.tensor(-1 + 0j))
    tensor(3.1415927)
    """
    x = as_tensor(x)
    return atan2(x.imag, x.real)


def isclose(
    x1: TensorLike,
    x2: TensorLike,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    """Whether `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only to itself.

    >>> pb.isclose(pb.tensor([1.0, 1.1]), 1.000001)
    tensor([ True, False])
    """
    a, b = (cast(x, working(x.dtype)) for x in promote(x1, x2, then=inexact))
    close = (a == b) | (isfinite(b) & (abs(a - b) <= atol + rtol * abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    x1: TensorLike,
    x2: TensorLike,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    """Whether `isclose` holds for every element.

    >>> pb.allclose(pb.tensor(0.1) * 3, 0.3)
    True
    """
    return bool(statistics.all(isclose(x1, x2, rtol, atol, equal_nan)))


def nan_to_num(
    x: TensorLike, /, *, nan: float = 0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with numbers in place of NaN and the infinities: by default 0 and the largest floats.

    >>> pb.nan_to_num(pb.tensor([pb.nan, pb.inf]), posinf=9)
    tensor([0., 9.])
    """
    x = as_tensor(x)
    if x.dtype.kind == "c":
        parts = (nan_to_num(y, nan=nan, posinf=posinf, neginf=neginf) for y in (x.real, x.imag))
        return complex(*parts)
    if x.dtype not in FLOAT:
        return positive(x)
    high = finfo(x).max if posinf is None else posinf
    low = finfo(x).min if neginf is None else neginf
    infinite = where(x == float("inf"), high, where(x == -float("inf"), low, x))
    return where(isnan(x), nan, infinite)
