"""Results with no gradient of their own: tied values share one, and their vectors are refused."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import float64
from pullback.linalg.lapack import times
from pullback.ops.elementwise.logic import where
from pullback.ops.shapes.movement import all_batched, expanded
from pullback.ops.shapes.slicing import SLICE
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import asarray, detach
from pullback.ops.values.inspection import finfo

_ROUNDINGS = 8


class Unused(Primitive):
    """The cotangent `g`, which must be 0 wherever `is_undefined`.

    Forward mode cannot know which results will be used, so it gets NaN in those places instead,
    unless it is `spared`.
    """

    def infer(self, g: Spec, is_undefined: Spec, *, reason: str, spared: bool = False) -> Spec:
        return g

    def composition(
        self, g: Tensor, is_undefined: Tensor, *, reason: str, spared: bool = False
    ) -> Tensor:
        return checked(g, ~(is_undefined & (abs(g) > 0)), reason, LinAlgError)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (1,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        return [g if step.params.get("spared") else g + where(step.operands[1], nan, 0.0), None]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Tensor:
        return apply(self, *all_batched(size, batched, operands), **params)


UNUSED = Unused("unused")


def unless_undefined(g: Tensor, is_undefined: Tensor, reason: str) -> Tensor:
    """`g`, or an error with this `reason` if it is not 0 somewhere that `is_undefined`."""
    return apply(UNUSED, g, expanded(is_undefined, g.shape), reason=reason)


def vectors_read(step: Step, result: int, axis: int, values: Tensor) -> Tensor:
    """For each of `values`, whether its vector along `axis` of a result may have been read.

    Only a slice is known to leave some out.
    """
    is_read = np.zeros(step.call.results[result].shape[axis], bool)
    for reader in (call for index, call in step.readers if index == result):
        if reader is not None and reader.primitive is SLICE:
            first, count, stride = reader.params["bounds"][axis]
            is_read[first + stride * np.arange(count)] = True
        else:
            is_read[:] = True
    return asarray(is_read[: values.shape[-1]], device=values.device)


def unless_tied(name: str, to_values: Tensor, is_tied: Tensor) -> Tensor:
    """The cotangent of values, which must be 0 for those that `is_tied` marks as read and tied.

    In `V f(w) Vᴴ`, tied vectors have a cotangent of 0 wherever `f(w)` is 0, and so look unused. The
    gradient needs their rotation all the same. Forward mode has NaN in those vectors already.
    """
    reason = (
        f"{name}: there is no gradient through both the vectors and a value that is repeated, or "
        "a singular value of 0. If that value's vectors are not used, slice them off first, as in "
        "v[:, -k:]. Otherwise perturb the matrix"
    )
    return apply(UNUSED, to_values, expanded(is_tied, to_values.shape), reason=reason, spared=True)


def resolution(values: Tensor) -> Tensor:
    """The least gap between a matrix's `values` that is more than rounding, as `[..., 1]`."""
    largest = abs(detach(values)).max(-1, keepdims=True)
    return largest * (_ROUNDINGS * finfo(values).eps)


def shared_by_ties(g: Tensor, values: Tensor, left: Tensor, a: Tensor, right: Tensor) -> Tensor:
    """The cotangent of `values`, averaged over those that are equal, as for ties in `max`.

    Only the sum of tied values has a derivative, and only it is the same whichever vectors LAPACK
    chose. Each value is a row of `left` times `a` times a column of `right`. The sizes of those
    terms bound its rounding, so that small values beside a huge one are not taken for ties.
    """
    left, a, right = (abs(detach(each)) for each in (left, a, right))
    rounding = (left.mT * times(a * (_ROUNDINGS * finfo(float64).eps), right)).sum(-2)
    gaps = abs(detach(values)[..., None, :] - detach(values)[..., :, None])
    is_tied = gaps <= rounding[..., None, :] + rounding[..., :, None]
    return where(is_tied, g[..., None, :], 0).sum(-1) / is_tied.sum(-1)


def inverse_gaps(values: Tensor) -> tuple[Tensor, Tensor]:
    """`1 / (values[j] - values[i])`, or 0 where they are tied, and which values are repeated."""
    gaps = values[..., None, :] - values[..., :, None]
    is_tied = abs(gaps) <= resolution(values)[..., None]
    return where(is_tied, 0, 1 / where(is_tied, 1, gaps)), is_tied.sum(-1) > 1
