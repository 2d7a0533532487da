"""Places a program's scratch buffers in one block, so that those never live together overlap."""

from bisect import bisect
from collections.abc import Iterable, Sequence

from pullback.ir.views import Buffer, View

ALIGNMENT = 64


def place(steps: Sequence[Iterable[View]]) -> tuple[dict[Buffer, int], int]:
    """The offset of each scratch buffer that the steps' views use, and the size of the block."""
    used = [
        dict.fromkeys(view.buffer for view in views if view.buffer.is_scratch) for views in steps
    ]
    last_use = {buffer: step for step, buffers in enumerate(used) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    block = _Block()
    for step, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = block.take(_padded(buffer))
        for buffer in buffers:
            if last_use[buffer] == step:
                block.give_back(offsets[buffer], _padded(buffer))
    return offsets, block.size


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
