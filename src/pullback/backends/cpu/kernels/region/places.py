"""Moving small tensors between registers and memory."""

from typing import Any, NamedTuple

import numpy as np

from pullback.backends.cpu.kernels.region.registers import (
    Layout,
    Registers,
    Tensor,
    layouts,
    width_for,
)
from pullback.codegen.language import Pointer, Value
from pullback.ir.views import Shape


class Place(NamedTuple):
    """An array in memory. In a batch, each member's copy lies `offsets` elements further on."""

    pointer: Pointer
    strides: Shape
    offsets: Value | None = None

    def row(self, *indices: Value) -> "Place":
        """The place at these int64 indices of the first axes."""
        pointer, offsets = self.pointer, self.offsets
        for index, stride in zip(indices, self.strides, strict=False):
            if index.lanes == 1:
                pointer += index * stride
            else:
                offsets = index * stride if offsets is None else offsets + index * stride
        return Place(pointer, self.strides[len(indices) :], offsets)


def _runs(registers: Registers, place: Place, shape: Shape) -> tuple[Layout, list[int]]:
    """A layout whose vectors are each contiguous in memory, and every element's offset."""
    steps = [np.arange(size) * stride for size, stride in zip(shape, place.strides, strict=True)]
    offsets: list[int] = np.ravel(sum(np.ix_(*steps))).tolist()
    if len(registers.usual_layout(shape, place.pointer.dtype)) < len(offsets):
        for layout in layouts(shape, registers.lanes):
            lanes = ((group[0], lane, at) for group in layout for lane, at in enumerate(group))
            if all(offsets[at] == offsets[first] + lane for first, lane, at in lanes):
                return layout, offsets
    return registers.scalars(len(offsets)), offsets


def load(registers: Registers, place: Place, shape: Shape) -> Tensor:
    layout, offsets = _runs(registers, place, shape)

    def read(offset: int, count: int) -> Any:
        pointer = place.pointer + offset
        if place.offsets is not None:
            return pointer.gather(place.offsets)
        value = pointer.load(count)
        picks = [lane % count for lane in range(width_for(count))]
        return value if count == 1 else registers.k.shuffle(value, value, picks)

    runs = [(offsets[group[0]], len(group)) for group in layout]
    values = {run: read(*run) for run in dict.fromkeys(runs)}
    return registers.unpacked([values[run] for run in runs], layout, shape)


def store(registers: Registers, place: Place, x: Tensor, mask: Value | None) -> None:
    """Writes `x`, for the members of the batch in `mask`."""
    (layout, offsets), flat = _runs(registers, place, x.shape), x.ravel().tolist()
    for group in layout:
        pointer, count = place.pointer + offsets[group[0]], len(group)
        value = registers.pack([flat[at] for at in group])
        if place.offsets is not None:
            pointer.scatter(place.offsets, value, mask)
        elif count > 1 and value.lanes > 1:
            pointer.store(registers.k.shuffle(value, value, range(count)), count)
        else:
            pointer.store(value, count)
