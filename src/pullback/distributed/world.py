"""This process among the others: joining them, keeping in step with them, and leaving."""

from __future__ import annotations

import atexit
import os
import sys
import time
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu.runtime.threads import available_cores, get_num_threads, set_num_threads
from pullback.backends.settings import launched_rank, launched_size
from pullback.core.extras import import_extra
from pullback.distributed.failure import end_job_on_error
from pullback.random.streams import set_rank

_NOTICE_BYTES = 160
_SPIN_SECONDS, _NAP_SECONDS = 1e-3, 1e-4
_ENDED = "has ended"


def _bytes_of(array: NDArray[Any]) -> NDArray[Any]:
    """MPI lacks some of our dtypes. The bytes are a view, if the array is contiguous."""
    return np.asarray(array, order="C").reshape(-1).view(np.uint8)


class World:
    """The ranks of an MPI job. Making one is collective."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._process = mpi, os.getpid()
        self._communicator = mpi.COMM_WORLD.Dup()  # The program may use MPI for itself too.
        self.rank: int = self._communicator.Get_rank()
        self.size: int = self._communicator.Get_size()
        end_job_on_error()
        atexit.register(self._leave)
        self._share_cores()
        set_rank(self.rank)

    def all_reduce(self, array: NDArray[Any], op: str, purpose: str) -> NDArray[Any]:
        self._agree(f"is in {purpose} of {array.dtype}{list(array.shape)}")
        source, result = np.asarray(array, order="C"), np.empty(array.shape, array.dtype)
        self._communicator.Allreduce(source, result, getattr(self._mpi, op.upper()))
        return result

    def broadcast(self, array: NDArray[Any], root: int) -> NDArray[Any]:
        self._agree(f"is in broadcast from rank {root} of {array.dtype}{list(array.shape)}")
        result = np.array(array, order="C")
        self._communicator.Bcast(_bytes_of(result), root)
        return result

    def all_gather(self, array: NDArray[Any], axis: int) -> NDArray[Any]:
        """The ranks' arrays, along a new first axis."""
        self._agree(f"is in all_gather along axis {axis} of {array.dtype}{list(array.shape)}")
        result = np.empty((self.size, *array.shape), array.dtype)
        self._communicator.Allgather(_bytes_of(array), _bytes_of(result))
        return result

    def reduce_scatter(self, parts: NDArray[Any], axis: int) -> NDArray[Any]:
        """The sum over the ranks of this rank's part, of those along the first axis."""
        self._agree(f"is in reduce_scatter along axis {axis} of {parts.dtype}{list(parts.shape)}")
        result = np.empty(parts.shape[1:], parts.dtype)
        self._communicator.Reduce_scatter_block(np.asarray(parts, order="C"), result, self._mpi.SUM)
        return result

    def shift(self, array: NDArray[Any], by: int) -> NDArray[Any]:
        self._agree(f"is in shift by {by} of {array.dtype}{list(array.shape)}")
        result = np.array(array, order="C")
        target, source = (self.rank + by) % self.size, (self.rank - by) % self.size
        self._communicator.Sendrecv_replace(_bytes_of(result), dest=target, source=source)
        return result

    def _notices(self, own: str) -> list[bytes]:
        """What each rank says that it is doing."""
        notices = np.zeros((self.size, _NOTICE_BYTES), np.uint8)
        text = own.encode()[:_NOTICE_BYTES].ljust(_NOTICE_BYTES)
        request, start = self._communicator.Iallgather(text, notices), time.perf_counter()
        # Ranks wait for each other here. MPI would spin, on a core that the late one may need.
        while not request.Test():
            if time.perf_counter() - start > _SPIN_SECONDS:
                time.sleep(_NAP_SECONDS)
        return [notice.tobytes().rstrip() for notice in notices]

    def _agree(self, own: str) -> None:
        """Raises on every rank unless all do the same. MPI would hang, or mix unrelated data."""
        if os.getpid() != self._process:
            raise RuntimeError("distributed: a forked process is not a rank, and cannot take part")
        notices = self._notices(own)
        for other, notice in enumerate(notices):
            if notice != notices[self.rank]:
                raise RuntimeError(
                    f"distributed: rank {self.rank} {own}, but rank {other} {notice.decode()}. "
                    "All ranks must take the same number of steps, and use the same parameters in "
                    "each, or else DataParallel needs fill_unused=True"
                )

    def _leave(self) -> None:
        """Answers the others until they end too, so that none waits for this rank for ever."""
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            while set(self._notices(_ENDED)) != {_ENDED.encode()}:
                pass

    def _share_cores(self) -> None:
        """Divides this rank's cores among the ranks that may run on them, unless the user chose."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = self._communicator.Split_type(self._mpi.COMM_TYPE_SHARED)
        sharers = sum(not cores.isdisjoint(theirs) for theirs in machine.allgather(cores))
        machine.Free()
        if not os.environ.get("PULLBACK_NUM_THREADS") and get_num_threads() == available_cores():
            set_num_threads(max(available_cores() // sharers, 1))


@cache
def world() -> World | None:
    """The job that this process is in, or None if it is alone."""
    if "mpi4py.MPI" not in sys.modules and launched_rank() is None:
        return None
    mpi = import_extra("mpi4py.MPI", "mpi", "a process that mpiexec started")
    joined, launched = mpi.COMM_WORLD.Get_size(), launched_size()
    if joined == 1 and launched > 1:
        raise RuntimeError(
            f"distributed: this is one of {launched} or more launched processes, but the MPI that "
            f"mpi4py loaded ({mpi.get_vendor()[0]}) sees it alone, so each would train by itself. "
            "Use that MPI's own mpiexec, or install mpi4py against the launcher's MPI"
        )
    return World(mpi) if joined > 1 else None


def rank() -> int:
    """This process's number, from 0.

    >>> pb.distributed.rank()
    0
    """
    joined = world()
    return 0 if joined is None else joined.rank


def size() -> int:
    """The number of processes.

    >>> pb.distributed.size()
    1
    """
    joined = world()
    return 1 if joined is None else joined.size
