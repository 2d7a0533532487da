"""A program with its kernels loaded and its buffers placed, ready to run many times.

A kernel cannot stop those behind it, so one that fails leaves a code in a flag. The host waits for
that flag once, after the last launch that can fail. A plan writes state only later, so a failed
call changes nothing, and the GPU does the rest of a good one while Python moves on.

The host steers loops and branches: it waits for the GPU wherever it reads a condition.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from time import perf_counter
from typing import Any

import cupy

from pullback.backends import settings
from pullback.backends.cuda.program import CudaProgram, Gemm, KernelLaunch
from pullback.backends.cuda.runtime import calls, replay, staging
from pullback.backends.cuda.runtime.addressing import Addressing, Memory
from pullback.backends.cuda.runtime.calls import Binding, Call, Segment
from pullback.backends.cuda.runtime.gpu import Gpu
from pullback.backends.stacks import Stacks
from pullback.ir.control import Begin, Control, Read, Reserve, Write, walk
from pullback.ir.dtypes import uint8
from pullback.ir.program import HostCall
from pullback.ir.sizes import evaluate
from pullback.ir.views import Buffer


@dataclass(eq=False)
class _Run(Memory):
    """What changes during one call."""

    stream: Any
    graphs: dict[Segment, Any]
    ready: list[Call]
    """What is still to be enqueued."""

    def flush(self) -> None:
        ready, self.ready = self.ready, []
        calls.run(ready)


class CudaExecutable:
    """Runs a program: `executable(arrays)`, with one CuPy array for each of its arguments."""

    def __init__(self, backend: Gpu, program: CudaProgram) -> None:
        self.backend, self.steps = backend, program.steps
        self._flag, self._errors = program.flag, program.errors
        # The flag is cleared before a segment's first launch, so it lives from the very start.
        flags = [program.flag] if program.errors else []
        every = [*program.steps, *program.undo]
        self._addressing = Addressing(backend, every, lasting=flags)
        self.scratch_bytes = self._addressing.scratch_bytes
        self.used = staging.usages(every)
        self._aligned = [(at, use.alignment) for at, use in self.used.items() if use.alignment > 1]
        kernels = [step.kernel for step in every if isinstance(step, KernelLaunch)]
        self._functions = backend.functions(kernels)
        self._stacks = Stacks(lambda size: backend.empty((size,), uint8), lambda _: sys.maxsize)
        self._flow, self._undo = list(self._split(self.steps)), list(self._split(program.undo))
        self._undo_flags = program.undo_flags
        has_blocks = any(isinstance(step, Begin) for step in self.steps)
        self._is_steered = has_blocks or self._addressing.has_changes
        self.segments = [segment for segment in self._flow if isinstance(segment, Segment)]
        launches = sum(len(segment.bindings) for segment in self.segments)
        can_replay = launches >= replay.FEWEST_LAUNCHES and not self._is_steered
        self._replay = replay.Replay(launches) if can_replay else None

    def _split(self, every: Sequence[Any]) -> Iterator[Segment | Control]:
        for is_launch, group in groupby(every, lambda x: isinstance(x, KernelLaunch | Gemm)):
            steps = list(group)
            if not is_launch:
                yield from (x if isinstance(x, Control) else Segment([x]) for x in steps)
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
            return calls.bind_gemm(step, self.backend.cublas, self._addressing.locate)
        return calls.bind_launch(step, self._functions[step.kernel], self._addressing.locate)

    def _clear_flag(self, bases: Sequence[int], stream: Any) -> Call:
        base, offset = self._addressing.locate(self._flag)
        return partial(cupy.cuda.runtime.memsetAsync, bases[base] + offset, 0, 4, stream.ptr)

    def __call__(self, arrays: Sequence[Any]) -> None:
        self.with_stacks(arrays, {})

    def with_stacks(self, arrays: Sequence[Any], blocks: dict[Buffer, Any]) -> None:
        addresses = [array.data.ptr for array in arrays]
        misplaced = [at for at, alignment in self._aligned if addresses[at] % alignment]
        with self.backend.lock, self.backend.device:
            stream, captured = cupy.cuda.get_current_stream(), None
            if self._replay is not None and not settings.observers:
                captured = self._replay.prepare(self, addresses, misplaced, stream)
            if captured is not None:
                self._run(
                    addresses, stream, captured.graphs, captured.staging, captured.scratch, {}
                )
                return
            stand_ins = staging.Staging(self.backend, self.used, misplaced) if misplaced else None
            scratch = self.backend.allocate(self.scratch_bytes) if self.scratch_bytes else None
            self._run(addresses, stream, {}, stand_ins, scratch, blocks)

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
        blocks: dict[Buffer, Any],
    ) -> None:
        first: list[Call] = []
        last: list[Call] = []
        if stand_ins is not None:
            first, last = stand_ins.copies(addresses, stream)
            addresses = stand_ins.redirected(addresses)
        bases = self._addressing.bases(addresses, scratch)
        run = _Run(bases, blocks, dict.fromkeys(self._undo_flags, 0), stream, graphs, first)
        try:
            self._go_through(self._observed if settings.observers else self._flow, run)
            run.ready += [*last, run.registers.clear]  # From there on, there is nothing to undo.
            run.flush()
        except BaseException:
            if self._undo and run.registers:
                run.flush()  # Steps that the flags count on may not have been enqueued yet.
                run.graphs = {}
                self._go_through(self._undo, run)
                run.flush()
            raise

    def _go_through(self, flow: Sequence[Segment | Control], run: _Run) -> None:
        def read(step: Read) -> int:
            run.flush()
            self._addressing.follow([step], run)
            return int(self._addressing.array(step.source, run).get().item())

        is_plain = len(flow) == len(self.segments) and flow is self._flow
        for step in flow if is_plain else walk(flow, run.registers, read):
            if isinstance(step, Segment):
                (self._time if settings.observers else self._enqueue)(step, run)
                continue
            run.flush()
            if isinstance(step, Write):
                self._addressing.follow([step], run)
                self._addressing.array(step.target, run)[...] = evaluate(step.value, run.registers)
            elif isinstance(step, Reserve):
                self._stacks.reserve(run.blocks, step.buffer, evaluate(step.nbytes, run.registers))

    def _enqueue(self, segment: Segment, run: _Run) -> None:
        if self._is_steered:
            self._addressing.follow(segment.steps, run)
        if not segment.bindings:
            run.flush()
            self._call_host(segment.steps[0], run)
            return
        if run.graphs:
            run.ready.append(partial(run.graphs[segment].launch, run.stream))
        else:
            run.ready += self.prepare(segment, run.bases, run.stream, run.stream)
        settings.counts["launched"] += len(segment.steps)
        if segment.can_fail or self._is_steered:  # A loop's next turn binds the same words anew.
            run.flush()
        if segment.can_fail and (code := int(self._addressing.array(self._flag, run).get())):
            kind, message = self._errors[code - 1]
            raise kind(message)

    @cached_property
    def _observed(self) -> list[Segment | Control]:
        """One segment for each step."""
        return [x if isinstance(x, Control) else self._segment([x]) for x in self.steps]

    def _time(self, segment: Segment, run: _Run) -> None:
        """Times a segment from an idle GPU to an idle GPU."""
        run.stream.synchronize()
        start = perf_counter()
        self._enqueue(segment, run)
        run.flush()
        run.stream.synchronize()
        settings.observe(segment.steps[0], start, perf_counter())

    def _call_host(self, step: HostCall, run: _Run) -> None:
        computed = step.function([self._addressing.array(view, run) for view in step.operands])
        for view, result in zip(step.results, computed, strict=True):
            self._addressing.array(view, run)[...] = cupy.asarray(result)
