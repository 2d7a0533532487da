"""One kernel for any formula over strided, broadcast operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.backends.cuda.kernels import packs
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import Array, written
from pullback.codegen import formulas
from pullback.ir.formula import Formula
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, merge_axes

THREADS = 256
PACKED_FROM = 1 << 12
"""Fewer elements do not fill a GPU even with a thread for each."""


def fused(program: CudaProgram, results: Sequence[View], *operands: View, formula: Formula) -> None:
    """See `Program.fused`."""
    formulas.check(formula)
    shape, size = results[0].shape, results[0].size
    if size == 0:
        return
    views = [*(operand.broadcast(shape) for operand in operands), *results]
    sizes, strides = merge_axes(shape, [view.strides for view in views])
    views = [view.restride(sizes, steps) for view, steps in zip(views, strides, strict=True)]
    lanes = packs.lanes_for_formula(views, strides, formulas.cost(formula))
    are_packed = all(packs.is_packed(view, view.strides, lanes) for view in views[len(operands) :])
    ragged = sizes[-1] % lanes
    if size < PACKED_FROM or not are_packed or (ragged and len(sizes) > 1):
        _launch(program, views, formula, 1)
    elif ragged:
        _launch(program, [view.narrow(0, 0, size - ragged) for view in views], formula, lanes)
        _launch(program, [view.narrow(0, size - ragged, ragged) for view in views], formula, 1)
    else:
        _launch(program, views, formula, lanes)


def _launch(program: CudaProgram, views: Sequence[View], formula: Formula, lanes: int) -> None:
    operands, results = views[: len(formula.inputs)], views[len(formula.inputs) :]
    size = results[0].size
    body = packs.evaluation(formula, operands, [view.strides for view in operands], lanes)
    body += "".join(f"store(result{at}.at(position), y{at});\n" for at in range(len(results)))
    arrays: dict[str, Any] = {f"x{at}": Array(x, x.strides) for at, x in enumerate(operands)}
    arrays |= {f"result{at}": written(view, view.strides) for at, view in enumerate(results)}
    launch = program.enqueue(
        "elementwise.elementwise", ceil_div(size, lanes * THREADS), THREADS,
        {"lanes": lanes, "Index": packs.index_type(size)},
        f"template <class Position> void compute(Position position) const {{\n{body}}}\n",
        size=size, sizes=results[0].shape, **arrays,
    )  # fmt: skip
    launch.flops = size * len(formula.instructions)


def fill(program: CudaProgram, result: View, number: float) -> None:
    """Sets every element of `result` to `number`."""
    program.copy(result, program.constant(np.array(number, result.dtype)))
