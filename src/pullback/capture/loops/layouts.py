"""Turning variables into the flat list of tensors that a loop or a branch hands on, and back."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from pullback.capture.loops import numbers
from pullback.capture.loops.aliases import OVERLAPS, Relation, is_visible
from pullback.capture.loops.forms import (
    Fixed,
    Form,
    Place,
    Slot,
    Values,
    as_slot,
    from_slot,
    joined,
)
from pullback.capture.loops.session import session
from pullback.core import tree
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import bool_
from pullback.ops.shapes.movement import filled

Pair: TypeAlias = tuple[Place, Place | int]
"""An array, and another one or the `id` of a tensor from outside."""


class Layout:
    """The forms of variables on all of some paths, and which of their arrays may share memory.

    Its tensors are those of the slots, and then a flag for each pair of arrays that may be one.
    """

    def __init__(self, paths: Sequence[Values], before: "Layout | None" = None) -> None:
        self.forms: dict[str, Form] = dict(before.forms) if before else {}
        self._wholes = {name: x for path in reversed(paths) for name, x in path.wholes.items()}
        """A container in which nothing needs a tensor is handed on as it is."""
        for path in paths:
            for name, form in path.forms.items():
                self.forms[name] = joined(name, self.forms.get(name, form), form)
        self.slots = {
            (name, at): part
            for name, form in self.forms.items()
            for at, part in enumerate(form.parts)
            if isinstance(part, Slot)
        }
        self._outer: dict[int, Tensor] = dict(before._outer) if before else {}
        self.pairs: dict[Pair, bool] = {}
        """Whether each pair is either one array or apart, and never just overlaps."""
        arrays = {place for place, slot in self.slots.items() if slot.role == "array"}
        for pair, is_whole in before.pairs.items() if before else ():
            if all(isinstance(each, int) or each in arrays for each in pair):
                self.pairs[pair] = is_whole
        for path in paths:
            for pair, relation in self.relations(path).items():
                self.pairs[pair] = self.pairs.get(pair, True) and relation is not OVERLAPS

    def forget_bounds(self) -> "Layout":
        """Makes it hold for integers of any size, as a loop's carry must."""
        for (name, at), slot in self.slots.items():
            parts = list(self.forms[name].parts)
            parts[at] = self.slots[name, at] = slot._replace(bounds=None)
            self.forms[name] = self.forms[name]._replace(parts=parts)
        return self

    def is_like(self, other: "Layout") -> bool:
        return self.forms == other.forms and self.pairs == other.pairs

    def relations(self, path: Values) -> dict[Pair, Relation]:
        """The pairs that may share memory on one path."""
        aliases = session().aliases
        found: dict[Pair, Relation] = {}
        arrays = [
            (place, path.leaves[place])
            for place, slot in sorted(self.slots.items())
            if slot.role == "array" and isinstance(path.leaves.get(place), Tensor | np.ndarray)
        ]
        for count, (place, array) in enumerate(arrays):
            base = aliases.base_of(array)
            nearby = [base, *(partner for partner, _ in aliases.partners_of(base))]
            outer = {id(x): x for x in nearby if is_visible(x, path.outside)}
            self._outer |= outer
            others: list[tuple[Place | int, Tensor]] = [*arrays[:count], *outer.items()]
            for key, other in others:
                if (relation := aliases.relation(array, other)) is not False:
                    found[place, key] = relation
        return found

    def specs(self) -> list[Spec]:
        device = session().device
        flags = [Spec((), bool_, device)] * sum(self.pairs.values())
        return [*(Spec(slot.shape, slot.dtype, device) for slot in self.slots.values()), *flags]

    def tensors(self, path: Values) -> list[Tensor]:
        """What one path hands on. It gives zeros for what is never read on it."""
        found = [
            as_slot(path.leaves[place], slot) if place in path.leaves else filled(spec, 0)
            for (place, slot), spec in zip(self.slots.items(), self.specs(), strict=False)
        ]
        relations = self.relations(path)
        flags = [relations.get(pair, False) for pair, is_whole in self.pairs.items() if is_whole]
        return found + [x if isinstance(x, Tensor) else numbers.tensor(bool(x)) for x in flags]

    def values(self, tensors: Sequence[Tensor], only: Any = None) -> dict[str, Any]:
        """The variables, from new handles. `only` are the pairs that can still share memory."""
        given: Iterator[Tensor] = iter(tensors)
        held = {place: from_slot(next(given), slot) for place, slot in self.slots.items()}
        for (place, key), is_whole in self.pairs.items():
            relation = next(given) if is_whole else OVERLAPS
            if only is None or (place, key) in only:
                other = self._outer[key] if isinstance(key, int) else held[key]
                session().aliases.add_partners(held[place], other, relation)
        return self.filled_with(held)

    def filled_with(self, held: dict[Place, Any]) -> dict[str, Any]:
        """The variables, given a value for each slot."""
        found = {}
        for name, (structure, parts) in self.forms.items():
            leaves = [
                x.value if isinstance(x, Fixed) else held[name, at] for at, x in enumerate(parts)
            ]
            is_whole = name in self._wholes and all(isinstance(x, Fixed) for x in parts)
            is_whole = is_whole and structure is not None
            found[name] = self._wholes[name] if is_whole else tree.unflatten(structure, leaves)
        return found
