"""What is arbitrary about the vectors of a factorization: their phases, and any extra ones."""

from collections.abc import Sequence

from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.linalg.existence import unless_undefined
from pullback.ops.elementwise.arithmetic import conj, sign
from pullback.ops.indexing.taking import take_along_axis
from pullback.ops.shapes.movement import filled
from pullback.ops.values.creation import positions


def phases(vectors: Tensor) -> Tensor:
    """For each complex column, the factor that makes its largest entry real and positive.

    The reverse rules hold for functions that a vector's phase does not change. After this factor
    every function is one, so none can get a wrong gradient.
    """
    count = vectors.shape[-2]
    # Earlier entries are favoured a little, so that rounding does not choose between equal ones.
    favour = 1 - positions(count, vectors.device)[:, None] / (64 * count)
    largest = (abs(vectors) * favour).argmax(-2, keepdims=True)
    return conj(sign(take_along_axis(vectors, largest, -2)))


def leading_columns(name: str, g: Tensor, count: int) -> Tensor:
    """The cotangent of the first `count` columns. The others merely complete a basis."""
    if g.shape[-1] == count:
        return g
    reason = (
        f"{name}: the vectors beyond the first {count} are an arbitrary basis, and have no "
        'gradient. Use mode="reduced" or full_matrices=False'
    )
    return unless_undefined(g, positions(g.shape[-1], g.device) >= count, reason)[..., :count]


def or_zeros(step: Step, gs: Sequence[Tensor | None]) -> list[Tensor]:
    pairs = zip(gs, step.call.results, strict=True)
    return [filled(spec, 0) if g is None else g for g, spec in pairs]
