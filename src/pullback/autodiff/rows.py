"""Gradients of large tables, kept as the rows that were looked up.

A recording follows one tensor for each `.grad`. So a table keeps its rows and their numbers in one
tensor, `[1, count, width + 2]`, whose last two columns are the digits of each row's number.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pullback as pb
from pullback.core.handles import history_of
from pullback.core.tape import Leaf, Link, Step
from pullback.core.tensor import Tensor, TensorLike, resolve
from pullback.ir.dtypes import int64, working
from pullback.ops.indexing.gather import GATHER
from pullback.ops.indexing.taking import segment_sum
from pullback.ops.values.conversion import cast, detach

_BASE = 1 << 24
"""Integers up to this are exact in float32."""

_SLOT = vars(Tensor)["grad"]


class Rows(NamedTuple):
    """A matrix that is the sum of each row of `values`, put at its place in `ids`."""

    ids: Tensor
    values: Tensor

    def dense(self, table: Tensor) -> Tensor:
        return cast(segment_sum(self.values, self.ids, table.shape[0]), table.dtype)

    def summed(self) -> "Rows":
        """The same ids in rising order, each with the whole of its row, however often it comes."""
        order = pb.argsort(self.ids)
        ids = self.ids[order]
        is_new = ids != pb.concat([ids[:1], ids[:-1]])
        groups = pb.cumulative_sum(is_new, dtype=int64)
        return Rows(ids, segment_sum(self.values[order], groups, ids.shape[0])[groups])


class Table(Tensor):
    """A matrix for which `backward` keeps the gradient of `table[ids]` as rows.

    Reading `.grad` makes it dense, so only code that asks for `stored_gradient` sees a difference.
    """

    __slots__ = ()

    @property
    def grad(self) -> Tensor | None:
        if isinstance(stored := stored_gradient(self), Rows):
            self.grad = stored.dense(self)  # It is kept, so that a write to it is not lost.
        dense: Tensor | None = _SLOT.fget(self)
        return dense

    @grad.setter
    def grad(self, grad: TensorLike | None) -> None:
        _SLOT.fset(self, grad)


def stored_gradient(leaf: Tensor) -> Tensor | Rows | None:
    """The gradient of any leaf, as rows if it is kept so."""
    stored: Tensor | None = _SLOT.fget(leaf)
    if stored is None or stored.ndim == leaf.ndim:
        return stored
    stored = resolve(stored)[0]
    return Rows(cast(stored[:, -2], int64) * _BASE + cast(stored[:, -1], int64), stored[:, :-2])


class Lookups(dict[Tensor, list[Rows]]):
    """The rows that one sweep finds for each table."""

    def take(self, link: Link, step: Step, g: Tensor) -> bool:
        """Keeps `g` if `link` looked rows up in a table, and says whether it did."""
        if link.call.primitive is not GATHER or len(link.parents) != 2:
            return False
        table = link.parents[0].handle() if isinstance(link.parents[0], Leaf) else None
        if not isinstance(table, Table) or table.ndim != 2 or history_of(table) is None:
            return False
        ids, (count, width) = step.operands[1], table.shape
        values = cast(g.reshape(ids.size, width), working(g.dtype))
        self.setdefault(table, []).append(Rows(cast(ids.flatten(), int64) % count, values))
        return True

    def added_to(
        self, pairs: Mapping[int, tuple[Tensor, Tensor]]
    ) -> Mapping[int, tuple[Tensor, Tensor | Rows]]:
        """`pairs`, which has each leaf and its gradient by the leaf's id, with these rows too."""
        found: dict[int, tuple[Tensor, Tensor | Rows]] = dict(pairs)
        for table, parts in self.items():
            rows, other = _joined(parts), pairs.get(id(table))
            found[id(table)] = table, rows if other is None else other[1] + rows.dense(table)
        return found


def _joined(parts: Sequence[Rows]) -> Rows:
    return parts[0] if len(parts) == 1 else Rows(*map(pb.concat, zip(*parts, strict=True)))


def to_store(table: Tensor, rows: Rows) -> Tensor:
    """What `table` keeps when `rows` are added to its gradient. Many rows are kept dense."""
    earlier = stored_gradient(table)
    if isinstance(earlier, Tensor):
        return earlier + rows.dense(table)
    rows = rows if earlier is None else _joined([earlier, rows])
    if rows.ids.shape[0] > table.shape[0]:
        return rows.dense(table)
    digits = [cast(x, rows.values.dtype)[:, None] for x in (rows.ids // _BASE, rows.ids % _BASE)]
    return detach(pb.concat([rows.values, *digits], axis=1)[None])
