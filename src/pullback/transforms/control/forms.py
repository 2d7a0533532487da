"""The nested carries of loops and results of branches, which must agree from one to the next."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from pullback.autodiff.trees import Skeleton, leaf_tensor
from pullback.core import tree
from pullback.core.devices import CPU, Device
from pullback.core.dtypes import kind_of, kind_of_scalar
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ops.values.conversion import asarray


def is_number(leaf: Any) -> bool:
    """Whether it is a Python number, which has no dtype of its own."""
    return type(leaf) in (bool, int, float, complex)


def as_leaf(name: str, leaf: Any, like: Spec) -> Tensor:
    """As in arithmetic, a Python number takes the dtype of the tensor that it meets."""
    if is_number(leaf) and kind_of_scalar(leaf) <= kind_of(like.dtype):
        return asarray(leaf, like.dtype, device=like.device)
    return on_device(name, leaf, like.device)


def on_device(name: str, leaf: Any, device: Device) -> Tensor:
    """A tensor stays where it is. Numbers and arrays go to `device`."""
    if is_number(leaf):  # Made there, since a loop around could not hold a transfer.
        return asarray(leaf, device=device)
    tensor = leaf_tensor(name, leaf)
    return tensor if tensor is leaf or device is CPU else asarray(tensor, device=device)


def device_among(tensors: Sequence[Tensor]) -> Device:
    return next((x.device for x in tensors if x.device is not CPU), CPU)


def first_difference(
    what: str, skeleton: Skeleton, first: Sequence[Spec], second: Sequence[Spec]
) -> tuple[str, Spec, Spec] | None:
    """Where two trees of this form differ, as in `carry[1]['h']`, and their specs there."""
    paths = compress(_paths(what, skeleton.structure), skeleton.is_empty)
    return next(
        (each for each in zip(paths, first, second, strict=False) if each[1] != each[2]), None
    )


def _paths(path: str, structure: tree.Structure) -> Iterator[str]:
    if structure is None:
        yield path
        return
    static: Any
    kind, static, branches = structure
    for at, branch in enumerate(branches):
        if issubclass(kind, dict):
            step = f"[{static[at]!r}]"
        elif tree.is_record_type(kind) or hasattr(kind, "_fields"):
            step = f".{getattr(kind, '_fields', static)[at]}"
        else:
            step = f"[{at}]" if issubclass(kind, list | tuple) else ""
        yield from _paths(path + step, branch)
