"""The CPU backend: NumPy arrays, and kernels compiled by LLVM, which is loaded on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends import Backend, Executable, settings
from pullback.backends.cpu.runtime import memory

if TYPE_CHECKING:
    from pullback.ir.program import Program
    from pullback.ir.scopes import Scope
    from pullback.ir.variants import Template


class CpuBackend(Backend):
    kind = "cpu"
    xp = np
    allocator = staticmethod(memory.allocator)
    empty = staticmethod(memory.empty)
    is_ours = staticmethod(memory.is_ours)

    def broadcast(self, array: NDArray[Any], shape: tuple[int, ...]) -> Any:
        if array.size == 1 and array.shape != shape:  # `broadcast_to` takes five times as long.
            return np.ndarray(shape, array.dtype, array, 0, (0,) * len(shape))
        return super().broadcast(array, shape)

    def from_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def program(self) -> Program:
        from pullback.backends.cpu.program import CpuProgram
        from pullback.backends.cpu.runtime import jit

        return CpuProgram(jit.host()[0])

    def finish(self, program: Program) -> Executable:
        from pullback.backends.cpu.program import CpuProgram
        from pullback.backends.cpu.runtime.executable import CpuExecutable

        assert isinstance(program, CpuProgram)
        if settings.guard != "auto":
            from pullback.backends.cpu.runtime.guard import GuardedExecutable

            return GuardedExecutable(program, settings.guard)
        return CpuExecutable(program)

    def sized_programs(self) -> Callable[[Scope], Program]:
        from pullback.backends.cpu.runtime import jit
        from pullback.backends.cpu.runtime.subprograms import Subprograms

        return Subprograms(jit.host()[0]) if settings.guard == "auto" else super().sized_programs()

    def template(self, program: Program) -> Template[Executable]:
        from pullback.backends.cpu.program import CpuProgram
        from pullback.backends.cpu.runtime.template import CpuTemplate

        assert isinstance(program, CpuProgram)
        return CpuTemplate(program) if settings.guard == "auto" else super().template(program)

    def synchronize(self) -> None:
        """Nothing to wait for: a call returns when its kernels have run."""
