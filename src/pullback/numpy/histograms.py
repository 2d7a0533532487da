"""Counting values into bins. Weights have gradients, and so do edges that come from the data."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import numpy_function
from pullback.numpy.creation import linspace
from pullback.numpy.scalars import ndim
from pullback.ops.operands import as_tensor, device_of
from pullback.ops.promotion import inexact, promote
from pullback.ops.values.checks import checked


def _edges(x: Tensor, bins: Any, span: Any) -> Tensor:
    if isinstance(bins, str):  # The estimators choose a shape, which has no gradient.
        bins = len(np.histogram_bin_edges(x.numpy(), bins, span)) - 1
    if ndim(bins):
        edges = pb.asarray(bins, device=x.device, copy=True)
        if edges.ndim != 1:
            raise ValueError(f"histogram: the edges must be a vector, got shape {edges.shape}")
        return checked(edges, edges[:-1] <= edges[1:], "histogram: the edges must rise")
    if bins < 1:
        raise ValueError(f"histogram: needs at least one bin, got {bins}")
    if span is None:
        span = (x.min(), x.max()) if x.size else (0, 1)
    low, high = (pb.asarray(end, inexact(x.dtype), device=x.device) for end in span)
    is_range = pb.isfinite(low) & pb.isfinite(high) & (low <= high)
    low = checked(low, is_range, "histogram: the range must be finite, and must not fall")
    margin = (low == high).astype(low.dtype) / 2
    return linspace(low - margin, high + margin, bins + 1)  # type: ignore[no-any-return]


def _bin_numbers(x: Tensor, edges: Tensor, *, are_even: bool) -> tuple[Tensor, Tensor]:
    """The bin of each value, and whether it is in any. The last bin includes its upper edge."""
    x, edges = (each.detach() for each in promote(x, edges))
    last = edges.size - 2
    if are_even:  # Scaling finds the bin, or by rounding the one next to it.
        scaled = (x - edges[0]) * ((last + 1) / (edges[-1] - edges[0]))
        guess = scaled.astype(pb.int64).clip(0, last)
        numbers = pb.where(x < edges[guess], guess - 1, guess + (x >= edges[guess + 1]))
    else:
        numbers = pb.searchsorted(edges, x, "right") - 1
    return numbers.clip(0, last), (x >= edges[0]) & (x <= edges[-1])


def _counted(
    columns: list[Tensor], bins: Any, spans: Any, density: Any, weights: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of points, which have a coordinate in each of `columns`, and its edges."""
    edges = [_edges(*each) for each in zip(columns, bins, spans, strict=True)]
    shape = [each.size - 1 for each in edges]
    places: Any = 0
    is_inside: Any = True
    for column, own_edges, own_bins in zip(columns, edges, bins, strict=True):
        numbers, is_in_bin = _bin_numbers(column, own_edges, are_even=not ndim(own_bins))
        places, is_inside = places * (own_edges.size - 1) + numbers, is_inside & is_in_bin
    amounts = is_inside.astype(pb.int64) if weights is None else pb.where(is_inside, weights, 0)
    counts = pb.segment_sum(amounts, places, prod(shape)).reshape(shape)
    if density:
        volumes = reduce(lambda outer, width: outer[..., None] * width, map(pb.diff, edges))
        counts = counts / volumes / counts.sum()
    return counts, edges


def _weights_for(name: str, weights: Any, x: Tensor) -> Tensor | None:
    if weights is None:
        return None
    amounts = as_tensor(weights, x.device)
    if amounts.shape != x.shape:
        raise ValueError(f"{name}: needs weights of shape {x.shape}, got {amounts.shape}")
    return amounts.flatten()


@numpy_function
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    return _edges(as_tensor(a, device_of(bins, range, weights)).flatten(), bins, range)


@numpy_function
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    x = as_tensor(a, device_of(bins, range, weights))
    amounts = _weights_for("histogram", weights, x)
    counts, (edges,) = _counted([x.flatten()], [bins], [range], density, amounts)
    return counts, edges


@numpy_function
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, list[Tensor]]:
    points = as_tensor(sample, device_of(bins, range, weights))
    is_by_rows = hasattr(sample, "shape") and points.ndim == 2  # A list holds the coordinates.
    columns = [points] if points.ndim == 1 else list(points.T if is_by_rows else points)
    bins = bins if isinstance(bins, list | tuple) or ndim(bins) else [bins] * len(columns)
    spans = [None] * len(columns) if range is None else range
    if not len(bins) == len(spans) == len(columns):
        raise ValueError(f"histogramdd: needs bins and a range for each of {len(columns)} axes")
    amounts = _weights_for("histogramdd", weights, columns[0])
    counts, edges = _counted(columns, bins, spans, density, amounts)
    return counts.astype(inexact(counts.dtype)), edges


@numpy_function
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    is_pair = (isinstance(bins, list | tuple) or ndim(bins)) and len(bins) == 2
    counts, edges = histogramdd([x, y], bins if is_pair else [bins, bins], range, density, weights)
    return counts, edges[0], edges[1]


@numpy_function
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """The length depends on the values. `pb.segment_sum` takes a fixed one, and so it compiles."""
    ids = as_tensor(x, device_of(weights))
    if ids.ndim != 1 or minlength < 0:
        raise ValueError(f"bincount: needs a vector and a length, got {ids.shape} and {minlength}")
    ids = ids.astype(pb.int64) if ids.dtype == pb.bool or not ids.size else ids
    if ids.size and ids.min() < 0:
        raise ValueError("bincount: the values cannot be negative")
    amounts = _weights_for("bincount", weights, ids)
    amounts = pb.ones_like(ids, pb.int64) if amounts is None else amounts.astype(pb.float64)
    return pb.segment_sum(amounts, ids, max(int(ids.max()) + 1 if ids.size else 0, minlength))


@numpy_function
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    edges = as_tensor(bins, device_of(x))
    side: Any = "left" if right else "right"
    rises, falls = pb.all(edges[:-1] <= edges[1:]), pb.all(edges[:-1] >= edges[1:])
    edges = checked(edges, rises | falls, "digitize: the bins must rise or fall")
    found = pb.searchsorted(pb.where(rises, edges, edges[::-1]), x, side)
    return pb.where(rises, found, edges.size - found)
