"""Modules, and the parameters that they hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from reprlib import recursive_repr
from typing import Any, Self

from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.handles import node_of
from pullback.core.tensor import Tensor, TensorLike, wrap
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT, complex_of
from pullback.ops.values.conversion import device_and_dtype
from pullback.ops.values.state import Unmatched, clear_grads, relocate, restore, snapshot


class Parameter(Tensor):
    """A tensor that its module lists among its `parameters`. `data` is copied.

    >>> pb.nn.Parameter([1.0, 2.0]).requires_grad
    True
    """

    __slots__ = ()

    def __init__(self, data: TensorLike, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad=requires_grad)

    @classmethod
    def holding(cls, value: Tensor) -> Self:
        """A parameter that shares the memory of `value`, until either is written to."""
        return wrap(node_of(value.detach()), into=object.__new__(cls)).requires_grad_()  # type: ignore[return-value]


class Module:
    """A function with state. Subclass it, keep layers and parameters in attributes, add `forward`.

    They are found through attributes, lists, tuples and dicts.

    >>> class Scale(pb.nn.Module):
    ...     def __init__(self):
    ...         self.factor = pb.nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> Scale()(3.0).item(), list(Scale().state_dict())
    (6.0, ['factor'])
    """

    training = True
    _buffers: Mapping[str, bool] = {}
    """The attributes that are buffers, and whether each belongs in the `state_dict`."""
    _has_kernel = False
    """Whether its `weight` is the kernel of a convolution."""

    def forward(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.forward(*arguments, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        if is_plain and isinstance(vars(self).get(name), Parameter):
            raise TypeError(
                f"{type(self).__name__}.{name} is a Parameter, and a plain tensor in its place "
                f"would not be trained or saved. Use .{name}.set(value), assign an nn.Parameter, "
                "or del the attribute first"
            )
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that is saved and moved with the module, but not trained."""
        if not isinstance(tensor, Tensor | None):
            raise TypeError(f"register_buffer: needs a dense tensor, got {type(tensor).__name__}")
        setattr(self, name, None if tensor is None else tensor.detach())
        self._buffers = {**self._buffers, name: persistent}

    # What it holds.

    def _members(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def _own(self, kind: type) -> Iterator[tuple[str, Any]]:
        for name, member in self._members():
            yield from _found(name, member, kind, ())

    def _descend(self, name: str, above: tuple[int, ...]) -> Iterator[tuple[str, "Module"]]:
        """Every path to a module. One that is shared comes under each of its names."""
        yield name, self
        above = (*above, id(self))
        for key, child in self._own(Module):
            if id(child) not in above:
                yield from child._descend(_joined(name, key), above)

    def _tensors(self, *, parameters: bool, buffers: tuple[bool, ...]) -> dict[str, Tensor]:
        """The parameters if wanted, and the buffers whose persistence is among `buffers`."""
        found: dict[str, Tensor] = {}
        for path, module in self._descend("", ()):
            own = list(module._own(Parameter)) if parameters else []
            names = [name for name, is_saved in module._buffers.items() if is_saved in buffers]
            own += [(name, getattr(module, name, None)) for name in names]
            found.update((_joined(path, name), each) for name, each in own if each is not None)
        return found

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        """This module and all those inside it, each once."""
        return _each_once(self._descend("", ()))

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return _each_once(self._own(Module))

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, frozen or not, under a name such as `blocks.0.weight`."""
        return _each_once(self._tensors(parameters=True, buffers=()).items())

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return _each_once(self._tensors(parameters=False, buffers=(True, False)).items())

    def modules(self) -> Iterator["Module"]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator["Module"]:
        return (child for _, child in self.named_children())

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers())

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers by name: a snapshot, which later training does not change."""
        return snapshot(self._tensors(parameters=True, buffers=(True,)))

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Unmatched:
        """Takes the values in `state_dict`. If some do not fit, it lists them and takes none."""
        modules = self._descend("", ())
        kernels = {_joined(path, "weight") for path, module in modules if module._has_kernel}
        return restore(self._tensors(parameters=True, buffers=(True,)), state_dict, strict, kernels)

    # Changes to all that it holds.

    def train(self, mode: bool = True) -> Self:
        """Makes dropout and batch normalization act as in training, or not."""
        for module in reversed(list(self.modules())):  # An outer module has the last word.
            module._set_training(mode)
        return self

    def _set_training(self, mode: bool) -> None:
        self.training = mode

    def eval(self) -> Self:
        return self.train(False)

    def apply(self, function: Callable[["Module"], object]) -> Self:
        """Calls `function` on every module inside this one, and then on this one."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def requires_grad_(self, flag: bool = True) -> Self:
        """Freezes the parameters, or thaws them."""
        for parameter in self.parameters():
            parameter.requires_grad_(flag)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    def to(
        self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """Moves the parameters and buffers, which stay the same objects. Only floats are cast."""
        place, wanted = device_and_dtype(device, dtype)
        if wanted is not None and wanted not in INEXACT:
            raise TypeError(f"Module.to: needs a float or complex dtype, got {wanted}")
        for tensor in (*self.parameters(), *self.buffers()):
            if wanted is not None and tensor.dtype in COMPLEX:
                relocate(tensor, place, complex_of(wanted))
            else:
                relocate(tensor, place, wanted if tensor.dtype in FLOAT else None)
        return self

    @recursive_repr()
    def __repr__(self) -> str:
        settings = [
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name[0] != "_" and name != "training" and _is_setting(value)
        ]
        inside = "".join(f"\n({name}): {child!r}" for name, child in self.named_children())
        inside = inside and inside.replace("\n", "\n  ") + "\n"
        return f"{type(self).__name__}({', '.join(settings)}{inside})"


def _is_setting(value: Any) -> bool:
    items = value if isinstance(value, tuple) else (value,)
    return all(isinstance(item, int | float | str | tuple) for item in items)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _each_once(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for pair in named:
        first.setdefault(id(pair[1]), pair)
    return iter(first.values())


def _found(name: str, value: Any, kind: type, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """The objects of `kind` in `value`, which may be one or may hold them in plain containers."""
    if isinstance(value, kind):
        yield name, value
    elif callable(value) and hasattr(value, "__wrapped__"):  # Such as `pb.compile(layer)`.
        yield from _found(name, value.__wrapped__, kind, above)
    elif isinstance(value, list | tuple | dict) and id(value) not in above:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, int | float | str):
                yield from _found(f"{name}.{key}", item, kind, (*above, id(value)))
