"""Repeating, rolling and padding."""

from typing import Any, Literal, get_args

import numpy as np

from pullback.core.arrays import from_array, to_numpy
from pullback.core.dispatch import apply
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import int64
from pullback.ir.symbols import as_size
from pullback.ops.indexing.taking import along_axis, as_indices, take
from pullback.ops.operands import ShapeLike, as_axis, as_ints, as_shape, as_tensor, as_tensors
from pullback.ops.shapes.movement import expanded, reshaped
from pullback.ops.shapes.reshaping import broadcast_arrays
from pullback.ops.shapes.slicing import WRITE_SLICE, concat, split
from pullback.ops.values.conversion import asarray, copy
from pullback.ops.values.creation import positions

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """Copies of `x` side by side, that many along each of its last axes.

    >>> pb.tile(pb.tensor([1, 2]), 2)
    tensor([1, 2, 1, 2])
    """
    x, counts = as_tensor(x), as_shape("tile", repetitions)
    sizes = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, sizes, strict=True))
    apart = reshaped(x, tuple(each for size in sizes for each in (1, size)))
    copies = copy(expanded(apart, tuple(each for pair in pairs for each in pair)))
    return reshaped(copies, tuple(count * size for count, size in pairs))


def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Each slice along an axis, repeated: all equally often, or each its own number of times.

    >>> pb.repeat(pb.tensor([1, 2]), [1, 3])
    tensor([1, 2, 2, 2])
    """
    x, axis = along_axis("repeat", x, axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        (count,) = as_shape("repeat", as_size(repeats))
        copies = expanded(
            reshaped(x, (*before, length, 1, *after)), (*before, length, count, *after)
        )
        return reshaped(copy(copies), (*before, length * count, *after))
    if isinstance(repeats, Tensor):
        purpose = "makes a shape that depends on a tensor's values"
        counts = to_numpy(as_indices("repeat", repeats, x), purpose).astype(int64)
    else:
        counts = np.array(as_ints("repeat", "repeats", repeats), int64)
    if counts.shape not in ((), (1,), (length,)) or (counts < 0).any():
        raise ValueError(f"repeat: needs 1 or {length} counts, none negative, got {counts}")
    return take(x, from_array(np.repeat(np.arange(length), counts), x.device), axis)


def roll(x: TensorLike, /, shift: ShapeLike, axis: Axes = None) -> Tensor:
    """The elements moved along some axes, or as if flattened. Those that leave come round again.

    >>> pb.roll(pb.arange(4), 1)
    tensor([3, 0, 1, 2])
    """
    x, shifts = as_tensor(x), as_ints("roll", "the shift", shift)
    if axis is None:
        return reshaped(roll(x.flatten(), sum(shifts), 0), x.shape)
    axes = [as_axis("roll", each, x.ndim) for each in as_ints("roll", "the axis", axis)]
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    if len(shifts) != len(axes):
        raise ValueError(f"roll: needs one shift, or one for each of axes {axis}, got {shift}")
    rolled = x
    for at, distance in zip(axes, shifts, strict=True):
        length = x.shape[at]
        if distance and length > 1:
            cut = length - distance % length
            rolled = concat(split(rolled, [cut], at)[::-1], at)  # Its gradient is a roll too.
    return copy(x) if rolled is x else rolled


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """The coordinates of a grid, one tensor for each vector. `"xy"` swaps the first two axes.

    >>> [x.shape for x in pb.meshgrid(pb.arange(2), pb.arange(3))]
    [(3, 2), (3, 2)]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", got {indexing!r}')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        x.reshape([x.size if at == axis else 1 for at in range(len(arrays))])
        for x, axis in zip(as_tensors(*arrays), axes, strict=True)
    ]
    return broadcast_arrays(*lines)


def pad(
    x: TensorLike, pad_width: Any, mode: PadMode = "constant", *, constant_values: TensorLike = 0
) -> Tensor:
    """`x` with a border, as in NumPy. `pad_width` is a number, a pair, or a pair for each axis.

    >>> pb.pad(pb.tensor([1, 2, 3]), (2, 1), "reflect")
    tensor([3, 2, 1, 2, 3, 2])
    """
    x = as_tensor(x)
    if mode not in get_args(PadMode):
        raise ValueError(f"pad: the mode must be one of {get_args(PadMode)}, got {mode!r}")
    try:
        pairs = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad: needs a width, a pair, or {x.ndim} pairs for shape {x.shape}, got {pad_width}"
        ) from None
    widths = [as_shape("pad", pair) for pair in pairs]
    if mode == "constant":
        return _on_constant(x, widths, constant_values)
    for axis, (before, after) in enumerate(widths):
        if before or after:
            length = x.shape[axis]
            if not length:
                raise ValueError(f"pad: mode {mode!r} needs elements, got shape {x.shape}")
            sides = positions(before, x.device) - before, positions(after, x.device) + length
            first, last = (take(x, _sources(places, length, mode), axis) for places in sides)
            x = concat([first, x, last], axis)
    return x if any(map(any, widths)) else copy(x)


def _on_constant(x: Tensor, widths: list[tuple[int, ...]], value: TensorLike) -> Tensor:
    fill = asarray(value, x.dtype, device=x.device)
    if fill.ndim:
        raise ValueError(f"pad: constant_values must be one number, got shape {fill.shape}")
    pairs = list(zip(x.shape, widths, strict=True))
    border = expanded(fill, tuple(size + sum(width) for size, width in pairs))
    return apply(WRITE_SLICE, border, x, bounds=tuple((width[0], size, 1) for size, width in pairs))


def _sources(places: Tensor, length: int, mode: str) -> Tensor:
    """The index that is shown at each place, inside an axis of `length` or beyond it."""
    if mode == "edge" or length == 1:
        return places.clip(0, length - 1)
    if mode == "wrap":
        return places % length
    if mode == "reflect":
        return length - 1 - abs(places % (2 * length - 2) - (length - 1))
    return (2 * length - 1 - abs(2 * (places % (2 * length)) - (2 * length - 1))) // 2
