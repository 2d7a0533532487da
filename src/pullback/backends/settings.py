"""The switches that the environment sets, and the counts that backends keep."""

import os
import time
from collections.abc import Callable, Collection
from typing import Any


def choice(variable: str, allowed: Collection[str]) -> str:
    """The value of an environment variable that is one of `allowed`, or "auto"."""
    value = os.environ.get(variable, "").strip().lower() or "auto"
    if value != "auto" and value not in allowed:
        raise ValueError(f"{variable} must be auto, {' or '.join(allowed)}, got {value!r}")
    return value


kernels = choice("PULLBACK_KERNELS", ("twin", "native"))
"""Whether twins or native kernels are forced. `core.calls.use_kernels` changes it."""

uses_tf32 = False
"""See `allow_tf32`."""

guard = choice("PULLBACK_GUARD", ("before", "after"))
"""For tests: on which side of every buffer a protected page lies. "auto" means on neither."""

checks = choice("PULLBACK_CHECK", ("on",)) == "on"
"""Whether every compiled function is checked at every call, as by `compile(f, check=True)`."""

imported_at = time.time()
"""A source file that is newer than this may differ from the code that is running."""

counts = {"compiled": 0, "loaded": 0, "launched": 0}

observers: list[Callable[[Any, float, float], None]] = []
"""While there are any, each is told every step of a program, with its start and stop times."""


def observe(step: Any, start: float, stop: float) -> None:
    for observer in observers:
        observer(step, start, stop)


def launched_rank() -> str | None:
    """The rank that a launcher such as `mpiexec` gave this process, if one started it."""
    variables = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
    return next((os.environ[name] for name in variables if name in os.environ), None)


def launched_size() -> int:
    """How many processes the launcher started, at the least. Some launchers give only a rank."""
    told = [os.environ.get(name, "") for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")]
    rank = launched_rank() or ""
    sizes = [int(size) for size in told if size.isdecimal()]
    return max([int(rank) + 1 if rank.isdecimal() else 1, *sizes])


def kernel_stats() -> dict[str, int]:
    """How many kernels this process has "compiled", "loaded" from disk and "launched".

    >>> sorted(pb.kernel_stats())
    ['compiled', 'launched', 'loaded']
    """
    return dict(counts)
