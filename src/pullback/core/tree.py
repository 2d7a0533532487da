"""Nested lists, tuples, dicts, dataclasses and containers: taken apart, and put back."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType, MemberDescriptorType
from typing import Any, TypeAlias

from pullback.core.protocols import Container
from pullback.core.tensor import Tensor
from pullback.ir.symbols import SymbolicShape

MOST_DEPTH = 100
_SEQUENCES = (list, tuple, SymbolicShape)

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


def branch_of(tree: Any) -> tuple[Any, Collection[Any]] | None:
    """The static part and the children of a branch, or None for a leaf."""
    kind = type(tree)
    if kind in _SEQUENCES or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return None, tree
    if isinstance(tree, dict | MappingProxyType):
        return tuple(tree), tree.values()
    if tree is None:
        return None, ()
    if Container in kind.__mro__:
        children, static = tree.flatten()
        return static, children
    if is_record(tree):
        fields = fields_of(tree)
        return tuple(fields), fields.values()
    return None


def _take_apart(tree: Any, leaves: list[Any], depth: int, opaque: bool, keeps: _Keeps) -> Structure:
    kind = type(tree)
    is_leaf = kind is Tensor or (opaque and Container in kind.__mro__)
    if is_leaf or (keeps and is_record(tree) and keeps(tree)) or not (branch := branch_of(tree)):
        leaves.append(tree)
        return None
    if depth >= MOST_DEPTH:
        raise ValueError(f"containers may nest {MOST_DEPTH} deep. Does this one contain itself?")
    branches = [_take_apart(child, leaves, depth + 1, opaque, keeps) for child in branch[1]]
    return tuple if kind is SymbolicShape else kind, branch[0], tuple(branches)


def is_record_type(kind: type) -> bool:
    """Whether a branch of this type is a *record*, with the names of its fields as static part.

    Dataclasses are, and mappings that are written in Python, such as a tokenizer's batch. One with
    another `__new__`, such as an enum or a list, is more than its fields.
    """
    has_fields = hasattr(kind, "__dataclass_fields__") or Mapping in kind.__mro__
    if not has_fields or issubclass(kind, Container):
        return False
    return not any("__new__" in vars(base) for base in kind.__mro__[:-1])


def is_record(value: Any) -> bool:
    """Whether `value` is a record of data. A model or a trainer is one object, and a leaf."""
    if not is_record_type(type(value)) or callable(value):
        return False
    fields = fields_of(value)
    if not (hasattr(type(value), "__dataclass_fields__") or _holds_array(fields, depth=3)):
        return False  # A mapping of settings, such as `os.environ`.
    return not any(hasattr(type(field), "state_dict") for field in fields.values())


def _holds_array(value: Any, depth: int) -> bool:
    if depth and isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return any(_holds_array(item, depth - 1) for item in items)
    return hasattr(type(value), "__dlpack__")


def fields_of(record: Any) -> dict[str, Any]:
    """All that a dataclass holds, with any attributes that `__post_init__` or others added."""
    held: dict[str, Any] = getattr(record, "__dict__", {})
    if not hasattr(type(record), "__slots__"):
        return held
    slots = [
        name
        for base in reversed(type(record).__mro__)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
    return {name: getattr(record, name) for name in slots if hasattr(record, name)} | held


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
    if issubclass(kind, dict | MappingProxyType):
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


def static_parts(structure: Structure) -> list[Any]:
    """The types of the branches, and the keys of the dicts among them."""
    if structure is None or issubclass(structure[0], Container):
        return []
    kind, keys, branches = structure
    return [kind, *(keys or ()), *(part for each in branches for part in static_parts(each))]


def in_container(structure: Structure, inside: bool = False) -> list[bool]:
    """For each leaf, whether a `Container` holds it."""
    if structure is None:
        return [inside]
    inside = inside or issubclass(structure[0], Container)
    return [flag for branch in structure[2] for flag in in_container(branch, inside)]
