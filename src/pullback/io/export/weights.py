"""The tensors that an exported function reads without being given them."""

from hashlib import blake2b
from typing import Any

from pullback.core.arrays import concrete, to_numpy
from pullback.core.handles import array_of, node_of
from pullback.core.tensor import Tensor, wrap
from pullback.nn.module import Module, Parameter


class Weights:
    """Names for them: a model's own where it has one. Other equal constants share a name."""

    def __init__(self, function: Any) -> None:
        model = getattr(function, "__wrapped__", function)
        model = getattr(model, "__self__", model)
        own = (
            [*model.named_parameters(), *model.named_buffers()] if isinstance(model, Module) else []
        )
        self._own = {id(tensor): name for name, tensor in own}
        self._names: dict[Any, str] = {}
        self.tensors: dict[str, Tensor] = {}
        self.constants: dict[str, Tensor] = {}
        """Those of `tensors` that are neither parameters nor a model's buffers."""

    def name(self, tensor: Tensor) -> str:
        """Adds `tensor` if it is new."""
        is_distinct = isinstance(tensor, Parameter) or id(tensor) in self._own
        key = id(tensor) if is_distinct else node_of(tensor)
        if key not in self._names:
            kind = "parameter" if isinstance(tensor, Parameter) else "constant"
            name = self._own.get(id(tensor), f"{kind}.{len(self.tensors)}")
            while name in self.tensors:
                name += "_"
            if not is_distinct:
                content = tensor.dtype, tensor.shape, blake2b(to_numpy(tensor).tobytes()).digest()
                name = self._names.setdefault(content, name)
            self._names[key] = name
            is_variable = array_of(tensor) is None
            self.tensors.setdefault(name, wrap(concrete(tensor)) if is_variable else tensor)
            if not is_distinct:
                self.constants[name] = self.tensors[name]
        return self._names[key]

    def describe(self, tensor: Tensor) -> str:
        return self._own.get(id(tensor), f"a {tensor.dtype} tensor of shape {tensor.shape}")
