"""Sorting rows, and finding the first few of their order.

Each row is cut into runs, which are sorted apart and then merged in pairs until one is left. A
short row is a single run. Of every run, only as many records are kept as are wanted in the end.

| File | Job |
|---|---|
| `records` | The words that stand for elements, and where sorted runs of them are written |
| `networks` | Sorts runs with a fixed sequence of exchanges, one run in each lane |
| `selection` | Finds the first few of a long run, and passes over the rest a vector at a time |
| `merging` | Merges pairs of runs, in pieces that any thread can take |
| `searching` | Finds where values would go in rows that are sorted |
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.sorting import merging, networks, selection
from pullback.backends.cpu.kernels.sorting.records import Order, restore_nans
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import float64
from pullback.ir.failures import Unsupported
from pullback.ir.views import View


def sort(program: CpuProgram, results: Sequence[View], x: View, *, descending: bool) -> None:
    _launch(program, x, Order(results[0], descending, is_indexed=False))


def argsort(
    program: CpuProgram, results: Sequence[View], x: View, *, descending: bool, count: int
) -> None:
    _launch(program, x, Order(results[0], descending, is_indexed=True))


def _launch(program: CpuProgram, x: View, order: Order) -> None:
    length = x.shape[-1]
    if length >= 1 << 31:
        raise Unsupported("a position in so long a row does not fit a record")
    rows = program.reshaped(x, (x.size // length, length))
    if rows.strides[-1] != 1:
        rows = program.contiguous(rows)
    method = selection if order.is_indexed and selection.suits(length, order.wanted) else networks
    runs = method.launch(program, rows, order)
    while not runs.is_final:
        runs = merging.launch(program, runs, order)
    if order.result.dtype == float64:
        restore_nans(program, rows, order)
