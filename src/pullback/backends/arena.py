"""Places a program's scratch buffers in one block, so that those never live together overlap."""

from bisect import bisect
from collections.abc import Sequence
from typing import Any

from pullback.ir.control import Begin, End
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
    block = _Block()
    for new, old in zip(born, dying, strict=True):
        for buffer in new:
            offsets[buffer] = block.take(_padded(buffer))
        for buffer in old:
            block.give_back(offsets[buffer], _padded(buffer))
    return offsets, block.size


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
    return -(-max(buffer.nbytes, 1) // ALIGNMENT) * ALIGNMENT


class _Block:
    """A block that grows on demand, and its gaps as sorted (start, stop) pairs."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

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
