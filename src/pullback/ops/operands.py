"""Reading what users pass: things that stand for tensors, shapes and axes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.core import tree
from pullback.core.arrays import from_array, from_python, literal
from pullback.core.devices import CPU, Device
from pullback.core.dtypes import default_of_kind, kind_of_scalar
from pullback.core.errors import user_operation
from pullback.core.modes import modes
from pullback.core.protocols import Overloading
from pullback.core.spec import MOST_AXES
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.symbols import as_size, is_symbol
from pullback.ir.views import Shape
from pullback.ops.values.interchange import HOST, is_foreign, on_host

ShapeLike = int | Sequence[int]

_SEQUENCES = (tuple, list, range)


def as_tensor(value: TensorLike, device: Device = CPU) -> Tensor:
    """`value` itself if it is a tensor, or else a copy of it on `device`."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return from_array(value, device)
    if is_foreign(value):
        array = on_host(value, dl_device=(HOST, 0))
        return from_array(array, device)
    if isinstance(value, Overloading):
        raise TypeError(
            f"this operation needs a dense tensor, got a {type(value).__name__}. "
            "Apply it to .values, or use .to_dense()"
        )
    if isinstance(value, list | tuple) and holds_tensor(value):
        return Tensor._stack(value)
    if is_symbol(value):
        return literal(value, default_of_kind(kind_of_scalar(value)), device)  # type: ignore[arg-type]
    return from_python(value, None, device)


def device_of(*values: Any) -> Device:
    """The device of the first tensor among the values or in their lists, or else the CPU."""
    for value in values:
        if isinstance(value, Tensor):
            return value.device
        if isinstance(value, list | tuple) and holds_tensor(value):
            return device_of(*(x for x in tree.flatten(list(value))[0] if isinstance(x, Tensor)))
    return CPU


def as_tensors(*values: TensorLike) -> list[Tensor]:
    """Each as a tensor. Those that are not go to the device of those that are."""
    device = device_of(*values)
    return [as_tensor(value, device) for value in values]


def is_tracked(value: Any) -> bool:
    """Whether `value` is a tensor that results would be linked to now."""
    return isinstance(value, Tensor) and modes.grad_enabled and value.requires_grad


def holds_tensor(items: Sequence[Any], depth: int = 0) -> bool:
    """Whether nested lists hold a tensor, whose history NumPy would drop."""
    if depth > MOST_AXES:
        raise ValueError(f"tensor: lists may nest {MOST_AXES} deep. Does one contain itself?")
    kinds = set(map(type, items))
    if any(issubclass(kind, Tensor) for kind in kinds):
        return True
    if list not in kinds and tuple not in kinds:
        return False
    return any(isinstance(item, list | tuple) and holds_tensor(item, depth + 1) for item in items)


def as_ints(name: str, what: str, values: Any) -> tuple[int, ...]:
    """One integer, or a sequence of them, as a tuple."""
    if type(values) is int:
        return (values,)
    try:
        if isinstance(values, _SEQUENCES) or getattr(values, "ndim", 0) > 0:
            return tuple([each if type(each) is int else as_size(each) for each in values])
        return (as_size(values),)
    except TypeError:
        name = user_operation(name)
        raise TypeError(f"{name}: {what} must be one or more integers, got {values!r}") from None


def as_shape(name: str, shape: ShapeLike) -> Shape:
    sizes = as_ints(name, "the shape", shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"{name}: sizes cannot be negative, got {sizes}")
    return sizes


class AxisError(ValueError, IndexError):
    """An axis is out of range. As in NumPy, that is both a shape mistake and a bad index."""


def as_axis(name: str, axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    try:
        position = operator.index(axis)
    except TypeError:
        name = user_operation(name)
        raise TypeError(f"{name}: the axis must be an integer, got {axis!r}") from None
    if not -ndim <= position < ndim:
        raise AxisError(f"{user_operation(name)}: axis {position} is out of range for {ndim} axes")
    return position % ndim


def as_axes(name: str, axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given. None means all of them."""
    if axes is None:
        return tuple(range(ndim))
    found = []
    for axis in as_ints(name, "the axis", axes):
        position = as_axis(name, axis, ndim)
        if position in found:
            raise ValueError(f"{user_operation(name)}: an axis is repeated in {axes}")
        found.append(position)
    return tuple(found)


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    sizes = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(sizes) - len(shape)):
            if sizes[axis] == 1:
                sizes[axis] = size
            elif size not in (1, sizes[axis]):
                got = " and ".join(map(str, shapes))
                raise ValueError(
                    f"{user_operation(name)}: shapes must broadcast, got {got}. "
                    "Counted from the last axis, sizes must be equal or 1"
                )
    return tuple(sizes)
