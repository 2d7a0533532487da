"""The launcher: brings any product to one of the forms that the driver computes."""

from collections.abc import Sequence
from math import prod

import numpy as np

from pullback.backends.cpu.kernels.epilogue import Destination
from pullback.backends.cpu.kernels.gemm import (
    batches,
    dots,
    driver,
    narrow,
    pairs,
    prepacked,
    shallow,
    tiled,
)
from pullback.backends.cpu.kernels.gemm.blocking import GROUP_ROWS
from pullback.backends.cpu.kernels.gemm.tuning import FIRST_CACHE_BYTES, TUNINGS
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.targets import Target
from pullback.ir.dtypes import COMPLEX, HALF, INEXACT, real_part
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View

_FEWEST_PACKED_ROWS, _MOST_PACKED_ROWS = 4, 1024
"""Packing a weight ahead gains little for fewer rows, which wait for memory, or for more."""
_SCATTERING_COST = 3
"""What it costs to write an element of a result on its own, in multiplications of vectors."""
_STREAMING_SLOWDOWN = 1.4
"""How much longer a tile takes whose right operand is neither packed nor aligned."""


def matmul(
    program: CpuProgram,
    results: Sequence[View],
    a: View,
    b: View,
    *,
    epilogue: Epilogue | None = None,
) -> None:
    """Launches `a @ b` for `[*batch, m, k]` and `[*batch, k, n]`. All may have any strides."""
    if a.dtype not in INEXACT:
        raise Unsupported(f"matmul has no kernel for {a.dtype}")
    if results[0].size == 0:
        return
    output = Destination.of(results, a.dtype, epilogue)
    if a.shape[-1] == 0:
        output.fill(program, program.constant(np.zeros((), a.dtype)))
    elif a.shape[-1] == 1 and epilogue is None:  # An outer product has nothing to add up.
        program.single(results, a, b, name="multiply")
    elif a.dtype in COMPLEX:
        _complex_matmul(program, output, a, b)
    else:
        _real_matmul(program, output, a, b)


def _real_matmul(program: CpuProgram, output: Destination, a: View, b: View) -> None:
    output, a, b = _batch_as_rows(output, a, b)
    if batches.suits(output, a, b):
        batches.launch(program, output.results[0], a, b)
        return
    if pairs.suits(program.target, a, b):
        pairs.launch(program, output, a, b)
        return
    has_same_axes = len(output.shape) == a.ndim
    if has_same_axes and (width := _panel_width(program, a, b)):
        output, a, b = _over_panels(program, output, a, b, width)
    if has_same_axes and _is_better_transposed(program.target, output, a, b):
        output, a, b = output.mapped(View.swapped), b.swapped(), a.swapped()
    if narrow.suits(program.target, a, b):
        method = narrow.method(program.target, a, b)
    elif dots.suits(program.target, a, b):
        if b.strides[-2] != 1:
            b = _compact(program, b.swapped()).swapped()
        method = dots.method(program.target, a, b)
    else:
        if a.dtype in HALF and 1 not in a.strides[-2:]:
            a = _compact(program, a)
        if 1 not in b.strides[-2:]:
            b = _compact(program, b)
        kind = shallow if shallow.suits(program.target, a, b) else tiled
        method = kind.method(program.target, a, b)
    driver.launch(program, output, a, b, method)


def packed_matmul(
    program: CpuProgram, results: Sequence[View], a: View, b: View, panels: View, *,
    epilogue: Epilogue | None = None,
) -> None:  # fmt: skip
    """`matmul` for a matrix `b`, of which `panels` is the packed form."""
    whole = b.broadcast((*a.shape[:-2], *b.shape))
    output, rows, _ = _batch_as_rows(Destination.of(results, a.dtype, epilogue), a, whole)
    if rows.shape[-2] < _FEWEST_PACKED_ROWS:
        matmul(program, results, a, whole, epilogue=epilogue)
        return
    rows = rows if rows.strides[-1] == 1 else _compact(program, rows)
    b, right = prepacked.as_right_operand(panels, rows.shape[:-2], b.shape[-1])
    driver.launch(program, output, rows, b, prepacked.method(program.target, rows, b, right))


def pack_matrix(
    program: CpuProgram, results: list[View], b: View, *, other: Shape, output: Shape
) -> None:
    """Adds to `results` the packed form of `b`, if that suits a left operand of shape `other`."""
    is_wide = b.ndim == 2 and b.shape[1] >= 2 * prepacked.width_of(program.target, b.dtype)
    is_large = b.size * b.dtype.itemsize > FIRST_CACHE_BYTES
    if is_wide and is_large and _FEWEST_PACKED_ROWS <= prod(other[:-1]) < _MOST_PACKED_ROWS:
        results.append(prepacked.pack(program, b))


