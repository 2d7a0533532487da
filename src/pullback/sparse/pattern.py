"""Where the stored entries of a sparse tensor are.

A batch is kept as one block-diagonal matrix, so that every kernel sees a single CSR pattern. On the
host an entry is also known by its *key*: its flat position in the dense tensor. Keys rise strictly
in a canonical pattern, so joining and comparing patterns is sorting and searching.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

import pullback as pb
from pullback.core.arrays import peek
from pullback.core.devices import Device
from pullback.core.dispatch import apply
from pullback.core.handles import node_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import LITERAL, Tensor, constant, wrap
from pullback.ir.dtypes import int32, int64
from pullback.ir.views import Shape
from pullback.sparse import structure
from pullback.sparse.primitives.layout import Layout, check_fits, runs
from pullback.sparse.primitives.rows import SPREAD
from pullback.sparse.structure import Indices, indptr_of

T = TypeVar("T")


def index_tensor(array: Indices, device: Device, dtype: Any = int32) -> Tensor:
    """A tensor on an array that nothing will change. One made in a recording is a constant."""
    data = device.backend.from_host(np.ascontiguousarray(array, dtype))
    node = Node(Spec(array.shape, dtype, device), data)
    return wrap(node) if modes.recording is None else constant(node)


def flat_sizes(shape: Shape) -> tuple[int, int]:
    """The rows and the columns of the block-diagonal matrix."""
    matrices = prod(shape[:-2])
    return matrices * shape[-2], matrices * shape[-1]


def check_shape(name: str, shape: Shape) -> None:
    rows, columns = flat_sizes(shape)
    check_fits(name, rows=max(rows, *shape[:-1]), columns=max(columns, shape[-1]))


class Pattern:
    """A canonical pattern, which never changes: `indptr` and `indices`, or a whole `Layout`."""

    def __init__(self, shape: Shape, arrays: Sequence[Tensor]) -> None:
        self.shape, self.indptr, self.indices = shape, arrays[0], arrays[1]
        self.rows, self.columns = flat_sizes(shape)
        self._layout = Layout(*arrays) if len(arrays) > 2 else None
        self._transposed: Pattern | None = None
        self._derived: WeakKeyDictionary[Pattern, dict[Any, Any]] | None = None

    @classmethod
    def from_host(cls, shape: Shape, arrays: Sequence[Indices], device: Device) -> Pattern:
        return cls(shape, [index_tensor(array, device) for array in arrays])

    @classmethod
    def from_keys(cls, name: str, shape: Shape, keys: Indices, device: Device) -> Pattern:
        """The pattern with these keys, which must rise strictly."""
        check_shape(name, shape)
        check_fits(name, entries=keys.size)
        rows, columns = np.divmod(keys, max(shape[-1], 1))
        if len(shape) > 2:
            columns += rows // max(shape[-2], 1) * shape[-1]
        lengths = np.bincount(rows, minlength=flat_sizes(shape)[0])
        return cls.from_host(shape, [indptr_of(lengths), columns], device)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_host, (self.shape, self.on_host(), self.device)

    @property
    def device(self) -> Device:
        return self.indptr.device

    @property
    def layout(self) -> Layout:
        """The arrays that products take. The transpose among them is found on first use."""
        if self._layout is None:
            # Those of a pattern from outside a recording are inputs of it, like its own two.
            with switched(recording=self.indptr._scope and modes.recording):
                others = structure.transpose(*self.on_host(), self.columns)
                tensors = [index_tensor(array, self.device) for array in others]
            self._layout = Layout(self.indptr, self.indices, *tensors)
        return self._layout

    def handles(self) -> Layout:
        """`layout`, for a caller that may record. Constants of a past recording become inputs."""
        if modes.recording is None and self.indptr._scope is LITERAL:
            self._layout = Layout(*(wrap(node_of(array)) for array in self.layout))
            self.indptr, self.indices, self._transposed = *self._layout[:2], None
        return self.layout

    @property
    def transposed(self) -> Pattern:
        if self._transposed is None:
            *batch, rows, columns = self.shape
            self._transposed = Pattern((*batch, columns, rows), self.layout.transposed)
        return self._transposed

    def on_host(self) -> tuple[Indices, Indices]:
        """`indptr` and `indices`. A recording that reads them holds for this pattern alone."""
        purpose = "makes a new sparse pattern from one"
        return peek(self.indptr, purpose), peek(self.indices, purpose)

    def keys(self) -> Indices:
        """Each entry's key, on the host."""
        indptr, indices = self.on_host()
        width = max(self.shape[-1], 1)
        keys = np.repeat(np.arange(self.rows) * width, np.diff(indptr))
        keys += indices % width if len(self.shape) > 2 else indices
        return keys

    def coordinates(self) -> list[Tensor]:
        """Each entry's position along every axis. A plan computes these for any pattern."""
        numbers = pb.arange(self.rows, dtype=int64, device=self.device)
        outer, columns = (
            apply(SPREAD, numbers, self.indptr, self.indices),
            self.indices.astype(int64),
        )
        positions = [columns % max(self.shape[-1], 1) if len(self.shape) > 2 else columns]
        for size in reversed(self.shape[1:-1]):
            positions.append(outer % max(size, 1))
            outer = outer // max(size, 1)
        return [outer, *reversed(positions)]

    def to(self, device: Device) -> Pattern:
        return self if device is self.device else self.from_host(self.shape, self.on_host(), device)

    def select(self, name: str, matrices: Indices) -> tuple[Pattern, Tensor]:
        """The batch of the matrices with these flat numbers, and which entries it takes."""
        indptr, indices = self.on_host()
        rows, columns = self.shape[-2:]
        shape, numbers = (*matrices.shape, rows, columns), matrices.reshape(-1)
        check_shape(name, shape)
        starts, stops = indptr[numbers * rows], indptr[(numbers + 1) * rows]
        check_fits(name, entries=int((stops - starts).sum(dtype=np.int64)))
        entries, owners = runs(np, starts, stops - starts)
        chosen = (numbers[:, None] * rows + np.arange(rows)).reshape(-1)
        moved = indices[entries] + (owners - numbers[owners]) * columns
        arrays = [indptr_of(indptr[chosen + 1] - indptr[chosen]), moved]
        return self.from_host(shape, arrays, self.device), index_tensor(entries, self.device)

    def derive(self, make: Callable[..., T], other: Pattern, *details: Any) -> T:
        """`make(self, other, *details)`, remembered for as long as both patterns live."""
        if modes.recording is not None:  # It must see the patterns being read, to guard on them.
            return make(self, other, *details)
        if self._derived is None:
            self._derived = WeakKeyDictionary()
        made = self._derived.setdefault(other, {})
        if (make, *details) not in made:
            made[make, *details] = make(self, other, *details)
        result: T = made[make, *details]
        return result
