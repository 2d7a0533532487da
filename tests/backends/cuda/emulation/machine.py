"""The emulated GPUs: their memory, and kernels built for them by the host's C++ compiler."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import threading
import weakref
from bisect import bisect_right, insort
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from pullback.backends import disk_cache, settings
from pullback.backends.cuda import source

HERE = Path(__file__).parent
PROCESSORS = 2
MEMORY_BYTES = 1 << 30

counts = Counter()
"""How often the driver was asked for a "launch", a "graph", a "capture" or a "wait"."""

kernels = {}
"""Every kernel that was loaded, as keys."""

lock = threading.RLock()
_starts, _allocations = [], weakref.WeakValueDictionary()


class Fault(AssertionError):
    """Something that crashes on a GPU, or that goes wrong there in silence."""


class Current(threading.local):
    device = 0


current = Current()


class Memory:
    """An allocation. It starts out as garbage, which reads as NaN."""

    def __init__(self, size):
        if size > MEMORY_BYTES:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        room = np.full(size + 256, 0xFF, np.uint8)
        self.bytes = room[-room.ctypes.data % 256 :][:size]
        self.size, self.device_id = size, current.device
        self.ptr = self.bytes.ctypes.data if size else 0
        if size:
            with lock:
                if len(_starts) > 2 * len(_allocations) + 64:
                    _starts[:] = sorted(_allocations.keys())
                insort(_starts, self.ptr)
                _allocations[self.ptr] = self


def allocation_at(address, is_anywhere=False):
    """The live allocation that holds `address`, by default only on the current device."""
    with lock:
        for at in reversed(range(bisect_right(_starts, address))):
            if (found := _allocations.get(_starts[at])) is not None:
                is_reachable = is_anywhere or found.device_id == current.device
                is_inside = address < found.ptr + found.size
                return found if is_inside and is_reachable else None
    return None


def array_at(address, shape, dtype, strides=None):
    """A NumPy array on device memory."""
    found = allocation_at(address)
    if found is None or address % np.dtype(dtype).itemsize:
        raise Fault(f"illegal address {address:#x} on device {current.device}")
    return np.ndarray(shape, dtype, found.bytes, address - found.ptr, strides)


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_size_t, ctypes.POINTER(ctypes.c_size_t))
def _find(address, bounds):
    if found := allocation_at(address):
        bounds[0], bounds[1] = found.ptr, found.ptr + found.size
    return found is not None


def _library(text, *flags):
    """The path of a shared library built from `text`. It is kept between runs."""
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", "-pipe", *flags]
    folder = Path(disk_cache.directory(), "emulated-cuda")
    path = folder / f"{hashlib.sha256(repr((command, text)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            command += ["-x", "c++", "-", "-o", f"{draft}/library"]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr[:4000]
            os.replace(f"{draft}/library", path)
    return str(path)


@cache
def _runtime():
    path = _library((HERE / "machine.cpp").read_text(), "-O2", "-fno-exceptions")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def build(text, symbols):
    """A library with an `enter_SYMBOL(job)` for each kernel of a translation unit."""
    _runtime()
    text = text.replace(source.read_header("instructions"), "")
    for name in symbols:
        text += (
            f'extern "C" __global__ void enter_{name}(const Job_{name}* job) {{ {name}(*job); }}\n'
            f'extern "C" __global__ int size_of_{name}() {{ return sizeof(Job_{name}); }}\n'
        )
    flags = ["-O0", "-w", "-nostdlib", "-ffp-contract=off", "-fno-strict-aliasing"]
    flags += ["-fvisibility=hidden", "-fno-exceptions", "-fno-asynchronous-unwind-tables"]
    return _library((HERE / "device.h").read_text() + text, *flags)


def images(wanted, architecture):
    """Stands in for `compiler.images`. Each image is the path of one library with them all."""
    kernels.update(dict.fromkeys(wanted))
    settings.counts["compiled"] += len(wanted)
    return [build(source.unit(wanted), [kernel.symbol for kernel in wanted]).encode()] * len(wanted)


def launch(library, symbol, grid, threads, parameter):
    columns, rows = (*grid, 1)[:2]
    if not (0 < columns < 1 << 31 and 0 < rows < 1 << 16 and threads in range(32, 1025, 32)):
        raise Fault(f"{symbol}: invalid launch of {grid} blocks of {threads}")
    if len(parameter) != library[f"size_of_{symbol}"]() or len(parameter) > 4096:
        raise Fault(f"{symbol}: its job is not {len(parameter)} bytes long")
    with lock:
        entry = library[f"enter_{symbol}"]
        if fault := _runtime().launch(entry, parameter, columns, rows, threads, _find):
            raise Fault(f"{symbol}: {fault.decode()}")
