"""Polynomials, as vectors of coefficients with the highest power first."""

import warnings
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.handles import array_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX
from pullback.numpy import linalg
from pullback.numpy.conventions import numpy_function
from pullback.numpy.creation import with_ndim
from pullback.numpy.products import convolve
from pullback.numpy.views import trim_zeros
from pullback.ops.operands import as_tensor, as_tensors, device_of
from pullback.ops.promotion import inexact, promote


def _coefficients(name: str, p: Any) -> Tensor:
    x = with_ndim(1, p)
    if x.ndim != 1:
        raise ValueError(f"{name}: needs a vector of coefficients, got shape {x.shape}")
    return x


@numpy_function
def polyval(p: Any, x: Any) -> Tensor:
    points = as_tensor(x, device_of(p))
    total = pb.zeros_like(points)
    for coefficient in p:
        total = total * points + coefficient
    return total


def _aligned(name: str, a1: Any, a2: Any) -> list[Tensor]:
    pair = [_coefficients(name, p) for p in as_tensors(a1, a2)]
    return [pb.pad(x, (max(pair[0].size, pair[1].size) - x.size, 0)) for x in pair]


@numpy_function
def polyadd(a1: Any, a2: Any) -> Tensor:
    return pb.add(*_aligned("polyadd", a1, a2))


@numpy_function
def polysub(a1: Any, a2: Any) -> Tensor:
    return pb.subtract(*_aligned("polysub", a1, a2))


@numpy_function
def polymul(a1: Any, a2: Any) -> Tensor:
    """Leading zeros are kept, so that the shape does not depend on values."""
    return convolve(a1, a2)


@numpy_function
def polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    """As in NumPy, the remainder loses the leading coefficients that are within 1e-8 of zero."""
    rest, divisor = promote(*(_coefficients("polydiv", p) for p in as_tensors(u, v)), then=inexact)
    rest = rest.copy()
    quotient = pb.zeros(max(rest.size - divisor.size + 1, 1), rest.dtype, device=rest.device)
    for at in range(rest.size - divisor.size + 1):
        quotient[at] = rest[at] / divisor[0]
        rest[at : at + divisor.size] -= quotient[at] * divisor
    while rest.size > 1 and abs(rest[0]) <= 1e-8:
        rest = rest[1:]
    return quotient, rest


def _order(name: str, m: int) -> int:
    if m < 0:
        raise ValueError(f"{name}: the order cannot be negative, got {m}")
    return int(m)


@numpy_function
def polyder(p: Any, m: int = 1) -> Tensor:
    x = _coefficients("polyder", p)
    for _ in range(_order("polyder", m)):
        x = x[:-1] * pb.arange(x.size - 1, 0, -1, device=x.device)
    return x


@numpy_function
def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    x, constants = (_coefficients("polyint", each) for each in as_tensors(p, 0 if k is None else k))
    count = _order("polyint", m)
    if constants.size != 1 and constants.size < count:
        raise ValueError(f"polyint: needs one constant or {count}, got {constants.size}")
    for at in range(count):
        powers = pb.arange(x.size, 0, -1, device=x.device)
        x = pb.concat([x / powers, constants[at % constants.size]], None)
    return x


@numpy_function
def poly(seq_of_zeros: Any) -> Tensor:
    """Complex roots that come in conjugate pairs give real coefficients, as in NumPy."""
    (zeros,) = promote(with_ndim(1, seq_of_zeros), then=inexact)
    zeros = pb.linalg.eigvals(zeros) if zeros.ndim == 2 else _coefficients("poly", zeros)
    result = pb.ones(1, zeros.dtype, device=zeros.device)
    for zero in zeros:
        result = pb.pad(result, (0, 1)) - zero * pb.pad(result, (1, 0))
    if zeros.dtype in COMPLEX:
        found = zeros.detach().numpy()
        result = result.real if np.array_equal(np.sort(found), np.sort(found.conj())) else result
    return result if zeros.size else result[0]


@numpy_function
def roots(p: Any) -> Tensor:
    (x,) = promote(trim_zeros(_coefficients("roots", p), "f"), then=inexact)
    if x.size < 2:
        return x[:0]
    shift = pb.eye(x.size - 2, x.size - 1, dtype=x.dtype, device=x.device)
    values = pb.linalg.eigvals(pb.concat([-x[None, 1:] / x[0], shift]))
    return values.real if linalg.are_real(x, values) else values


@numpy_function
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    points = _coefficients("vander", x)
    count = points.size if N is None else N
    factors = pb.broadcast_to(points[:, None], (points.size, max(count - 1, 0)))
    powers = pb.cumulative_prod(factors, 1, include_initial=True)[:, :count]
    return powers if increasing else powers[:, ::-1]


@numpy_function
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    device = device_of(x, y, w)
    (points,), (values,) = (promote(as_tensor(each, device), then=inexact) for each in (x, y))
    terms = _order("polyfit", deg) + 1
    if points.ndim != 1 or values.ndim not in (1, 2) or values.shape[:1] != points.shape:
        raise TypeError(f"polyfit: needs a row of y for each x, got {values.shape}, {points.shape}")
    rcond = points.size * pb.finfo(points).eps if rcond is None else rcond
    weights = pb.ones_like(points) if w is None else as_tensor(w, device)
    design = vander(points, terms) * weights[:, None]
    scale = pb.linalg.vector_norm(design, axis=0)  # Columns of one length are better conditioned.
    design = design / scale
    solution, residuals, rank, singular = linalg.lstsq(design, (values.T * weights).T, rcond)
    fitted = (solution.T / scale).T
    if full:
        return fitted, residuals, rank, singular, rcond
    if array_of(rank) is not None and rank < terms:
        warnings.warn("polyfit: the fit is poorly conditioned", np.exceptions.RankWarning, 4)
    if not cov:
        return fitted
    if cov != "unscaled" and points.size <= terms:
        raise ValueError("polyfit: scaling the covariance needs more points than coefficients")
    spread = pb.linalg.inv(design.T @ design) / (scale[:, None] * scale)
    noise = 1 if cov == "unscaled" else residuals / (points.size - terms)
    return fitted, (spread if values.ndim == 1 else spread[..., None]) * noise
