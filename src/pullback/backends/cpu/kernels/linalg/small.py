"""Batches of matrices that fit in registers. Each lane of a vector works on a matrix of its own."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from pullback.backends.cpu.kernels.strided import advance, clamped, from_parts, parts_of, unravel
from pullback.backends.cpu.program import CpuProgram, Launch, split
from pullback.codegen import matrices
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.matrices.entries import Entry, Matrix, each_part
from pullback.ir.dtypes import float64
from pullback.ir.views import View, merge_axes

_REGISTER_BYTES = 2048
"""Fewer lanes are used where the matrices would take more, since what spills must fit a page."""


def suits(name: str, a: View, *others: View) -> bool:
    return matrices.suits(name, a.shape[-1], a.dtype, 1 + len(others))


def launch(
    program: CpuProgram, name: str, results: Sequence[View], operands: Sequence[View],
    params: Mapping[str, Any],
) -> None:  # fmt: skip
    """Launches the primitive of that name, whose operands and results have the same batch axes."""
    batch = operands[0].shape[:-2]
    stores = [
        x if x.ndim > len(batch) else x.restride((*batch, 1, 1), (*x.strides, 0, 0))
        for x in results
    ]
    step = _launch(program, _small_matrices, [*operands, *stores], name=name, loads=len(operands))
    step.error = matrices.error(name, params)


def solve(
    program: CpuProgram, result: View, a: View, b: View, upper: bool | None, failure: str
) -> None:
    """Solves for any number of right sides. If `upper` is given, `a` is that triangle."""
    a, b = a.broadcast((*result.shape[:-1], a.shape[-1])), b.broadcast(result.shape)
    step = _launch(program, _small_solves, [a, b, result], result.shape[-1], upper=upper)
    step.error = matrices.error("solve", {"failure": failure})


def _launch(
    program: CpuProgram, kernel: Any, views: Sequence[View], *arguments: int, **constants: Any
) -> Launch:
    batch, strides = merge_axes(views[0].shape[:-2], [view.strides[:-2] for view in views])
    strides = [(*steps, *view.strides[-2:]) for steps, view in zip(strides, views, strict=True)]
    count, side = prod(batch), views[0].shape[-1]
    lanes = 1 if count == 1 else program.target.lanes(float64)
    while lanes * side * side * max(views[0].dtype.itemsize, 8) > _REGISTER_BYTES:
        lanes //= 2
    chunks, per_chunk = split(count, side * side * max(side, views[-1].shape[-1]), lanes)
    return program.launch(
        kernel, chunks, views, strides, batch, count, per_chunk, *arguments,
        side=side, lanes=lanes, **constants,
    )  # fmt: skip


class _Lanes:
    """One matrix of an array for each lane."""

    def __init__(self, k: Builder, corners: list[Pointer], strides: Sequence[Value]) -> None:
        self._k, self._corners, (self._down, self._across) = k, corners, strides[-2:]

    def __getitem__(self, at: tuple[int, Value | int]) -> Entry:
        offset = self._down * at[0] + self._across * at[1]
        scalars = [parts_of(corner[offset]) for corner in self._corners]
        return from_parts([self._k.from_lanes(part) for part in zip(*scalars, strict=True)])

    def __setitem__(self, at: tuple[int, Value | int], entry: Entry) -> None:
        offset = self._down * at[0] + self._across * at[1]
        for lane, corner in enumerate(self._corners):
            corner[offset] = each_part(lambda part: self._k.lane(part, lane), entry)  # noqa: B023

    def matrix(self, side: int) -> Matrix:
        return [[self[row, column] for column in range(side)] for row in range(side)]


def _groups(
    k: Builder, arrays: list[Pointer], strides: list[list[Value]], batch: list[Value],
    count: Value, per_chunk: Value, *, lanes: int,
) -> Iterator[list[_Lanes]]:  # fmt: skip
    """Loops over this chunk's matrices. Lanes past the end repeat the last one."""
    start, stop = k.share(count, per_chunk)
    for first in k.plain_range(start, stop, lanes):
        places = [unravel(first + at, batch) for at in clamped(k, lanes, stop - first)]
        yield [
            _Lanes(k, [advance(array, place, steps) for place in places], steps)
            for array, steps in zip(arrays, strides, strict=True)
        ]


def _fail_where(k: Builder, failed: Value | None) -> None:
    if failed is not None:
        with k.when(k.any(failed)):
            k.leave(1)


def _small_matrices(k: Builder, *layout: Any, side: int, lanes: int, name: str, loads: int) -> None:
    for group in _groups(k, *layout, lanes=lanes):
        results, failed = matrices.evaluate(k, name, [x.matrix(side) for x in group[:loads]], {})
        for goal, result in zip(group[loads:], results, strict=True):
            for row, entries in enumerate(result):
                for column, entry in enumerate(entries):
                    goal[row, column] = entry
        _fail_where(k, failed)


def _small_solves(k: Builder, *arguments: Any, side: int, lanes: int, upper: bool | None) -> None:
    *layout, columns = arguments
    for a, b, x in _groups(k, *layout, lanes=lanes):
        solved, failed = matrices.solver(k, a.matrix(side), upper)
        _fail_where(k, failed)
        for column in k.plain_range(columns):
            for row, entry in enumerate(solved([b[row, column] for row in range(side)])):
                x[row, column] = entry
