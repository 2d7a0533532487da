"""Places a program's scratch buffers in one block, so that those never live together overlap."""

import operator
from bisect import bisect
from collections.abc import Sequence
from typing import Any

from pullback.ir.control import Begin, End
from pullback.ir.symbols import deferred, estimate, is_symbol
from pullback.ir.views import Buffer, View

ALIGNMENT = 64


def place(steps: Sequence[Any], lasting: Sequence[View] = ()) -> tuple[dict[Buffer, int], int]:
    """The offset of each scratch buffer that the steps use, and the size of the block.

    The buffers of `lasting` live from the first step to the last.
    """
    lives = _lifetimes(steps)
    lives |= {view.buffer: (0, len(steps)) for view in lasting}
    born: list[list[Buffer]] = [[] for _ in range(len(steps) + 1)]
    dying: list[list[Buffer]] = [[] for _ in born]
    for buffer, (first, last) in lives.items():
        born[first].append(buffer)
        dying[last].append(buffer)
    offsets: dict[Buffer, int] = {}
    block = _Slots() if any(is_symbol(buffer.nbytes) for buffer in lives) else _Block()
    for new, old in zip(born, dying, strict=True):
        for buffer in new:
            offsets[buffer] = block.take(_padded(buffer))
        for buffer in old:
            block.give_back(offsets[buffer], _padded(buffer))
    return block.settled(offsets)


def _lifetimes(steps: Sequence[Any]) -> dict[Buffer, tuple[int, int]]:
    """The first and last step of each buffer. One that enters or leaves a loop spans all of it."""
    lives: dict[Buffer, tuple[int, int]] = {}
    begins: dict[Begin, int] = {}
    loops = []
    for at, step in enumerate(steps):
        if isinstance(step, Begin):
            begins[step] = at
        elif isinstance(step, End) and step.block.repeats:
            loops.append((begins[step.block], at))
        for view in step.views:
            if (buffer := view.settled().buffer).is_scratch:
                lives[buffer] = lives.get(buffer, (at, at))[0], at
    for begin, end in loops:
        for buffer, (first, last) in lives.items():
            if (begin < first < end) != (begin < last < end):
                lives[buffer] = min(first, begin), max(last, end)
    return lives


def _padded(buffer: Buffer) -> int:
    return deferred(_rounded, buffer.nbytes)


def _rounded(nbytes: int) -> int:
    return -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT


class _Block:
    """A block that grows on demand, and its gaps as sorted (start, stop) pairs."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def settled(self, offsets: dict[Buffer, int]) -> tuple[dict[Buffer, int], int]:
        return offsets, self.size

    def take(self, size: int) -> int:
        gaps = self._gaps
        fitting = [
            (stop - start, at) for at, (start, stop) in enumerate(gaps) if stop - start >= size
        ]
        if fitting:
            room, at = min(fitting)
            start, stop = gaps[at]
            gaps[at : at + 1] = [(start + size, stop)] if room > size else []
            return start
        start = gaps.pop()[0] if gaps and gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        gaps, stop = self._gaps, start + size
        at = bisect(gaps, (start, stop))
        if at < len(gaps) and gaps[at][0] == stop:
            stop = gaps.pop(at)[1]
        if at and gaps[at - 1][1] == start:
            at -= 1
            start = gaps.pop(at)[0]
        gaps.insert(at, (start, stop))


class _Slots:
    """A block for sizes that are symbols, which may come in any order of magnitude.

    It is a row of slots, each as long as the longest buffer that ever takes it.
    """

    def __init__(self) -> None:
        self._sizes: list[dict[int, None]] = []
        self._free: list[int] = []

    def take(self, size: int) -> int:
        """The number of a slot. One that has held this size is best, and then the closest."""

        def waste(slot: int) -> tuple[bool, int]:
            held = self._sizes[slot]
            return size not in held, abs(max(map(estimate, held)) - estimate(size))

        if self._free:
            slot = min(reversed(self._free), key=waste)
            self._free.remove(slot)
        else:
            slot = len(self._sizes)
            self._sizes.append({})
        self._sizes[slot][size] = None
        return slot

    def give_back(self, slot: int, size: int) -> None:
        self._free.append(slot)

    def settled(self, slots: dict[Buffer, int]) -> tuple[dict[Buffer, int], int]:
        starts = [0]
        for sizes in self._sizes:
            longest = deferred(max, *sizes) if len(sizes) > 1 else next(iter(sizes))
            starts.append(deferred(operator.add, starts[-1], longest))
        return {buffer: starts[slot] for buffer, slot in slots.items()}, starts[-1]
