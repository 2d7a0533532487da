"""How many threads the CPU backend uses."""

import operator
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from math import ceil

MOST_THREADS = 256

_chosen: int | None = None
listeners: list[Callable[[], None]] = []


def read_words(path: str) -> list[str]:
    with open(path, encoding="ascii") as file:
        return file.read().split()


def group_settings(name: str) -> list[list[str]]:
    """The words in the file `name` of this process's control group, and of those above it."""
    found = []
    with suppress(OSError, ValueError, StopIteration):
        group = next(line[3:] for line in read_words("/proc/self/cgroup") if line.startswith("0::"))
        names = group.rstrip("/").split("/")
        for depth in range(len(names)):
            with suppress(OSError):
                found.append(read_words(f"/sys/fs/cgroup{'/'.join(names[: depth + 1])}/{name}"))
    return found


def _quotas() -> list[int]:
    """The limits that control groups set, in whole cores."""
    pairs = group_settings("cpu.max")
    with suppress(OSError):
        first_version = "/sys/fs/cgroup/cpu/cpu.cfs_"
        pairs.append(
            read_words(first_version + "quota_us") + read_words(first_version + "period_us")
        )
    return [ceil(int(quota) / int(period)) for quota, period in pairs if quota.isdigit()]


def available_cores() -> int:
    """How many cores the affinity mask and the control group's quota allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, MOST_THREADS, *_quotas())


@cache
def _default() -> int:
    text = os.environ.get("PULLBACK_NUM_THREADS", "").strip()
    if not text:
        return available_cores()
    if not (text.isdecimal() and 1 <= int(text) <= MOST_THREADS):
        raise ValueError(f"PULLBACK_NUM_THREADS must be from 1 to {MOST_THREADS}, got {text!r}")
    return int(text)


def get_num_threads() -> int:
    """How many threads native kernels run on, the calling one included.

    >>> pb.get_num_threads() >= 1
    True
    """
    return _chosen or _default()


def set_num_threads(count: int) -> None:
    """Sets how many threads native kernels run on. Results are the same bits for any count.

    >>> pb.set_num_threads(pb.get_num_threads())
    """
    global _chosen
    if not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"set_num_threads: needs a count from 1 to {MOST_THREADS}, got {count}")
    _chosen = int(count)
    for listener in listeners:
        listener()
