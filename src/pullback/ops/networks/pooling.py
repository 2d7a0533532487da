"""Max and average pooling of channels-last images."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import REAL, working
from pullback.ir.symbols import guarded
from pullback.ir.views import Shape
from pullback.ir.windows import Axis, Padding, axes_of
from pullback.ops.elementwise.arithmetic import maximum, minimum, multiply
from pullback.ops.networks.convolution_primitives import CONVOLUTION
from pullback.ops.networks.windows import (
    PaddingLike,
    PerAxis,
    as_padding,
    count_axes,
    output_space,
    per_axis,
    spans_of,
    taps_inside,
)
from pullback.ops.operands import as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.shapes.movement import all_batched, filled, reshaped
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


class Pooling(Primitive):
    """A linear map through the *winners* of an image's windows: each one's first NaN or maximum."""

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return 4 * operands[0].size

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0,)

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Tensor:
        apart = all_batched(size, batched, operands)
        joined = [reshaped(x, (size * x.shape[1], *x.shape[2:])) for x in apart]
        result = apply(self, *joined, **params)
        return reshaped(result, (*apart[0].shape[:2], *result.shape[1:]))


class Select(Pooling):
    """The last operand at the winners of the first. For a single operand, that is max pooling."""

    kernel = "convolution.pooling.pool_select"

    def infer(self, x: Spec, values: Spec | None = None, **params: Any) -> Spec:
        if values not in (None, x):
            raise ValueError(f"max_pool: needs values like {x}, got {values}")
        return _pooled(x, params)

    def twin(self, xp: Any, x: Any, values: Any = None, **params: Any) -> Any:
        values, result = x if values is None else values, xp.empty(_shape(x.shape, params), x.dtype)
        for outputs, cells, wins in _winners(xp, x, params):
            result[outputs] = xp.where(wins, values[cells], result[outputs])
        return result

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        spread = apply(SCATTER, step.operands[0], g, **step.params) if step.needs[-1] else None
        return [None, spread][-len(step.needs) :]


class Scatter(Pooling):
    """Adds each of the second operand's values at its window's winner in the first."""

    kernel = "convolution.pooling.pool_scatter"

    def infer(self, x: Spec, values: Spec, **params: Any) -> Spec:
        if values != _pooled(x, params):
            raise ValueError(f"max_pool: needs a gradient like {_pooled(x, params)}, got {values}")
        return x

    def twin(self, xp: Any, x: Any, values: Any, **params: Any) -> Any:
        result = xp.zeros(x.shape, x.dtype)
        for outputs, cells, wins in _winners(xp, x, params):
            result[cells] += xp.where(wins, values[outputs], 0)
        return result

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        return [None, apply(SELECT, step.operands[0], g, **step.params) if step.needs[1] else None]


SELECT, SCATTER = Select("max_pool"), Scatter("max_pool_gradient")


def _shape(image: Shape, params: Any, name: str = "max_pool") -> Shape:
    count_axes(name, image)
    return (image[0], *output_space(name, image[1:-1], **params), image[-1])


def _pooled(x: Spec, params: Any) -> Spec:
    if x.dtype not in REAL:
        raise TypeError(f"max_pool: needs real numbers, got {x.dtype}")
    shape = _shape(x.shape, params)
    if any(map(any, params["padding"])):
        guarded(_check_cells, "max_pool", axes_of(x.shape, shape, **params))
    return x.like(shape)


def _check_cells(name: str, axes: Sequence[Axis]) -> None:
    """Raises if a window holds no cell."""
    # The first and last windows come first, since a mistake in the padding can make very many.
    if all(axis.overlaps_at_both_ends for axis in axes):
        taps = (axis.taps_of_outputs() for axis in axes)
        if all((firsts < stops).all() for firsts, stops in taps):
            return
    raise ValueError(
        f"{name}: every window must hold a cell of the input, but some windows of "
        f"{tuple(axis.window for axis in axes)} hold only padding. Use less padding"
    )


def _winners(xp: Any, x: Any, params: Any) -> Iterator[tuple[Any, Any, Any]]:
    """For each tap: the index of its outputs and of its cells, and where it is the winner."""
    shape = _shape(x.shape, params)
    taps = list(taps_inside(axes_of(x.shape, shape, **params)))
    best, winner = xp.zeros(shape, x.dtype), xp.full(shape, -1)
    for number, (_, outputs, cells) in enumerate(taps):
        value, before = x[cells], best[outputs]
        wins = (winner[outputs] < 0) | (~(value <= before) & (before == before))
        best[outputs] = xp.where(wins, value, before)
        winner[outputs] = xp.where(wins, number, winner[outputs])
    for number, (_, outputs, cells) in enumerate(taps):
        yield outputs, cells, winner[outputs] == number


def _read_options(
    name: str, image: Shape, window: PerAxis, stride: PerAxis | None, padding: PaddingLike,
    dilation: PerAxis,
) -> dict[str, Any]:  # fmt: skip
    count = count_axes(name, image)
    window = per_axis(name, "kernel_size", window, count)
    stride = window if stride is None else per_axis(name, "stride", stride, count)
    dilation = per_axis(name, "dilation", dilation, count)
    padding = as_padding(name, padding, image[1:-1], spans_of(window, dilation), stride)
    return {"window": window, "stride": stride, "dilation": dilation, "padding": padding}


def _padding_to_ceiling(image: Shape, params: Any) -> Padding:
    """The padding that lets a last window hang over the end, if it starts before the padding."""
    spans, pairs = spans_of(params["window"], params["dilation"]), []
    axes = zip(image[1:-1], spans, params["stride"], params["padding"], strict=True)
    for size, span, step, (before, after) in axes:
        extra = (span - before - size - after) % step
        pairs.append((before, after + extra if after + extra < span else after))
    return tuple(pairs)


def max_pool(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingLike = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window of `x`, `[batch, *space, channels]`, or NaN if it has one.

    The stride is the window's size unless given. Padding is written as for `convolution`, and
    never wins. With `ceil_mode` the last window may hang over the end. As in PyTorch, the first
    of a window's largest values gets the whole gradient.

    >>> pb.nn.max_pool(pb.tensor([1.0, 5.0, 4.0, 2.0]).reshape(1, 4, 1), 2).tolist()
    [[[5.0], [4.0]]]
    """
    x = as_tensor(x)
    params = max_pool_params(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    return apply(SELECT, x, **params)


def max_pool_params(shape: Shape, *options: Any) -> dict[str, Any]:
    """The params of `SELECT`, from the options of `max_pool` in their order."""
    *windows, ceil_mode = options
    params = _read_options("max_pool", shape, *windows)
    if ceil_mode:
        params["padding"] = _padding_to_ceiling(shape, params)
    return params


def avg_pool(
    x: TensorLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of `x`, `[batch, *space, channels]`, with `max_pool`'s options.

    Padding counts as zeros, or not at all without `count_include_pad`.

    >>> pb.nn.avg_pool(pb.tensor([1.0, 5.0, 4.0, 1.0]).reshape(1, 4, 1), 2).tolist()
    [[[3.0], [2.5]]]
    """
    x = as_tensor(x)
    params = _read_options("avg_pool", x.shape, kernel_size, stride, padding, 1)
    given, dtype = params["padding"], inexact(x.dtype)
    if ceil_mode:
        params["padding"] = _padding_to_ceiling(x.shape, params)
    counts = _divisors(x, given if count_include_pad else None, **params)
    wide, window, channels = cast(x, working(dtype)), params.pop("window"), x.shape[-1]
    # Dividing by a power of two is exact, so it can be done first, and needs no pass of its own.
    is_folded = isinstance(counts, int) and counts.bit_count() == 1
    spec = spec_of(wide).like((*window, min(channels, 1), channels))
    weights = filled(spec, 1 / counts if is_folded else 1)
    sums = apply(CONVOLUTION, wide, weights, groups=max(channels, 1), **params)
    if is_folded:
        return cast(sums, dtype)
    return cast(sums / (counts if isinstance(counts, int) else counts.astype(wide.dtype)), dtype)


def _divisors(x: Tensor, counted: Padding | None, **params: Any) -> Any:
    """How many cells each window averages: one integer if all padding counts, or else a tensor."""
    axes = axes_of(x.shape, _shape(x.shape, params, "avg_pool"), **params)
    counted = counted or ((0, 0),) * len(axes)
    if counted == params["padding"]:
        return prod(params["window"])
    axes = [
        axis._replace(size=axis.size + before + after, before=axis.before - before)
        for axis, (before, after) in zip(axes, counted, strict=True)
    ]
    guarded(_check_cells, "avg_pool", axes)
    counts = []
    for at, axis in enumerate(axes):
        starts = positions(axis.outputs, x.device) * axis.stride - axis.before
        cells = minimum(starts + axis.window, axis.size) - maximum(starts, 0)
        counts.append(reshaped(cells, (axis.outputs, *[1] * (len(axes) - at))))
    return reduce(multiply, counts)
