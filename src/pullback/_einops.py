"""Lets `einops` work on tensors, whichever of the two packages is imported first.

It finds backends among the subclasses of its `AbstractBackend`, so ours is made when that exists.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pullback as pb
from pullback.ir.dtypes import INEXACT

_BACKENDS = "einops._backends"
_defined: list[type] = []
"""A class knows its subclasses only weakly."""


class _Operations:
    """Those that `AbstractBackend` does not spell as NumPy's methods, which tensors have too."""

    framework_name = "pullback"

    def is_appropriate_type(self, x: Any) -> bool:
        return isinstance(x, pb.Tensor)

    def is_float_type(self, x: pb.Tensor) -> bool:
        return x.dtype in INEXACT

    def shape(self, x: pb.Tensor) -> Sequence[int]:
        """Einops caches by shape, which would pin a symbol. A list makes it go without."""
        return x.shape if type(x.shape) is tuple else list(x.shape)

    def from_numpy(self, x: Any) -> pb.Tensor:
        return pb.asarray(x)

    def to_numpy(self, x: pb.Tensor) -> Any:
        return x.numpy()

    def reduce(self, x: pb.Tensor, operation: str, axes: Sequence[int]) -> Any:
        """As it is inherited, `compile` would watch that name on every other backend's library."""
        return getattr(x, operation)(axis=axes)

    def arange(self, start: int, stop: int) -> pb.Tensor:
        return pb.arange(start, stop)

    def stack_on_zeroth_dimension(self, tensors: Sequence[pb.Tensor]) -> pb.Tensor:
        return pb.stack(tensors)

    def add_axis(self, x: pb.Tensor, new_position: int) -> pb.Tensor:
        return pb.expand_dims(x, new_position)

    def tile(self, x: pb.Tensor, repeats: Sequence[int]) -> pb.Tensor:
        return pb.tile(x, repeats)

    def concat(self, tensors: Sequence[pb.Tensor], axis: int) -> pb.Tensor:
        return pb.concat(tensors, axis=axis)

    def einsum(self, pattern: str, *operands: pb.Tensor) -> pb.Tensor:
        return pb.einsum(pattern, *operands)


def _define(backends: ModuleType) -> None:
    _defined.append(type("PullbackBackend", (_Operations, backends.AbstractBackend), {}))


class _Finder:
    """Finds that one module as Python would, and defines our backend once it has run."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _BACKENDS else None
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_define(module: ModuleType) -> None:
                run(module)
                if module.__name__ == _BACKENDS:  # An archive has one loader for all its modules.
                    _define(module)

            spec.loader.exec_module = run_and_define  # type: ignore[method-assign]
        return spec


def install() -> None:
    if _BACKENDS in sys.modules:
        _define(sys.modules[_BACKENDS])
    else:
        sys.meta_path.insert(0, _Finder())
