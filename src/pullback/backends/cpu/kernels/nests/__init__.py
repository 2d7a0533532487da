"""The general kernel: any nest, with vectors along its rows and tiles for the threads.

| File | Job |
|---|---|
| `schedule` | Which axis the vectors run along, and the size of a tile |
| `rows` | The loops over tiles and rows, and the passes over each row |
| `columns` | The loop of one pass, and its arithmetic |
| `reads`, `writes` | How a vector comes in and goes out |
| `places` | Addresses |
"""

from math import prod
from typing import Any

import numpy as np

from pullback.backends import tiles
from pullback.backends.cpu.kernels import reduce, transpose
from pullback.backends.cpu.kernels.nests import schedule
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen import formulas
from pullback.codegen.recipes import MOST_DELTA, recipe_of
from pullback.ir.failures import out_of_range
from pullback.ir.formula import Instruction
from pullback.ir.nest import Checked, Load, Nest
from pullback.ir.sizes import ceil_div

_ZEROS = np.zeros((6, MOST_DELTA), np.complex128)
"""What a load reads in place of an element that its guards rule out."""


def launch(program: CpuProgram, nest: Nest) -> None:
    """Launches a nest, and whatever must combine its partial results."""
    if _launch_reduction(program, nest) or _launch_transposition(program, nest):
        return
    lanes = schedule.lanes_of(program.target, nest)
    nest = schedule.with_packed_operands(program, schedule.arranged(nest, lanes))
    lanes *= schedule.vectors_at_once(nest, lanes, is_in_loop=bool(program.loops))
    cuts, wanted = schedule.tiles_of(nest, lanes)
    grid = cuts.grid
    if parts := schedule.divided(nest, grid):
        for part in parts:
            launch(program, part)
        return
    nest, tile_strides, finishers = tiles.kept_apart(program, nest, grid)
    recipe, numbers = recipe_of(nest, tile_strides)
    is_guarded = any(place.guards for place in recipe.places)
    zeros = program.constant(_ZEROS).narrow(0, 2, 1) if is_guarded else None
    per_chunk = ceil_div(prod(grid), wanted)
    step = program.launch(
        _nest, ceil_div(prod(grid), per_chunk), numbers, nest.shape, cuts.sizes, grid[1:],
        prod(grid), per_chunk, zeros, recipe=recipe, style=schedule.style_of(nest, cuts, lanes),
    )  # fmt: skip
    step.flops = nest.size * sum(type(value) is Instruction for value in nest.values)
    for value in nest.values:
        if type(value) is Checked:
            step.error = out_of_range((value.size,))
    for finisher in finishers:
        launch(program, finisher)


def _nest(*arguments: Any, **constants: Any) -> None:
    """The generator is loaded only if some kernel is not in the cache."""
    from pullback.backends.cpu.kernels.nests import rows

    rows.emit(*arguments, **constants)


def _launch_reduction(program: CpuProgram, nest: Nest) -> bool:
    """One reduction of a short formula is bound by its loops, which are tuned for each layout."""
    reduction = nest.as_reduction()
    if reduction is None:
        return False
    formula, result, operands, axes = reduction
    if formulas.cost(formula) > 8:
        return False
    if len(operands) > 2 and any(abs(view.strides[-1]) > 1 for view in operands):
        return False  # Unrolled axes.
    kind = nest.stores[0].combine or ""
    reduce.reduce(program, [result], *operands, kind=kind, axes=axes, formula=formula)
    return True


def _launch_transposition(program: CpuProgram, nest: Nest) -> bool:
    """A large copy between two orders of axes moves squares through registers."""
    load, store = nest.values[0], nest.stores[0]
    is_copy = len(nest.values) == len(nest.stores) == 1 and nest.is_formula
    if not is_copy or type(load) is not Load or nest.size < schedule.TRANSPOSED_FROM:
        return False
    if store.reduced_axes or not transpose.suits(store.view, load.view):
        return False
    transpose.copy(program, store.view, load.view)
    return True
