"""Borrowing the arrays of other libraries, and the CUDA array interface.

What is exported stays alive and is never written to again. The other library must not write to it.
"""

from typing import Any
from weakref import finalize

import numpy as np

from pullback.core import devices
from pullback.core.arrays import concrete
from pullback.core.devices import CPU
from pullback.core.dtypes import as_dtype
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, wrap
from pullback.ir.dtypes import bfloat16
from pullback.ops.values.capsules import BFLOAT, UNSIGNED, recode

HOST, GPU, MANAGED = 1, 2, 13  # DLPack's kinds of device.
EXPORTS = "exports a tensor's memory"

_described: dict[int, dict[int, Any]] = {}
"""For each handle, the arrays whose addresses it has given out, all by their identities."""


def cuda_array_interface(x: Tensor) -> dict[str, Any]:
    if x.device is CPU:
        raise AttributeError("a tensor on the cpu has no __cuda_array_interface__")
    if x.requires_grad:
        raise TypeError("__cuda_array_interface__: this would drop a gradient. Use detach() first")
    array = concrete(x, EXPORTS).data
    # A consumer holds on to the handle alone, which a write would point at another array.
    if id(x) not in _described:
        _described[id(x)] = {}
        finalize(x, _described.pop, id(x))
    _described[id(x)][id(array)] = array
    describe = x.device.backend.on_device(lambda arrays: arrays[0].__cuda_array_interface__)
    return dict(describe([array]))


def is_on_gpu(obj: Any) -> bool:
    """Whether `obj` is another library's array in the memory of a GPU."""
    if isinstance(obj, Tensor | np.ndarray):
        return False
    if hasattr(obj, "__dlpack_device__"):
        return obj.__dlpack_device__()[0] in (GPU, MANAGED)
    return hasattr(obj, "__cuda_array_interface__")


def from_gpu(obj: Any) -> Tensor:
    """A tensor that borrows such an array."""
    devices.device("cuda")  # If something is missing, this says what.
    from pullback.backends.cuda.backend import borrow

    array = borrow(obj)
    device = devices.device(f"cuda:{array.device.id}")
    return wrap(Node(Spec(array.shape, as_dtype(array.dtype), device), array))


class _ForNumPy:
    """A producer that is asked with our `requests` too, and whose bfloat16 comes out as uint16."""

    def __init__(self, producer: Any, **requests: Any) -> None:
        self._producer, self._requests, self.was_bfloat16 = producer, requests, False

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        if options:  # NumPy asks again with none, if the producer is too old to know them.
            options |= self._requests
        capsule = self._producer.__dlpack__(**options)
        self.was_bfloat16 = recode(capsule, BFLOAT, UNSIGNED)
        return capsule


def on_host(obj: Any, **requests: Any) -> Any:
    """A NumPy array that borrows the memory of an array with DLPack."""
    producer = _ForNumPy(obj, **requests)
    array = np.from_dlpack(producer)
    return array.view(bfloat16) if producer.was_bfloat16 else array


def is_foreign(obj: Any) -> bool:
    """Whether `obj` is an array with DLPack, such as PyTorch's, and neither ours nor NumPy's."""
    return hasattr(type(obj), "__dlpack__") and not isinstance(obj, Tensor | np.ndarray)


def borrowed(obj: Any) -> Any:
    """Another library's array as NumPy's, or on a GPU as a tensor. Anything else as it is."""
    if is_on_gpu(obj):
        return from_gpu(obj)
    return on_host(obj) if is_foreign(obj) else obj
