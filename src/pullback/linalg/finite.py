"""Keeping a matrix that is not finite out of the gradient, unless its result is used.

Products and solves would turn a cotangent of 0 into NaN. So a rule sees a harmless matrix in place
of such a one, and NaN is put back through `chain`. Nothing selects on the value of a cotangent.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce, wraps
from math import nan
from operator import and_
from typing import Any

from pullback.core.handles import array_of
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.arithmetic import chain
from pullback.ops.elementwise.logic import isfinite, where
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions

Rule = Callable[[Any, Step, Any], Sequence[Tensor | None]]


def is_known_true(flags: Tensor) -> bool:
    return array_of(flags) is not None and bool(array_of(flags).all())


def or_harmless(is_kept: Tensor, x: Tensor) -> Tensor:
    """The matrices of `x` where `is_kept`, and elsewhere one that is regular and has no ties."""
    rows, columns = x.shape[-2:]
    down, across = positions(rows, x.device)[:, None], positions(columns, x.device)
    return where(is_kept, x, cast(where(down == across, down + 1, 0), x.dtype))


def nan_if_used(g: Tensor, is_finite: Tensor, axes: tuple[int, ...]) -> Tensor:
    """NaN if along `axes` some `g` is not 0 where `is_finite` is false, or else 0."""
    return where(is_finite, 0, chain(g, nan)).sum(axes, keepdims=True)


def sparing_unused(reverse: Rule) -> Rule:
    """For the rule of a primitive whose operands and results all have the same batch axes."""

    @wraps(reverse)
    def spared(primitive: Any, step: Step, gs: Any) -> Sequence[Tensor | None]:
        batch = step.specs[0].shape[:-2]

        def as_matrices(x: Tensor) -> Tensor:
            return reshaped(x, (*x.shape, 1, 1)[: len(batch) + 2])

        saved = {at: x for at, x in enumerate(step.values) if x is not None and x.dtype in INEXACT}
        flags = [isfinite(as_matrices(x)).all((-2, -1), keepdims=True) for x in saved.values()]
        is_finite = reduce(and_, flags)
        if is_known_true(is_finite):
            return reverse(primitive, step, gs)

        values = list(step.values)
        for at, x in saved.items():
            values[at] = reshaped(or_harmless(is_finite, as_matrices(x)), x.shape)
        kept, spoiled = [], []
        for g in [gs] if step.call.is_single else gs:
            if g is not None:
                spoiled.append(nan_if_used(as_matrices(g), is_finite, (-2, -1)))
                g = reshaped(where(is_finite, as_matrices(g), 0), g.shape)
            kept.append(g)
        harmless = copy(step)
        harmless.values = values
        gradients = reverse(primitive, harmless, kept[0] if step.call.is_single else kept)
        return [None if each is None else sum(spoiled, each) for each in gradients]

    return spared
