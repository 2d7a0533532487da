"""What is known about a value before it is computed."""

from __future__ import annotations

import threading
from math import prod
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np

from pullback.core.devices import Device
from pullback.core.dtypes import as_dtype
from pullback.ir.dtypes import DType
from pullback.ir.symbols import Symbol, SymbolicShape, as_size, is_symbol
from pullback.ir.views import Shape

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

MOST_AXES = 64
_MOST_BYTES = 1 << 62

_interned: WeakValueDictionary[tuple[Any, ...], Spec] = WeakValueDictionary()
_lock = threading.RLock()


class Spec:
    """A shape, a dtype and a device. Equal specs are one object, so they compare in no time."""

    __slots__ = ("__weakref__", "device", "dtype", "ndim", "shape", "size")
    shape: Shape
    dtype: DType
    device: Device
    ndim: int
    size: int
    is_sized = False
    """Whether its shape holds symbols. Then it may equal another spec, so compare with `==`."""

    def __new__(cls, shape: Shape, dtype: DType, device: Device) -> Spec:
        spec = _interned.get((shape, dtype, device))
        if spec is not None:
            return spec
        if Symbol in map(type, shape):
            return SizedSpec(SymbolicShape(map(as_size, shape)), as_dtype(dtype), device)
        spec = object.__new__(cls)
        spec.shape, spec.dtype, spec.device = tuple(map(int, shape)), as_dtype(dtype), device
        spec.ndim, spec.size = len(shape), prod(spec.shape)
        if spec.ndim > MOST_AXES:
            raise ValueError(f"a tensor has at most {MOST_AXES} axes, got {spec.ndim}")
        if prod(filter(None, spec.shape)) * dtype.itemsize > _MOST_BYTES:
            raise MemoryError(f"no memory can hold a {dtype} tensor of shape {shape}")
        with _lock:
            return _interned.setdefault((spec.shape, spec.dtype, device), spec)

    def like(self, shape: Shape | None = None, dtype: DType | None = None) -> Spec:
        """The same, but for the shape or the dtype given."""
        return Spec(
            self.shape if shape is None else shape,
            self.dtype if dtype is None else dtype,
            self.device,
        )

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def array_dtype(self) -> DType:
        """The dtype of the array that holds such a value."""
        return self.dtype

    def substituted(self, substitute: Substitution) -> Spec:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.shape, self.dtype, self.device)

    def __repr__(self) -> str:
        place = "" if self.device.kind == "cpu" else f" on {self.device}"
        return f"{self.dtype}{list(self.shape)}{place}"


class SizedSpec(Spec):
    """A spec whose shape holds symbols."""

    __slots__ = ()
    __hash__ = object.__hash__
    is_sized = True

    def __new__(cls, shape: Shape, dtype: DType, device: Device) -> SizedSpec:
        spec = object.__new__(cls)
        spec.shape, spec.dtype, spec.device = shape, dtype, device
        spec.ndim, spec.size = len(shape), prod(shape)
        # The key is hashed again when the spec goes, and that must not pin its symbols.
        key = (*[(id(size),) if is_symbol(size) else size for size in shape], dtype, device)
        with _lock:
            return cast(SizedSpec, _interned.setdefault(key, spec))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spec) or isinstance(other, StackSpec):
            return False
        is_alike = self.dtype is other.dtype and self.device is other.device
        return is_alike and self.shape == other.shape

    def substituted(self, substitute: Substitution) -> Spec:
        return self.like(substitute(self.shape))


class StackSpec(Spec):
    """The rows that a loop makes if their number is known only when it runs.

    Its data is an array with any number of rows, so the 0 that its shape begins with means nothing.
    Only loops and the primitives of `pullback.ops.shapes.stacks` take such a value.
    """

    __slots__ = ("is_sized", "row")
    __hash__ = object.__hash__
    row: Spec

    def __new__(cls, row: Spec) -> StackSpec:
        spec = object.__new__(cls)
        spec.row, spec.dtype, spec.device = row, row.dtype, row.device
        spec.shape, spec.ndim, spec.size = (0, *row.shape), row.ndim + 1, 0
        spec.is_sized = row.is_sized
        with _lock:
            return cast(StackSpec, _interned.setdefault((row,), spec))

    @property
    def array_dtype(self) -> DType:
        """Rows that are stacks differ in length, so they are held as objects."""
        return np.dtype(object) if isinstance(self.row, StackSpec) else self.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StackSpec) and self.row == other.row

    def substituted(self, substitute: Substitution) -> Spec:
        return StackSpec(substitute(self.row))

    def __reduce__(self) -> tuple[Any, ...]:
        return StackSpec, (self.row,)

    def __repr__(self) -> str:
        return f"a stack of {self.row}"
