"""Raising an error where a condition fails, whether its value is known now or only in a plan."""

from collections.abc import Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import modes
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import bool_
from pullback.ir.failures import ERRORS
from pullback.ops.elementwise.logic import where
from pullback.ops.shapes.movement import filled


class Require(Primitive):
    """Its operand, all of which must be true. `error` is a name in `ERRORS`."""

    kernel = "checks.require"
    moves_data = True

    def infer(self, holds: Spec, *, error: str, message: str) -> Spec:
        if holds.dtype is not bool_:
            raise TypeError(f"require: needs a bool condition, got {holds.dtype}")
        if error not in ERRORS:
            raise ValueError(f"require: the error must be one of {list(ERRORS)}, got {error!r:.60}")
        return holds

    def twin(self, xp: Any, holds: Any, *, error: str, message: str) -> Any:
        if not holds.all():
            raise ERRORS[error](message)
        return holds.copy()

    def batch(self, size: int, batched: Sequence[bool], holds: Tensor, **params: Any) -> Tensor:
        return apply(self, holds, **params)


REQUIRE = Require("require")


def checked(x: Tensor, holds: Tensor, message: str, error: type[Exception] = ValueError) -> Tensor:
    """`x`, but `error(message)` is raised unless every element of `holds` is true.

    Go on with the result: a plan makes the check only if it needs that, or a gradient through it.
    So a branch that is not taken raises nothing, nor does an element of a batch that has stopped.
    """
    passed = apply(
        REQUIRE, holds.all() if holds.ndim else holds, error=error.__name__, message=message
    )
    if array_of(passed) is not None and modes.recording is None:
        return x
    return where(passed, x, filled(spec_of(x).like(()), 0))
