"""Finding the weights that are different objects in PyTorch, but lie in the same memory."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray


class _Weight(NamedTuple):
    name: str
    tensor: Any
    is_parameter: bool
    memory: NDArray[Any]


def ties(module: Any) -> dict[int, Any]:
    """For the identity of a weight that is tied through `.data`, the weight that stands for it.

    One tensor of ours cannot be a part of another, so weights that overlap otherwise are refused.
    """
    found: dict[int, Any] = {}
    earlier: list[_Weight] = []
    for weight in sorted(_weights(module), key=lambda each: byte_bounds(each.memory)):
        start = byte_bounds(weight.memory)[0]
        earlier = [each for each in earlier if byte_bounds(each.memory)[1] > start]
        other = next((each for each in earlier if _overlap(each, weight)), None)
        if other is None:
            earlier.append(weight)
        elif difference := _difference(other, weight):
            raise NotImplementedError(
                f"from_torch: {other.name} and {weight.name} share memory, but {difference}, so "
                "they cannot stay tied. Keep one and derive the other from it in forward, or "
                "untie them with .clone()"
            )
        else:
            found[id(weight.tensor)] = other.tensor
    return found


def check_aliases(module: Any, tensors: Sequence[Any]) -> None:
    """An export cannot tell a parameter from its `.data`, which would then pass on a gradient."""
    views = [_view(x) for x in tensors if _has_memory(x)]
    for name, parameter in module.named_parameters():
        if _view(parameter) in views:
            raise NotImplementedError(
                f"the model keeps a plain tensor that shares memory with {name}. "
                f"Use {name}.detach() in forward"
            )


def _has_memory(tensor: Any) -> bool:
    return bool(tensor.layout is torch.strided and not tensor.is_meta and tensor.numel())


def _weights(module: Any) -> Iterator[_Weight]:
    for is_parameter, named in ((True, module.named_parameters()), (False, module.named_buffers())):
        for name, tensor in named:
            if _has_memory(tensor):
                yield _Weight(name, tensor, is_parameter, _memory(tensor))


def _memory(tensor: Any) -> NDArray[Any]:
    """An array at the tensor's addresses. It must never be read, since they may be a GPU's."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{tensor.itemsize}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(a: _Weight, b: _Weight) -> bool:
    return a.tensor.device == b.tensor.device and np.shares_memory(a.memory, b.memory)


def _view(tensor: Any) -> tuple[Any, ...]:
    """Equal for tensors that read the same values from the same places."""
    steps = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.data_ptr(), tensor.shape, steps, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _difference(a: _Weight, b: _Weight) -> str | None:
    """Why one tensor cannot stand for both."""
    if _view(a.tensor) != _view(b.tensor):
        return "are different views of it"
    if a.is_parameter != b.is_parameter:
        return "only one is a parameter"
    if a.tensor.requires_grad != b.tensor.requires_grad:
        return "only one requires grad"
    return None
