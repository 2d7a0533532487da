"""Leaving the user's objects fit for use when a recording fails or is refused."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from operator import is_
from typing import Any

from pullback.core import tree
from pullback.core.control import has_effects
from pullback.core.errors import CompileError
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of
from pullback.core.recording import Recording
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, constant


def is_pending(tensor: Tensor | None) -> bool:
    """Whether `tensor` still exists, and has no value."""
    return tensor is not None and array_of(tensor) is None


def give_values(recording: Recording) -> None:
    """Computes the tensors that the function stored somewhere, such as in a cache or a layer."""
    alive = [tensor for handle in recording.created if (tensor := handle()) is not None]
    pending = list(filter(is_pending, alive))
    captures = recording.captures.values()
    graph = Graph([each.input for each in captures], [node_of(tensor) for tensor in pending])
    if any(has_effects(op.call) for op in graph.ops):
        return
    # The error that ended the recording is the one to report, and a bad index may raise another.
    with suppress(Exception):
        values = graph.replay([constant(node_of(each.outer)) for each in captures])
        for tensor, value in zip(pending, values, strict=True):
            tensor._node, tensor._scope = node_of(value), None
            if not isinstance(history_of(tensor), Leaf):
                tensor._link = None


def run_plainly(call: Callable[[], Any], tensors: list[Tensor], recording: Recording | None) -> Any:
    """Runs a function whose plan has failed, so that it may catch that. Failing changes nothing."""
    if recording is not None:
        give_values(recording)
    before = [(x._node, x._link, x._grad) for x in tensors]
    try:
        return call()
    except Exception:
        for x, state in zip(tensors, before, strict=True):
            x._node, x._link, x._grad = state
        raise


def _items(container: Any) -> list[Any]:
    if tree.is_record_type(type(container)):
        container = tree.fields_of(container)
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class ArgumentWatch:
    """A block that undoes and refuses any change to lists, dicts and dataclasses in arguments."""

    def __init__(self, name: str, args: Any, kwargs: Any) -> None:
        self._name = name
        self._held: list[tuple[Any, list[Any], str]] = []
        waiting = [(value, key) for key, value in (*enumerate(args, 1), *kwargs.items())]
        while waiting:
            value, key = waiting.pop()
            if type(value) is list or isinstance(value, tuple | dict) or tree.is_record(value):
                items = _items(value)
                self._held.append((value, items, f"argument {key}"))
                waiting += [(item, key) for item in items]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *exception: object) -> None:
        changed = None
        for container, items, label in self._held:
            _drop_new_caches(container, items)
            now = _items(container)
            if len(now) != len(items) or not all(map(is_, now, items)):
                changed = f"a {type(container).__name__} in {label}"
                _refill(container, items)
        if changed and kind is None:
            raise CompileError(
                f"{self._name}: it changes {changed}, and a compiled function replays only what "
                "it does to tensors. Change a copy and return that, or update a tensor with .set()"
            )


def _drop_new_caches(container: Any, items: list[Any]) -> None:
    """Filling a dataclass's `cached_property` changes nothing that a caller could miss."""
    kind = type(container)
    if tree.is_record_type(kind):
        for name in tree.fields_of(container).keys() - items[: len(items) // 2]:
            if isinstance(getattr(kind, name, None), cached_property):
                object.__delattr__(container, name)


def _refill(container: Any, items: list[Any]) -> None:
    count = len(items) // 2
    pairs = zip(items[:count], items[count:], strict=True)
    if isinstance(container, list):
        container[:] = items
    elif isinstance(container, dict):
        container.clear()
        for key, value in pairs:
            container[key] = value
    else:
        for name in list(tree.fields_of(container)):
            object.__delattr__(container, name)
        for name, value in pairs:
            object.__setattr__(container, name, value)
