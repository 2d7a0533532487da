"""The one primitive behind all random numbers."""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.codegen.philox import block
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import uint32, uint64
from pullback.ir.views import Shape

WORDS_PER_BLOCK = 4


class Philox(Primitive):
    """`[*blocks, 4]` random words, from a state `(seed, draw)` and each block's place.

    If the state has leading axes, they broadcast against the first axes of `blocks`.
    """

    kernel = "random.philox"

    draws = True
    """Under `vmap` the batching rule applies even to a shared state, so that elements differ."""

    def infer(self, state: Spec, *, blocks: Shape) -> Spec:
        leading = state.shape[:-1]
        if state.dtype is not uint64 or state.shape[-1:] != (2,):
            raise TypeError(f"random: a state is two uint64 numbers, got {state}")
        pairs = zip(leading, blocks, strict=False)
        if len(leading) > len(blocks) or any(size not in (1, count) for size, count in pairs):
            raise ValueError(f"random: states {state.shape} do not fit blocks {blocks}")
        return state.like((*blocks, WORDS_PER_BLOCK), uint32)

    def twin(self, xp: Any, state: Any, *, blocks: Shape) -> Any:
        aligned = (*state.shape[:-1], *[1] * (len(blocks) + 1 - state.ndim))
        seed, draw = (state[..., at].reshape(aligned) for at in (0, 1))
        index = xp.arange(prod(blocks), dtype=uint64).reshape(blocks)
        return xp.stack(block(seed, draw, index), axis=-1)

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return results[0].size * 8

    def batch(self, size: int, batched: Sequence[bool], state: Tensor, *, blocks: Shape) -> Tensor:
        if not batched[0] and state.ndim > 1:
            state = state[None]
        return apply(self, state, blocks=(size, *blocks))


PHILOX = Philox("philox")
