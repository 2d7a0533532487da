"""What running a program needs of the GPU that it runs on. `CudaBackend` provides it."""

from collections.abc import Iterable
from typing import Any, Protocol
from weakref import WeakSet

from numpy.typing import NDArray

from pullback.backends.cuda.runtime.cublas import Cublas
from pullback.backends.cuda.source import Kernel
from pullback.ir.dtypes import DType


class Gpu(Protocol):
    index: int
    device: Any
    lock: Any
    memory_bytes: int
    captured: WeakSet[Any]

    @property
    def cublas(self) -> Cublas: ...

    @property
    def capturing_stream(self) -> Any: ...

    def allocate(self, nbytes: int) -> Any: ...

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any: ...

    def from_host(self, array: NDArray[Any]) -> Any: ...

    def functions(self, kernels: Iterable[Kernel]) -> dict[Kernel, Any]: ...
