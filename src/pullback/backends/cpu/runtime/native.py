"""The native side of running a program: the step loop and the thread pool, in the kernel language.

The caller opens a job by making the pool's epoch odd. Each thread then claims chunks from a range
of its own, so that successive kernels find their data in the same core's cache, and goes on to
the other threads' ranges. When none is left the caller closes the job, and waits only for workers
that joined it: one that is asleep or has lost its core delays nobody.
"""

import sys
from typing import Any

from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import WORKSPACE_BYTES, Target
from pullback.ir.dtypes import int64, uint8

# The pool is an array of words. Those that different threads write are two cache lines apart.
EPOCH, FUNCTION, ROW, CHUNKS, TEAM = range(5)
JOINED, FAILED = 16, 17
BUSY, THREADS = 32, 33
FIRST_SEAT, SEAT_WORDS = 48, 32
# A seat for each thread; the caller has the first.
CLAIMED = 0
ASLEEP, LOCK, WORKSPACE, NUMBER = range(16, 20)

MOST_ROW_WORDS, SCRATCH_BYTES = 4096, 256 << 10
SCRATCH_START = 8 * MOST_ROW_WORDS + WORKSPACE_BYTES
"""A caller's own memory holds the current step's row, its workspace, and then some scratch."""

OWN_MEMORY, NO_ARRAY, FIRST_ARRAY = range(3)
"""Positions among the runner's arguments. That of the table stands for no array."""

_SPINS_BEFORE_SLEEP = 1 << 13
_SPINS_BETWEEN_YIELDS = 1 << 8
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
# NumPy's ABI puts the data pointer right after the object's header.
_ARRAY_DATA = object.__basicsize__ // 8


def _seat(pool: Pointer, number: Value) -> Pointer:
    return pool + (number * SEAT_WORDS + FIRST_SEAT)


def _spin(k: Builder, spins: Value) -> None:
    k.pause()
    with k.when(spins % _SPINS_BETWEEN_YIELDS == _SPINS_BETWEEN_YIELDS - 1):
        k.call(_YIELD)


def _claim_chunks(k: Builder, pool: Pointer, number: Value, workspace: Pointer) -> None:
    function, row, chunks, team = (pool[word] for word in (FUNCTION, ROW, CHUNKS, TEAM))
    workspace.cast(int64)[0] = k.index(0)
    for turn in k.range(team):
        owner = (number + turn) % team
        claimed, stop = _seat(pool, owner) + CLAIMED, (owner + 1) * chunks // team
        chunk = k.variable(claimed.atomic("add", 1))
        with k.repeat_while(lambda: chunk.value < stop):  # noqa: B023
            with k.when(k.call(function, row, chunk.value, workspace) != 0):
                (pool + FAILED).atomic("xchg", 1)
            chunk.value = claimed.atomic("add", 1)


def worker_source(target: Target) -> str:
    """`worker(seat)`: a thread's whole life."""
    k = Builder(target)
    seat = Pointer(k, "%seat", int64)
    number, workspace = seat[NUMBER], k.pointer(seat[WORKSPACE], uint8)
    pool = seat + -(number * SEAT_WORDS + FIRST_SEAT)
    seen, spins = k.variable(0), k.variable(0)
    with k.repeat_while(lambda: number > 0):
        epoch = (pool + EPOCH).atomic_load()
        for invited in k.either((epoch != seen.value) & (epoch & 1 == 1) & (number < pool[TEAM])):
            if invited:
                (pool + JOINED).atomic("add", 1)
                with k.when((pool + EPOCH).atomic_load() == epoch):
                    _claim_chunks(k, pool, number, workspace)
                (pool + JOINED).atomic("sub", 1)
                seen.value, spins.value = epoch, k.index(0)
            else:
                _spin(k, spins.value)
                spins.value += 1
        with k.when(spins.value == _SPINS_BEFORE_SLEEP):
            # A job that opens at this very moment goes ahead without us; the next one wakes us.
            (seat + ASLEEP).atomic("xchg", 1)
            k.call("PyThread_acquire_lock", seat[LOCK], 1)
            spins.value = k.index(0)
    return k.module([seat])


def _run_on_pool(
    k: Builder, pool: Pointer, function: Value, row: Pointer, chunks: Value, workspace: Pointer
) -> Value:
    team = k.smaller(pool[THREADS], chunks)
    pool[FUNCTION], pool[ROW], pool[CHUNKS], pool[TEAM] = function, row.address(), chunks, team
    pool[FAILED] = k.index(0)
    for number in k.range(team):
        _seat(pool, number)[CLAIMED] = number * chunks // team
    (pool + EPOCH).atomic("add", 1)
    for number in k.range(1, team):
        seat = _seat(pool, number)
        with k.when((seat + ASLEEP).atomic_load() != 0):
            (seat + ASLEEP).atomic("xchg", 0)
            k.call("PyThread_release_lock", seat[LOCK])
    _claim_chunks(k, pool, k.index(0), workspace)
    (pool + EPOCH).atomic("add", 1)
    spins = k.variable(0)
    with k.repeat_while(lambda: (pool + JOINED).atomic_load() != 0):
        _spin(k, spins.value)
        spins.value += 1
    return (pool + FAILED).atomic_load()


def _run_step(
    k: Builder, pool: Pointer, function: Value, row: Pointer, chunks: Value, workspace: Pointer
) -> Value:
    failed, shared = k.variable(0), k.variable(0)
    with k.when((chunks > 1) & (pool[THREADS] > 1)):
        shared.value = 1 - (pool + BUSY).atomic("xchg", 1)
    for on_pool in k.either(shared.value != 0):
        if on_pool:
            failed.value = _run_on_pool(k, pool, function, row, chunks, workspace)
            (pool + BUSY).atomic("xchg", 0)
        else:
            workspace.cast(int64)[0] = k.index(0)
            for chunk in k.range(chunks):
                failed.value |= k.call(function, row, chunk, workspace)
    return failed.value


def runner_source(target: Target) -> str:
    """A Python built-in: `run(own_memory, table, *arrays)`, bound to the pool's array.

    The table holds the number of steps and then, for each: its function, its number of chunks,
    the length of its row, and a pair for each word of the row. A pair is the position among the
    built-in's arguments of the array whose address is to be added, and a number.
    The result is 0, or the number of the step that failed, counted from 1.
    """
    k = Builder(target)
    bound, arguments = Pointer(k, "%bound", int64), Pointer(k, "%arguments", int64)

    def data_of(position: Value | int) -> Any:
        return k.pointer(arguments[position], int64)[_ARRAY_DATA]

    pool = k.pointer(bound[_ARRAY_DATA], int64)
    row, table = k.pointer(data_of(0), int64), k.pointer(data_of(1), int64)
    workspace = (row + MOST_ROW_WORDS).cast(uint8)
    thread_state = k.call("PyEval_SaveThread")
    done, cursor, failed = k.variable(0), k.variable(1), k.variable(0)
    with k.repeat_while(lambda: (done.value < table[0]) & (failed.value == 0)):
        step = table + cursor.value
        for word in k.range(step[2]):
            position, number = step[2 * word + 3], step[2 * word + 4]
            row[word] = k.select(position == NO_ARRAY, 0, data_of(position)) + number
        failed.value = _run_step(k, pool, step[0], row, step[1], workspace)
        cursor.value += 2 * step[2] + 3
        done.value += 1
    k.call("PyEval_RestoreThread", thread_state)
    k.leave(k.call("PyLong_FromLongLong", k.select(failed.value == 0, 0, done.value)))
    return k.module([bound, arguments])
