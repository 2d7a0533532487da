"""The buffer pool. Writing into fresh pages is about three times slower than into reused ones."""

import mmap
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu.runtime.threads import group_settings, read_words
from pullback.ir.dtypes import DType
from pullback.ir.views import View

POOLED_FROM = 1 << 15
MOST_IDLE_BYTES = 1 << 30
_HUGE_PAGE = 2 << 20
_STAGGER = 17 * 64


class _Block(mmap.mmap):
    """Pages that are lent to one array at a time. Each view of that array holds the array."""

    __slots__ = ("start", "ticket")
    start: int
    ticket: "_Ticket | None"


class _Ticket(weakref.ref[NDArray[Any]]):
    """Goes back to its block's shelf when the array on that block is gone.

    Its callback is a built-in. A finalizer in Python would swallow any Ctrl-C that arrived in it.
    """

    __slots__ = ("block",)
    block: _Block


class _Shelf:
    """The idle blocks of one size.

    An array can go at any moment on any thread, so nothing here takes a lock: each change is one
    atomic operation.
    """

    def __init__(self, size: int) -> None:
        self.size, self.last_asked = size, 0
        self.idle: deque[_Ticket] = deque()

    def lend(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        self.last_asked = next(_requests)
        try:
            block = self.idle.pop().block
        except IndexError:
            block = _new_block(self.size)
        array: NDArray[Any] = np.ndarray(shape, dtype, block, block.start)
        ticket = _Ticket(array, self.idle.append)
        ticket.block, block.ticket = block, ticket
        return array


_shelves: dict[int, _Shelf] = {}
_requests, _blocks = count(), count()
_bytes = {"mapped": 0, "most lent": 0}


def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], NDArray[Any]]:
    """Makes uninitialised contiguous arrays. Large ones are pooled, and aligned to a cache line."""
    nbytes = prod(shape) * dtype.itemsize
    if nbytes < POOLED_FROM:
        return partial(np.empty, shape, dtype)
    return pooled_allocator(shape, dtype)


def pooled_allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], NDArray[Any]]:
    """`allocator`, for arrays that must be aligned however small they are."""
    nbytes = prod(shape) * dtype.itemsize
    step = 1 << max(nbytes.bit_length() - 4, 6)  # Eight sizes to each doubling.
    size = -(-nbytes // step) * step
    shelf = _shelves.get(size) or _shelves.setdefault(size, _Shelf(size))
    return partial(shelf.lend, shape, dtype)


def empty(shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    return allocator(shape, dtype)()


def _idle_bytes() -> int:
    return sum(shelf.size * len(shelf.idle) for shelf in list(_shelves.values()))


def _new_block(size: int) -> _Block:
    peak = max(_bytes["most lent"], _bytes["mapped"] - _idle_bytes() + size)
    release_idle(keep=min(peak, MOST_IDLE_BYTES))
    try:
        block = _map(size)
    except MemoryError:
        release_idle()
        block = _map(size)
    _bytes["mapped"] += size
    _bytes["most lent"] = peak
    return block


def _map(size: int) -> _Block:
    # Blocks start at different places in a page. If they did not, the streams of an elementwise
    # kernel would all compete for the same few cache sets.
    start = next(_blocks) * _STAGGER % mmap.PAGESIZE
    try:
        if sys.platform == "win32":
            block = _Block(-1, start + size)
        else:
            block = _Block(-1, start + size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size / 2**30:,.1f} GiB on the cpu") from None
    if sys.platform == "linux" and size >= _HUGE_PAGE:
        with suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    block.start = start
    return block


def release_idle(keep: int = 0) -> None:
    """Frees idle blocks, the longest unused sizes first, until `keep` bytes of them are left."""
    excess = _idle_bytes() - keep
    for shelf in sorted(_shelves.copy().values(), key=lambda shelf: shelf.last_asked):
        with suppress(IndexError):
            while excess > 0:
                shelf.idle.popleft().block.ticket = None  # The two held each other.
                _bytes["mapped"] -= shelf.size
                excess -= shelf.size


def spare_bytes(held: int) -> int:
    """How much a call may take in all, if it has taken `held`.

    Linux promises pages that it does not have, and ends the process that touches them.
    """
    limits = [int(words[0]) for words in group_settings("memory.max") if words[0].isdigit()]
    with suppress(OSError, ValueError):
        words = read_words("/proc/meminfo")
        limits.append(int(words[words.index("MemAvailable:") + 1]) * 1024 + held)
    return min(limits, default=sys.maxsize) * 3 // 4


def is_ours(array: NDArray[Any]) -> bool:
    """Whether `array` is the root of memory that we allocated, so that all its views hold it."""
    base: object = array.base
    return (base is None or type(base) is _Block) and array.flags.c_contiguous


def view_of(array: NDArray[Any], view: View, offset: int) -> NDArray[Any]:
    """The array that `view` describes, starting `offset` bytes into the contiguous `array`."""
    if view.size == 0:
        return np.empty(view.shape, view.dtype)
    strides = [stride * view.dtype.itemsize for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, array, offset, strides)
