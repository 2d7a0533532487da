"""The programs that have been exported from one of PyTorch's modules."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch

from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.exporting import Call, Program, run_train

MOST_PROGRAMS = 32

_exporting = threading.RLock()
"""An export changes the module, and PyTorch's own state, while it runs."""


class Programs:
    """A cache, which `compile` does not watch: what a call does depends on its `Call` alone."""

    def __init__(self, module: Any) -> None:
        self.module = module
        slots = (*module._parameters.items(), *module._buffers.items())
        self.weights = [(name, weight is not None) for name, weight in slots]
        """The names of its own parameters and buffers, and whether each is there."""
        self.settings = {name for name in vars(module) if not name.startswith("_")}
        """The names of its plain attributes, such as a rate of dropout."""
        self.overrides_train = type(module).train is not torch.nn.Module.train
        self._known: list[tuple[Any, Program]] = []

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.module,)

    def __len__(self) -> int:
        return len(self._known)

    def for_call(self, call: Call) -> Program:
        """A program that is right for `call`. If there is none yet, the module is exported."""
        kind, shapes = _kind_of(call), [x.shape for x in call.tensors]
        for known, program in self._known:
            if known == kind and program.conditions.hold(shapes):
                return program
        with _exporting, _unwatched():
            try:
                program = Program(self.module, call)
            except Exception as error:
                given = ", ".join(f"{x.dtype} {x.shape}" for x in call.tensors) or "no tensors"
                error.add_note(f"While exporting {type(self.module).__name__} for {given}")
                raise
            self._known = [*self._known[1 - MOST_PROGRAMS :], (kind, program)]
        if not program.conditions.hold(shapes):
            raise RuntimeError(f"torch.export gave a program that excludes its own sizes {shapes}")
        return program

    def train(self, call: Call, mode: bool) -> dict[str, bool]:
        """The flag of each module after the module's own `train` method."""
        with _exporting, _unwatched():
            return run_train(self.module, call, mode)


def _kind_of(call: Call) -> tuple[Any, ...]:
    """All about a call that its program may depend on, except for the sizes of its arguments."""
    leaves = [
        (x.ndim, x.dtype, x.requires_grad) if isinstance(x, Tensor) else repr(x)
        for x in call.leaves
    ]
    first_names: dict[int, str] = {}
    weights = [
        (first_names.setdefault(id(x), name), x.shape, x.dtype) for name, x in call.weights.items()
    ]
    return call.structure, leaves, call.training, str(call.autocast), weights


@contextmanager
def _unwatched() -> Iterator[None]:
    """Steps out of any recording, whose hook would look at each of PyTorch's millions of calls."""
    hook = sys.getprofile()
    with switched(recording=None, observer=None):
        if callable(hook):
            sys.setprofile(None)
        try:
            yield
        finally:
            if callable(hook):
                sys.setprofile(hook)
