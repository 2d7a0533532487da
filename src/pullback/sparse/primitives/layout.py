"""The index arrays that primitives take, and the rules that all of them share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT, int32

MOST_INDICES = (1 << 31) - 1
"""The limit on a pattern's rows, columns and entries, each counted over the whole batch."""


class Layout(NamedTuple):
    """A pattern and its transpose. `values[transposed_order]` are the values of the transpose."""

    indptr: Tensor
    indices: Tensor
    order: Tensor
    transposed_indptr: Tensor
    transposed_indices: Tensor
    transposed_order: Tensor

    @property
    def transposed(self) -> "Layout":
        return Layout(*self[3:], *self[:3])


def check_fits(name: str, **counts: int) -> None:
    for what, count in counts.items():
        if count > MOST_INDICES:
            raise ValueError(
                f"{name}: a sparse tensor holds at most {MOST_INDICES:,} {what}, counted over its "
                f"batch, got {count:,}"
            )


def check_indices(name: str, arrays: Sequence[Spec], entries: int, *, columns: int = 1) -> int:
    """Checks the specs of `indptr` and of arrays with a number for each entry. Returns the rows."""
    indptr, *others = arrays
    if any(spec.dtype != int32 or spec.ndim != 1 for spec in arrays) or not indptr.size:
        raise TypeError(f"{name}: a pattern needs 1-D int32 arrays, got {list(arrays)}")
    if any(spec.size != entries for spec in others) or (not columns and entries):
        raise ValueError(f"{name}: needs a pattern with {entries} entries, got {list(arrays)}")
    return indptr.size - 1


def check_layout(name: str, layout: Sequence[Spec], values: Spec | None = None) -> tuple[int, int]:
    """Checks the specs of a `Layout`, and of values on it. Returns its rows and its columns."""
    entries = layout[1].size if values is None else check_values(name, values)
    columns = check_indices(name, layout[3:], entries)
    return check_indices(name, layout[:3], entries, columns=columns), columns


def check_values(name: str, values: Spec) -> int:
    """The number of `values`."""
    if values.dtype not in INEXACT or values.ndim != 1:
        raise TypeError(f"{name}: needs a vector of float or complex values, got {values}")
    return values.size


def check_dense(name: str, dense: Spec, rows: int, like: Spec) -> int:
    """The width of a matrix that must have these `rows`, and the dtype of `like`."""
    if dense.ndim != 2 or dense.shape[0] != rows or dense.dtype != like.dtype:
        raise ValueError(f"{name}: needs a {like.dtype} matrix of {rows} rows, got {dense}")
    return dense.shape[1]


def rows_of_entries(xp: Any, indptr: Any, entries: int) -> Any:
    """For twins: the row of each entry."""
    return xp.searchsorted(indptr, xp.arange(entries, dtype=indptr.dtype), side="right") - 1


def runs(xp: Any, starts: Any, lengths: Any) -> tuple[Any, Any]:
    """For twins: the ranges from `starts` end to end, and which range each number is from."""
    ends = xp.cumsum(lengths)
    counter = xp.arange(int(ends[-1]) if ends.size else 0)
    owners = xp.searchsorted(ends, counter, side="right")
    return counter + (starts + lengths - ends)[owners], owners


def sum_by(xp: Any, terms: Any, groups: Any, count: int) -> Any:
    """For twins: the sum of the `terms` in each of `count` groups, in double precision."""
    if terms.dtype.kind == "c":
        parts = [sum_by(xp, part, groups, count) for part in (terms.real, terms.imag)]
        return xp.stack(parts, axis=-1).view(xp.complex128)[..., 0]
    width = terms[:1].size
    if not terms.size:
        return xp.zeros((count, *terms.shape[1:]))
    places = groups[:, None] * width + xp.arange(width)
    sums = xp.bincount(places.ravel(), terms.ravel(), count * width)
    return sums.reshape(count, *terms.shape[1:])


class Stacking:
    """The batching rule: `size` matrices become one, with their patterns along its diagonal."""

    def __init__(self, size: int, batched: Sequence[bool], operands: Sequence[Tensor]) -> None:
        self.size = size
        self.operands = [
            operand if is_batched else pb.broadcast_to(operand, (size, *operand.shape))
            for is_batched, operand in zip(batched, operands, strict=True)
        ]

    def merged(self, at: int) -> Tensor:
        """An operand with the batch merged into its first axis."""
        _, length, *rest = self.operands[at].shape
        return pb.reshape(self.operands[at], (self.size * length, *rest))

    def split(self, result: Tensor, length: int) -> Tensor:
        """A result with the batch taken out of its first axis, which leaves that `length`."""
        return pb.reshape(result, (self.size, length, *result.shape[1:]))

    def length(self, at: int) -> int:
        return self.operands[at].shape[1]

    def _shifted(self, indices: Tensor, step: int) -> Tensor:
        check_fits("vmap", **{"rows, columns or entries": self.size * step})
        offsets = pb.arange(self.size, dtype=int32, device=indices.device) * step
        return pb.reshape(indices + offsets[:, None], (indices.size,))

    def indices(self, at: int, step: int) -> Tensor:
        """An operand that indexes something of length `step`."""
        return self._shifted(self.operands[at], step)

    def indptr(self, at: int) -> Tensor:
        """An operand that is an `indptr`. Its `indices` must come next."""
        ends = self._shifted(self.operands[at][:, 1:], self.length(at + 1))
        return pb.concat([pb.zeros(1, dtype=int32, device=ends.device), ends])

    def layout(self, at: int) -> Layout:
        """The six operands of a `Layout`."""
        arrays = []
        for side, other in [(at, at + 3), (at + 3, at)]:
            columns, entries = self.length(other) - 1, self.length(side + 1)
            arrays += [self.indptr(side), self.indices(side + 1, columns)]
            arrays.append(self.indices(side + 2, entries))
        return Layout(*arrays)
