"""Object code on disk. Whatever goes wrong here costs only the time to compile again.

Paths are strings, since importing `pathlib` takes longer than reading a model's kernels.
"""

import hashlib
import os
import sys
from contextlib import suppress

MOST_BYTES = 256 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32
_WRITES_BETWEEN_TRIMS = 256


def directory() -> str:
    """Where kernels are kept: `PULLBACK_CACHE_DIR`, or the system's place for a user's caches."""
    if chosen := os.environ.get("PULLBACK_CACHE_DIR"):
        return os.path.expanduser(chosen)
    if sys.platform == "win32":
        root = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        root = "~/Library/Caches"
    else:
        root = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.join(os.path.expanduser(root), "pullback")


def key_of(*parts: str) -> str:
    """A file name that stands for everything that shapes a kernel's code."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:40]


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _path_of(key: str) -> str:
    return os.path.join(directory(), key + _SUFFIX)


def read(key: str) -> bytes | None:
    """The code stored under `key`, if it is there and whole."""
    try:
        with open(_path_of(key), "rb", buffering=0) as file:
            entry = file.read()
    except OSError:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Stores `code`. Readers see the whole entry or none of it."""
    draft = _path_of(f"{key}.{os.urandom(6).hex()}")
    try:
        os.makedirs(directory(), mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_checksum(key, code) + code)
        os.replace(draft, _path_of(key))
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
    # Keys are hashes, so this picks a fixed share of all writes without any process keeping count.
    if int(key[:4], 16) % _WRITES_BETWEEN_TRIMS == 0:
        trim(MOST_BYTES)


def entries() -> list[tuple[str, os.stat_result]]:
    """Every stored kernel, the least recently used first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as files:
        for file in files:
            with suppress(OSError):
                if file.name.endswith(_SUFFIX):
                    found.append((file.path, file.stat()))
    return sorted(found, key=lambda entry: max(entry[1].st_atime, entry[1].st_mtime))


def trim(most_bytes: int) -> None:
    """Removes the least recently used kernels until the rest fit in `most_bytes`."""
    stored = entries()
    excess = sum(status.st_size for _, status in stored) - most_bytes
    for path, status in stored:
        if excess <= 0:
            break
        with suppress(OSError):
            os.unlink(path)
        excess -= status.st_size
