"""Exchanging tensors with NumPy, with other array libraries, and with pickle.

Tensor's protocol methods call into this package. None of them drops a gradient in silence.
"""

from pullback.interop.copies import copied, reduced
from pullback.interop.numpy_protocols import call_function, call_ufunc, to_array
from pullback.ops.values.dlpack import dlpack_device, from_dlpack, to_capsule

__all__ = [
    "call_function",
    "call_ufunc",
    "copied",
    "dlpack_device",
    "from_dlpack",
    "reduced",
    "to_array",
    "to_capsule",
]
