"""Elementwise work on the result of a product, done block by block while each is in cache.

A product kernel computes a block of its result into memory of its own, and hands it to a
*finisher*: a routine, compiled apart from the product, that writes the block's final values.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pullback.backends.cpu.kernels.strided import (
    Access,
    Row,
    access_of,
    advance,
    lanes_for,
    prefetch_ahead,
    read,
    read_up_to,
    unravel,
    whole_or_masked,
    write,
)
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen import formulas
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.ir.dtypes import DType, working
from pullback.ir.epilogue import Epilogue
from pullback.ir.formula import Formula, Instruction
from pullback.ir.views import Shape, View, merge_axes


def finisher(epilogue: Epilogue, results: Sequence[View]) -> Routine:
    """The routine `finish(block, stride, first_row, rows, first_column, columns)`.

    Columns lie along the results' last axis, and rows count through all of the other axes.
    The block's rows are `stride` elements apart. A half-precision product arrives as float32,
    and is rounded here. The results may have any strides.
    """
    formulas.check(epilogue.formula)
    formula, shape = _rounding_first(epilogue.formula), results[0].shape
    views = [*(operand.broadcast(shape) for operand in epilogue.operands), *results]
    sizes, leading = merge_axes(shape[:-1], [view.strides[:-1] for view in views])
    strides = [
        (*steps, view.strides[-1] if shape[-1] > 1 else 1)
        for steps, view in zip(leading, views, strict=True)
    ]
    return routine(
        _finish, (formula.inputs[0], int, int, int, int, int), views, strides, sizes,
        formula=formula, accesses=tuple(map(access_of, strides)),
    )  # fmt: skip


class Destination(NamedTuple):
    """Where a product of `dtype` goes: into `results`, through the epilogue if there is one."""

    results: tuple[View, ...]
    dtype: DType
    epilogue: Epilogue | None = None

    @classmethod
    def of(cls, results: Sequence[View], dtype: DType, epilogue: Epilogue | None) -> "Destination":
        """The destination for a launcher's arguments. Its operands have the results' shape."""
        if epilogue:
            operands = tuple(operand.broadcast(results[0].shape) for operand in epilogue.operands)
            epilogue = epilogue._replace(operands=operands)
        return cls(tuple(results), dtype, epilogue)

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def views(self) -> tuple[View, ...]:
        """All that is laid out like the product."""
        return (*self.results, *(self.epilogue.operands if self.epilogue else ()))

    @property
    def is_plain(self) -> bool:
        """Whether the product can be computed straight into the one result."""
        is_rounded = self.dtype != working(self.dtype)
        return self.epilogue is None and not is_rounded and self.results[0].is_contiguous

    def mapped(self, change: Callable[..., Any], *arguments: Any) -> "Destination":
        """The destination with `change(view, *arguments)` in place of each view."""
        views, count = tuple(change(view, *arguments) for view in self.views), len(self.results)
        epilogue = self.epilogue and self.epilogue._replace(operands=views[count:])
        return Destination(views[:count], self.dtype, epilogue)

    def finisher(self) -> Routine:
        return finisher(self.epilogue or Epilogue.identity(self.dtype), self.results)

    def fill(self, program: CpuProgram, product: View) -> None:
        """Finishes a whole product, which broadcasts to the results."""
        formula, operands = self.epilogue or Epilogue.identity(self.dtype)
        program.fused(self.results, product, *operands, formula=formula)


def _rounding_first(formula: Formula) -> Formula:
    """The same formula, for an input 0 that has not yet been rounded from its working dtype."""
    dtype, count = formula.inputs[0], len(formula.inputs)
    if working(dtype) == dtype:
        return formula

    def moved(registers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(count if at == 0 else at + (at >= count) for at in registers)

    rest = [each._replace(operands=moved(each.operands)) for each in formula.instructions]
    return Formula(
        (working(dtype), *formula.inputs[1:]),
        (Instruction("cast", dtype, (0,)), *rest),
        moved(formula.outputs),
    )


def _finish(
    k: Builder,
    block: Pointer,
    stride: Value,
    first_row: Value,
    rows: Value,
    first_column: Value,
    columns: Value,
    arrays: list[Pointer],
    strides: list[list[Value]],
    sizes: list[Value],
    *,
    formula: Formula,
    accesses: tuple[Access, ...],
) -> None:
    lanes = lanes_for(k.target, [*formula.inputs, *(each.dtype for each in formula.instructions)])
    for row in k.range(rows):
        positions = [*unravel(first_row + row, sizes), first_column]
        lines = [(block + row * stride, k.index(1), Access.CONTIGUOUS)]
        lines += [
            (advance(array, positions, steps), steps[-1], access)
            for array, steps, access in zip(arrays, strides, accesses, strict=True)
        ]
        _along_row(k, formula, lines, columns, lanes)


def _along_row(k: Builder, formula: Formula, rows: Sequence[Row], last: Value, lanes: int) -> None:
    """Emits `formula` up to column `last` of its operands' rows and its results' rows."""
    operands, results = rows[: len(formula.inputs)], rows[len(formula.inputs) :]
    repeated = {
        at: read(k, *row, Span(0, lanes))
        for at, row in enumerate(operands)
        if row[2] in (Access.UNIFORM, Access.REPEATED)
    }
    varying = {at: row for at, row in enumerate(operands) if at not in repeated}
    for column in k.plain_range(0, last, lanes):
        for pointer, _, access in rows:
            if access is Access.CONTIGUOUS and not formulas.is_cheap(formula):
                prefetch_ahead(pointer + column)
        loaded = read_up_to(k, list(varying.values()), column, last, lanes)
        inputs = repeated | dict(zip(varying, loaded, strict=True))
        outputs = formulas.evaluate(k, formula, [inputs[at] for at in range(len(operands))])
        for span in whole_or_masked(k, column, last, lanes):
            for row, output in zip(results, outputs, strict=True):
                write(k, *row, span, output)
