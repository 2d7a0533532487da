"""When and how a program replays as CUDA graphs.

A graph holds addresses, but a plan's inputs and results lie somewhere new on each call. So the
first calls are watched. Arguments that stay put, such as parameters, are used where they are. Those
that move get stand-ins, which one launch fills and another empties. If a further argument moves,
the graphs are captured again; the set only grows, so that comes to an end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pullback.backends import settings
from pullback.backends.cuda.runtime import calls
from pullback.backends.cuda.runtime.calls import Call, Segment
from pullback.backends.cuda.runtime.gpu import Gpu
from pullback.backends.cuda.runtime.staging import Staging, Usage

FEWEST_LAUNCHES = 6
"""A replay takes three launches of its own, so a shorter program would gain little."""

_CALLS_TO_WATCH = 2
_STAGED_BYTES_PER_LAUNCH = 1 << 20
"""Copying this much in and out takes a GPU about as long as the launch that a graph saves."""

_KEPT_SHARE = 8
"""Graphs keep their memory between calls, so together they may take only this part of a GPU's."""


class Replayable(Protocol):
    """What capturing needs of a program that is ready to run."""

    backend: Gpu
    used: dict[int, Usage]
    segments: list[Segment]
    scratch_bytes: int

    def prepare(
        self, segment: Segment, bases: Sequence[int], stream: Any, home: Any
    ) -> list[Call]: ...


@dataclass(eq=False)
class Captured:
    """A graph for each segment of launches, and the memory whose addresses they hold."""

    graphs: dict[Segment, Any]
    staging: Staging
    scratch: Any
    nbytes: int


class Replay:
    """Watches the calls of one program, and captures it once its arguments have settled."""

    def __init__(self, launches: int) -> None:
        self._most_staged = launches * _STAGED_BYTES_PER_LAUNCH
        self._setting: tuple[int, bool] | None = None
        self._moving: set[int] = set()
        self._fixed: dict[int, int] = {}
        self._calls = 0
        self._captured: Captured | None = None

    def prepare(
        self, program: Replayable, addresses: Sequence[int], misplaced: list[int], stream: Any
    ) -> Captured | None:
        """The graphs that serve this call, or None if it should launch its steps one by one."""
        setting = stream.ptr, settings.uses_tf32
        if setting != self._setting:
            self._setting, self._calls, self._captured = setting, 0, None
            self._fixed = {at: addresses[at] for at in program.used if at not in self._moving}
        moved = [at for at, address in self._fixed.items() if addresses[at] != address]
        if newly := {*moved, *misplaced} - self._moving:
            self._moving |= newly
            self._fixed = {at: to for at, to in self._fixed.items() if at not in newly}
            self._calls, self._captured = min(self._calls, _CALLS_TO_WATCH - 1), None
        self._calls += 1
        if self._calls == _CALLS_TO_WATCH + 1 and self._is_worthwhile(program):
            self._captured = self._capture(program, addresses, stream)
        return self._captured

    def _is_worthwhile(self, program: Replayable) -> bool:
        staged = sum(program.used[at].stop - program.used[at].start for at in self._moving)
        backend = program.backend
        kept = staged + program.scratch_bytes + sum(each.nbytes for each in backend.captured)
        return staged <= self._most_staged and kept <= backend.memory_bytes // _KEPT_SHARE

    def _capture(self, program: Replayable, addresses: Sequence[int], home: Any) -> Captured:
        staging = Staging(program.backend, program.used, self._moving)
        scratch = program.backend.allocate(program.scratch_bytes)
        bases = [*staging.redirected(addresses), scratch.ptr, 0]
        stream, graphs = program.backend.capturing_stream, {}
        for segment in program.segments:
            if segment.bindings:
                ready = program.prepare(segment, bases, stream, home)
                stream.begin_capture()
                try:
                    calls.run(ready)
                finally:
                    graphs[segment] = stream.end_capture()
        captured = Captured(graphs, staging, scratch, staging.nbytes + program.scratch_bytes)
        program.backend.captured.add(captured)
        return captured
