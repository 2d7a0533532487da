"""Checking that a given pattern has every entry of a Jacobian, by a product with both."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.core.dispatch import apply
from pullback.core.modes import modes, switched
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.logic import isfinite, where
from pullback.ops.shapes.movement import all_batched
from pullback.ops.values.conversion import asarray, detach
from pullback.ops.values.inspection import finfo
from pullback.sparse.pattern import Pattern
from pullback.sparse.tensor import SparseTensor

_ROUNDINGS = 16


class Complete(Primitive):
    """`values`, unless some `line`, a row or a column, is flagged as lacking an entry."""

    moves_data = True

    def infer(self, values: Spec, is_lacking: Spec, *, line: str) -> Spec:
        return values

    def twin(self, xp: Any, values: Any, is_lacking: Any, *, line: str) -> Any:
        if is_lacking.any():
            raise ValueError(
                f"jacobian: the pattern lacks an entry that is not zero, which shows in {line} "
                f"{int(xp.nonzero(is_lacking)[-1][0])}. Leave out `pattern` to have it found, or "
                "pass check_pattern=False if that entry is only the function's rounding"
            )
        return values.copy()

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (1,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        # A plan that needs only the gradient would otherwise drop the check.
        return [apply(self, g, step.operands[1], **step.params), None]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, line: str) -> Tensor:
        return apply(self, *all_batched(size, batched, operands), line=line)


COMPLETE = Complete("complete")


def direction_like(x: Tensor) -> Tensor:
    """A flat random vector for `x`, always the same, with no entry near 0."""
    uniform = np.random.default_rng(0).uniform(-1, 1, x.size)
    return asarray(uniform + np.sign(uniform), x.dtype, device=x.device)


def if_complete(
    pattern: Pattern, values: Tensor, direction: Tensor, expected: Tensor, by_columns: bool
) -> Tensor:
    """`values`, if their matrix (or else its transpose) times `direction` gives `expected`."""

    def times(entries: Tensor, vector: Tensor) -> Tensor:
        matrix = SparseTensor(pattern, entries)
        product: Tensor = matrix @ vector if by_columns else vector @ matrix
        return product

    if not expected.size:
        return values
    with switched(autocast=None):
        found, sizes = times(detach(values), direction), times(abs(detach(values)), abs(direction))
    # Terms may cancel inside the function, so a line gets half its digits, and the largest's last.
    dtypes = direction.dtype, expected.dtype, modes.autocast
    eps = max(finfo(dtype).eps for dtype in dtypes if dtype is not None)
    largest = where(isfinite(sizes), sizes, 0).max()
    is_lacking = abs(found - detach(expected)) > eps**0.5 * sizes + _ROUNDINGS * eps * largest
    return apply(COMPLETE, values, is_lacking, line="row" if by_columns else "column")
