"""`save` and `load`."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from pullback.core.devices import Device, DeviceLike, device_or_cpu
from pullback.core.files import replacing
from pullback.io import container, shards
from pullback.io.structure import MOST_DEPTH, Arrays, as_loaded, decode, encode
from pullback.ir.dtypes import uint8

VERSION = 1
_KEY = "pullback"
"""The entry of the metadata that holds the version, the checksum and the structure."""


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(structure: Any, arrays: Arrays) -> int:
    total = zlib.crc32(_text(structure).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(_text([name, array.dtype.name, array.shape]).encode(), total)
        total = zlib.crc32(array.reshape(-1).view(uint8).data, total)
    return total


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Writes nested dicts and lists of tensors, numbers, strings and None as safetensors.

    Whatever has a `state_dict` is saved as that. If saving fails, an earlier file stays whole.

    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> pb.save(path, {"model": pb.nn.Linear(2, 3), "epoch": 4})
    >>> pb.load(path)["model"]["weight"].shape
    (3, 2)
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save: takes the path first and then the state, got {type(path).__name__}")
    arrays: Arrays = {}
    try:
        structure = encode(state, arrays)
        header = {"version": VERSION, "crc32": _checksum(structure, arrays), "state": structure}
        with replacing(path) as draft:
            container.write(draft, arrays, {_KEY: _text(header)})
    except ValueError as error:
        raise ValueError(f"save: cannot write {path}: {error}") from None


def load(
    path: str | os.PathLike[str], device: DeviceLike | None = None, *, mmap: bool | None = None
) -> Any:
    """What `save` wrote, or a dict of the tensors in anyone's safetensors file. It runs no code.

    `path` may also be the index of a sharded checkpoint, or a model's folder. Files from 64 MiB up
    are mapped instead of read, unless `mmap` decides that. Such a file may be replaced or deleted
    while its tensors are in use, but not written over.

    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> pb.save(path, [pb.ones(2), "text", None])
    >>> pb.load(path)
    [tensor([1., 1.]), 'text', None]
    """
    file, place = Path(path), device_or_cpu(device)
    try:
        file = shards.entry_of(file)
        if shards.is_index(file):
            arrays, metadata = shards.read(file, mmap), dict[str, str]()
        else:
            arrays, metadata = container.read(file, mmap)
        if _KEY in metadata:
            return _state(metadata[_KEY], arrays, place)
        return {name: as_loaded(arrays.pop(name), place) for name in list(arrays)}
    except RecursionError:
        reason = f"lists and dicts may nest {MOST_DEPTH} deep"
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        reason = str(error)
    raise ValueError(f"load: cannot read {path}: {reason}")


def _state(text: str, arrays: Arrays, device: Device) -> Any:
    try:
        header = json.loads(text)
    except json.JSONDecodeError:
        header = None
    match header:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(
                f"it is in version {version} of the format, and this pullback reads up to "
                f"{VERSION}. Upgrade pullback"
            )
        case {"version": 1, "crc32": checksum, "state": structure}:
            if checksum == _checksum(structure, arrays):
                return decode(structure, arrays, device)
    raise ValueError("it is damaged: its contents do not match their checksum")
