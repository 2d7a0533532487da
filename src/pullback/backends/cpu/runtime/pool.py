"""Starts the native threads, and makes the built-in function that runs programs on them."""

import atexit
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.backends import interrupts
from pullback.backends.cpu import frame
from pullback.backends.cpu.runtime import jit, native, steering, table, threads
from pullback.codegen.targets import WORKSPACE_BYTES, Target
from pullback.ir.dtypes import int64, uint8

OWN_FRAME_BYTES = 288 << 10
"""Each calling thread keeps a frame of this size, for the programs that are one brief call."""

_METH_FASTCALL = 0x80
_lock = threading.Lock()


def _aligned(nbytes: int) -> NDArray[Any]:
    block = np.zeros(nbytes + 128, uint8)
    start = -block.ctypes.data % 128
    return block[start : start + nbytes]


_callers_memory: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()
# At its exit Python frees what a daemon thread owns, though that thread may be in a kernel.
atexit.register(lambda: jit.keep_forever(list(_callers_memory.values())))


class _Caller(threading.local):
    def __init__(self) -> None:
        self.workspace = _aligned(WORKSPACE_BYTES)
        self.frame = _aligned(OWN_FRAME_BYTES).view(int64)
        self.frame[[frame.WORKSPACE, frame.START]] = self.workspace.ctypes.data, table.FIRST
        self.header = self.frame[: frame.WORDS].copy()
        """How any frame on this thread starts out."""
        _callers_memory.update({id(each): each for each in (self.workspace, self.frame)})


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


caller = _Caller()
_words = _aligned(8 * (native.FIRST_SEAT + threads.MOST_THREADS * native.SEAT_WORDS)).view(int64)
_workspaces: dict[int, NDArray[Any]] = {}
jit.keep_forever((_words, _workspaces))


class _Native(NamedTuple):
    generate: Callable[[Target], str]


_RUNNER, _WORKER = _Native(native.runner_source), _Native(native.worker_source)
STEER, WATCH = _Native(steering.source), _Native(frame.watch_source)
_addresses: dict[_Native, int] = {}


def unloaded(is_threaded: bool, others: Sequence[_Native]) -> list[jit.Function]:
    """The pool's own functions that a program will need, to compile alongside its kernels."""
    needed = [_RUNNER, _WORKER] if is_threaded and threads.get_num_threads() > 1 else [_RUNNER]
    return [function for function in (*needed, *others) if function not in _addresses]


def address_of(function: _Native) -> int:
    if function not in _addresses:
        loaded = jit.load([function], jit.host()[0])[function]
        jit.keep_forever(loaded)
        _addresses[function] = loaded.address
    return _addresses[function]


def address() -> int:
    """Where the pool's own words lie."""
    return int(_words.ctypes.data)


@cache
def runner() -> Callable[..., int]:
    """`native.runner_source` as a built-in function, which is ten times cheaper than ctypes."""
    return built_in(b"run", address_of(_RUNNER), _words)


def built_in(name: bytes, address: int, bound: object) -> Callable[..., Any]:
    """The native function `(bound, arguments, count)` at `address`, for Python to call."""
    definition = _MethodDefinition(name, address, _METH_FASTCALL, None)
    jit.keep_forever(definition)
    pointer, thing = ctypes.c_void_p, ctypes.py_object
    make = _python_api("PyCFunction_NewEx", thing, pointer, thing, pointer)
    function: Callable[..., Any] = make(ctypes.addressof(definition), bound, None)
    return function


def _start_worker(number: int) -> bool:
    pointer = ctypes.c_void_p
    lock = _python_api("PyThread_allocate_lock", pointer)()
    _python_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
    workspace = _aligned(WORKSPACE_BYTES)
    seat = _words[native.FIRST_SEAT + number * native.SEAT_WORDS :]
    seat[[native.LOCK, native.WORKSPACE, native.NUMBER]] = lock, workspace.ctypes.data, number
    start = _python_api("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
    if start(address_of(_WORKER), seat.ctypes.data) == -1:
        return False
    _workspaces[number] = workspace
    return True


staffed = False
"""Whether the workers that `get_num_threads` asks for have been started."""


def staff() -> None:
    """Starts any missing workers. If the system refuses a thread, the pool does with fewer."""
    global staffed
    with _lock, interrupts.deferred():
        wanted = threads.get_num_threads()
        while len(_workspaces) + 1 < wanted and _start_worker(len(_workspaces) + 1):
            pass
        _words[native.THREADS] = min(wanted, len(_workspaces) + 1)
        staffed = True


def _forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    global _lock, staffed
    _lock, staffed = threading.Lock(), False
    _words[:] = 0
    _workspaces.clear()


threads.listeners.append(staff)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