def _panel_width(program: CpuProgram, a: View, b: View) -> int:
    """If a loop uses a large `b` for a few rows in each turn: how wide to pack it. Or else 0."""
    is_large = b.size * b.dtype.itemsize > FIRST_CACHE_BYTES
    if not (a.ndim == 2 and 1 < a.shape[0] <= GROUP_ROWS and is_large and program.is_fixed(b)):
        return 0
    width = TUNINGS[program.target.name].tiles[0].vectors * program.target.lanes(b.dtype)
    return width if b.shape[1] % width == 0 and b.shape[1] > width else 0


def _over_panels(
    program: CpuProgram, output: Destination, a: View, b: View, width: int
) -> tuple[Destination, View, View]:
    """The product as a batch, one for each panel of `b`. These are packed once, before the loop."""

    def in_panels(view: View) -> View:
        (rows, columns), (down, across) = view.shape, view.strides
        return view.restride((columns // width, rows, width), (across * width, down, across))

    with program.ahead_of_loop():
        panels = program.contiguous(in_panels(b))
    return output.mapped(in_panels), a.broadcast((panels.shape[0], *a.shape)), panels


def _is_better_transposed(target: Target, output: Destination, a: View, b: View) -> bool:
    """Whether the rows, as they lie, would fill vectors so much better than the columns do."""
    (rows, depth), columns, lanes = a.shape[-2:], b.shape[-1], target.lanes(a.dtype)
    if 1 in (rows, columns):
        # A vector goes on the left, unless the matrix is many rows too short for dot products.
        # Even then it does if there is a finisher, which would take a column one element at a time.
        matrix, vector = (a, b) if columns == 1 else (b.swapped(), a.swapped())
        has_short_rows = matrix.strides[-1] == 1 and depth <= lanes // 2
        goes_right = has_short_rows and output.is_plain and shallow.suits(target, matrix, vector)
        return goes_right != (columns == 1)
    if a.strides[-2] != 1 or columns > 2 * lanes:
        return False

    # A lone vector costs as much as two, since its tile waits for its loads.
    usual = depth * (2 * rows + (b.strides[-1] != 1) * columns)
    transposed = columns * (depth * max(ceil_div(rows, lanes), 2) + _SCATTERING_COST * rows)
    return transposed * _STREAMING_SLOWDOWN < usual


def _batch_as_rows(output: Destination, a: View, b: View) -> tuple[Destination, View, View]:
    """One tall product in place of a batch that shares its right operand, if strides allow.

    An output whose strides do not allow it keeps its shape, through which a finisher counts rows.
    """
    if a.ndim == 2 or b.distinct().size != b.shape[-2] * b.shape[-1]:
        return output, a, b

    def tall(view: View) -> View | None:
        return view.reshape((view.size // view.shape[-1], view.shape[-1]))

    if (rows := tall(a)) is None:
        return output, a, b
    output = output.mapped(tall) if all(map(tall, output.views)) else output
    return output, rows, b.restride(b.shape[-2:], b.strides[-2:])


def _compact(program: CpuProgram, view: View) -> View:
    """A copy of `view` whose matrices are contiguous."""
    distinct = view.distinct()
    copy = program.scratch(distinct.shape, view.dtype)
    program.copy(copy, distinct)
    return copy.restride(view.shape, (*copy.broadcast(view.shape).strides[:-1], 1))


def _as_pairs(view: View) -> View:
    """A complex view with contiguous rows, as real numbers: twice as many in each row."""
    strides = (*(2 * stride for stride in view.strides[:-1]), 1)
    shape = (*view.shape[:-1], 2 * view.shape[-1])
    return view.reinterpret(real_part(view.dtype)).restride(shape, strides)


def _complex_matmul(program: CpuProgram, output: Destination, a: View, b: View) -> None:
    """One real product: `x + iy` times a row `r` is the pair `(x, y)` times the rows `r`, `ir`."""
    if a.strides[-1] != 1:
        a = _compact(program, a)
    source = b.distinct()
    *batch, depth, columns = source.shape
    doubled = program.scratch((*batch, depth, 2 * columns), b.dtype)
    program.copy(doubled.narrow(b.ndim - 1, 0, columns), source)
    unit = program.constant(np.array(1j, b.dtype))
    times_i = doubled.narrow(b.ndim - 1, columns, columns)
    program.single([times_i], source, unit, name="multiply")
    rows = _as_pairs(program.reshaped(doubled, (*batch, 2 * depth, columns)))
    right = rows.broadcast((*b.shape[:-2], *rows.shape[-2:]))
    product = output.results[0] if output.is_plain else program.scratch(output.shape, a.dtype)
    _real_matmul(program, Destination((_as_pairs(product),), right.dtype), _as_pairs(a), right)
    if not output.is_plain:
        output.fill(program, product)
