"""Matrix products by Strassen's method."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.protocols import Overloading
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import HALF, INEXACT
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.products.matmul import Matmul, matmul
from pullback.ops.promotion import autocast_operands, promote
from pullback.ops.shapes.movement import rank_aligned
from pullback.ops.shapes.reshaping import matrix_transpose

STEP_FROM = 1536
"""A step pays for its additions once all three sizes of a product are this large."""


class FastMatmul(Matmul):
    """`Matmul`, by this many steps of Strassen's method where there is a kernel for that."""

    kernel = "gemm.fast_matmul"
    takes_epilogue = False

    def infer(self, a: Spec, b: Spec, *, steps: int) -> Spec:  # type: ignore[override]
        result = super().infer(a, b, transposes=(False, False))
        if not 0 <= steps < max(min(*a.shape[-2:], b.shape[-1]).bit_length(), 1):
            raise ValueError(f"fast_matmul: cannot halve {a.shape} and {b.shape} {steps} times")
        return result

    def twin(self, xp: Any, a: Any, b: Any, *, steps: int) -> Any:  # type: ignore[override]
        return xp.matmul(a, b)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        a, b = step.operands
        to_a = apply(self, g, _adjoint(b), **step.params) if step.needs[0] else None
        return [to_a, apply(self, _adjoint(a), g, **step.params) if step.needs[1] else None]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, steps: int) -> Tensor:  # type: ignore[override]
        return apply(self, *rank_aligned(batched, operands), steps=steps)


FAST_MATMUL = FastMatmul("fast_matmul")


def _adjoint(x: Tensor) -> Tensor:
    return matrix_transpose(conjugated(x))


def fast_matmul(a: Any, b: Any, /) -> Tensor:
    """`matmul`, by Strassen's method where that is faster, and so are its gradients.

    Each step of the method saves an eighth of the multiplications, and is taken while all three
    sizes are at least 1,536. Its error is small against the largest entries of `a` and `b`, but
    not against each entry of the result, and a NaN or an infinity reaches more entries than its
    own row or column. Half precision, integers and sparse operands take no steps.

    >>> pb.fast_matmul(pb.ones((2, 3)), pb.ones((3, 2))).tolist()
    [[3.0, 3.0], [3.0, 3.0]]
    """
    if isinstance(a, Overloading) or isinstance(b, Overloading):
        return matmul(a, b)
    a, b = autocast_operands(*promote(a, b))
    if min(a.ndim, b.ndim) < 2 or a.dtype not in INEXACT - HALF:
        return matmul(a, b)
    steps = (min(*a.shape[-2:], *b.shape[-2:]) // STEP_FROM).bit_length()
    return apply(FAST_MATMUL, a, b, steps=steps) if steps else matmul(a, b)
