"""One GPU. All work goes to CuPy's current stream, which is the default one unless a user says."""

from collections.abc import Callable, Iterable
from functools import cached_property
from math import prod
from threading import RLock
from typing import Any
from weakref import WeakSet

import cupy
import numpy as np
from numpy.typing import NDArray

from pullback.backends import Backend, Executable
from pullback.backends.cuda import namespace
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.runtime import compiler
from pullback.backends.cuda.runtime.cublas import Cublas
from pullback.backends.cuda.runtime.executable import CudaExecutable
from pullback.backends.cuda.runtime.replay import Captured
from pullback.backends.cuda.source import Kernel
from pullback.ir.dtypes import DType
from pullback.ir.program import Program

_OLDEST_CAPABILITY = 75


class CudaBackend(Backend):
    kind = "cuda"
    xp = namespace

    def __init__(self, index: int) -> None:
        self.index, self.device = index, cupy.cuda.Device(index)
        capability = self.device.compute_capability
        if int(capability) < _OLDEST_CAPABILITY:
            raise RuntimeError(
                f"cuda:{index} is not available: CUDA 13 needs compute capability 7.5 or later, "
                f"and this GPU has {capability[:-1]}.{capability[-1]}"
            )
        self.architecture = f"sm_{capability}"
        self.lock = RLock()
        """Held while a program is enqueued: its words, cuBLAS and graphs' buffers are shared."""
        self._processors: int = self.device.attributes["MultiProcessorCount"]
        self.memory_bytes: int = self.device.mem_info[1]
        self.captured: WeakSet[Captured] = WeakSet()
        self._functions: dict[Kernel, Any] = {}

    def on_device(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        def run(arrays: list[Any]) -> Any:
            with self.device:
                return function(arrays)

        return run

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas()

    @cached_property
    def capturing_stream(self) -> Any:
        # The default stream cannot capture. A blocking one would be upset by other threads' work.
        return cupy.cuda.Stream(non_blocking=True)

    def _check_fits(self, nbytes: int) -> None:
        # CuPy raises a MemoryError of its own, but only for sizes that it can count in 64 bits.
        if nbytes > self.memory_bytes:
            raise MemoryError(
                f"cannot allocate {nbytes / 2**30:,.1f} GiB on cuda:{self.index}, "
                f"which has {self.memory_bytes / 2**30:,.1f} GiB"
            )

    def allocate(self, nbytes: int) -> Any:
        """A block from CuPy's pool, aligned to 256 bytes. The device must be the current one."""
        self._check_fits(nbytes)
        return cupy.cuda.alloc(nbytes)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        self._check_fits(prod(shape) * dtype.itemsize)
        with self.device:
            return cupy.ndarray(shape, dtype)

    def from_host(self, array: NDArray[Any]) -> Any:
        result = self.empty(array.shape, array.dtype)
        if array.size:
            with self.device:
                result.set(np.asarray(array))
        return result

    def to_host(self, array: Any) -> NDArray[Any]:
        with self.device:
            result: NDArray[Any] = array.get()
        return result

    def is_ours(self, array: Any) -> bool:
        is_borrowed = not isinstance(array.data.mem, cupy.cuda.memory.PooledMemory)
        return array.base is None and array.flags.c_contiguous and not is_borrowed

    def program(self) -> CudaProgram:
        return CudaProgram(self._processors)

    def functions(self, kernels: Iterable[Kernel]) -> dict[Kernel, Any]:
        """The function that launches each kernel. The device must be the current one."""
        wanted = dict.fromkeys(kernels)
        if missing := [kernel for kernel in wanted if kernel not in self._functions]:
            images = compiler.images(missing, self.architecture)
            for kernel, image in zip(missing, images, strict=True):
                module = cupy.cuda.Module()
                module.load(image)
                self._functions[kernel] = module.get_function(kernel.symbol)
        return {kernel: self._functions[kernel] for kernel in wanted}

    def finish(self, program: Program) -> Executable:
        assert isinstance(program, CudaProgram)
        with self.lock, self.device:
            return CudaExecutable(self, program)

    def synchronize(self) -> None:
        self.device.synchronize()


def borrow(source: Any) -> Any:
    """A CuPy array on another library's memory, ordered behind the work that computes it."""
    if hasattr(source, "__dlpack__"):
        return cupy.from_dlpack(source)
    address = source.__cuda_array_interface__["data"][0]
    # From any other device CuPy would copy it.
    with cupy.cuda.Device(cupy.cuda.runtime.pointerGetAttributes(address).device if address else 0):
        array = cupy.asarray(source)
        return array.copy() if any(step % array.itemsize for step in array.strides) else array
