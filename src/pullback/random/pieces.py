"""Making a large draw piece by piece, so that it takes little more memory than its result."""

from collections.abc import Callable
from math import prod
from typing import Any

from pullback.codegen.philox import block
from pullback.core.devices import CPU
from pullback.core.dispatch import apply
from pullback.core.handles import array_of
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import DType, uint64
from pullback.ir.views import Shape
from pullback.ops.shapes.slicing import stack
from pullback.random.philox import WORDS_PER_BLOCK, Philox
from pullback.random.streams import Stream

PIECE = 1 << 19


class _LaterBlocks(Philox):
    """The blocks that follow the first `skipped`. It runs only eagerly, on the CPU."""

    is_remembered = False

    def infer(self, state: Spec, *, blocks: Shape, skipped: int = 0) -> Spec:
        return super().infer(state, blocks=blocks)

    def twin(self, xp: Any, state: Any, *, blocks: Shape, skipped: int = 0) -> Any:
        index = xp.arange(skipped, skipped + prod(blocks), dtype=uint64)
        return xp.stack(block(state[:1], state[1:], index), axis=-1)


_LATER_BLOCKS = _LaterBlocks("philox", register=False)


class _Piece(Stream):
    """Gives the elements from `start` on the very words that they have in a draw of `total`."""

    def __init__(self, state: Tensor, start: int, total: int) -> None:
        self.state, self._start, self._total = state, start, total

    def words(self, shape: Shape) -> Tensor:
        """The last axis of `shape` runs over the elements, and the others over each one's words."""
        count, planes = shape[-1], []
        for plane in range(prod(shape[:-1])):
            skipped, early = divmod(plane * self._total + self._start, WORDS_PER_BLOCK)
            blocks = (count // WORDS_PER_BLOCK + 2,)
            words = apply(_LATER_BLOCKS, self.state, blocks=blocks, skipped=skipped)
            planes.append(words.flatten()[early : early + count])
        return stack(planes).reshape(shape)


def goes_in_pieces(stream: Stream, shape: Shape, *numbers: Any) -> bool:
    """Whether a draw with these parameters is large, eager, and alike for all of its elements."""
    return (
        modes.recording is None
        and prod(shape) > 4 * PIECE
        and stream.state.device is CPU
        and array_of(stream.state) is not None
        and all(isinstance(number, int | float) for number in numbers)
    )


def in_pieces(stream: Stream, shape: Shape, dtype: DType, draw: Callable[..., Tensor]) -> Tensor:
    """The same numbers as `draw(shape, generator=stream)`, which must make exactly one draw."""
    state, total = stream.get_state(), prod(shape)
    result = CPU.backend.empty(shape, dtype)
    for start in (*range(0, total - PIECE, PIECE), total - PIECE):  # The last two may overlap.
        piece = draw(PIECE, generator=_Piece(state, start, total))
        result.reshape(-1)[start : start + PIECE] = piece.numpy()
    stream.advance()
    return wrap(Node(Spec(shape, dtype, CPU), result))
