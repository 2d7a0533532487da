"""Differences, integrals and interpolation of sampled functions."""

from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.numpy.conventions import choice, numpy_function
from pullback.ops.operands import as_axes, as_tensor, device_of
from pullback.ops.promotion import inexact, promote


@numpy_function
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    return pb.diff(a, n, axis, prepend, append)


@numpy_function
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    steps = pb.diff(as_tensor(ary, device_of(to_end, to_begin)).flatten())
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return pb.concat([pb.asarray(part, steps.dtype, device=steps.device) for part in parts], None)


def _derivative(rows: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """Along the first axis: the slope of the parabola through each point and its neighbours."""
    count = rows.shape[0]
    if count <= edge_order:
        raise ValueError(f"gradient: needs {edge_order + 1} points along an axis, got {count}")
    if spacing.ndim and spacing.shape != (count,):
        raise ValueError(f"gradient: needs a step or {count} coordinates, got {spacing.shape}")
    steps = pb.diff(spacing) if spacing.ndim else pb.broadcast_to(spacing, (count - 1,))
    steps = steps.reshape((count - 1,) + (1,) * (rows.ndim - 1))
    slopes = (rows[1:] - rows[:-1]) / steps
    bends = (slopes[1:] - slopes[:-1]) / (steps[1:] + steps[:-1])
    if spacing.ndim:
        inside = slopes[:-1] + bends * steps[:-1]
    else:
        inside = (rows[2:] - rows[:-2]) / (2 * spacing)
    first, last = slopes[:1], slopes[-1:]
    if edge_order == 2:
        first, last = first - bends[:1] * steps[:1], last + bends[-1:] * steps[-1:]
    return pb.concat([first, inside, last]).astype(rows.dtype)


@numpy_function
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    choice("gradient", "edge_order", edge_order, (1, 2))
    (values,) = promote(as_tensor(f, device_of(varargs)), then=inexact)
    axes = as_axes("gradient", axis, values.ndim)
    spacings = [promote(each, then=inexact)[0].to(values.device) for each in varargs or [1.0]]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: needs one step, or {len(axes)} spacings, got {len(spacings)}")
    results = tuple(
        pb.moveaxis(_derivative(pb.moveaxis(values, at, 0), spacing, edge_order), 0, at)
        for at, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@numpy_function
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    device = device_of(y, x, dx)
    heights = pb.moveaxis(as_tensor(y, device), axis, -1)
    if x is not None:
        x = as_tensor(x, device)
        dx = pb.diff(x if x.ndim == 1 else pb.moveaxis(x, axis, -1))
    return pb.sum(dx * (heights[..., 1:] + heights[..., :-1]), -1) / 2


def _periodic(knots: Tensor, values: Tensor, period: Any) -> tuple[Tensor, Tensor]:
    """The points within one period, and the nearest one of the next period on each side."""
    order = pb.argsort(knots % period)
    knots, values = (knots % period)[order], values[order]
    return (
        pb.concat([knots[-1:] - period, knots, knots[:1] + period]),
        pb.concat([values[-1:], values, values[:1]]),
    )


@numpy_function
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    device = device_of(x, xp, fp, left, right, period)
    x, xp, fp = (as_tensor(each, device) for each in (x, xp, fp))
    points, knots = (pb.asarray(each, pb.float64) for each in (x, xp))
    values = pb.asarray(fp, pb.result_type(fp, pb.float64))
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"interp: needs two equal vectors, got {knots.shape} and {values.shape}")
    if period is not None:
        if not isinstance(period, Tensor) and period == 0:
            raise ValueError("interp: the period cannot be zero")
        points, (knots, values) = points % abs(period), _periodic(knots, values, abs(period))
    below = (pb.searchsorted(knots, points, "right") - 1).clip(0, max(knots.size - 2, 0))
    above = pb.minimum(below + 1, knots.size - 1)
    start, low, high = knots[below], values[below], values[above]
    slope = (high - low) / (knots[above] - start)
    result = slope * (points - start) + low
    result = pb.where(pb.isinf(low), slope * (points - knots[above]) + high, result)
    # On a knot, and between equal values, the answer is known although a slope may not be finite.
    result = pb.where(~pb.isfinite(slope) & ((points == start) | (low == high)), low, result)
    result = pb.where(points == knots[-1], values[-1], result)
    result = pb.where(points < knots[0], values[0] if left is None else left, result)
    result = pb.where(points > knots[-1], values[-1] if right is None else right, result)
    return pb.where(pb.isnan(points), pb.nan, result)


@numpy_function
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * pb.pi) -> Tensor:
    phases, span = promote(p, period)
    steps, half = pb.diff(phases, axis=axis), span / 2 if span.dtype in INEXACT else span // 2
    wrapped = (steps + half) % span - half
    wrapped = pb.where((wrapped == -span / 2) & (steps > 0), half, wrapped)
    jumps = pb.where(abs(steps) < (span / 2 if discont is None else discont), 0, wrapped - steps)
    return phases + pb.cumulative_sum(jumps, axis, dtype=phases.dtype, include_initial=True)
