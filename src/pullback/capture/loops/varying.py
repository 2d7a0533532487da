"""Arrays whose lengths are staged, such as `x[:i]` and `x[x > 0]`.

Each is held as a tensor of the most elements that it could have. Along an axis, the real elements
are the first so many, or those that a mask picks. The others may hold anything.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from pullback.capture.loops.bounds import Affine
from pullback.capture.loops.errors import refusal, required
from pullback.capture.loops.numbers import Integer, Number, arithmetic, known, number, tensor
from pullback.capture.loops.session import session
from pullback.core.control import can_be_shared
from pullback.core.errors import CompileError
from pullback.core.handles import node_of
from pullback.core.node import Node
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.windows import padded
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.tiling import pad

_DEEPEST_COMPARISON = 12


class Mask(NamedTuple):
    """The real elements along an axis are those where the vector `picks` is true."""

    picks: Tensor


Extent: TypeAlias = Number | Mask | None
"""Which elements along an axis are real. None means all."""


def unsupported(what: str) -> CompileError:
    return refusal(
        f"{what} an array whose length is not known while it is recorded",
        "Such an array can be assigned, combined elementwise, multiplied and reduced. "
        "Otherwise loop over its elements, or work on the whole array with np.where.",
    )


class Varying:
    """An array with a staged length along some axis."""

    def __init__(self, data: Tensor, extents: Sequence[Extent]) -> None:
        self.data, self.extents = data, tuple(extents)
        self.dtype, self.device, self.ndim = data.dtype, data.device, data.ndim

    @property
    def shape(self) -> tuple[Integer, ...]:
        return tuple(map(self.length, range(self.ndim)))

    @property
    def size(self) -> Integer:
        return self.count(range(self.ndim))

    def length(self, axis: int) -> Integer:
        extent, most = self.extents[axis], self.data.shape[axis]
        if isinstance(extent, Mask):
            return number(extent.picks.sum(), Affine.between(0, most))  # type: ignore[no-any-return]
        return most if extent is None else extent

    def count(self, axes: Sequence[int]) -> Integer:
        """How many real elements there are along these axes together."""
        total: Integer = self.length(axes[0]) if axes else 1
        for axis in axes[1:]:
            total = arithmetic("mul", total, self.length(axis))
        return total

    def filled(self, axes: Sequence[int], fill: Any = 0) -> Tensor:
        """The data, with `fill` for what is not real along these axes."""
        data = self.data
        for axis in axes:
            if isinstance(extent := self.extents[axis], Mask):
                picks = reshaped(extent.picks, extent.picks.shape + (1,) * (self.ndim - 1 - axis))
                data = where(picks, data, fill)
            elif extent is not None:
                data = padded(data, tensor(extent), axis, fill)
        return data

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if not callable(getattr(np.ndarray, name)):
            raise unsupported(f"it reads .{name} of")
        return Method(self, name)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise unsupported("code that is not converted uses")

    __array__ = __bool__ = __iter__ = __len__ = __getitem__ = __eq__ = __ne__ = _refuse
    __hash__ = None  # type: ignore[assignment]


class Method(NamedTuple):
    """A method of a varying array, which only converted code can call."""

    owner: Varying
    name: str


def varying(data: Tensor, extents: Sequence[Extent]) -> Any:
    """An array with these extents, which is `data` itself if all of that is real."""
    return Varying(data, extents) if any(each is not None for each in extents) else data


def data_of(x: Any) -> Any:
    return x.data if isinstance(x, Varying) else x


def extents_of(x: Tensor | Varying) -> tuple[Extent, ...]:
    return x.extents if isinstance(x, Varying) else (None,) * x.ndim


def as_array(x: Any) -> Any:
    """`x` as a tensor, if it has axes and is not varying."""
    return as_tensor(x, session().device) if isinstance(x, np.ndarray | list | tuple) else x


def are_same(x: Node, y: Node, depth: int = _DEEPEST_COMPARISON) -> bool:
    """Whether two values are computed in the same way from the same values."""
    if x is y or (x.op is not None and x.op is y.op and x.index == y.index):
        return True
    if x.spec != y.spec or x.index != y.index or not depth:
        return False
    if x.op is None or y.op is None:
        return (
            x.data is not None and y.data is not None and not x.spec.ndim and bool(x.data == y.data)
        )
    is_same_call = x.op.call is y.op.call and can_be_shared(x.op.call)
    return is_same_call and all(
        map(partial(are_same, depth=depth - 1), x.op.operands, y.op.operands)
    )


def matched(x: Any, axis: int, extent: Extent, most: int) -> Any:
    """`x`, cut to `most` elements along an axis, where it must have this extent."""
    own, data = extents_of(x)[axis], data_of(x)
    if isinstance(own, Mask) or isinstance(extent, Mask):
        is_pair = isinstance(own, Mask) and isinstance(extent, Mask)
        if not (is_pair and are_same(node_of(own.picks), node_of(extent.picks))):  # type: ignore[union-attr]
            raise unsupported("it combines what one mask picks with another array, so it needs")
        return x
    first, second = data.shape[axis] if own is None else own, most if extent is None else extent
    gap = known(first).minus(known(second))
    if not gap.may_be(0) or (own is None and extent is None and gap.low):
        raise ValueError(f"operands have different lengths along axis {axis}")
    data = resized(data, axis, most)
    is_alike = own is not None and extent is not None and are_same(node_of(own), node_of(extent))
    if gap.low != gap.high and not is_alike:
        message = "slices must have equal lengths. One that varies is not broadcast"
        data = required(data, tensor(first) == tensor(second), ValueError, message)
    extents = list(extents_of(x))
    extents[axis] = extent
    return varying(data, extents)


def resized(data: Tensor, axis: int, most: int) -> Tensor:
    """`data` with more padding along an axis, or with less."""
    size = data.shape[axis]
    if size >= most:
        return data if size == most else data[(slice(None),) * axis + (slice(most),)]

    return pad(data, [(0, (most - size) * (each == axis)) for each in range(data.ndim)])


def common_extent(pairs: Sequence[tuple[Any, int]]) -> tuple[Extent, int]:
    """The extent and the padded size on which these axes of these arrays must agree."""
    sizes = [(extents_of(x)[axis], data_of(x).shape[axis]) for x, axis in pairs]
    fixed = [size for extent, size in sizes if extent is None]
    return (None, fixed[0]) if fixed else (sizes[0][0], min(size for _, size in sizes))


def is_broadcast(x: Any, axis: int) -> bool:
    """Whether `x` lacks an axis that is counted from the end, or has just one element there."""
    if not isinstance(x, Tensor | Varying) or x.ndim < -axis:
        return True
    return extents_of(x)[axis] is None and bool(data_of(x).shape[axis] == 1)


def elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function` of the operands' data, once they have been brought to common extents."""
    arrays = list(map(as_array, operands))
    extents: list[Extent] = []
    for axis in range(-max(x.ndim for x in arrays if isinstance(x, Tensor | Varying)), 0):
        taking = [at for at, x in enumerate(arrays) if not is_broadcast(x, axis)]
        if all(extents_of(arrays[at])[axis] is None for at in taking):
            extents.append(None)
            continue
        extent, most = common_extent([(arrays[at], axis) for at in taking])
        for at in taking:
            arrays[at] = matched(arrays[at], axis % arrays[at].ndim, extent, most)
        extents.append(extent)
    return varying(function(*map(data_of, arrays)), extents)


def fitted(value: Any, extents: Sequence[Extent], shape: Sequence[int]) -> Any:
    """The data of `value`, to be assigned to a place with these extents and this padded shape."""
    value = as_array(value)
    for axis in range(-len(shape), 0):
        if not is_broadcast(value, axis) and not (extents[axis] is extents_of(value)[axis] is None):
            value = matched(value, axis % value.ndim, extents[axis], shape[axis])
    if isinstance(value, Varying) and value.ndim > len(shape):
        raise unsupported("it assigns to fewer axes than there are in")
    return data_of(value)
