"""Nested lists, tuples, dicts, dataclasses and containers: taken apart, and put back."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import MemberDescriptorType
from typing import Any, TypeAlias

from pullback.core.protocols import Container
from pullback.core.tensor import Tensor

MOST_DEPTH = 100

Structure: TypeAlias = "tuple[type, Any, tuple[Structure, ...]] | None"
"""A branch's type, its keys or static part, and its children. None is a leaf. It is hashable."""

_Keeps: TypeAlias = Callable[[Any], bool] | None


def flatten(
    tree: Any, *, opaque: bool = False, keeps: _Keeps = None
) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure around them.

    None is a branch with no leaves. If `opaque`, each `Container` is a leaf. So is each
    dataclass that `keeps` is true of.
    """
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, 0, opaque, keeps)


def _take_apart(tree: Any, leaves: list[Any], depth: int, opaque: bool, keeps: _Keeps) -> Structure:
    kind = type(tree)
    static: Any = None
    children: Iterable[Any]
    if kind is list or kind is tuple or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        children = tree
    elif isinstance(tree, dict):
        static, children = tuple(tree), tree.values()
    elif tree is None:
        children = ()
    elif Container in kind.__mro__ and not opaque:
        children, static = tree.flatten()
    elif kind is not Tensor and is_record(tree) and not (keeps and keeps(tree)):
        fields = fields_of(tree)
        static, children = tuple(fields), fields.values()
    else:
        leaves.append(tree)
        return None
    if depth >= MOST_DEPTH:
        raise ValueError(f"containers may nest {MOST_DEPTH} deep. Does this one contain itself?")
    branches = [_take_apart(child, leaves, depth + 1, opaque, keeps) for child in children]
    return kind, static, tuple(branches)


def is_record_type(kind: type) -> bool:
    """Whether a branch of this type is a dataclass, with the names of its fields as static part.

    One with another `__new__`, such as an enum or a list, is more than its fields.
    """
    if not hasattr(kind, "__dataclass_fields__") or issubclass(kind, Container):
        return False
    return not any("__new__" in vars(base) for base in kind.__mro__[:-1])


def is_record(value: Any) -> bool:
    """Whether `value` is a dataclass of data. A model or a trainer is one object, and a leaf."""
    if not is_record_type(type(value)) or callable(value):
        return False
    return not any(hasattr(type(field), "state_dict") for field in fields_of(value).values())


def fields_of(record: Any) -> dict[str, Any]:
    """All that a dataclass holds, with any attributes that `__post_init__` or others added."""
    held: dict[str, Any] = getattr(record, "__dict__", {})
    if not hasattr(record, "__slots__"):
        return held
    slots = [
        name
        for name in record.__dataclass_fields__
        if isinstance(getattr(type(record), name, None), MemberDescriptorType)
    ]
    return {name: getattr(record, name) for name in slots if hasattr(record, name)} | held


def records_in(tree: Any) -> Iterator[Any]:
    """The dataclasses that `flatten` takes apart, in the order in which it enters them."""
    for leaf in flatten(tree, keeps=lambda record: True)[0]:
        if is_record(leaf):
            yield leaf
            yield from records_in(fields_of(leaf))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree of this structure with these leaves."""
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, static, branches = structure
    children = [_put_together(branch, leaves) for branch in branches]
    if kind is list or kind is tuple:
        return kind(children)
    if issubclass(kind, dict):
        items = dict(zip(static, children, strict=True))
        return items if kind in (dict, defaultdict) else kind(items)
    if issubclass(kind, Container):
        return kind.unflatten(static, children)
    if not is_record_type(kind):
        return kind(*children)
    # `__post_init__` has done its work, and would do it again, to gradients too.
    record: Any = object.__new__(kind)
    for name, child in zip(static, children, strict=True):
        object.__setattr__(record, name, child)
    return record


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree, with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def named_types(structure: Structure) -> list[type]:
    """The types of the branches that may have methods of the user's."""
    if structure is None or issubclass(structure[0], Container):
        return []
    own = [structure[0]] if structure[0].__module__ != "builtins" else []
    return own + [kind for branch in structure[2] for kind in named_types(branch)]


def in_container(structure: Structure, inside: bool = False) -> list[bool]:
    """For each leaf, whether a `Container` holds it."""
    if structure is None:
        return [inside]
    inside = inside or issubclass(structure[0], Container)
    return [flag for branch in structure[2] for flag in in_container(branch, inside)]
