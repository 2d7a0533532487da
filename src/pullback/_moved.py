"""Where the modules of version 0.1.0 are now. Its pickles name functions and classes by them."""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_OPS = {
    "elementwise": ("arithmetic", "logic", "numerics", "transcendental"),
    "indexing": ("sets", "sorting", "taking"),
    "networks": (
        "attention",
        "convolution",
        "cross_entropy",
        "normalization",
        "pooling",
        "softmax",
    ),
    "products": ("contractions", "einsum", "matmul", "strassen"),
    "reductions": ("cumulative", "statistics"),
    "shapes": ("matrices", "slicing", "tiling"),
    "values": ("conversion", "creation", "inspection", "state"),
}
_TRANSFORMS = ("jacobians", "recompute", "vectorize")

_MOVED = {
    **{f"ops.{name}": f"ops.{folder}.{name}" for folder, names in _OPS.items() for name in names},
    **{f"autodiff.{name}": f"transforms.{name}" for name in _TRANSFORMS},
    "autodiff.branch": "transforms.control.branches",
    "autodiff.scanning": "transforms.control.loops",
    "backends.cpu.threads": "backends.cpu.runtime.threads",
    "graph": "capture",
    "graph.compiler": "capture.compiled",
    "graph.profiler": "profiling",
    "graph.storage": "symbolic.storage",
    "graph.symbolic": "symbolic.expressions",
    "interop.dlpack": "ops.values.dlpack",
}
_MOVED_AGAIN = {
    ("symbolic.expressions", "evaluate"): "symbolic.evaluation",
    ("transforms.jacobians", "jacobian"): "symbolic.jacobians",
}
"""Names that did not go where the rest of their module went."""
_NOW_FOLDERS = {"ops.reductions": "ops.reductions.basic", "ops.shapes": "ops.shapes.reshaping"}


def _look_up(place: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(f"pullback.{_MOVED_AGAIN.get((place, name), place)}"), name)


def _forward(module: ModuleType, place: str) -> None:
    vars(module)["__getattr__"] = partial(_look_up, place)


class _Finder:
    """Makes an empty module for an old name, which forwards to the new one."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        loader: Any = self
        is_moved = package == "pullback" and rest in _MOVED
        return ModuleSpec(name, loader, is_package=True) if is_moved else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _forward(module, _MOVED[module.__name__.removeprefix("pullback.")])


def install() -> None:
    """Python asks this finder last, so only for modules that do not exist."""
    sys.meta_path.append(_Finder())
    for folder, place in _NOW_FOLDERS.items():
        _forward(sys.modules[f"pullback.{folder}"], place)
