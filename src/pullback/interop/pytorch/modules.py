"""`from_torch`, and the modules that it makes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pullback.core import tree
from pullback.core.extras import import_extra
from pullback.core.handles import node_of
from pullback.core.modes import modes
from pullback.core.tensor import Tensor, wrap
from pullback.nn.module import Module, Parameter
from pullback.ops.operands import as_tensor

if TYPE_CHECKING:
    from pullback.interop.pytorch.exporting import Call


class TorchModule(Module):
    """The counterpart of one of PyTorch's modules. Each module inside it can be called too."""

    def __init__(self, source: Any, made: dict[int, Any], tied: dict[int, Any], copy: bool) -> None:
        """`made` has the counterparts so far, by identity, so that what is shared stays shared.

        `tied` has, by identity too, the weight that stands for another in the same memory.
        """
        from pullback.interop.pytorch.programs import Programs
        from pullback.interop.pytorch.tensors import our_tensor

        made[id(source)] = self
        self.torch_class, self.training = type(source).__name__, source.training
        self._programs = Programs(source)
        for name, given in (*source._parameters.items(), *source._buffers.items()):
            weight = tied.get(id(given), given)
            if weight is not None and id(weight) not in made:
                made[id(weight)] = value = our_tensor(weight, copy=copy)
                if name in source._parameters:
                    parameter = wrap(node_of(value), into=object.__new__(Parameter))
                    made[id(weight)] = parameter.requires_grad_(weight.requires_grad)
            setattr(self, name, None if weight is None else made[id(weight)])
        unsaved = source._non_persistent_buffers_set
        self._buffers = {name: name not in unsaved for name in source._buffers}
        children = {name: child for name, child in source._modules.items() if child is not None}
        for name, child in children.items():
            if id(child) not in made:
                TorchModule(child, made, tied, copy)
            setattr(self, name, made[id(child)])
        self._children = tuple(children)

    def __getitem__(self, key: int | str) -> Any:
        """A module inside this one, by its position or its name."""
        return getattr(self, self._children[key] if isinstance(key, int) else key)

    def __setattr__(self, name: str, value: Any) -> None:
        programs = vars(self).get("_programs")
        if programs is not None and name not in vars(self) and name in programs.settings:
            raise _changed(name)
        super().__setattr__(name, value)

    def _set_training(self, mode: bool) -> None:
        self.training = mode
        if self._programs.overrides_train:
            flags = self._programs.train(self._call((), {}), mode)
            for path, module in self._counterparts("", self._programs.module):
                module.training = flags[path.rstrip(".")]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        call = self._call(args, kwargs)
        return self._programs.for_call(call).run(call)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        from pullback.interop.pytorch.exporting import Call
        from pullback.interop.pytorch.objects import packed

        leaves, structure = tree.flatten(packed((tuple(args), dict(kwargs))))
        leaves = [as_tensor(leaf) if hasattr(leaf, "__dlpack__") else leaf for leaf in leaves]
        weights: dict[str, Tensor] = {}
        training: dict[str, bool] = {}
        for path, module in self._counterparts("", self._programs.module):
            training[path.rstrip(".")] = module.training
            for name, is_set in module._programs.weights:
                weight = vars(module).get(name)
                if isinstance(weight, Tensor) != is_set:
                    raise _changed(path + name)
                if weight is not None:
                    weights[path + name] = weight
        return Call(structure, leaves, weights, training, modes.autocast)

    def _counterparts(self, path: str, source: Any) -> Iterator[tuple[str, TorchModule]]:
        yield path, self
        for name in self._children:
            child = vars(self).get(name)
            inner = source._modules.get(name)
            if not isinstance(child, TorchModule) or child._programs.module is not inner:
                raise _changed(path + name)
            yield from child._counterparts(f"{path}{name}.", inner)


def _changed(name: str) -> TypeError:
    return TypeError(
        f"{name} was added, removed or replaced after from_torch, but the model's code is "
        "PyTorch's. Change PyTorch's module first, and import that"
    )


def from_torch(
    module: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    copy: bool = True,
) -> TorchModule:
    """A `pb.nn.Module` that does what a PyTorch module does, with weights of the same names.

    `args` and `kwargs` are an example of a call, as for `torch.export`. Other sizes may follow.
    A call of another kind, such as the first after `train()`, exports `module` again, so do not
    change its structure. With `copy=False` its weights are borrowed, and must not change either.

    >>> import torch
    >>> layer = pb.from_torch(torch.nn.Linear(3, 2), (torch.ones(4, 3),))
    >>> layer(pb.ones((7, 3))).shape, list(layer.state_dict())
    ((7, 2), ['weight', 'bias'])
    """
    torch = import_extra("torch", "torch", "from_torch")
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch: needs a torch.nn.Module, got {type(module).__name__}")
    if not isinstance(args, tuple | list) or not isinstance(kwargs, Mapping | None):
        raise TypeError(
            "from_torch: needs a tuple of arguments and a mapping of named ones, as in "
            f"from_torch(module, (x,)), got {type(args).__name__} and {type(kwargs).__name__}"
        )
    from pullback.interop.pytorch.ties import ties

    imported = TorchModule(module, {}, ties(module), copy)
    examples = tree.tree_map(
        lambda x: x.detach() if isinstance(x, torch.Tensor) else x, (args, dict(kwargs or {}))
    )
    imported._programs.for_call(imported._call(*examples))
    return imported
