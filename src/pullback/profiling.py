"""Where the time goes, kernel by kernel."""

import json
import os
import threading
from collections import defaultdict
from math import prod
from typing import Any, NamedTuple, Self

from pullback.backends import settings
from pullback.ir.dtypes import uint8


class Event(NamedTuple):
    """One run of one step. Times are in seconds."""

    step: Any
    start: float
    stop: float
    thread: int


class Row(NamedTuple):
    """All runs of one kernel on operands of one size."""

    name: str
    calls: int
    seconds: float
    flops: int
    nbytes: int


def _bytes_touched(step: Any) -> int:
    views = set(step.views)
    counts = (
        prod(size for size, stride in zip(v.shape, v.strides, strict=True) if stride) for v in views
    )
    return sum(count * view.dtype.itemsize for count, view in zip(counts, views, strict=True))


def _label(step: Any) -> str:
    # A kernel that serves many dtypes takes some operands as bytes, which say little.
    largest = max(step.views, key=lambda view: (view.dtype != uint8, view.size), default=None)
    return step.name if largest is None else f"{step.name} {largest.dtype}{list(largest.shape)}"


class Profile:
    """What `profile` returns. Print it for a table."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def _observe(self, step: Any, start: float, stop: float) -> None:
        self.events.append(Event(step, start, stop, threading.get_ident()))

    def __enter__(self) -> Self:
        settings.observers.append(self._observe)
        return self

    def __exit__(self, *exception: object) -> None:
        settings.observers.remove(self._observe)

    def rows(self) -> list[Row]:
        """The totals for each kernel, the slowest first."""
        runs: dict[Any, list[float]] = defaultdict(list)
        for event in self.events:
            runs[event.step].append(event.stop - event.start)
        alike: dict[tuple[str, int, int], list[float]] = defaultdict(list)
        for step, times in runs.items():
            alike[_label(step), step.flops, _bytes_touched(step)] += times
        rows = [
            Row(name, len(times), sum(times), flops * len(times), nbytes * len(times))
            for (name, flops, nbytes), times in alike.items()
        ]
        return sorted(rows, key=lambda row: -row.seconds)

    def __repr__(self) -> str:
        rows = self.rows()
        if not rows:
            return "No kernel ran. Small eager operations run on NumPy, and are not listed."
        total, width = sum(row.seconds for row in rows), max(len(row.name) for row in rows)
        lines = [f"{'kernel':{width}}  calls   total ms    each µs  share  GFLOP/s     GB/s"]
        for name, calls, seconds, flops, nbytes in rows:
            rates = [amount / max(seconds, 1e-9) / 1e9 for amount in (flops, nbytes)]
            lines.append(
                f"{name:{width}} {calls:6} {seconds * 1e3:10.3f} {seconds / calls * 1e6:10.1f} "
                f"{seconds / total:6.1%} {rates[0]:8.1f} {rates[1]:8.1f}"
            )
        return "\n".join([*lines, f"{'all':{width}} {len(self.events):6} {total * 1e3:10.3f}"])

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the runs in the TracedCall Event format, which Perfetto and Chrome open."""
        origin = min((event.start for event in self.events), default=0.0)
        events = [
            {
                "name": _label(step),
                "ph": "X",
                "ts": (start - origin) * 1e6,
                "dur": (stop - start) * 1e6,
                "pid": os.getpid(),
                "tid": thread % 2**31,
                "args": {"flops": int(step.flops), "bytes": int(_bytes_touched(step))},
            }
            for step, start, stop, thread in self.events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


def profile() -> Profile:
    """A block that times each kernel that runs in it, eager or compiled.

    >>> with pb.profile() as times:
    ...     _ = pb.ones((256, 256)) @ pb.ones((256, 256))
    >>> table = str(times)
    """
    return Profile()
