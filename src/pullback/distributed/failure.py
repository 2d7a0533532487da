"""Ending the whole job when one rank raises, so that the others do not wait for it."""

import os
import signal
import sys
import time
from functools import cache
from types import TracebackType

from pullback.backends.settings import launched_rank

_FORWARDING_SECONDS = 0.1


@cache
def end_job_on_error() -> None:
    """From now on, an exception that nothing catches is reported and then ends every rank."""
    report, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        if os.getpid() != process:
            report(kind, error, frames)
            return
        try:
            error.add_note(f"Rank {launched_rank() or 'unknown'} failed, which ends the job.")
            report(kind, error, frames)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_FORWARDING_SECONDS)  # An abort drops what mpiexec has not yet passed on.
        finally:
            _abort()

    sys.excepthook = hook


def _abort() -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized():
        # MPICH overlooks the exit status of a rank that has not joined, but not a signal.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    elif not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
