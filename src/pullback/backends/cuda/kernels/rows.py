"""How the threads of a block share out the rows of a matrix. `rows.cuh` has the loops."""

from typing import Any, NamedTuple

from pullback.backends.cuda.kernels import packs
from pullback.backends.cuda.program import WARP, CudaProgram, power_of_two
from pullback.backends.cuda.source import Array, written
from pullback.ir.dtypes import FLOAT, working
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_FEWEST_THREADS = 256
_LARGEST_TEAM = 512
"""A larger block would leave each thread 64 registers, too few to hold its part of a row."""

_MOST_PACKS = 8
_USUAL_ELEMENTS = 16


class Teams(NamedTuple):
    """The blocks that give every row a team, and the constants and fields that `Row` reads."""

    blocks: int
    threads: int
    constants: dict[str, Any]
    sizes: dict[str, Any]


def plan(x: View, *others: View | None, most_elements: int = 32) -> Teams:
    """Teams for the rows of the matrix `x`. A thread holds up to `most_elements` of a row."""
    rows, width = x.shape
    lanes = packs.lanes_along_rows(x, *filter(None, others))
    count, most_held = width // lanes, min(most_elements // max(lanes, 4), _MOST_PACKS)
    usual = min(_USUAL_ELEMENTS // max(lanes, 4), most_held)
    team = max(power_of_two(count, WARP), power_of_two(ceil_div(count, usual), _LARGEST_TEAM))
    held = ceil_div(count, team)
    threads = max(team, _FEWEST_THREADS)
    constants = {
        "lanes": lanes,
        "team": team,
        "held": held if held <= most_held else 0,
        "Index": packs.index_type(width),
        "Number": working(x.dtype),
    }
    return Teams(
        ceil_div(rows, threads // team), threads, constants, {"rows": rows, "width": width}
    )


def as_matrix(program: CudaProgram, view: View) -> View:
    """The rows along the last axis, copied only if they are not evenly spaced and contiguous."""
    if view.dtype not in FLOAT or view.size == 0:
        raise Unsupported(f"no kernel along rows for {view.dtype} of shape {view.shape}")
    width = view.shape[-1]
    if width > 1 and view.strides[-1] != 1:
        view = program.contiguous(view)
    return program.reshaped(view, (view.size // width, width))


def by_row(program: CudaProgram, view: View) -> Array:
    """The field for an array with one element for each row."""
    return reading(program.reshaped(view, (view.size,)))


def reading(matrix: View) -> Array:
    return Array(matrix, matrix.strides[:1])


def writing(matrix: View) -> Array:
    return written(matrix, matrix.strides[:1])
