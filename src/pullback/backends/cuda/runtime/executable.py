"""A program with its kernels loaded and its buffers placed, ready to run many times.

A kernel cannot stop those behind it, so one that fails leaves a code in a flag. The host waits for
that flag once, after the last launch that can fail. A plan writes state only later, so a failed
call changes nothing, and the GPU does the rest of a good one while Python moves on.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from time import perf_counter
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from pullback.backends import arena, settings
from pullback.backends.cuda.program import VECTOR_BYTES, CudaProgram, Gemm, KernelLaunch
from pullback.backends.cuda.runtime import calls, replay, staging
from pullback.backends.cuda.runtime.calls import Binding, Call
from pullback.ir.program import HostCall
from pullback.ir.views import Buffer, View

if TYPE_CHECKING:
    from pullback.backends.cuda.backend import CudaBackend

_SCRATCH, _ABSOLUTE = -2, -1  # A run's base addresses end with these two.


@dataclass(eq=False)
class Segment:
    """Launches that are enqueued together, or else one step in Python."""

    steps: list[Any]
    bindings: list[Binding] = field(default_factory=list)
    can_fail: bool = False
    uses_cublas: bool = False


class CudaExecutable:
    """Runs a program: `executable(arrays)`, with one CuPy array for each of its arguments."""

    def __init__(self, backend: CudaBackend, program: CudaProgram) -> None:
        self.backend, self.steps = backend, program.steps
        self._flag, self._errors = program.flag, program.errors
        # The flag is cleared before a segment's first launch, so it lives from the very start.
        flags = [program.flag] if program.errors else []
        self._offsets, self.scratch_bytes = arena.place(
            [flags, *(step.views for step in self.steps)]
        )
        self._constants: dict[Buffer, Any] = {}
        self.used = staging.usages(self.steps)
        self._aligned = [(at, use.alignment) for at, use in self.used.items() if use.alignment > 1]
        kernels = [step.kernel for step in self.steps if isinstance(step, KernelLaunch)]
        self._functions = backend.functions(kernels)
        self.segments = list(self._split())
        launches = sum(len(segment.bindings) for segment in self.segments)
        self._replay = replay.Replay(launches) if launches >= replay.FEWEST_LAUNCHES else None

    def _split(self) -> Iterator[Segment]:
        for is_host, group in groupby(self.steps, lambda step: isinstance(step, HostCall)):
            steps = list(group)
            if is_host:
                yield from (Segment([step]) for step in steps)
                continue
            cut = max((at + 1 for at, step in enumerate(steps) if step.error), default=0)
            yield from (self._segment(part) for part in (steps[:cut], steps[cut:]) if part)

    def _segment(self, steps: list[Any]) -> Segment:
        if isinstance(steps[0], HostCall):
            return Segment(steps)
        can_fail = any(step.error for step in steps)
        bindings = [self._clear_flag] * can_fail + [self._bind(step) for step in steps]
        return Segment(steps, bindings, can_fail, any(isinstance(step, Gemm) for step in steps))

    def _bind(self, step: KernelLaunch | Gemm) -> Binding:
        if isinstance(step, Gemm):
            return calls.bind_gemm(step, self.backend.cublas, self._locate)
        return calls.bind_launch(step, self._functions[step.kernel], self._locate)

    def _clear_flag(self, bases: Sequence[int], stream: Any) -> Call:
        address = bases[_SCRATCH] + self._offsets[self._flag.buffer]
        return partial(cupy.cuda.runtime.memsetAsync, address, 0, 4, stream.ptr)

    def _locate(self, view: View) -> tuple[int, int]:
        buffer = view.buffer
        if buffer.data is not None:
            if buffer not in self._constants:
                self._constants[buffer] = self._aligned_copy(buffer.data)
            return _ABSOLUTE, self._constants[buffer].data.ptr + view.offset
        if buffer.position is None:
            return _SCRATCH, self._offsets[buffer] + view.offset
        return buffer.position, view.offset

    def _aligned_copy(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return self.backend.from_host(array)
        return array.copy() if array.data.ptr % VECTOR_BYTES else array

    def __call__(self, arrays: Sequence[Any]) -> None:
        addresses = [array.data.ptr for array in arrays]
        misplaced = [at for at, alignment in self._aligned if addresses[at] % alignment]
        with self.backend.lock, self.backend.device:
            stream, captured = cupy.cuda.get_current_stream(), None
            if self._replay is not None and not settings.observers:
                captured = self._replay.prepare(self, addresses, misplaced, stream)
            if captured is not None:
                self._run(addresses, stream, captured.graphs, captured.staging, captured.scratch)
                return
            stand_ins = staging.Staging(self.backend, self.used, misplaced) if misplaced else None
            scratch = self.backend.allocate(self.scratch_bytes) if self.scratch_bytes else None
            self._run(addresses, stream, {}, stand_ins, scratch)

    def prepare(self, segment: Segment, bases: Sequence[int], stream: Any, home: Any) -> list[Call]:
        """The calls that enqueue a segment on `stream`, to run in the end on `home`."""
        if segment.uses_cublas:
            self.backend.cublas.aim(stream.ptr, home.ptr)
        return [binding(bases, stream) for binding in segment.bindings]

    def _run(
        self,
        addresses: list[int],
        stream: Any,
        graphs: dict[Segment, Any],
        stand_ins: staging.Staging | None,
        scratch: Any,
    ) -> None:
        ready: list[Call] = []
        last: list[Call] = []
        if stand_ins is not None:
            ready, last = stand_ins.copies(addresses, stream)
            addresses = stand_ins.redirected(addresses)
        bases = [*addresses, 0 if scratch is None else scratch.ptr, 0]
        is_observed = bool(settings.observers)
        for segment in self._observed(stream) if is_observed else self.segments:
            if graphs and segment.bindings:
                ready.append(partial(graphs[segment].launch, stream))
            else:
                ready += self.prepare(segment, bases, stream, stream)
            if segment.bindings:
                settings.counts["launched"] += len(segment.steps)
            if segment.can_fail or not segment.bindings or is_observed:
                calls.run(ready)
                ready = []
            if segment.can_fail and (code := int(self._array(self._flag, bases).get())):
                kind, message = self._errors[code - 1]
                raise kind(message)
            if not segment.bindings:
                self._call_host(segment.steps[0], bases)
        calls.run(ready + last)

    def _observed(self, stream: Any) -> Iterator[Segment]:
        """One segment for each step, timed from an idle GPU to an idle GPU."""
        for segment in [self._segment([step]) for step in self.steps]:
            stream.synchronize()
            start = perf_counter()
            yield segment
            stream.synchronize()
            stop = perf_counter()
            for observer in settings.observers:
                observer(segment.steps[0], start, stop)

    def _array(self, view: View, bases: Sequence[int]) -> Any:
        if view.size == 0:
            return cupy.ndarray(view.shape, view.dtype)
        (base, offset), (start, stop) = self._locate(view), staging.extent(view)
        first = bases[base] + offset - view.offset + start
        memory = cupy.cuda.UnownedMemory(first, stop - start, None, self.backend.index)
        strides = tuple(stride * view.dtype.itemsize for stride in view.strides)
        pointer = cupy.cuda.MemoryPointer(memory, view.offset - start)
        return cupy.ndarray(view.shape, view.dtype, pointer, strides)

    def _call_host(self, step: HostCall, bases: Sequence[int]) -> None:
        computed = step.function([self._array(view, bases) for view in step.operands])
        for view, result in zip(step.results, computed, strict=True):
            self._array(view, bases)[...] = cupy.asarray(result)
