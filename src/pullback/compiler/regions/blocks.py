"""What the loops and the branches of a region share: their bodies, and values kept in memory."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from pullback.compiler.ordering import reads_first
from pullback.compiler.regions.draft import Array, Draft, Held
from pullback.compiler.simplify import simplified
from pullback.core.control import Body
from pullback.core.graph import Graph
from pullback.ir.views import Shape
from pullback.ops.indexing.windows import PADDED, WINDOW, WRITE_WINDOW

WINDOWS = (WINDOW, WRITE_WINDOW, PADDED)

Translate = Callable[
    [Draft, Graph, Sequence[Held], Collection[Array | None], Sequence[Held]], list[Held]
]
"""Adds the steps of a body, given its inputs, the arrays it may write and its rows' homes."""


@lru_cache(256)
def plain(body: Body) -> Graph:
    """A body in which every primitive with a composition, but a window, is written out."""
    return reads_first(
        simplified(body, lambda x: x.primitive.has_composition and x.primitive not in WINDOWS)
    )


def writable(draft: Draft, value: Held, free: Collection[Array | None]) -> Held:
    """A value in memory that may be written: its own if that is `free`, or else a copy."""
    if value.array is None or not value.is_whole or value.array not in free:
        return draft.copy(value)
    value.array.is_written = True
    return value


def after_writing(draft: Draft, value: Held) -> Held:
    """What the same place holds now."""
    return replace(value, steps=draft.steps, tensor=None)


def specs_of(values: Sequence[Held]) -> tuple[tuple[Shape, object], ...]:
    return tuple((value.spec.shape, value.spec.dtype) for value in values)


def inner(draft: Draft, value: Held) -> Held:
    """A value for a block inside the one that made it, which may compute it and move it about."""
    is_loaded_ahead = value.term is None and draft.fits(value.spec)
    return value if is_loaded_ahead else replace(value, steps=draft.steps)


def deliver(draft: Draft, pairs: Sequence[tuple[Held, Held]]) -> None:
    """Stores values in their homes, as if all were read before any is stored."""
    waiting = [(home, value) for home, value in pairs if not lies_at(value, home)]
    written: set[Array | None] = set()
    for at, (home, value) in enumerate(waiting):
        if draft.fits(value.spec):
            draft.tensor(value)
        elif written & draft.arrays_of(value):
            waiting[at] = home, draft.copy(value)
        written.add(home.array)
    for home, value in waiting:
        draft.assign(home, value)


def lies_at(value: Held, home: Held) -> bool:
    return value.is_whole and value.array is home.array


def with_tensors(draft: Draft, values: Sequence[Held], tensors: dict[int, int]) -> list[Held]:
    """New values like `values`: in these `tensors`, or else in the same places."""
    return [
        draft.in_registers(value.spec, tensors[at])
        if at in tensors
        else after_writing(draft, value)
        for at, value in enumerate(values)
    ]
