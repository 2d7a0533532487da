"""Modules that hold others, in order or by name."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from pullback.nn.module import Module


def _checked(owner: Module, module: Any) -> Any:
    if isinstance(module, type) or not callable(module):
        raise TypeError(
            f"{type(owner).__name__}: needs modules or functions, got {module!r:.60}. "
            "Call a class to make a module, and unpack a list with *"
        )
    return module


class ModuleList(Module):
    """A list of modules, named by their positions. A plain list in an attribute does as well.

    >>> list(pb.nn.ModuleList([pb.nn.Linear(2, 3)]).state_dict())
    ['0.weight', '0.bias']
    """

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._layers: list[Any] = []
        self.extend(modules)

    def _members(self) -> Iterable[tuple[str, Any]]:
        others = [pair for pair in vars(self).items() if pair[0] != "_layers"]
        return [*((str(at), layer) for at, layer in enumerate(self._layers)), *others]

    def append(self, module: Any) -> Self:
        self._layers.append(_checked(self, module))
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, at: int | slice) -> Any:
        return ModuleList(self._layers[at]) if isinstance(at, slice) else self._layers[at]

    def __setitem__(self, at: int, module: Any) -> None:
        self._layers[at] = module


class Sequential(ModuleList):
    """Calls its modules, or plain functions, each on the result of the one before.

    >>> model = pb.nn.Sequential(pb.nn.Linear(4, 8), pb.nn.ReLU(), pb.nn.Linear(8, 2))
    >>> model(pb.ones((5, 4))).shape
    (5, 2)
    """

    def __init__(self, *modules: Any) -> None:
        super().__init__(modules)

    def __getitem__(self, at: int | slice) -> Any:
        return Sequential(*self._layers[at]) if isinstance(at, slice) else self._layers[at]

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x


class ModuleDict(Module):
    """A dict of modules, named by their keys. A plain dict in an attribute does as well.

    >>> list(pb.nn.ModuleDict({"head": pb.nn.Linear(2, 3)}).state_dict())
    ['head.weight', 'head.bias']
    """

    def __init__(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self._layers: dict[str, Any] = {}
        self.update(modules)

    def update(self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for key, module in dict(modules).items():
            self[key] = module

    def keys(self) -> KeysView[str]:
        return self._layers.keys()

    def values(self) -> ValuesView[Any]:
        return self._layers.values()

    def items(self) -> ItemsView[str, Any]:
        return self._layers.items()

    def pop(self, key: str) -> Any:
        return self._layers.pop(key)

    def _members(self) -> Iterable[tuple[str, Any]]:
        others = [pair for pair in vars(self).items() if pair[0] != "_layers"]
        return [*self._layers.items(), *others]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_layers", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute or key {name!r}")
        return self._layers[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_layers", ()) and isinstance(value, Module):
            self[name] = value
        else:
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __getitem__(self, key: str) -> Any:
        return self._layers[key]

    def __setitem__(self, key: str, module: Any) -> None:
        if not isinstance(key, str) or not key or "." in key:
            raise KeyError(f"ModuleDict: a key is a name without dots, got {key!r}")
        self._layers[key] = _checked(self, module)

    def __delitem__(self, key: str) -> None:
        del self._layers[key]
