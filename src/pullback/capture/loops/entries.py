"""Entering converted code from outside, and leaving it again."""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.capture.loops.aliases import point_at
from pullback.capture.loops.containers import arrays_in, mapped
from pullback.capture.loops.errors import refusal
from pullback.capture.loops.measured import exact
from pullback.capture.loops.numbers import plain
from pullback.capture.loops.session import Session, current, is_staged, produced
from pullback.core.handles import history_of, is_view, node_of, scope_of, set_node
from pullback.core.modes import modes
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, resolve
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import is_tracked
from pullback.ops.shapes.movement import filled


def evaluate(function: Callable[[], Any], arguments: Any = ()) -> Any:
    """Runs converted code, in a new session unless other such code is the caller."""
    outer = current.session
    if outer is not None and outer.recording is modes.recording and not arguments:
        return function()
    is_inside = outer is not None and outer.recording is modes.recording
    state = current.session = outer if outer and is_inside else Session(outer)
    try:
        tensors = _taken_in(state, arguments)
        if is_inside:
            return function()
        before = [node_of(resolve(x)) for x in tensors]
        result = mapped(lambda x: plain(exact(x)), function())
        if state.passed is None or not is_staged(state.passed):
            return result
        written = [
            x for x, node in zip(tensors, before, strict=True) if node_of(resolve(x)) is not node
        ]
        return _after_checks(state.passed, result, written)
    finally:
        current.session, state.raised = outer, None
        if outer is None:
            state.aliases.clear()


def _taken_in(state: Session, arguments: Any) -> list[Tensor]:
    tensors = [x for x in arrays_in(arguments) if isinstance(x, Tensor)]
    for x in tensors:
        # These stand for numbers: an element of an array, or what a transform has made of a number.
        if is_view(x) or is_tracked(x) or scope_of(x) is not None:
            produced(x)
    if tensors and not state.has_tensors:
        state.has_tensors, state.device = True, tensors[0].device
    return tensors


def _after_checks(passed: Tensor, result: Any, arguments: Sequence[Tensor]) -> Any:
    """Makes a function's results and writes depend on its `raise` statements, to keep those."""
    assert modes.recording is not None
    shadows = [each.shadow for each in modes.recording.captures.values() if each.is_written]
    written, count = {id(x): x for x in (*map(resolve, arguments), *shadows)}, 0

    def checked(x: Any) -> Any:
        nonlocal count
        if not isinstance(x, Tensor) or id(resolve(x)) in written:
            return x
        count += 1
        return _checked(passed, x)

    result = mapped(checked, result)
    for x in written.values():
        if isinstance(history_of(x), Leaf):
            set_node(x, node_of(_checked(passed, x).detach()))
        else:
            point_at(x, _checked(passed, x))
    if not count and not written:
        raise refusal(
            "it may raise depending on a tensor's value, but returns and changes no tensor",
            "Return the tensor that it checks, and go on with that.",
        )
    return result


def _checked(passed: Tensor, x: Tensor) -> Tensor:
    return where(passed, x, filled(node_of(x).spec.like(()), 0))
