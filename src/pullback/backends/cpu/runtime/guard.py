"""A mode for tests in which a kernel that reads or writes outside a buffer ends the process.

With `PULLBACK_GUARD=after` or `before`, a program runs on copies of its arrays, each of which has
a protected page right against that side. Every scratch buffer gets such a place of its own, and
starts out as NaN.
"""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from pullback.backends.cpu.program import CpuProgram
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.ir.dtypes import uint8
from pullback.ir.views import Buffer


def _protect(address: int) -> None:
    page, size = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.byref(ctypes.c_ulong())
        is_done = ctypes.windll.kernel32.VirtualProtect(page, size, no_access, before) != 0
    else:
        is_done = ctypes.CDLL(None).mprotect(page, size, 0) == 0
    if not is_done:
        raise OSError("PULLBACK_GUARD: the system refused to protect a page")


def guarded(nbytes: int, side: str) -> NDArray[Any]:
    """Bytes between two protected pages, which touch the page on the given side."""
    inside = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), uint8)
    _protect(pages.ctypes.data)
    _protect(pages.ctypes.data + mmap.PAGESIZE + inside)
    return np.ndarray(nbytes, uint8, pages, mmap.PAGESIZE + (inside - nbytes) * (side == "after"))


def _extents(arrays: Sequence[NDArray[Any]]) -> list[tuple[int, int, list[int]]]:
    """Each stretch of memory and the positions of the arrays in it. Overlapping ones share one."""
    found: list[tuple[int, int, list[int]]] = []
    bounds = [(*byte_bounds(array), at) for at, array in enumerate(arrays) if array.size]
    for start, stop, at in sorted(bounds):
        if found and start < found[-1][1]:
            first, last, members = found.pop()
            found.append((first, max(last, stop), [*members, at]))
        else:
            found.append((start, stop, [at]))
    return found


class GuardedExecutable(CpuExecutable):
    """Gives the same results as its base class, slowly."""

    def __init__(self, program: CpuProgram, side: str) -> None:
        views = [view for step in (*program.steps, *program.undo) for view in step.views]
        buffers = dict.fromkeys(view.settled().buffer for view in views)
        self._side, self._own = side, []
        for buffer in buffers:
            if buffer.position is None and not buffer.grows:
                self._own.append((buffer.nbytes, buffer.data))
                buffer.data = None
                program.export(buffer)
        super().__init__(program)
        self._stacks.new_block = partial(guarded, side=side)

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self.with_stacks(arrays, {})

    def with_stacks(self, arrays: Sequence[NDArray[Any]], blocks: dict[Buffer, Any]) -> None:
        own = [np.full(size, 0xFF, uint8) if data is None else data for size, data in self._own]
        originals = [*arrays, *own]
        copies = [guarded(0, self._side)] * len(originals)
        stretches = []
        for start, stop, members in _extents(originals):
            original = np.ctypeslib.as_array((ctypes.c_uint8 * (stop - start)).from_address(start))
            stretch = guarded(stop - start, self._side)
            stretch[:] = original
            stretches.append((original, stretch, stretch.copy()))
            for at in members:
                array = originals[at]
                offset = array.ctypes.data - start
                copies[at] = np.ndarray(array.shape, array.dtype, stretch, offset, array.strides)
        try:
            super().with_stacks(copies, blocks)
        finally:
            for original, stretch, before in stretches:
                np.copyto(original, stretch, where=stretch != before)
