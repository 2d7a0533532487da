"""Whether a second recording of a function shows that replaying the first would be wrong."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from inspect import getattr_static
from io import IOBase
from operator import length_hint
from types import FunctionType
from typing import TYPE_CHECKING, Any

from pullback.capture.facts import is_plain, same
from pullback.capture.reach import Reach
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op

if TYPE_CHECKING:
    from pullback.capture.trace import TracedCall


def hidden_states(reach: Reach) -> dict[str, Any]:
    """The state of every iterator and every foreign source of random numbers, by its name."""
    sources: list[tuple[Any, str]] = [
        (sys.modules.get(name), name) for name in ("random", "numpy.random")
    ]
    states: dict[str, Any] = {}
    for source, label in (*sources, *reach.generators):
        if hasattr(source, "getstate"):
            states[f"the state of {label}"] = source.getstate()
        elif hasattr(source, "get_state"):
            _, key, *rest = source.get_state()
            states[f"the state of {label}"] = key.tobytes(), *rest
        elif hasattr(source, "bit_generator"):
            states[f"the state of {label}"] = repr(source.bit_generator.state)
        elif isinstance(source, Iterator) and not isinstance(source, IOBase):
            states[f"the iterator {label}"] = _position(source)
    return states


def _position(iterator: Iterator[Any], depth: int = 4) -> list[Any]:
    """What shows of how far an iterator has got: its own count, and that of those it draws on."""
    frame = getattr(iterator, "gi_frame", None)
    marks: list[Any] = [length_hint(iterator), frame and frame.f_lasti]
    if type(iterator).__name__ == "count":
        marks.append(repr(iterator))
    parts = gc.get_referents(iterator) + (list(frame.f_locals.values()) if frame else [])
    for part in parts:
        if isinstance(part, Iterator) and not isinstance(part, IOBase) and depth:
            marks += _position(part, depth - 1)
        elif is_plain(part):
            marks.append(repr(part))
    return marks


def difference(first: TracedCall, second: TracedCall) -> str | None:
    """How two recordings differ, in words, or None if they do not."""
    if found := _graph_difference(first.graph, second.graph):
        return found
    if first.result_structure != second.result_structure or not same(
        tuple(first.results), tuple(second.results)
    ):
        return "it returned another Python value"
    for old, new in zip(first.inputs, second.inputs, strict=True):
        effects = [
            (each.written, each.grad, each.requires_grad, each.grad_of) for each in (old, new)
        ]
        if effects[0] != effects[1]:
            return "it changed other tensors"
    return None


def same_sizes(first: TracedCall, second: TracedCall) -> bool:
    """Whether the inputs that may be resized happen not to have been."""
    pairs = zip(first.graph.inputs, second.graph.inputs, strict=False)
    return all(old.spec is new.spec for at, (old, new) in enumerate(pairs) if at in first.resizable)


def _graph_difference(first: Graph, second: Graph) -> str | None:
    if len(first.inputs) != len(second.inputs):
        return "it used other tensors"
    twins: dict[Node | Op, Node | Op] = dict(zip(first.inputs, second.inputs, strict=True))

    def matches(old: Node, new: Node) -> bool:
        if old.op is not None:
            return twins[old.op] is new.op and old.index == new.index
        if old in twins or old.data is None or new.data is None:
            return twins.get(old, old) is new
        host = old.spec.device.backend.to_host
        return old is new or (
            old.spec is new.spec and host(old.data).tobytes() == host(new.data).tobytes()
        )

    def all_match(old: Sequence[Node], new: Sequence[Node]) -> bool:
        return len(old) == len(new) and all(map(matches, old, new))

    for old, new in zip(first.ops, second.ops, strict=False):
        if old.call is not new.call and not _same_call(old.call, new.call):
            return (
                f"it ran {new.call.primitive} where it had run {old.call.primitive}, at {new.site}"
            )
        if not all_match(old.operands, new.operands):
            return f"an operand of {new.call.primitive} was another, at {new.site}"
        twins[old] = new
    if len(first.ops) != len(second.ops) or not all_match(first.outputs, second.outputs):
        return "it computed other results"
    return None


def _same_call(old: Call, new: Call) -> bool:
    before, now = tuple(old.params.values()), tuple(new.params.values())
    return old.primitive is new.primitive and _same_param(before, now)


def _same_param(old: Any, new: Any) -> bool:
    if isinstance(old, Graph) and isinstance(new, Graph):
        return _graph_difference(old, new) is None
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_same_param, old, new))
    if isinstance(old, FunctionType) and isinstance(new, FunctionType):
        return old.__code__ is new.__code__
    # Objects that each recording makes for itself have nothing to be compared by but their type.
    is_opaque = type(old) is type(new) and getattr_static(old, "__eq__") is object.__eq__
    return is_opaque or bool(old == new)
