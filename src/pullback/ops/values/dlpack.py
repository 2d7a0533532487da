"""Sharing memory with other array libraries. Neither side may write to it afterwards."""

from typing import Any

import numpy as np

from pullback.core.arrays import concrete
from pullback.core.devices import CPU, DeviceLike, device_or_cpu
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import bfloat16, uint16
from pullback.ops.operands import is_tracked
from pullback.ops.values.capsules import BFLOAT, UNSIGNED, mark_as_copy, recode
from pullback.ops.values.conversion import asarray
from pullback.ops.values.interchange import EXPORTS, GPU, HOST, is_on_gpu, on_host


def dlpack_device(x: Tensor) -> tuple[int, int]:
    return (HOST, 0) if x.device is CPU else (GPU, x.device.index)


def _is_dense(array: Any) -> bool:
    """Whether the elements fill a block of memory, in some order of the axes. JAX needs that."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return bool(array.transpose(order).flags.c_contiguous)


def to_capsule(
    x: Tensor,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """On a GPU, `stream` is made to wait for the work that computes `x`."""
    if is_tracked(x):
        raise BufferError("dlpack: this would drop the tensor's gradient. Use detach() first")
    if dl_device is not None and tuple(dl_device) != dlpack_device(x):
        if tuple(dl_device) != (HOST, 0) or copy is False:
            raise BufferError(f"dlpack: cannot share a tensor on {x.device} with {dl_device}")
        return to_capsule(x.cpu(), None, max_version, None, True)
    array, is_versioned = concrete(x, EXPORTS).data, (max_version or (0, 0))[0] >= 1
    # Before version 1 a capsule cannot say that it is read-only.
    is_protected = x.device is CPU and not array.flags.writeable and not is_versioned
    needs_copy = is_protected or not _is_dense(array)
    if needs_copy and copy is False:
        raise BufferError("dlpack: this export needs a copy, but copy is False")
    # A single number may be a constant that all operations share, and PyTorch lets users write.
    is_copied = bool(copy or needs_copy or (x.size == 1 and copy is None))

    def export(arrays: list[Any]) -> Any:
        lent = arrays[0].copy(order="C") if is_copied else arrays[0]
        if x.device is CPU:
            lent = lent.view(uint16 if x.dtype is bfloat16 else x.dtype)
            if is_versioned:
                lent.flags.writeable = is_copied
        return lent.__dlpack__(stream=stream, max_version=max_version)

    capsule = x.device.backend.on_device(export)([array])
    if x.device is CPU and x.dtype is bfloat16:
        recode(capsule, UNSIGNED, BFLOAT)
    if is_copied:
        mark_as_copy(capsule)
    return capsule


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that borrows the memory of another library's array, if it can.

    That memory is never written to, and its owner must not change it while it is in use. With
    `device="cpu"` the owner is asked to bring it there, from whatever device it is on.

    >>> array = np.zeros(3)
    >>> np.shares_memory(pb.from_dlpack(array).numpy(), array)
    True
    """
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: needs an array with __dlpack__, got {type(x).__name__}")
    is_to_host = device is not None and device_or_cpu(device) is CPU
    if not isinstance(x, Tensor | np.ndarray) and (is_to_host or not is_on_gpu(x)):
        target = (HOST, 0) if is_to_host else None
        x = on_host(x, dl_device=target, copy=False if copy is False else None)
    return asarray(x, device=device, copy=copy)
