"""Other objects among a model's arguments and results, such as a cache of keys and values."""

from collections import namedtuple
from dataclasses import dataclass
from enum import Enum
from functools import cache
from types import ModuleType
from typing import Any

import torch

from pullback.core import tree
from pullback.core.tensor import Tensor

_PLAIN = (bool, int, float, complex, str, bytes, Enum, torch.SymInt, torch.SymFloat, torch.SymBool)

_named: dict[str, Any] = {}
"""The classes, functions, dtypes and devices that a `TorchObject` has stood for."""


@dataclass
class TorchObject:
    """An object that PyTorch's model returned. Pass it back to the model to use it.

    `fields` has its attributes, with our tensors, and so `compile` and `grad` can look into it.
    """

    kind: str
    fields: dict[str, Any] | None


def packed(value: Any, depth: int = 0) -> Any:
    """`value` with a `TorchObject` for each object in it that is no container, tensor or number."""
    if depth > tree.MOST_DEPTH:
        raise ValueError(f"objects may nest {tree.MOST_DEPTH} deep. Does one contain itself?")

    def pack(leaf: Any) -> Any:
        if isinstance(leaf, torch.Size):
            return tuple(leaf)
        if type(leaf).__module__ == "torch.return_types":
            return _named_tuple(type(leaf).__name__, leaf.__match_args__)(*leaf)
        if isinstance(leaf, (Tensor, *_PLAIN)) or hasattr(leaf, "__dlpack__"):
            return leaf
        if callable(leaf) or isinstance(leaf, torch.dtype | torch.device | ModuleType):
            return TorchObject(_name(leaf), None)
        if not hasattr(leaf, "__dict__"):
            raise TypeError(f"cannot pass a {type(leaf).__name__} to or from a PyTorch model")
        return TorchObject(_name(type(leaf)), packed(vars(leaf), depth + 1))

    return tree.tree_map(pack, value)


def unpacked(value: Any) -> Any:
    """The inverse of `packed`."""

    def unpack(leaf: Any) -> Any:
        if not isinstance(leaf, TorchObject):
            return leaf
        if leaf.fields is None:
            return _named[leaf.kind]
        made = object.__new__(_named[leaf.kind])
        vars(made).update(unpacked(leaf.fields))
        return made

    leaves, structure = tree.flatten(value, keeps=lambda record: type(record) is TorchObject)
    return tree.unflatten(structure, map(unpack, leaves))


@cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """A named tuple like the type that an operator such as `topk` returns."""
    return namedtuple(name, fields)


def _name(thing: Any) -> str:
    name = getattr(thing, "__qualname__", None) or str(thing)
    while _named.setdefault(name, thing) != thing:
        name += "'"
    return name
