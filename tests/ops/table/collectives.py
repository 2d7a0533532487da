"""Collectives in a world of one. tests/distributed has them on several ranks."""

import numpy as np

import pullback as pb
from pullback.ir.dtypes import ALL, INEXACT
from tests.ops.rows import Row

ROWS = [
    Row("all_reduce", pb.distributed.all_reduce, np.copy, [[(2, 3)]], INEXACT),
    Row("broadcast from a rank", pb.distributed.broadcast, np.copy, [[(2, 3)]], ALL),
    Row("all_gather", pb.distributed.all_gather, np.copy, [[(2, 3)]], ALL),
    Row("reduce_scatter", pb.distributed.reduce_scatter, np.copy, [[(2, 3)]], INEXACT),
    Row("shift", pb.distributed.shift, np.copy, [[(2, 3)]], ALL),
]
