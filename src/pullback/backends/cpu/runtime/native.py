"""The native side of running a program: the step loop and the thread pool, in the kernel language.

The caller opens a job by making the pool's epoch odd. Each thread then claims chunks from a range
of its own, so that successive kernels find their data in the same core's cache, and goes on to
the other threads' ranges. When none is left the caller closes the job, and waits only for workers
that joined it: one that is asleep or has lost its core delays nobody.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

from pullback.backends.cpu import frame
from pullback.backends.cpu.runtime import table
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import Target
from pullback.ir.dtypes import int64, uint8

# The pool is an array of words. Those that different threads write are two cache lines apart.
EPOCH, FUNCTION, ROW, CHUNKS, TEAM = range(5)
JOINED, FAILED = 16, 17
BUSY, THREADS = 32, 33
FIRST_SEAT, SEAT_WORDS = 48, 32
# A seat for each thread; the caller has the first.
CLAIMED = 0
ASLEEP, LOCK, WORKSPACE, NUMBER = range(16, 20)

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
    for turn in k.plain_range(team):
        owner = (number + turn) % team
        claimed, stop = _seat(pool, owner) + CLAIMED, (owner + 1) * chunks // team
        chunk = k.variable(claimed.atomic("add", 1))
        with k.repeat_while(lambda: chunk.value < stop):  # noqa: B023
            result = k.call(function, row, chunk.value, workspace)
            with k.when(result != 0):
                (pool + FAILED).atomic("max", result)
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


class _Job(NamedTuple):
    """A launch, as the calling thread sees it."""

    function: Value
    row: Pointer
    chunks: Value
    workspace: Pointer
    while_waiting: Callable[[], None]


def _run_on_pool(k: Builder, pool: Pointer, job: _Job) -> Value:
    team = k.smaller(pool[THREADS], job.chunks)
    pool[FUNCTION], pool[ROW] = job.function, job.row.address()
    pool[CHUNKS], pool[TEAM], pool[FAILED] = job.chunks, team, k.index(0)
    for number in k.plain_range(team):
        _seat(pool, number)[CLAIMED] = number * job.chunks // team
    (pool + EPOCH).atomic("add", 1)
    for number in k.plain_range(1, team):
        seat = _seat(pool, number)
        with k.when((seat + ASLEEP).atomic_load() != 0):
            (seat + ASLEEP).atomic("xchg", 0)
            k.call("PyThread_release_lock", seat[LOCK])
    _claim_chunks(k, pool, k.index(0), job.workspace)
    (pool + EPOCH).atomic("add", 1)
    spins = k.variable(0)
    with k.repeat_while(lambda: (pool + JOINED).atomic_load() != 0):
        _spin(k, spins.value)
        job.while_waiting()
        spins.value += 1
    return (pool + FAILED).atomic_load()


def _run_job(k: Builder, pool: Pointer, job: _Job) -> Value:
    """The greatest result of any chunk."""
    failed, shared = k.variable(0), k.variable(0)
    with k.when((job.chunks > 1) & (pool[THREADS] > 1)):
        shared.value = 1 - (pool + BUSY).atomic("xchg", 1)
    for on_pool in k.either(shared.value != 0):
        if on_pool:
            failed.value = _run_on_pool(k, pool, job)
            (pool + BUSY).atomic("xchg", 0)
        else:
            job.workspace.cast(int64)[0] = k.index(0)
            for chunk in k.plain_range(job.chunks):
                result = k.call(job.function, job.row, chunk, job.workspace)
                failed.value = k.larger(failed.value, result)
    return failed.value


def _run_step(
    k: Builder, pool: Pointer, registers: Pointer, row: Pointer, step: Pointer, workspace: Pointer,
    while_waiting: Callable[[], None],
) -> Value:  # fmt: skip
    for word in k.plain_range(step[table.WORDS]):
        row[word] = table.operand(registers, step + (2 * word + table.FIRST_WORD))
    chunks = table.operand(registers, step + table.CHUNKS)
    return _run_job(k, pool, _Job(step[table.FUNCTION], row, chunks, workspace, while_waiting))


def _launch(
    k: Builder, pool: Pointer, own: Pointer, registers: Pointer, row: Pointer, step: Pointer
) -> Value:
    workspace = k.pointer(own[frame.WORKSPACE], uint8)

    def while_waiting() -> None:
        with k.when(step[table.MAY_BE_ENDLESS] != 0):
            frame.is_interrupted(k, own, workspace)

    return _run_step(k, pool, registers, row, step, workspace, while_waiting)


def call_table(k: Builder, pool_address: Value, code_address: Value) -> None:
    """A kernel that follows a table of launches. The rest of its row is the table's registers.

    It fails with the place of the launch that did, times `table.FAILURES`, plus that one's result.
    """
    pool, code = k.pointer(pool_address, int64), k.pointer(code_address, int64)
    registers = Pointer(k, "%row", int64) + 2
    row = k.pointer(registers[table.FRAME], int64) + code[table.ROW_AT]
    place = k.variable(table.FIRST)
    with k.repeat_while(lambda: code[place.value] == table.LAUNCH):
        step = code + place.value
        failure = _run_step(k, pool, registers, row, step, k.workspace, lambda: None)
        with k.when(failure != 0):
            k.leave(place.value * table.FAILURES + failure)
        place.value += 2 * step[table.WORDS] + table.FIRST_WORD


def runner_source(target: Target) -> str:
    """A Python built-in: `run(table, frame, *arrays)`, bound to the pool's array.

    It follows the table until an instruction stops it or a kernel fails, and returns the place of
    that instruction, or 0 at the end. If a signal's handler has raised, it raises that.
    """
    k = Builder(target)
    bound, arguments = Pointer(k, "%bound", int64), Pointer(k, "%arguments", int64)
    count = Value(k, "%count", int64)

    def data_of(array: Value) -> Pointer:
        return k.pointer(k.pointer(array, int64)[_ARRAY_DATA], int64)

    pool, code, own = data_of(bound.address()), data_of(arguments[0]), data_of(arguments[1])
    registers, row = own + code[table.REGISTERS_AT], own + code[table.ROW_AT]
    registers[table.ZERO] = k.index(0)
    for at in k.plain_range(table.FRAME, count):
        registers[at] = data_of(arguments[at]).address()
    own[frame.THREAD_STATE] = k.call("PyEval_SaveThread")
    place, failure = k.variable(own[frame.START]), k.variable(0)
    with k.repeat_while(lambda: (code[place.value] > table.STOP) & (failure.value == 0)):
        step = code + place.value
        for is_launch in k.either(step[0] == table.LAUNCH):
            if is_launch:
                failure.value = _launch(k, pool, own, registers, row, step)
                length = 2 * step[table.WORDS] + table.FIRST_WORD
                place.value += k.select(failure.value == 0, length, 0)
                own[frame.LAUNCHED] += 1
            else:
                place.value = k.call(code[table.STEER], code, place.value, own, registers)
        failure.value |= own[frame.INTERRUPTED]
    stopped = k.select((code[place.value] == table.FINISH) & (failure.value == 0), 0, place.value)
    own[frame.FAILURE], own[frame.STOPPED] = failure.value, stopped
    k.call("PyEval_RestoreThread", own[frame.THREAD_STATE])
    with k.when(own[frame.INTERRUPTED] == 0):
        k.leave(k.call("PyLong_FromLongLong", stopped))
    return k.module([bound, arguments, count])
