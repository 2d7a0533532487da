"""Where a program's views lie: each is some bytes behind one of a run's base addresses.

The bases are those of the arguments, then of the sizes and views that change while it runs, then of
the scratch, and last 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from pullback.backends import arena
from pullback.backends.cuda.program import VECTOR_BYTES, KernelLaunch
from pullback.backends.cuda.runtime import staging
from pullback.backends.cuda.runtime.gpu import Gpu
from pullback.ir.sizes import Expression, Register, Size, evaluate
from pullback.ir.views import Buffer, View

_SCRATCH, _ABSOLUTE = -2, -1


@dataclass(eq=False)
class Memory:
    """What the addresses of one run depend on."""

    bases: list[int]
    blocks: dict[Buffer, Any]
    registers: dict[Register, int]


class Addressing:
    def __init__(self, backend: Gpu, steps: Sequence[Any], lasting: Sequence[View]) -> None:
        self._backend = backend
        self._offsets, self.scratch_bytes = arena.place(steps, lasting)
        self._constants: dict[Buffer, Any] = {}
        moving = (_place_of(item) for step in steps for item in _changing(step))
        self._slots = {place: _SCRATCH - at for at, place in enumerate(dict.fromkeys(moving), 1)}
        self.has_changes = bool(self._slots)

    def bases(self, arguments: Sequence[int], scratch: Any) -> list[int]:
        return [*arguments, *[0] * len(self._slots), 0 if scratch is None else scratch.ptr, 0]

    def locate(self, view: View | Expression) -> tuple[int, int]:
        """One of the bases, and how many bytes behind it `view` lies."""
        buffer, offset = place = _place_of(view)
        if place in self._slots:
            return self._slots[place], 0
        base, start = self._start_of(buffer)
        return base, start + evaluate(offset, {})

    def _start_of(self, buffer: Buffer | None) -> tuple[int, int]:
        if buffer is None:
            return _ABSOLUTE, 0
        if buffer.position is not None:
            return buffer.position, 0
        if buffer.data is None:
            return _SCRATCH, self._offsets[buffer]
        if buffer not in self._constants:
            self._constants[buffer] = self._aligned_copy(buffer.data)
        return _ABSOLUTE, self._constants[buffer].data.ptr

    def _aligned_copy(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return self._backend.from_host(array)
        return array.copy() if array.data.ptr % VECTOR_BYTES else array

    def follow(self, steps: Iterable[Any], memory: Memory) -> None:
        """Brings up to date the bases that `steps` use."""
        for item in (item for step in steps for item in _changing(step)):
            buffer, offset = place = _place_of(item)
            if buffer is not None and buffer.grows:
                address = memory.blocks[buffer].data.ptr
            else:
                base, start = self._start_of(buffer)
                address = memory.bases[base] + start
            memory.bases[self._slots[place]] = address + evaluate(offset, memory.registers)

    def array(self, view: View, memory: Memory) -> Any:
        """A CuPy array on the elements of `view`, whose step has been followed."""
        if view.size == 0:
            return cupy.ndarray(view.shape, view.dtype)
        (base, offset), (start, stop) = self.locate(view), staging.reach(view)
        first = memory.bases[base] + offset + start
        block = cupy.cuda.UnownedMemory(first, stop - start, None, self._backend.index)
        strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
        return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(block, -start), strides)


def _place_of(item: View | Expression) -> tuple[Buffer | None, Size]:
    if isinstance(item, Expression):
        return None, item
    settled = item.settled()
    return settled.buffer, settled.offset


def _changing(step: Any) -> Iterator[View | Expression]:
    """The step's sizes and views that are not the same each time that it runs."""
    yield from step.sizes if isinstance(step, KernelLaunch) else ()
    for view in map(View.settled, step.views):
        if view.buffer.grows or isinstance(view.offset, Expression):
            yield view
