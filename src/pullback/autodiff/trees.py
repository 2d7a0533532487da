"""The nested arguments and results of transforms, as flat lists of tensors."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pullback.core import tree
from pullback.core.arrays import peek
from pullback.core.dtypes import kind_of
from pullback.core.handles import node_of, spec_of
from pullback.core.protocols import Container
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.operands import as_tensor
from pullback.ops.values.conversion import asarray, cast

_SLOT = object()


class Skeleton(NamedTuple):
    """A tree without the tensors that vary. A container's integers, its pattern, stay in it."""

    structure: tree.Structure
    leaves: tuple[Any, ...]

    @property
    def is_empty(self) -> list[bool]:
        """For each leaf, whether it is one of the empty places."""
        return [leaf is _SLOT for leaf in self.leaves]

    def fill(self, tensors: Iterable[Any]) -> Any:
        """The tree, with these in the empty places."""
        given = iter(tensors)
        leaves = [next(given) if leaf is _SLOT else leaf for leaf in self.leaves]
        return tree.unflatten(self.structure, leaves)

    def take(self, name: str, what: str, other: Any) -> list[Any]:
        """What `other`, a tree of the same form, has in the empty places."""
        found = _leaves_like(f"{name}: {what}", self.structure, other)
        taken = []
        for mine, theirs in zip(self.leaves, found, strict=True):
            if mine is _SLOT:
                taken.append(theirs)
            elif isinstance(mine, Tensor) and theirs is not None and not _is_same(mine, theirs):
                raise ValueError(f"{name}: {what} has another sparse pattern. Use A.with_values()")
        return taken


def split(name: str, value: Any, *, convert: bool = True) -> tuple[list[Tensor], Skeleton]:
    """The tensors in `value`, and the rest. With `convert`, numbers and arrays become tensors."""
    leaves, structure = tree.flatten(value)
    tensors, kept = [], []
    for leaf, is_held in zip(leaves, tree.in_container(structure), strict=True):
        if leaf.dtype in INEXACT if is_held else convert or isinstance(leaf, Tensor):
            tensors.append(leaf_tensor(name, leaf))
            leaf = _SLOT
        kept.append(leaf)
    return tensors, Skeleton(structure, tuple(kept))


def leaf_tensor(name: str, leaf: Any) -> Tensor:
    if isinstance(leaf, Tensor | int | float | complex | list) or hasattr(leaf, "__array__"):
        return as_tensor(leaf)
    raise TypeError(
        f"{name}: needs tensors, arrays or numbers in lists, tuples, dicts and dataclasses, got a "
        f"{type(leaf).__name__}. Let the function close over it instead"
    )


def fitted(name: str, what: str, value: Any, spec: Spec) -> Tensor:
    """A tangent or cotangent in the dtype of the value that it belongs to, with its history."""
    if value is None:
        raise TypeError(f"{name}: {what} must be {spec}, got None. Pass zeros")
    tensor = as_tensor(value, spec.device)
    if tensor.shape != spec.shape or tensor.device is not spec.device:
        raise ValueError(f"{name}: {what} must be {spec}, got {spec_of(tensor)}")
    if kind_of(tensor.dtype) > kind_of(spec.dtype):
        raise TypeError(f"{name}: {what} must be {spec.dtype}, got {tensor.dtype}")
    if isinstance(value, Tensor | np.ndarray):
        return cast(tensor, spec.dtype)
    return asarray(value, spec.dtype, device=spec.device)  # Python numbers, at full precision.


def map_containers(function: Callable[[Container], Container], value: Any) -> Any:
    leaves, structure = tree.flatten(value, opaque=True)
    mapped = (function(leaf) if isinstance(leaf, Container) else leaf for leaf in leaves)
    return tree.unflatten(structure, mapped)


def leaf_count(structure: tree.Structure) -> int:
    return 1 if structure is None else sum(map(leaf_count, structure[2]))


def children_like(context: str, structure: tree.Structure, value: Any) -> list[Any]:
    """The children of `value`, in the order of the branch `structure`, which it must match."""
    assert structure is not None
    kind, static, branches = structure
    if issubclass(kind, dict):
        if isinstance(value, dict) and value.keys() == set(static):
            return [value[key] for key in static]
        wanted = f"a dict with keys {list(static)}"
    elif issubclass(kind, Container):
        if isinstance(value, kind) and value.flatten()[1] == static:
            return list(value.flatten()[0])
        wanted = f"a {kind.__name__} of {static}"
    elif issubclass(kind, list | tuple):
        if isinstance(value, list | tuple) and len(value) == len(branches):
            return list(value)
        wanted = f"a {kind.__name__} of {len(branches)}"
    elif tree.is_record_type(kind):
        if isinstance(value, kind) and all(hasattr(value, name) for name in static):
            return [getattr(value, name) for name in static]
        wanted = f"a {kind.__name__} with {list(static)}"
    else:
        wanted = "None"
    raise TypeError(f"{context} must have {wanted} where it has {_described(value)}")


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict with keys {list(value)}"
    length = f" of {len(value)}" if isinstance(value, list | tuple) else ""
    return repr(value) if isinstance(value, Container) else f"a {type(value).__name__}{length}"


def _leaves_like(context: str, structure: tree.Structure, value: Any) -> list[Any]:
    """Dicts are matched by key, and None stands for None at every leaf below it."""
    if value is None:
        return [None] * leaf_count(structure)
    if structure is None:
        if isinstance(value, dict | tuple | Container) or tree.is_record(value):
            raise TypeError(f"{context} must have a tensor where it has {_described(value)}")
        return [value]
    pairs = zip(structure[2], children_like(context, structure, value), strict=True)
    return [leaf for branch, child in pairs for leaf in _leaves_like(context, branch, child)]


def _is_same(first: Tensor, second: Tensor) -> bool:
    return node_of(first) is node_of(second) or np.array_equal(peek(first), peek(second))
