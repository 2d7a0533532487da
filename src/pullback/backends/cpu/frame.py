"""The memory of one call of a program, and how code that runs in it notices Ctrl-C.

A frame is an array of words: the header below, then scratch, the current launch's row, and the
registers.
"""

import sys

from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import Target
from pullback.ir.dtypes import int32, int64, uint8

# Workers read the first of these, so those that the caller keeps writing are two lines away.
WORKSPACE, WATCH, INTERRUPTED = range(3)
START, STOPPED, FAILURE, LAUNCHED, THREAD_STATE, NEXT_LOOK = range(16, 22)
WORDS = 32

_MILLISECONDS_BETWEEN_LOOKS = 100
"""A look takes the GIL, which another thread may keep for five milliseconds."""

_CLOCK = 6
"""CLOCK_MONOTONIC_COARSE on Linux, which takes a few nanoseconds, and CLOCK_MONOTONIC on macOS."""


def is_interrupted(k: Builder, frame: Pointer, workspace: Pointer) -> Value:
    """Whether a signal's handler has raised. The thread that owns `workspace` must then stop."""
    return k.call(frame[WATCH], frame, workspace) != 0


def _milliseconds(k: Builder) -> Value:
    if sys.platform == "win32":
        return k.call("GetTickCount64")
    time = k.local(int64, 2)
    k.call("clock_gettime", _CLOCK, time)
    milliseconds: Value = time[0] * 1000 + time[1] // 1_000_000
    return milliseconds


def watch_source(target: Target) -> str:
    """`watch(frame, workspace)`: on the calling thread, runs Python's handlers now and then."""
    k = Builder(target)
    frame, workspace = Pointer(k, "%frame", int64), Pointer(k, "%workspace", uint8)
    with k.when((workspace.address() == frame[WORKSPACE]) & (frame[INTERRUPTED] == 0)):
        now, due = _milliseconds(k), frame[NEXT_LOOK]
        with k.when(now >= due):
            frame[NEXT_LOOK] = now + _MILLISECONDS_BETWEEN_LOOKS
            with k.when(due != 0):
                k.call("PyEval_RestoreThread", frame[THREAD_STATE])
                has_raised = k.call("PyErr_CheckSignals").to(int32) != 0
                frame[THREAD_STATE] = k.call("PyEval_SaveThread")
                (frame + INTERRUPTED).atomic("xchg", has_raised.to(int64))
    k.leave((frame + INTERRUPTED).atomic_load())
    return k.module([frame, workspace])
