"""Reading channels-last images between their cells: resizing, and sampling on a grid."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import float32, int64, working
from pullback.ir.views import Shape
from pullback.nn.adaptive import adaptive_avg_pool
from pullback.nn.module import Module
from pullback.ops.networks.fused import real_floats, widened
from pullback.ops.networks.windows import PerAxis, count_axes, per_axis
from pullback.ops.operands import as_tensor
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions

_NEAREST = ("nearest", "nearest-exact")
_AXES_OF_MODE = {"bilinear": 2, "trilinear": 3, "bicubic": 2}
_RESIZE_MODES = (*_NEAREST, "linear", *_AXES_OF_MODE, "area")


def _triangle(distance: Tensor) -> Tensor:
    return pb.maximum(1 - distance, 0)


def _cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """The convolution kernel of Keys (1981), whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return pb.where(distance <= 1, near, pb.where(distance <= 2, far, 0))


def _neighbours(places: Tensor, is_cubic: bool) -> list[tuple[Tensor, Tensor]]:
    """The whole numbers around each place, with their weights."""
    before = pb.floor(places.detach())
    part = places - before
    if not is_cubic:
        return [(before, 1 - part), (before + 1, part)]
    distances = (1 + part, part, 1 - part, 2 - part)
    return [(before + step, _cubic(each)) for step, each in enumerate(distances, -1)]


def _check_choice(name: str, what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name}: {what} must be one of {choices}, got {value!r}")


def interpolate(
    x: TensorLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes `x`, `[batch, *space, channels]`, to `size` or by `scale_factor`.

    `mode` is `"nearest"`, `"nearest-exact"`, `"linear"`, `"bilinear"`, `"trilinear"`, `"bicubic"`
    or `"area"`. With `align_corners` the centres of the corner cells stay in place, instead of
    the image's edges. `antialias` widens the filter when an image shrinks, as Pillow does.

    >>> x = pb.tensor([0.0, 4.0]).reshape(1, 2, 1)
    >>> pb.nn.interpolate(x, scale_factor=2, mode="linear").flatten()
    tensor([0., 1., 3., 4.])
    """
    x = as_tensor(x)
    count = count_axes("interpolate", x.shape)
    _check_choice("interpolate", "mode", mode, _RESIZE_MODES)
    if _AXES_OF_MODE.get(mode, count) != count:
        raise ValueError(f"interpolate: {mode} needs {_AXES_OF_MODE[mode] + 2} axes, got {x.shape}")
    if mode in (*_NEAREST, "area") and (align_corners or antialias):
        raise ValueError(f"interpolate: {mode} takes neither align_corners nor antialias")
    sizes, factors = _new_sizes(x.shape[1:-1], size, scale_factor)
    if mode == "area":
        return adaptive_avg_pool(x, sizes)

    if mode not in _NEAREST:
        [x] = real_floats("interpolate", x)
    y = x if mode in _NEAREST else widened(x)
    for axis, (new, factor) in enumerate(zip(sizes, factors, strict=True), 1):
        old, factor = x.shape[axis], None if recompute_scale_factor else factor
        if mode in _NEAREST and factor in (2, 4, 8):  # No rounding enters, and no index is needed.
            y = pb.repeat(y, int(factor), axis)
            continue
        dtype = float32 if mode in _NEAREST else working(x.dtype)  # Rounding decides the nearest.
        if align_corners:
            step = pb.full((), old - 1, dtype, device=x.device) / max(new - 1, 1) * (new > 1)
        elif factor is None:
            step = pb.full((), old, dtype, device=x.device) / new
        else:
            step = pb.full((), 1 / factor, dtype, device=x.device)
        places = cast(positions(new, x.device), dtype)
        if mode in _NEAREST:
            y = _cells(y, axis, (places if mode == "nearest" else places + 0.5) * step)
        elif antialias:
            y = _filtered(y, axis, places, step, factor, mode == "bicubic")
        elif mode == "bicubic" or new != old:
            places = places * step if align_corners else (places + 0.5) * step - 0.5
            taps = _neighbours(places, mode == "bicubic")
            y = reduce(add, (_cells(y, axis, at) * _along(share, axis, y) for at, share in taps))
    return y.astype(x.dtype)


def _new_sizes(space: Shape, size: Any, scale_factor: Any) -> tuple[Shape, Sequence[float | None]]:
    """The result's size along each axis, and the factor that was asked for, if any."""
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: needs either size or scale_factor")
    if any(length < 1 for length in space):
        raise ValueError(f"interpolate: needs an image with cells, got a space of {space}")
    if size is not None:
        return per_axis("interpolate", "size", size, len(space)), [None] * len(space)
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(space)
    if len(factors) != len(space) or not all(0 < factor < math.inf for factor in factors):
        raise ValueError(
            f"interpolate: scale_factor is one positive number or {len(space)}, got {scale_factor}"
        )
    sizes = [
        length * int(factor) if factor == int(factor) else math.floor(length * factor)
        for length, factor in zip(space, factors, strict=True)
    ]
    return per_axis("interpolate", "the scaled size", sizes, len(space)), factors


def _cells(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """The cells at `places`, or the nearest ones inside."""
    return pb.take(x, cast(places, int64).clip(0, x.shape[axis] - 1), axis)


def _along(weights: Tensor, axis: int, x: Tensor) -> Tensor:
    """`weights`, shaped to broadcast against cells that were taken along an axis of `x`."""
    return weights.reshape((*weights.shape, *[1] * (x.ndim - 1 - axis)))


def _filtered(
    x: Tensor, axis: int, places: Tensor, step: Tensor, factor: float | None, is_cubic: bool
) -> Tensor:
    """Resizes one axis with a filter that is as wide as a cell of the coarser image."""
    old, new, radius = x.shape[axis], places.shape[0], 2 if is_cubic else 1
    longest_step = old // max(new - 1, 1) + 1 if factor is None else math.ceil(1 / factor)
    centres, stretch = ((places + 0.5) * step)[:, None], pb.maximum(step, 1)
    first = pb.maximum(pb.floor(centres - radius * stretch + 0.5), 0)
    cells = first + cast(positions(2 * radius * longest_step + 1, x.device), first.dtype)
    kernel: Callable[[Tensor], Tensor] = (lambda at: _cubic(at, -0.5)) if is_cubic else _triangle
    weights = pb.where(cells < old, kernel(abs(cells + 0.5 - centres) / stretch), 0)
    weights = _along(weights / weights.sum(1, keepdims=True), axis, x)
    return pb.where(weights == 0, 0, _cells(x, axis, cells) * weights).sum(axis + 1)


class Upsample(Module):
    """`interpolate` as a module.

    >>> pb.nn.Upsample(scale_factor=2)(pb.ones((1, 4, 4, 3))).shape
    (1, 8, 8, 3)
    """

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, x: TensorLike) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)


