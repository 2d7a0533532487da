"""Reductions over any axes, of an array or of a fused formula.

A long reduction is cut into pieces, whose results are then reduced in turn. That fills the GPU when
there are few results, and bounds how many roundings a sum can pile up. Nothing is atomic, so the
result is the same on every run.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.backends.cuda.arithmetic import Statements, text_of
from pullback.backends.cuda.kernels import elementwise, packs
from pullback.backends.cuda.program import WARP, CudaProgram, power_of_two
from pullback.backends.cuda.source import Array, written
from pullback.codegen import formulas
from pullback.codegen.reducers import Reducer, reducer_for
from pullback.ir.dtypes import int64, real_part
from pullback.ir.formula import Formula, Instruction
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View, broadcast_shape, merge_axes, row_major

_THREADS = 256
_BLOCKS_PER_PROCESSOR = 8
_STEPS = range(8, 128)
"""How many packs a thread takes: enough to pay for joining them, and too few for a sum to drift."""


def reduce(
    program: CudaProgram,
    results: Sequence[View],
    *operands: View,
    kind: str,
    axes: tuple[int, ...],
    formula: Formula | None = None,
) -> None:
    """Launches the sum, prod, max, min, argmax or argmin of an operand or of a formula's output."""
    result, formula = results[0], formula or Formula((operands[0].dtype,), (), (0,))
    shape = broadcast_shape([operand.shape for operand in operands])
    reducer = reducer_for(kind, formula, shape, result.dtype)
    if prod(shape) > 0:
        views = [operand.broadcast(shape) for operand in operands]
        _launch(program, result, views, axes, _ending_in(formula, reducer), reducer)
    else:
        elementwise.fill(program, result, reducer.identity)


def _ending_in(formula: Formula, reducer: Reducer) -> Formula:
    cast = Instruction("cast", reducer.dtype, formula.outputs[:1])
    return Formula(formula.inputs, (*formula.instructions, cast), (len(formula.dtypes),))


def _merged(views: Sequence[View], axes: Sequence[int], *more: Shape) -> tuple[Shape, list[Shape]]:
    """The sizes along `axes`, and the strides of the views and `more`, in the fewest axes."""
    strides = [*(view.strides for view in views), *more]
    sizes = tuple(views[0].shape[axis] for axis in axes)
    return merge_axes(sizes, [tuple(steps[axis] for axis in axes) for steps in strides])


def _methods(reducer: Reducer, body: str) -> str:
    """The job's `compute` and `identity`, and its `join` of two numbers."""
    start, k = Statements(), Statements()
    identity = start.constant(reducer.identity, real_part(reducer.dtype)).text
    text = (
        f"template <class Position> auto compute(Position position) const {{\n{body}return y0; }}\n"
        f"static Number identity() {{ return Number{{{identity}}}; }}\n"
    )
    if reducer.finds_position:
        return text
    joined = text_of(reducer.combine(k, k.named("a", reducer.dtype), k.named("b", reducer.dtype)))
    statements = "\n".join(k.lines)
    return f"{text}static Number join(Number a, Number b) {{\n{statements}\nreturn {joined}; }}\n"


def _waste(strides: Sequence[Shape], count: int) -> int:
    """About how much memory a warp moves for each element, if it lies along these last axes."""
    step = max(abs(steps[-1]) for steps in strides)
    return min(max(step, 1), WARP) * ceil_div(WARP, count)


def _share_out(
    program: CudaProgram, size: int, length: int, lanes: int, is_along: bool
) -> tuple[int, int, int]:
    """The threads that share a result, the blocks that cover all results, and a piece's length."""
    groups, steps = (size, length // lanes) if is_along else (size // lanes, length)
    sharers = power_of_two(ceil_div(steps, _STEPS.start), _THREADS)
    # Either way, a warp's threads must read neighbouring packs.
    if is_along:
        sharers = max(sharers, power_of_two(steps, WARP))
    else:
        sharers = min(sharers, _THREADS // power_of_two(groups, WARP))
    tiles = ceil_div(groups, _THREADS // sharers)
    wanted_pieces = ceil_div(program.processors * _BLOCKS_PER_PROCESSOR, tiles)
    own = min(max(ceil_div(steps, sharers * wanted_pieces), _STEPS.start), _STEPS.stop)
    return sharers, tiles, own * sharers * (lanes if is_along else 1)


def _launch(
    program: CudaProgram,
    result: View,
    views: Sequence[View],
    axes: tuple[int, ...],
    formula: Formula,
    reducer: Reducer,
    positions: View | None = None,
) -> None:
    def in_memory(chosen: Sequence[int]) -> list[int]:
        return sorted(chosen, key=lambda axis: -max(abs(view.strides[axis]) for view in views))

    shape = views[0].shape
    writing = row_major(tuple(1 if axis in axes else size for axis, size in enumerate(shape)))
    kept_axes = [axis for axis in range(len(shape)) if axis not in axes]
    kept_sizes, (*kept, writing) = _merged(views, in_memory(kept_axes), writing)
    reduced_sizes, reduced = _merged(views, axes if reducer.finds_position else in_memory(axes))
    size, length = prod(kept_sizes), prod(reduced_sizes)

    is_along = _waste(reduced, length) <= _waste(kept, size)
    pairs = zip(kept, reduced, strict=True) if is_along else zip(reduced, kept, strict=True)
    strides = [outer + inner for outer, inner in pairs]
    cost = formulas.cost(formula)
    lanes = packs.lanes_for_formula(views, strides, cost)
    inner = (reduced_sizes if is_along else kept_sizes)[-1]
    if size * length < elementwise.PACKED_FROM or inner % lanes:
        lanes = 1
    sharers, tiles, per_piece = _share_out(program, size, length, lanes, is_along)
    pieces = ceil_div(length, per_piece)

    target, best = result, None
    if pieces > 1:
        target = program.scratch((pieces, size), int64 if reducer.finds_position else reducer.dtype)
        best = program.scratch((pieces, size), reducer.dtype) if reducer.finds_position else None
    constants = {
        "lanes": lanes,
        "unroll": 4 if cost <= 8 else 1,
        "is_along": is_along,
        "finds_position": reducer.finds_position,
        "seeks_greatest": reducer.kind == "argmax",
        "Index": packs.index_type(max(size, length + per_piece)),
        "Number": reducer.dtype,
    }
    arrays: dict[str, Any] = {f"x{at}": Array(x, strides[at]) for at, x in enumerate(views)}
    launch = program.enqueue(
        "reduce.reduce", tiles * pieces, _THREADS, constants,
        _methods(reducer, packs.evaluation(formula, views, strides, lanes)),
        result=written(target, writing), best=best and written(best), positions=positions,
        size=size, kept_sizes=kept_sizes, length=length, reduced_sizes=reduced_sizes,
        per_piece=per_piece, sharers=sharers, tiles=tiles, **arrays,
    )  # fmt: skip
    launch.flops = size * length * len(formula.instructions)
    if pieces > 1:
        plain = Formula((reducer.dtype,), (), (0,))
        _launch(program, result, [best or target], (0,), plain, reducer, best and target)
