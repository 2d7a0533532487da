"""The fields of a DLPack capsule that NumPy cannot set for us.

It knows no bfloat16, so it carries one as uint16. Nor does it know that an array is a copy.
"""

import ctypes
from typing import Any

UNSIGNED, BFLOAT = 1, 4
_IS_COPIED = 1 << 1


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _versioned(capsule: Any) -> _Versioned | None:
    """What the capsule holds, if that has the layout of version 1."""
    if not _is_named(capsule, b"dltensor_versioned"):
        return None
    managed = _Versioned.from_address(_address(capsule, b"dltensor_versioned"))
    return managed if managed.version[0] == 1 else None


def mark_as_copy(capsule: Any) -> None:
    """Tells the consumer that the memory is its alone. Before version 1 a capsule has no flags."""
    if managed := _versioned(capsule):
        managed.flags |= _IS_COPIED


def recode(capsule: Any, old: int, new: int) -> bool:
    """Changes the code of a 16-bit dtype from `old` to `new`, and says whether it did."""
    if _is_named(capsule, b"dltensor"):
        tensor = _Tensor.from_address(_address(capsule, b"dltensor"))
    elif managed := _versioned(capsule):
        tensor = managed.tensor
    else:
        return False
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True
