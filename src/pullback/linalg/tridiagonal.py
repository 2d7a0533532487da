"""Tridiagonal systems, in time that is linear in their size."""

from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from pullback.core.dispatch import apply
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import widest
from pullback.linalg.lapack import right_sides
from pullback.linalg.systems import Solve
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import common_shape
from pullback.ops.promotion import inexact, promote
from pullback.ops.shapes.movement import expanded, reshaped
from pullback.ops.shapes.slicing import stack
from pullback.ops.shapes.tiling import pad
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions

_WORK_PER_ROW = 512
"""The twin takes a step in Python for each row."""


class SolveTridiagonal(Solve):
    """Its matrices are `[..., n, 3]`: each row's entries before, on and after the diagonal."""

    kernel = "linalg.solve_tridiagonal"

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return super().work(operands, results, params) + _WORK_PER_ROW * operands[0].shape[-2]

    def twin(self, xp: Any, a: Any, b: Any, *, failure: str) -> Any:
        shape = (*xp.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2])
        # Each row holds its entries from the next column to clear, and then its right sides.
        rows = xp.concatenate([xp.broadcast_to(x, (*shape, x.shape[-1])) for x in (a, b)], -1)
        rows, side = xp.moveaxis(rows, -2, 0), shape[-1]
        if not b.size:
            return xp.moveaxis(rows[..., 3:], 0, -2).copy()
        rows[-1, ..., 2] = 0
        for step in range(side):
            rows[step, ..., :2], rows[step, ..., 2] = rows[step, ..., 1:3].copy(), 0
            if step + 1 < side:
                sizes = abs(rows[step : step + 2, ..., :1])
                is_swapped = (sizes[1] > sizes[0]) | (sizes[1] != sizes[1])
                pair = rows[step : step + 2]
                pair[...] = xp.where(is_swapped, pair[::-1], pair)
                pair[1] -= pair[1, ..., :1] / pair[0, ..., :1] * pair[0]
            if (rows[step, ..., 0] == 0).any():
                raise LinAlgError(failure)
        x = rows[..., 3:]
        for step in reversed(range(side)):
            for ahead in range(1, min(3, side - step)):
                x[step] -= rows[step, ..., ahead, None] * x[step + ahead]
            x[step] /= rows[step, ..., :1]
        return xp.moveaxis(x, 0, -2).copy()

    def _adjoint(self, a: Tensor) -> Tensor:
        before, after = _shifted(a[..., 2:], 1), _shifted(a[..., :1], -1)
        return conjugated(stack([before[..., 0], a[..., 1], after[..., 0]], -1))

    def _or_harmless(self, is_kept: Tensor, a: Tensor) -> Tensor:
        return where(is_kept, a, cast(positions(3, a.device) == 1, a.dtype))

    def _outer(self, left: Tensor, right: Tensor) -> Tensor:
        return stack([(left * conjugated(_shifted(right, by))).sum(-1) for by in (1, 0, -1)], -1)


SOLVE_TRIDIAGONAL = SolveTridiagonal("solve_tridiagonal")


def _shifted(x: Tensor, by: int) -> Tensor:
    """The rows of each matrix, moved down or up by at most one, with zeros in the gap."""
    padded = pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1), (0, 0)])
    return padded[..., 1 - by : 1 - by + x.shape[-2], :]


def _band(x: Tensor, side: int, is_lower: bool) -> Tensor:
    """An off-diagonal with one entry for each row, and 0 where that lies outside the matrix."""
    if x.shape[-1] not in (side - 1, side):
        raise ValueError(
            f"solve_tridiagonal: a diagonal of {side} needs {side - 1} entries on each side of it, "
            f"or {side}, got shape {x.shape}"
        )
    if x.shape[-1] == side:
        x = x[..., 1:] if is_lower else x[..., :-1]
    return pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 0) if is_lower else (0, 1)]) if side else x


def solve_tridiagonal(
    lower: TensorLike, diagonal: TensorLike, upper: TensorLike, b: TensorLike, /
) -> Tensor:
    """`solve` for the matrices that have these three diagonals, with partial pivoting.

    `lower` and `upper` are one shorter than `diagonal`. If they are as long, the first of `lower`
    and the last of `upper` lie outside the matrix, and are not read.

    >>> pb.linalg.solve_tridiagonal([1.0], [2.0, 2.0], [0.0], [4.0, 4.0])
    tensor([2., 1.])
    """
    lower, diagonal, upper, b = promote(lower, diagonal, upper, b, then=inexact)
    if 0 in (lower.ndim, diagonal.ndim, upper.ndim):
        raise ValueError("solve_tridiagonal: each diagonal must be a vector, or a batch of them")
    side = diagonal.shape[-1]
    sides = right_sides("solve_tridiagonal", side, diagonal, b)
    bands = [_band(lower, side, True), diagonal, _band(upper, side, False)]
    shape = common_shape("solve_tridiagonal", [band.shape for band in bands])
    a = stack([expanded(band, shape) for band in bands], -1)
    # A band's gradient is a product of two solutions, either of which may leave a narrower range.
    wide = (cast(each, widest(b.dtype)) for each in (a, sides))
    failure = "solve_tridiagonal: the matrix is singular"
    x = cast(apply(SOLVE_TRIDIAGONAL, *wide, failure=failure), b.dtype)
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x
