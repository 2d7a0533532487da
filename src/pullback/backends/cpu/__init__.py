"""The CPU backend: NumPy arrays, and kernels compiled by LLVM, which is loaded on first use."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends import Backend, settings
from pullback.backends.cpu.runtime import memory

if TYPE_CHECKING:
    from pullback.backends.cpu.program import CpuProgram


class CpuBackend(Backend):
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

    def program(self) -> "CpuProgram":
        from pullback.backends.cpu.program import CpuProgram
        from pullback.backends.cpu.runtime import jit

        return CpuProgram(jit.host()[0])

    def launcher(self, name: str) -> Callable[..., None]:
        from pullback.backends.cpu.program import find_launcher

        return find_launcher(name)

    def finish(self, program: "CpuProgram") -> Callable[[Sequence[Any]], None]:
        from pullback.backends.cpu.runtime.executable import CpuExecutable

        if settings.guard != "auto":
            from pullback.backends.cpu.runtime.guard import GuardedExecutable

            return GuardedExecutable(program, settings.guard)
        return CpuExecutable(program)

    def synchronize(self) -> None:
        """Nothing to wait for: a call returns when its kernels have run."""
