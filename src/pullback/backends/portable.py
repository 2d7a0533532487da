"""Launchers for every device, which need only what each `Program` has."""

from collections.abc import Sequence
from typing import Any

from pullback.codegen import formulas
from pullback.ir.control import Write
from pullback.ir.dtypes import COMPLEX, DType, float64, int64, word_of, working
from pullback.ir.formula import Formula
from pullback.ir.formula import single as one_instruction
from pullback.ir.nest import Fold, Load, Nest, Store
from pullback.ir.program import Program
from pullback.ir.symbols import deferred
from pullback.ir.views import Bounds, View


def single(program: Program, results: Sequence[View], *operands: View, name: str) -> None:
    """Launches the elementwise primitive with this name."""
    inputs = tuple(operand.dtype for operand in operands)
    fused(program, results, *operands, formula=one_instruction(name, inputs, results[0].dtype))


def fused(program: Program, results: Sequence[View], *operands: View, formula: Formula) -> None:
    """Launches a formula, unless it has an instruction that cannot be emitted."""
    formulas.check(formula)
    program.fused(results, *operands, formula=formula)


def number(program: Program, results: Sequence[View], *, value: float, **_: Any) -> None:
    """Launches the store of a number that may be a symbol."""
    program.copy(results[0], number_view(program, value, results[0].dtype))


def number_view(program: Program, value: float, dtype: DType) -> View:
    """Scratch that holds a number which may be a symbol."""
    word, stored = program.scratch((), int64), float64 if dtype in COMPLEX else dtype
    program.steps.append(Write(word, deferred(word_of, value, stored)))
    return program.contiguous(word.reinterpret(stored), dtype)


def write_slice(
    program: Program,
    results: Sequence[View],
    x: View,
    values: View,
    *,
    bounds: Bounds,
    mode: str = "set",
) -> None:
    """Launches a copy of `x` with `values` set or added in the slice that `bounds` describes."""
    window = results[0].slice(bounds)
    if window.size < x.size:
        program.copy(results[0], x)
    if mode == "add":
        program.single([window], x.slice(bounds), values, name="add")
    else:
        program.copy(window, values)


def concat(program: Program, results: Sequence[View], *operands: View, axis: int) -> None:
    """Launches the operands' copies, one after the other along `axis`."""
    first = 0
    for operand in operands:
        program.copy(results[0].narrow(axis, first, operand.shape[axis]), operand)
        first += operand.shape[axis]


def softmax_backward(
    program: Program, results: Sequence[View], gradient: View, output: View, *, logarithm: bool
) -> None:
    """Launches the gradient of the operand of softmax or of its logarithm, given its `output`."""
    nest, wide = Nest(output.shape), working(output.dtype)
    g, y = (nest.cast(nest.add(Load(view)), wide) for view in (gradient, output))
    weighted = g if logarithm else nest.apply("chain", wide, g, y)
    total = nest.add(Fold("sum", wide, (weighted,))) if nest.shape[-1] > 1 else weighted
    if logarithm:
        share = nest.apply("chain", wide, total, nest.apply("exp", wide, y))
        change = nest.apply("subtract", wide, g, share)
    else:
        change = nest.apply("chain", wide, nest.apply("subtract", wide, g, total), y)
    nest.stores.append(Store(results[0], nest.cast(change, output.dtype)))
    program.generate(nest.compacted())
