"""Reading and checking the options that convolution and pooling share."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, TypeAlias

from pullback.ir.views import Shape
from pullback.ir.windows import Axis, Padding
from pullback.ops.operands import as_ints

PerAxis: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = str | int | Sequence[int | Sequence[int]]

_LARGEST_OPTION = (1 << 31) - 1


def count_axes(name: str, image: Shape) -> int:
    """How many axes of space a channels-last image has."""
    if not 3 <= len(image) <= 5:
        raise ValueError(
            f"{name}: needs x of shape [batch, *space, channels] with 1 to 3 axes of space, "
            f"got {image}. Give a single image a batch axis with x[None]"
        )
    return len(image) - 2


def per_axis(name: str, what: str, value: PerAxis, count: int, least: int = 1) -> Shape:
    """One integer for each axis, from one for all or one for each."""
    if type(value) is int and least <= value <= _LARGEST_OPTION:
        return (value,) * count
    sizes = as_ints(name, what, value)
    if len(sizes) not in (1, count):
        raise ValueError(f"{name}: {what} must be one integer or {count}, got {value!r}")
    if not all(least <= size <= _LARGEST_OPTION for size in sizes):
        raise ValueError(f"{name}: {what} must be from {least} to {_LARGEST_OPTION}, got {value!r}")
    return sizes * (count // len(sizes))


def spans_of(window: Shape, dilation: Shape) -> Shape:
    """How many cells a dilated window stretches over."""
    return tuple([(size - 1) * step + 1 for size, step in zip(window, dilation, strict=True)])


def as_padding(
    name: str, padding: PaddingLike, space: Shape, spans: Shape, stride: Shape
) -> Padding:
    """The cells to add before and after each axis."""
    if isinstance(padding, str):
        if padding.lower() not in ("valid", "same"):
            raise ValueError(f'{name}: padding must be "valid", "same" or numbers, got {padding!r}')
        if padding.lower() == "valid":
            return ((0, 0),) * len(space)
        axes = zip(space, spans, stride, strict=True)
        totals = [max(span - 1 - (size - 1) % step, 0) for size, span, step in axes]
        return tuple((total // 2, total - total // 2) for total in totals)
    entries: Any = padding
    is_nested = isinstance(padding, Sequence) or getattr(padding, "ndim", 0) > 0
    if not is_nested:
        return (_pair(name, entries),) * len(space)
    if len(entries) != len(space):
        raise ValueError(
            f"{name}: padding needs an integer or a pair for each of {len(space)} axes, "
            f"got {padding!r}. One axis with a pair is written [(before, after)]"
        )
    return tuple([_pair(name, entry) for entry in entries])


def _pair(name: str, padding: PerAxis) -> tuple[int, int]:
    before, after = per_axis(name, "an axis's padding", padding, 2, least=0)
    return before, after


def output_space(
    name: str, space: Shape, window: Shape, stride: Shape, dilation: Shape, padding: Padding
) -> Shape:
    """How many windows fit along each axis."""
    # A saved graph brings its params straight here, so nothing about them is taken on trust.
    for what, sizes in (("the window", window), ("stride", stride), ("dilation", dilation)):
        if per_axis(name, what, sizes, len(space)) != sizes:
            raise ValueError(f"{name}: {what} needs {len(space)} integers, got {sizes}")
    spans = spans_of(window, dilation)
    if as_padding(name, padding, space, spans, stride) != padding:
        raise ValueError(f"{name}: padding needs {len(space)} pairs, got {padding}")
    padded = tuple(size + sum(pair) for size, pair in zip(space, padding, strict=True))
    if any(span > size for span, size in zip(spans, padded, strict=True)):
        dilated = f", which dilation stretches to {spans}" if spans != window else ""
        with_padding = f", or {padded} with padding" if padded != space else ""
        raise ValueError(
            f"{name}: the window must fit in the input, got a window of {window}{dilated} and an "
            f"input of {space}{with_padding}. Add padding, and check that channels come last"
        )
    return tuple(
        (size - span) // step + 1 for size, span, step in zip(padded, spans, stride, strict=True)
    )


def taps_inside(
    axes: Sequence[Axis],
) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]:
    """For twins: each tap, the index of the outputs for which it is inside, and of their cells."""
    choices = [[(tap, *axis.inside(tap)) for tap in range(axis.window)] for axis in axes]
    for choice in product(*choices):
        tap, outputs, cells = zip(*choice, strict=True)
        yield tap, (slice(None), *outputs), (slice(None), *cells)
