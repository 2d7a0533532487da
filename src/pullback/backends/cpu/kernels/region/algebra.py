"""Determinants, inverses, solves and Cholesky factors of matrices in registers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.backends.cpu.kernels.region.arithmetic import rounded
from pullback.backends.cpu.kernels.region.registers import Registers, Tensor, literal, tensor
from pullback.codegen import matrices
from pullback.codegen.language import Value
from pullback.ir.dtypes import DType
from pullback.ir.views import Shape

Fail = Callable[[Value], None]


def evaluate(
    registers: Registers,
    operands: Sequence[Tensor],
    fail: Fail,
    name: str,
    upper: bool | None,
    specs: Sequence[tuple[Shape, DType]],
) -> list[Tensor]:
    """The results of the primitive `name`, matrix by matrix."""
    if name == "inv":
        side, dtype = operands[0].shape[-1], specs[0][1]
        ones = [literal(registers.k, number, dtype) for number in np.eye(side).ravel().tolist()]
        operands = [operands[0], tensor(ones, (side, side))]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    operands = [np.broadcast_to(x, batch + x.shape[-2:]) for x in operands]
    found: list[list[Any]] = [[] for _ in specs]
    for at in np.ndindex(batch):
        if name in ("inv", "solve", "solve_triangular"):
            found[0] += _solved(registers, operands[0][at], operands[1][at], upper, fail).flat
            continue
        entries = [_entries(registers, x[at]) for x in operands]
        results, failed = matrices.evaluate(registers.k, name, entries, {})
        if failed is not None:
            fail(failed)
        for elements, result in zip(found, results, strict=True):
            elements += [entry for row in result for entry in row]
    pairs = zip(found, specs, strict=True)
    return [rounded(registers, tensor(x, shape), dtype) for x, (shape, dtype) in pairs]


def _entries(registers: Registers, matrix: Tensor) -> list[list[Any]]:
    entries = registers.spread([registers.scalar(element) for element in matrix.flat])
    rows: list[list[Any]] = tensor(entries, matrix.shape).tolist()
    return rows


def _solved(registers: Registers, a: Tensor, b: Tensor, upper: bool | None, fail: Fail) -> Tensor:
    """A matrix is factored once for all its solves, and the right sides lie along the lanes."""
    solve, failed = registers.once(
        ("solver", upper),
        a.ravel().tolist(),
        lambda: matrices.solver(registers.k, _entries(registers, a), upper),
    )
    fail(failed)
    count = registers.lanes if registers.can_pack(b) else 1
    pieces = []
    for sides in np.split(b, range(count, b.shape[1], count), 1):
        width = sides.shape[1]
        rows = registers.spread([registers.pack(row) for row in sides.tolist()], failed.lanes)
        layout = tuple(tuple(range(at, at + width)) for at in range(0, sides.size, width))
        pieces.append(registers.unpacked(solve(rows), layout, sides.shape))
    return np.concatenate(pieces, 1)
