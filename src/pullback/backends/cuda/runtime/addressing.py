"""Where a program's views lie: each is some bytes behind one of a run's base addresses.

The bases are those of the arguments, then of the views that move, then of the scratch, and last 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from pullback.backends import arena
from pullback.backends.cuda.program import VECTOR_BYTES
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
        moving = (_place_of(view) for step in steps for view in step.views if _moves(view))
        self._slots = {place: _SCRATCH - at for at, place in enumerate(dict.fromkeys(moving), 1)}
        self.has_moving_views = bool(self._slots)

    def bases(self, arguments: Sequence[int], scratch: Any) -> list[int]:
        return [*arguments, *[0] * len(self._slots), 0 if scratch is None else scratch.ptr, 0]

    def locate(self, view: View) -> tuple[int, int]:
        """One of the bases, and how many bytes behind it `view` lies."""
        if _moves(view):
            return self._slots[_place_of(view)], 0
        buffer, offset = _place_of(view)
        base, start = self._start_of(buffer)
        return base, start + evaluate(offset, {})

    def _start_of(self, buffer: Buffer) -> tuple[int, int]:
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

    def follow(self, views: Iterable[View], memory: Memory) -> None:
        """Brings up to date the base of each of `views` that moves."""
        for view in filter(_moves, views):
            buffer, offset = place = _place_of(view)
            if buffer.grows:
                address = memory.blocks[buffer].data.ptr
            else:
                base, start = self._start_of(buffer)
                address = memory.bases[base] + start
            memory.bases[self._slots[place]] = address + evaluate(offset, memory.registers)

    def array(self, view: View, memory: Memory) -> Any:
        """A CuPy array on the elements of `view`."""
        if view.size == 0:
            return cupy.ndarray(view.shape, view.dtype)
        self.follow([view], memory)
        (base, offset), (start, stop) = self.locate(view), staging.reach(view)
        first = memory.bases[base] + offset + start
        block = cupy.cuda.UnownedMemory(first, stop - start, None, self._backend.index)
        strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
        return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(block, -start), strides)


def _place_of(view: View) -> tuple[Buffer, Size]:
    settled = view.settled()
    return settled.buffer, settled.offset


def _moves(view: View) -> bool:
    buffer, offset = _place_of(view)
    return buffer.grows or isinstance(offset, Expression)
