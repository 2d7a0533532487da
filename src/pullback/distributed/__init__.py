"""Many processes, on MPI. Without `mpiexec` the world has one rank, and MPI is not needed."""

from pullback.distributed.collectives import all_reduce, broadcast
from pullback.distributed.data_parallel import DataParallel
from pullback.distributed.partitions import all_gather, reduce_scatter, shift
from pullback.distributed.world import rank, size

__all__ = [
    "DataParallel",
    "all_gather",
    "all_reduce",
    "broadcast",
    "rank",
    "reduce_scatter",
    "shift",
    "size",
]
