"""What a model's Python does that `torch.export` leaves out of its graph."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

_PLAIN = (bool, int, float, str)


class Effects(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Watches one run of `module`, as a context manager."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self._module = module
        self._state = dict(_python_state(module))
        self._buffers = dict(module.named_buffers(remove_duplicate=False))
        self._aliases: list[tuple[Any, int]] = []
        """What `.data` gave, and how often its memory had been written to by then."""
        self._has_hooks = False
        self.plain_tensors: dict[int, Any] = {}
        """The operands that are neither traced nor parameters, by identity."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for operand in (*args, *(kwargs or {}).values()):
            items = operand if isinstance(operand, list | tuple) else [operand]
            self.plain_tensors |= {id(x): x for x in items if type(x) is torch.Tensor}
        if function == torch.Tensor.data.__get__:
            alias = args[0].detach()
            self._aliases.append((alias, alias._version))
            return alias
        if function == torch.Tensor.data.__set__:
            raise _write_to_data()
        self._has_hooks |= function is torch.Tensor.register_hook
        result = function(*args, **kwargs or {})
        if torch.is_inference_mode_enabled():
            return tree_map_only(torch.Tensor, torch.Tensor.detach, result)
        return result

    def check_writes(self) -> None:
        if any(alias._version != version for alias, version in self._aliases):
            raise _write_to_data()

    def assigned_buffers(self) -> dict[str, Any]:
        """The new value of each buffer that was assigned one of the same shape and dtype."""
        assigned = {name: new for name, new, fits in self._assignments() if fits}
        for name, new in assigned.items():
            for other, old in self._buffers.items():
                if old is self._buffers[name] and assigned.get(other) is not new:
                    raise NotImplementedError(
                        f"the model assigns to {name}, which would untie it from {other}. "
                        "Give each buffer a tensor of its own"
                    )
        return {name: new.detach() for name, new in assigned.items()}

    def lost_changes(self) -> list[str]:
        """The names of what has changed, and will not when the graph runs."""
        now = dict(_python_state(self._module))
        changed = [name for name, old in self._state.items() if now.get(name) not in (old,)]
        return changed + [name for name, _, fits in self._assignments() if not fits]

    def lost_gradients(self, results: Sequence[Any]) -> list[str]:
        """The names of the backward methods and hooks in the history of `results`."""
        waiting = [x.grad_fn for x in results if isinstance(x, torch.Tensor)]
        seen = set()
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
        custom = [x for x in seen if isinstance(x, torch.autograd.function.BackwardCFunction)]
        names = sorted({x.name().removesuffix("Backward") for x in custom})
        return [*names, "a tensor's hook"] if self._has_hooks else names

    def _assignments(self) -> Iterator[tuple[str, Any, bool]]:
        for name, new in self._module.named_buffers(remove_duplicate=False):
            old = self._buffers.get(name)
            if old is not None and new is not old:
                is_fixed = all(type(size) is int for size in new.shape)
                yield name, new, is_fixed and (new.shape, new.dtype) == (old.shape, old.dtype)


def backward_hooks(module: Any) -> list[str]:
    """Those on parameters, and those on modules that leave no trace in a result's history."""
    owners = [name for name, x in module.named_parameters() if x._backward_hooks]
    owners += [
        name or "the model"
        for name, each in module.named_modules()
        if each._backward_hooks and not each._is_full_backward_hook
    ]
    return [f"the hook of {name}" for name in owners]


def _write_to_data() -> NotImplementedError:
    return NotImplementedError(
        "the model writes to a tensor's .data, which cannot be exported. "
        "Compute a new tensor, or write to a buffer under torch.no_grad()"
    )


def _python_state(module: Any) -> Iterator[tuple[str, Any]]:
    """Names, each with a value that differs once the thing itself has changed."""
    yield "the state of Python's random", random.getstate()
    _, key, *rest = np.random.get_state()
    yield "the state of numpy.random", (np.asarray(key).tobytes(), rest)
    for path, each in module.named_modules():
        for name, value in (vars(type(each)) | vars(each)).items():
            full_name = f"{path}.{name}".lstrip(".")
            if type(value) in _PLAIN:
                yield full_name, value
            elif type(value) is list:
                yield full_name, len(value)
            elif type(value) is torch.Tensor and not value.is_inference():
                yield full_name, value._version


class CertainDraws(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Knows that `torch.rand([]) < 0` is false, since an export cannot branch on a tensor.

    Models ask that to skip a layer at random, at a rate that is nearly always 0.
    """

    def __init__(self) -> None:
        super().__init__()
        self._draw = None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        draw, self._draw = self._draw, None
        is_compared = draw is not None and function is torch.Tensor.lt and args[0] is draw
        if is_compared and isinstance(args[1], int | float) and args[1] <= 0:
            return False
        result = function(*args, **kwargs or {})
        if function is torch.rand and not result.ndim:
            self._draw = result
        return result
