"""A program with its kernels compiled and its buffers placed, ready to run many times."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.backends import arena, settings
from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.backends.cpu.runtime import jit, memory, native, pool
from pullback.codegen.routine import Code, Word
from pullback.ir.dtypes import int64, uint8
from pullback.ir.program import HostCall
from pullback.ir.views import View

_Segment: TypeAlias = tuple[NDArray[Any] | None, list[Any]]
"""Launches and the table that runs them, or None and one step in Python."""


class CpuExecutable:
    """Runs a program: `executable(arrays)`, with one NumPy array for each of its arguments.

    Consecutive launches are one native call. Any number of threads may call at once.
    """

    def __init__(self, program: CpuProgram) -> None:
        self.steps = program.steps
        self._offsets, self.scratch_bytes = arena.place([step.views for step in self.steps])
        self._new_arena = memory.pooled_allocator((self.scratch_bytes,), uint8)
        self._arena_position = program.arguments
        launches = [step for step in self.steps if isinstance(step, Launch)]
        self._is_threaded = any(launch.chunks > 1 for launch in launches)
        codes = [code for launch in launches for code in launch.codes]
        self._loaded = jit.load([*pool.unloaded(self._is_threaded), *codes], program.target)
        # The thread's own scratch is safe for one native call, during which no Python runs on it.
        is_brief = len(launches) == len(self.steps) and self.scratch_bytes <= native.SCRATCH_BYTES
        self._whole = self._table(launches, has_arena=False) if is_brief else None
        self._segments = [] if is_brief else list(self._join_launches())
        self._run = pool.runner()

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> None:
        if self._is_threaded and not pool.staffed:
            pool.staff()
        if settings.observers:
            self._run_segments(self._observed(), arrays)
        elif self._whole is None:
            self._run_segments(self._segments, arrays)
        else:
            settings.counts["launched"] += len(self.steps)
            if failed := self._run(pool.caller.memory, self._whole, *arrays):
                raise _error_of(self.steps[failed - 1])

    def _run_segments(self, segments: Iterable[_Segment], arrays: Sequence[NDArray[Any]]) -> None:
        if self.scratch_bytes:
            arrays = [*arrays, self._new_arena()]
        for table, steps in segments:
            if table is None:
                self._call_host(steps[0], arrays)
                continue
            settings.counts["launched"] += len(steps)
            if failed := self._run(pool.caller.memory, table, *arrays):
                raise _error_of(steps[failed - 1])

    def _join_launches(self) -> Iterator[_Segment]:
        for is_native, group in groupby(self.steps, lambda step: isinstance(step, Launch)):
            if is_native:
                launches = list(group)
                yield self._table(launches), launches
            else:
                yield from ((None, [step]) for step in group)

    def _observed(self) -> Iterator[_Segment]:
        """One segment for each step, timed while the caller runs it."""
        tables = [self._table([step]) if isinstance(step, Launch) else None for step in self.steps]
        for table, step in zip(tables, self.steps, strict=True):
            start = perf_counter()
            yield table, [step]
            stop = perf_counter()
            for observer in settings.observers:
                observer(step, start, stop)

    def _table(self, launches: Sequence[Any], *, has_arena: bool = True) -> NDArray[Any]:
        table = [len(launches)]
        for launch in launches:
            if len(launch.words) > native.MOST_ROW_WORDS:
                raise ValueError(f"{launch.name}: too many arguments for one kernel")
            table += [self._loaded[launch.code].address, launch.chunks, len(launch.words)]
            for word in launch.words:
                table += self._encode(word, has_arena)
        return np.array(table, int64)

    def _encode(self, word: Word, has_arena: bool) -> tuple[int, int]:
        if isinstance(word, Code):
            return native.NO_ARRAY, self._loaded[word].address
        if not isinstance(word, View):
            return native.NO_ARRAY, word
        if word.buffer.data is not None:
            return native.NO_ARRAY, word.buffer.data.ctypes.data + word.offset
        position, offset = self._locate(word)
        if position == self._arena_position and not has_arena:
            return native.OWN_MEMORY, native.SCRATCH_START + offset
        return native.FIRST_ARRAY + position, offset

    def _locate(self, view: View) -> tuple[int, int]:
        """Which of a call's arrays holds `view`, and how many bytes in."""
        if view.buffer.position is None:
            return self._arena_position, self._offsets[view.buffer] + view.offset
        return view.buffer.position, view.offset

    def _call_host(self, step: HostCall, arrays: Sequence[NDArray[Any]]) -> None:
        def array_of(view: View) -> NDArray[Any]:
            if view.buffer.data is not None:
                return memory.view_of(view.buffer.data, view, view.offset)
            position, offset = self._locate(view)
            return memory.view_of(arrays[position], view, offset)

        computed = step.function([array_of(view) for view in step.operands])
        for view, result in zip(step.results, computed, strict=True):
            array_of(view)[...] = result


def _error_of(step: Any) -> Exception:
    kind, message = step.error
    error: Exception = kind(message)
    return error
