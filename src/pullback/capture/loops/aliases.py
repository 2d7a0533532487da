"""NumPy's shared memory, on tensors that are values.

A write goes up from a view to its base, and then each view that still exists is taken again. So
every handle always holds what NumPy's array would, and reading needs no care. A recording drops
the views that nothing reads.

After a staged loop or branch, a variable may be one of several arrays. Its *partners* are those,
each with a flag that says at run time whether the two are one, and a write is repeated in them.
If it may be just a part of another array, the flag is `OVERLAPS`, and a write is refused.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from pullback.capture.loops.errors import refusal
from pullback.core.devices import CPU
from pullback.core.dispatch import as_view_of
from pullback.core.handles import history_of, node_of, scope_of, set_history, set_node
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.recording import Recording
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant, resolve
from pullback.ir.dtypes import bool_
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.assignment import update

OVERLAPS = "overlaps"

Relation: TypeAlias = Tensor | bool | str
"""Whether two arrays are one, or `OVERLAPS`."""


class View(NamedTuple):
    """How a view is taken of its `parent`, and how new values for it are put there."""

    parent: Tensor
    read: Callable[[], Tensor]
    write: Callable[[Tensor], None]
    window: Any = None
    """Where it lies in the parent, if indexing made it."""
    is_contiguous: bool = False


class _Ties:
    def __init__(self, handle: ref[Tensor]) -> None:
        self.handle = handle
        self.view: View | None = None
        self.views: dict[int, ref[Tensor]] = {}
        self.partners: list[tuple[ref[Tensor], Relation]] = []


def is_visible(x: Tensor, recording: Recording | None) -> bool:
    """Whether `x` was made in this recording or outside it, and not in one that has ended."""
    scope = scope_of(x)
    while recording is not None and recording is not scope:
        recording = recording.parent
    return recording is not None or not isinstance(scope, Recording)


def point_at(x: Tensor, value: Tensor) -> None:
    """Gives a handle another's value and history."""
    target, source = resolve(x), resolve(value)
    set_node(target, node_of(source))
    set_history(target, history_of(source))


class Aliases:
    """Which tensors share memory. Only a view keeps another tensor alive."""

    def __init__(self) -> None:
        self._ties: dict[int, _Ties] = {}
        self._stand_ins: dict[int, tuple[ref[Any], Tensor]] = {}

    def clear(self) -> None:
        self._ties.clear()
        self._stand_ins.clear()

    def stand_in(self, array: NDArray[Any]) -> Tensor:
        """A tensor that stands for the memory of one of NumPy's own arrays, while that exists."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        table, key = self._stand_ins, id(array)
        if key not in table:
            handle = constant(Node(Spec((), bool_, CPU)))
            table[key] = ref(array, lambda _: table.pop(key, None)), handle
        return table[key][1]

    def _tied(self, x: Tensor) -> _Ties:
        table, key = self._ties, id(x)

        def forget(_: Any) -> None:
            ties = table.pop(key, None)
            if ties and ties.view and (above := table.get(id(ties.view.parent))):
                above.views.pop(key, None)

        if key not in table:
            table[key] = _Ties(ref(x, forget))
        return table[key]

    def add_view(self, x: Tensor, view: View) -> Tensor:
        as_view_of(view.parent, x)  # A write by code that is not converted then raises.
        ties = self._tied(x)
        ties.view, self._tied(view.parent).views[id(x)] = view, ties.handle
        return x

    def add_partners(self, x: Tensor, y: Tensor, relation: Relation) -> None:
        self._tied(x).partners.append((ref(y), relation))
        self._tied(y).partners.append((ref(x), relation))

    def is_tied(self, x: Any) -> bool:
        return id(x) in self._ties

    def view_of(self, x: Tensor) -> View | None:
        ties = self._ties.get(id(x))
        return ties.view if ties else None

    def base_of(self, x: Tensor | NDArray[Any]) -> Tensor:
        x = self.stand_in(x) if isinstance(x, np.ndarray) else x
        while view := self.view_of(x):
            x = view.parent
        return x

    def views_of(self, x: Tensor) -> list[Tensor]:
        ties = self._ties.get(id(x))
        views = [handle() for handle in list(ties.views.values())] if ties else []
        return [view for view in views if view is not None and is_visible(view, modes.recording)]

    def partners_of(self, x: Tensor) -> Iterator[tuple[Tensor, Relation]]:
        ties = self._ties.get(id(x))
        for handle, relation in ties.partners if ties else ():
            if (partner := handle()) is not None:
                yield partner, relation

    def relation(self, x: Any, y: Any) -> Relation:
        if x is y and isinstance(x, Tensor):
            return True
        first, second = self.base_of(x), self.base_of(y)
        found = (relation for partner, relation in self.partners_of(first) if partner is second)
        relation = True if first is second else next(found, False)
        return relation if relation is False or (first is x and second is y) else OVERLAPS

    def unlocked(self, x: Tensor) -> Tensor:
        """`x`, which may be written into even if it is a view, provided that `written` follows."""
        if self.view_of(x):
            set_node(x, node_of(x))
        return x

    def lock(self, x: Tensor) -> None:
        """Undoes `unlocked`, if nothing was written after all."""
        if view := self.view_of(x):
            as_view_of(view.parent, x)

    def written(self, x: Tensor, key: Any = ...) -> None:
        """Passes on a write that has just changed `x[key]`."""
        if id(x) not in self._ties:
            return
        if view := self.view_of(x):
            view.write(x)
            return
        for partner, relation in self.partners_of(x):
            if is_visible(partner, modes.recording):
                _repeat_write(x, key, partner, relation)
                self._refresh(partner)
        self._refresh(x)

    def _refresh(self, x: Tensor) -> None:
        for each in self.views_of(x):
            if view := self.view_of(each):
                point_at(each, view.read())
                as_view_of(view.parent, each)
                self._refresh(each)


def _repeat_write(x: Tensor, key: Any, partner: Tensor, relation: Relation) -> None:
    if isinstance(relation, str):
        raise refusal(
            "it writes to an array that may or may not share memory with another variable",
            "That is a view which a loop or a branch has chosen by a tensor's value, or a reshaped "
            "view that is not contiguous. Take a .copy() of it, or keep its index instead.",
            may_pass=True,
        )
    if key is ...:
        update(partner, where(relation, x, partner))
    else:
        partner[key] = where(relation, x[key], partner[key])
