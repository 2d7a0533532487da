"""The memory behind buffers that grow, which hold what a loop keeps for its gradient."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pullback.ir.views import Buffer

_FEWEST_BYTES, _MOST_AT_FIRST = 1 << 16, 1 << 24

_CHECKED_FROM = 1 << 26
"""Before a call's stacks take this many bytes, the device is asked what it can spare."""


class Stacks:
    """Grows the stacks of one program.

    `new_block` makes an array of bytes. `spare_bytes` says how many a call may have in all, given
    how many it holds.
    """

    def __init__(self, new_block: Callable[[int], Any], spare_bytes: Callable[[int], int]) -> None:
        self.new_block, self._spare_bytes = new_block, spare_bytes
        self._usual: dict[Buffer, int] = {}
        """How large each stack last became. The next call starts with that, and copies nothing."""

    def reserve(self, blocks: dict[Buffer, Any], buffer: Buffer, needed: int) -> Any:
        """The block of `buffer`, after making it hold `needed` bytes."""
        old = blocks.get(buffer)
        if old is not None and old.nbytes >= needed:
            return old
        usual = self._usual.pop(buffer, _FEWEST_BYTES)
        nbytes = max(needed, usual, 0 if old is None else 2 * old.nbytes)
        held = sum(block.nbytes for block in blocks.values())
        if held + nbytes >= _CHECKED_FROM:
            nbytes = min(nbytes, self._spare_bytes(held) - held)
        with suppress(MemoryError):
            if nbytes >= needed:
                block = blocks[buffer] = self.new_block(nbytes)
                if old is not None:
                    block[: old.nbytes] = old
                self._usual[buffer] = min(nbytes, _MOST_AT_FIRST)
                return block
        blocks.clear()  # The exception would keep them alive.
        raise MemoryError(
            f"a loop needs over {max(held, needed) / 2**30:,.1f} GiB for the values that its "
            "gradient reads. Check that it ends, or pass checkpoints= to keep fewer"
        )