def grid_sample(
    x: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads `x`, `[batch, *space, channels]`, at the points of `grid`, `[batch, *new, axes]`.

    A point's coordinates run from -1 to 1, and the last axis of space comes first: `(x, y)`.
    `mode` is `"bilinear"`, `"nearest"` or `"bicubic"`. Outside the image lie `"zeros"`, its
    `"border"` or its `"reflection"`. The result is differentiable in both operands.

    >>> x = pb.tensor([[1.0, 3.0], [5.0, 7.0]]).reshape(1, 2, 2, 1)
    >>> pb.nn.grid_sample(x, pb.zeros((1, 1, 1, 2))).item()
    4.0
    """
    x, grid = real_floats("grid_sample", x, grid)
    count = count_axes("grid_sample", x.shape)
    _check_choice("grid_sample", "mode", mode, ("bilinear", "nearest", "bicubic"))
    _check_choice("grid_sample", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if grid.ndim != x.ndim or grid.shape[0] != x.shape[0] or grid.shape[-1] != count:
        raise ValueError(
            f"grid_sample: x of shape {x.shape} needs a grid [{x.shape[0]}, *new, {count}] with "
            f"{x.ndim} axes, got {grid.shape}"
        )
    if any(length < 1 for length in x.shape[1:-1]):
        raise ValueError(f"grid_sample: needs an image with cells, got shape {x.shape}")
    taps = [
        _taps(widened(grid[..., count - 1 - axis]), length, mode, padding_mode, bool(align_corners))
        for axis, length in enumerate(x.shape[1:-1])
    ]
    image, samples = widened(x), positions(x.shape[0], x.device).reshape((-1, *[1] * count))
    terms = []
    for corner in product(*taps):
        cells, weights, insides = zip(*corner, strict=True)
        values = pb.where(reduce(pb.logical_and, insides)[..., None], image[(samples, *cells)], 0)
        terms.append(values * reduce(pb.multiply, weights)[..., None])
    return cast(reduce(add, terms), x.dtype)


def _taps(
    coordinates: Tensor, length: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis: the cells that each point reads, their weights, and whether they exist."""

    def padded(places: Tensor) -> Tensor:
        if padding_mode == "zeros":
            return places
        if padding_mode == "reflection" and length > 1:
            edge, span = (0, length - 1) if align_corners else (-0.5, length)
            places = edge + span - abs((places - edge) % (2 * span) - span)
        return pb.where(places <= 0, 0, pb.where(places >= length - 1, length - 1, places))

    share = (coordinates + 1) / 2
    places = share * (length - 1) if align_corners else share * length - 0.5
    if mode == "nearest":
        taps = [(pb.round(padded(places)), pb.ones_like(places))]
    elif mode == "bicubic":
        taps = [(padded(cell), weight) for cell, weight in _neighbours(places, is_cubic=True)]
    else:
        taps = _neighbours(padded(places), is_cubic=False)
    found = []
    for cell, weight in taps:
        is_inside = (cell >= 0) & (cell < length)
        found.append((cast(pb.where(is_inside, cell, 0), int64), weight, is_inside))
    return found
