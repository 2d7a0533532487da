"""Replacing the tensors that a model or an optimizer holds: all of them, or none."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pullback.core.devices import Device
from pullback.core.dtypes import kind_of
from pullback.core.handles import history_of, node_of, set_history, set_node
from pullback.core.modes import switched
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType
from pullback.ops.indexing.assignment import set_value
from pullback.ops.values.conversion import asarray
from pullback.ops.values.creation import zeros_like
from pullback.ops.values.interchange import is_foreign

_MOST_LISTED = 20


class Unmatched(NamedTuple):
    """The names that only the receiver has, and those that only the given state has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def snapshot(held: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The values as they are now. No memory is copied."""
    return {name: tensor.detach() for name, tensor in held.items()}


def clear_grads(leaves: Iterable[Tensor], to_none: bool) -> None:
    for leaf in leaves:
        leaf.grad = None if to_none or leaf.grad is None else zeros_like(leaf)


def restore(
    held: Mapping[str, Tensor],
    state: Mapping[str, Any],
    strict: bool = True,
    kernels: Collection[str] = (),
) -> Unmatched:
    """Sets each of `held` to its namesake in `state`, or raises and changes nothing.

    `kernels` names the weights of convolutions, which PyTorch lays out differently.
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: needs a dict, got {type(state).__name__}. See pb.load")
    missing = [name for name in held if name not in state]
    unexpected = [name for name in state if name not in held]
    shared = [name for name in held if name in state]
    reasons = {name: _misfit(held[name], state[name], name in kernels) for name in shared}
    misfits = [f"{name} {why}" for name, why in reasons.items() if why]
    problems = {"missing": missing, "unexpected": unexpected} if strict else {}
    problems["misshapen"] = misfits
    if lines := [f"  {kind}: {_listed(names)}" for kind, names in problems.items() if names]:
        raise ValueError("\n".join(["load_state_dict: nothing was loaded. Entries are", *lines]))
    values = [_converted(state[name], held[name]) for name in shared]
    for name, value in zip(shared, values, strict=True):
        set_value(held[name], value)
    return Unmatched(missing, unexpected)


def _misfit(tensor: Tensor, value: Any, is_kernel: bool) -> str | None:
    if not (isinstance(value, Tensor | np.ndarray | np.generic | int | float) or is_foreign(value)):
        return f"(needs a dense tensor, got {type(value).__name__})"
    given = asarray(value)
    if is_kernel and _has_pytorchs_layout(tensor, value, given):
        return (
            f"(needs shape {tensor.shape} with the channels last, got {given.shape}. For a "
            f"weight from PyTorch, use .permute{_channels_last(given)}, or pb.from_torch)"
        )
    if given.shape != tensor.shape:
        return f"(needs shape {tensor.shape}, got {given.shape})"
    if kind_of(given.dtype) > kind_of(tensor.dtype):
        return f"(needs {tensor.dtype}, got {given.dtype})"
    return None


def _channels_last(kernel: Tensor) -> tuple[int, ...]:
    return (*range(2, kernel.ndim), 1, 0)


def _has_pytorchs_layout(kernel: Tensor, value: Any, given: Tensor) -> bool:
    """If the shape fits both ways, a tensor of PyTorch's has it unless it has been permuted."""
    order = _channels_last(given)
    if given.ndim != kernel.ndim or kernel.shape != tuple(given.shape[axis] for axis in order):
        return False
    if given.shape != kernel.shape:
        return True
    is_untouched = hasattr(value, "is_contiguous") and value.is_contiguous()
    return is_untouched and not value.permute(order).is_contiguous()


def _converted(value: Any, like: Tensor) -> Tensor:
    copy = None if isinstance(value, Tensor) else True
    return asarray(value, like.dtype, device=like.device, copy=copy)


def _listed(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(map(str, names[:_MOST_LISTED])) + (f" and {rest} more" if rest > 0 else "")


def relocate(tensor: Tensor, device: Device | None, dtype: DType | None) -> None:
    """Points a handle, and its `.grad`, at the same numbers on another device or in another dtype.

    It happens at once, also while a function is recorded.
    """
    with switched(recording=None, grad_enabled=False):
        grad = None if (before := tensor.grad) is None else before.to(device, dtype)
        set_node(tensor, node_of(tensor.to(device, dtype)))
        tensor._grad = grad
        set_history(tensor, None if history_of(tensor) is None else Leaf(tensor))
