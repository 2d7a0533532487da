"""Whether a second recording of a function shows that replaying the first would be wrong."""

from collections.abc import Sequence
from inspect import getattr_static
from types import FunctionType
from typing import Any

from pullback.capture.facts import same
from pullback.capture.trace import TracedCall
from pullback.core.calls import Call
from pullback.core.errors import is_our_file
from pullback.core.graph import Graph
from pullback.core.node import Node, Op


def difference(first: TracedCall, second: TracedCall, sizes: Sequence[int] = ()) -> str | None:
    """How two recordings differ, in words, or None if they do not. The first may have symbols."""
    graph, structure, results = first.graph, first.result_structure, tuple(first.results)
    if first.scope is not None:
        from pullback.ir.substitution import Substitution

        graph, structure, results = Substitution(sizes)((graph, structure, results))
    if found := _graph_difference(graph, second.graph):
        return found
    if structure != second.result_structure or not same(results, tuple(second.results)):
        return "it returned another Python value"
    for old, new in zip(first.inputs, second.inputs, strict=False):
        effects = [
            (each.written, each.grad, each.requires_grad, each.grad_of) for each in (old, new)
        ]
        if effects[0] != effects[1]:
            return "it changed other tensors"
    return None


def reads_more(first: TracedCall, second: TracedCall) -> bool:
    """Whether the second took another way through Python, for which the first has no guards."""
    old, new = ({fact.label for fact in x.reach.facts.values()} for x in (first, second))
    # Our own code differs with what its caches hold. What it reads shows among the facts.
    codes = [code for key, code in second.reach.codes.items() if key not in first.reach.codes]
    is_covered = new <= old and all(is_our_file(code.co_filename) for code in codes)
    return not is_covered or bool(first.reach.unguarded) != bool(second.reach.unguarded)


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
