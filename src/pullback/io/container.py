"""The safetensors container: named arrays and some text, through the library of that name."""

import os
import stat
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from pullback.core.extras import import_extra
from pullback.io.structure import Arrays
from pullback.ir.dtypes import bfloat16, bool_, uint8

MOST_HEADER_BYTES = 8 << 20
_SIZE_BYTES = 8

_EIGHT_BIT_FLOATS = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}

_PACKED = {"F4", "F6_E2M3", "F6_E3M2"}

_LOOKALIKES = {
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write. Convert it to safetensors",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x93NUMPY": "a NumPy file. Read it with numpy.load",
    b"\x80": "a pickle, which could run any code. Convert it to safetensors",
    b"version https://git-lfs": "only a Git LFS pointer. Fetch the file with `git lfs pull`",
    b"<": "a web page. Download the file itself",
}


def _library(module: str = "safetensors") -> Any:
    return import_extra(module, "safetensors", "save and load")


def _check_header(path: Path) -> None:
    """Names what the library would only call a bad header, and keeps that header small."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is a folder, a pipe or a device. Give the name of a file")
    with path.open("rb") as file:
        start = file.read(32)
    size = int.from_bytes(start[:_SIZE_BYTES], "little")
    if len(start) <= _SIZE_BYTES:
        raise ValueError("it is empty or truncated")
    if size >> 32 or start[_SIZE_BYTES] not in b"{ \t\r\n":
        known = (what for prefix, what in _LOOKALIKES.items() if start.startswith(prefix))
        raise ValueError(f"it is {next(known, 'not a safetensors file')}")
    if size > MOST_HEADER_BYTES:
        raise ValueError(
            f"its names, numbers and strings take {size:,} bytes, and the limit is "
            f"{MOST_HEADER_BYTES:,}. Keep long lists of numbers in tensors"
        )
    if _SIZE_BYTES + size > status.st_size:
        raise ValueError("it is truncated, inside its header")


def write(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    """Writes contiguous arrays, and raises unless `read` would take the result."""
    try:
        _library("safetensors.numpy").save_file(arrays, path, metadata)
    except _library().SafetensorError as error:
        raise OSError(f"save: {error}") from None
    _check_header(path)


def read(path: Path) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata. 8-bit floats are widened to bfloat16, which holds them all."""
    _check_header(path)
    library = _library()
    try:
        with library.safe_open(path, "numpy", backend="pread") as file:
            kinds = {name: file.get_slice(name).get_dtype() for name in file.offset_keys()}
            if packed := [name for name, kind in kinds.items() if kind in _PACKED]:
                raise ValueError(f"{packed[0]} has the dtype {kinds[packed[0]]}, under 8 bits")
            arrays = _eight_bit_floats(path) if _EIGHT_BIT_FLOATS.keys() & kinds.values() else {}
            arrays |= {name: file.get_tensor(name) for name in kinds if name not in arrays}
            metadata = file.metadata() or {}
    except library.SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error!s:.200})") from None
    flags = [array.view(uint8) for array in arrays.values() if array.dtype == bool_]
    if any(array.max(initial=0) > 1 for array in flags):
        raise ValueError("it is damaged: a bool is neither 0 nor 1")
    return arrays, metadata


def _eight_bit_floats(path: Path) -> Arrays:
    # NumPy has no such dtypes, so the library gives them only as bytes.
    return {
        name: np.frombuffer(entry["data"], kind).astype(bfloat16).reshape(entry["shape"])
        for name, entry in _library().deserialize(path.read_bytes())
        if (kind := _EIGHT_BIT_FLOATS.get(entry["dtype"]))
    }
