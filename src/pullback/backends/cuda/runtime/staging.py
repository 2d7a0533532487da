"""Stand-ins for a program's arguments: copies at addresses that suit its kernels or its graphs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pullback.backends.cuda.program import VECTOR_BYTES, KernelLaunch
from pullback.backends.cuda.runtime.calls import Call, as_parameter
from pullback.backends.cuda.runtime.gpu import Gpu
from pullback.backends.cuda.source import Kernel
from pullback.ir.sizes import Expression, ceil_div
from pullback.ir.views import View

_MOST_COPIES = 128
_COPY = Kernel("copies", "copy_ranges", 256, f"Range ranges[{_MOST_COPIES}];\n")
_BYTES_PER_BLOCK = 16 << 10
_ALIGNMENT = 256


class Usage(NamedTuple):
    """The bytes around an argument's address that a program touches, and what it asks of them."""

    start: int
    stop: int
    alignment: int
    is_written: bool


def reach(view: View) -> tuple[int, int]:
    """From its offset, the first byte of a view that is not empty, and the one after its last."""
    spans = [(size - 1) * step for size, step in zip(view.shape, view.strides, strict=True)]
    below, above = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + 1
    return below * view.dtype.itemsize, above * view.dtype.itemsize


def _extent(view: View, is_exact: bool) -> tuple[int, int]:
    """The bytes of its buffer that a step may touch through `view`."""
    if not is_exact or isinstance(view.offset, Expression):
        return reach(view.buffer.layout) if view.buffer.layout else (0, view.buffer.nbytes)
    start, stop = reach(view)
    return view.offset + start, view.offset + stop


def usages(steps: Iterable[Any]) -> dict[int, Usage]:
    """How the steps use each argument, by its position."""
    found: dict[int, Usage] = {}
    for step in steps:
        results = {view.settled().buffer for view in step.results}
        widest = VECTOR_BYTES if isinstance(step, KernelLaunch) and step.uses_vectors else 1
        is_exact = not (isinstance(step, KernelLaunch) and step.leaves_views)
        for view in map(View.settled, step.views):
            if (position := view.buffer.position) is None or view.size == 0:
                continue
            alignment = max(widest if view.size > 1 else 1, view.dtype.itemsize)
            new = Usage(*_extent(view, is_exact), alignment, view.buffer in results)
            old = found.get(position, new)
            found[position] = Usage(
                min(old.start, new.start),
                max(old.stop, new.stop),
                max(old.alignment, new.alignment),
                old.is_written or new.is_written,
            )
    return found


class Staging:
    """A block with an aligned stand-in for each of the arguments at `positions`."""

    def __init__(self, backend: Gpu, used: dict[int, Usage], positions: Collection[int]) -> None:
        self._used, size, offsets = used, 0, {}
        for position in positions:
            size += ceil_div(max(-used[position].start, 0), _ALIGNMENT) * _ALIGNMENT
            offsets[position] = size
            size += ceil_div(max(used[position].stop, 0), _ALIGNMENT) * _ALIGNMENT
        self._block, self.nbytes = backend.allocate(size), size
        self.addresses = {position: self._block.ptr + at for position, at in offsets.items()}
        self._copy = backend.functions([_COPY])[_COPY] if positions else None

    def redirected(self, addresses: Sequence[int]) -> list[int]:
        return [self.addresses.get(position, at) for position, at in enumerate(addresses)]

    def copies(self, addresses: Sequence[int], stream: Any) -> tuple[list[Call], list[Call]]:
        """The launches that fill the stand-ins, and those that bring back the written ones."""
        inward, outward = [], []
        for position, stand_in in self.addresses.items():
            start, stop, _, is_written = self._used[position]
            inward.append((stand_in + start, addresses[position] + start, stop - start))
            if is_written:
                outward.append((addresses[position] + start, stand_in + start, stop - start))
        return self._launches(inward, stream), self._launches(outward, stream)

    def _launches(self, ranges: list[tuple[int, int, int]], stream: Any) -> list[Call]:
        launches: list[Call] = []
        for first in range(0, len(ranges), _MOST_COPIES):
            group = ranges[first : first + _MOST_COPIES]
            words = np.zeros((_MOST_COPIES, 3), np.uint64)
            words[: len(group)] = group
            blocks = min(ceil_div(max(size for _, _, size in group), _BYTES_PER_BLOCK), 512)
            shape = (blocks, len(group)), (_COPY.threads,)
            assert self._copy is not None
            launches.append(partial(self._copy, *shape, (as_parameter(words.ravel()),), 0, stream))
        return launches
