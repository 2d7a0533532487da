"""The safetensors container: named arrays and some text, through the library of that name."""

import json
import mmap
import os
import stat
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pullback.core.extras import import_extra
from pullback.io.structure import Arrays
from pullback.ir.dtypes import bfloat16, bool_, uint8

MOST_HEADER_BYTES = 8 << 20
MAPPED_FROM = 64 << 20
_SIZE_BYTES = 8

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": bool_,
    "BF16": bfloat16,
    "C64": np.dtype("<c8"),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}

_EIGHT_BIT_FLOATS = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}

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


def read(path: Path, mapped: bool | None = None) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata. 8-bit floats are widened to bfloat16, which holds them all.

    Arrays that are `mapped` are read-only windows on the file. By default those of a large file
    are, except on Windows, which could not replace the file while they last.
    """
    _check_header(path)
    library = _library()
    try:  # The library checks that the entries are sound, and that they cover the file exactly.
        with library.safe_open(path, "numpy", backend="pread") as checked:
            names, metadata = checked.offset_keys(), checked.metadata() or {}
    except library.SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error!s:.200})") from None
    if mapped is None:
        mapped = os.name != "nt" and path.stat().st_size >= MAPPED_FROM
    with path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(_SIZE_BYTES), "little")))
        start = file.tell()
        whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None

        def stored(first: int, last: int) -> NDArray[Any]:
            if whole is not None:
                return np.frombuffer(whole, uint8, last - first, start + first)
            file.seek(start + first)
            return np.fromfile(file, uint8, last - first)

        arrays = {
            name: _array(name, stored(*entries[name]["data_offsets"]), entries[name])
            for name in names
        }
    return arrays, metadata


def _array(name: str, stored: NDArray[Any], entry: dict[str, Any]) -> NDArray[Any]:
    kind: str = entry["dtype"]
    shape: list[int] = entry["shape"]
    if kind in _EIGHT_BIT_FLOATS:
        return np.reshape(stored.view(_EIGHT_BIT_FLOATS[kind]).astype(bfloat16), shape)
    if kind not in _DTYPES:
        raise ValueError(f"{name} has the dtype {kind}, which is under 8 bits or unknown")
    if kind == "BOOL" and stored.max(initial=0) > 1:
        raise ValueError("it is damaged: a bool is neither 0 nor 1")
    array: NDArray[Any] = stored.view(_DTYPES[kind])
    return array.reshape(shape)
