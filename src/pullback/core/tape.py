"""The tape: how each value that may be differentiated came from others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import ref

from pullback.core.errors import Site
from pullback.core.node import Node
from pullback.core.spec import Spec

if TYPE_CHECKING:
    from pullback.core.calls import Call
    from pullback.core.tensor import Tensor

clock = count()
"""Numbers links as they are made, so a sweep in falling order meets each after all of its uses."""


class Leaf:
    """Where a history begins: a tensor that requires grad."""

    __slots__ = ("handle", "order")

    def __init__(self, handle: Tensor) -> None:
        self.handle, self.order = ref(handle), next(clock)


class Link:
    """One operation. It keeps only the operands and results that its reverse rule reads.

    `dispatch.link` fills one in. An `__init__` would add a third to what that costs.
    """

    __slots__ = ("call", "needs", "order", "parents", "saved", "site")
    call: Call
    order: int
    parents: Sequence[History | None]
    needs: tuple[bool, ...]
    """Which operands have a history."""
    saved: dict[int, Node] | None
    """The values that are kept, by position, operands first. It is None once freed."""
    site: Site
    """The user's line. Only `debug_nans` sets it."""


class Part:
    """One result of an operation that has several."""

    __slots__ = ("index", "whole")

    def __init__(self, whole: Link, index: int) -> None:
        self.whole, self.index = whole, index


History: TypeAlias = Leaf | Link | Part


class Step:
    """What a reverse rule is told about the operation that it undoes.

    `needs[i]` says whether operand `i` wants a gradient. `values` holds the operands and then the
    results, with None for those that the primitive's `reads` did not ask for.
    """

    __slots__ = ("call", "needs", "readers", "take_total", "values")

    readers: Sequence[tuple[int, Call | None]]
    """If there are several results: for each use of one, its number and the call that read it.
    None stands for a seed."""

    take_total: Callable[[int], Tensor | None]
    """If the primitive `accumulates`: takes away an operand's cotangent so far, if it has one.
    The rule must include it in the gradient that it returns for that operand."""

    def __init__(self, call: Call, needs: Sequence[bool], values: list[Any]) -> None:
        self.call, self.needs, self.values = call, needs, values

    @property
    def operands(self) -> list[Tensor]:
        return self.values[: len(self.needs)]

    @property
    def results(self) -> list[Tensor]:
        return self.values[len(self.needs) :]

    @property
    def specs(self) -> Sequence[Spec]:
        """The operands' specs, which are known even for those that were not kept."""
        return self.call.operands

    @property
    def params(self) -> Mapping[str, Any]:
        return self.call.params
