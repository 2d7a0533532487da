"""Layer norm and RMS norm along the last axis, forward and backward, in one sweep over memory.

A first pass over a row takes its sums, and a second, from cache, writes the result. The variance
is `E[d²] - E[d]²` for `d = x - pivot`, which is accurate only if the pivot is within a standard
deviation of the mean. The pivot starts at 0. A row that turns out to be further away is summed
again around the mean just found, so that usual rows pay nothing for the accuracy of the others.
Likewise a row whose squares leave the range is summed again, with `d` times a power of two.

The backward kernel takes these sums anew beside its own, so the forward one saves nothing. Each
of its chunks adds up the weight's and the bias's gradient apart, and a last kernel joins them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pullback.backends.cpu.kernels.rows import (
    Block,
    Layout,
    Matrix,
    Reduction,
    as_matrix,
    blocks,
    plan,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import FLOAT, LEAST_SAFE_SQUARE, RESCALING, bool_, float64
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div, larger, smaller
from pullback.ir.views import View

_MOST_PIVOTS = 3
_FEWEST_CHUNKS = 4
_ROWS_PER_PARTIAL = range(32, 1024)
"""With fewer rows the partial gradients cost more than the rows; with more, the sums drift."""


def forward(
    program: CpuProgram,
    results: Sequence[View],
    x: View,
    *affine: View,
    eps: float,
    centered: bool,
) -> None:
    """Launches the norm of `x`. `affine` is nothing, a weight, or a weight and a bias."""
    _check(x)
    sizes, layout = plan(program, x, work=2, registers=4, streams=2)
    launch = program.launch(
        _norm, sizes.chunks, as_matrix(program, results[0]), as_matrix(program, x),
        [program.contiguous(view) for view in affine], float(eps), sizes,
        layout=layout, centered=centered,
    )  # fmt: skip
    launch.flops = 8 * x.size


def backward(
    program: CpuProgram,
    results: Sequence[View],
    gradient: View,
    x: View,
    weight: View | None = None,
    *,
    eps: float,
    centered: bool,
    wanted: tuple[bool, bool, bool],
) -> None:
    """Launches the gradients of `x`, the weight and the bias: a result for each that is wanted."""
    _check(x)
    if x.size == 0:
        raise Unsupported("a sum over no rows")
    remaining = iter(results)
    of_x, *of_affine = (next(remaining) if is_wanted else None for is_wanted in wanted)
    sizes, layout = plan(program, x, work=4, streams=3)
    if any(of_affine):
        fewest = smaller(_ROWS_PER_PARTIAL.start, ceil_div(sizes.rows, _FEWEST_CHUNKS))
        sizes = sizes._replace(
            per_chunk=smaller(larger(sizes.per_chunk, fewest), _ROWS_PER_PARTIAL.stop)
        )
    shape = (sizes.chunks, sizes.width)
    partials = [result and program.scratch(shape, layout.dtype) for result in of_affine]
    launch = program.launch(
        _norm_backward, sizes.chunks, of_x and as_matrix(program, of_x), partials,
        as_matrix(program, gradient), as_matrix(program, x), weight and program.contiguous(weight),
        float(eps), sizes, layout=layout, centered=centered,
    )  # fmt: skip
    launch.flops = 16 * x.size
    chunks, per_chunk = split(sizes.width, sizes.chunks // 4, multiple=64)
    for result, partial in zip(of_affine, partials, strict=True):
        if result is not None:
            program.launch(_join_partials, chunks, result, partial, *shape, per_chunk)


def _check(x: View) -> None:
    if x.dtype not in FLOAT:
        raise Unsupported(f"no norm kernel for {x.dtype}")


class _Statistics(NamedTuple):
    """For each row of a block, the normalised value is `(x - pivot) * scale + shift`.

    With `h` for the gradient of that value, `drift` is the mean of `h`, and `along` the mean of
    `h` times the value. They are there only in the backward kernel.
    """

    pivot: Pointer
    scale: Pointer
    shift: Pointer
    drift: Pointer | None = None
    along: Pointer | None = None


def _statistics(
    block: Block,
    x: Matrix,
    eps: Value,
    centered: bool,
    gradient: Matrix | None = None,
    weight: Pointer | None = None,
) -> _Statistics:
    k, zero = block.k, block.constant(0)
    plain, squares, inner, products = (Reduction(block) for _ in range(4))
    taken = [squares, *[plain] * centered]
    if gradient is not None:
        taken += [products, *[inner] * centered]
    means = {reduction: k.variable(zero) for reduction in (plain, squares, inner, products)}
    pivots, share = block.by_row(zero), 1 / block.constant(block.width)
    factors, eps = block.by_row(block.constant(1)), block.constant(eps)
    attempt, is_unsettled = k.variable(0), k.variable(k.constant(True, bool_))
    with k.repeat_while(lambda: is_unsettled.value):
        for row in block.rows():
            source, factor = block.row(x, row), factors[row]
            origin = -pivots[row] * factor
            upstream = gradient and block.row(gradient, row)
            for at in block.reducing(row, *taken):
                distance = k.fma(source[at], factor, origin)
                plain.include(at, distance)
                squares.include_product(at, distance, distance)
                if upstream is not None:
                    weighted = upstream[at] if weight is None else upstream[at] * weight[at]
                    inner.include(at, weighted)
                    products.include_product(at, weighted, distance)
        for reduction, total in zip(taken, block.results(*taken), strict=True):
            means[reduction].value = total * share
        offset, square = means[plain].value, means[squares].value
        attempt.value += 1
        is_near = (2 * offset * offset <= square) & (square < float("inf"))
        moves = block.present & ~is_near & (attempt.value < (_MOST_PIVOTS if centered else 0))
        used = factors.load(block.lanes)
        pivots.store(pivots.load(block.lanes) + k.select(moves, offset / used, 0), block.lanes)
        better = _factor_for(block, square + eps)
        rescales = block.present & ~moves & (used == 1) & (better != 1)
        factors.store(k.select(rescales, better, used), block.lanes)
        is_unsettled.value = k.any(moves | rescales)
    offset, used = means[plain].value, factors.load(block.lanes)
    variance = k.larger(0, k.fma(-offset, offset, means[squares].value))
    scale = 1 / k.exact("sqrt", variance + eps * used * used)
    found = [scale * used, -offset * scale]
    if gradient is not None:
        drift = means[inner].value
        found += [drift, k.fma(-offset, drift, means[products].value) * scale]
    return _Statistics(pivots, *map(block.by_row, found))


def _factor_for(block: Block, square: Value) -> Value:
    """What brings distances with this mean square into the range where they can be squared."""
    k, dtype = block.k, block.layout.dtype
    usual = k.select(square < LEAST_SAFE_SQUARE[dtype], RESCALING[dtype], block.constant(1))
    return k.select(square == float("inf"), 1 / RESCALING[dtype], usual)


def _norm(
    k: Builder,
    result: Matrix,
    x: Matrix,
    affine: list[Pointer],
    eps: Value,
    sizes: list[Value],
    *,
    layout: Layout,
    centered: bool,
) -> None:
    for block in blocks(k, sizes, layout):
        statistics = _statistics(block, x, eps, centered)
        for row in block.rows():
            source, target = block.row(x, row), block.row(result, row)
            pivot, scale, shift = (values[row] for values in statistics if values)
            for at in block.columns(target):
                block.prefetch(x, row, at)
                if not layout.is_streamed:
                    block.prefetch(result, row, at)
                value = k.fma(source[at] - pivot, scale, shift) if centered else source[at] * scale
                if len(affine) == 2:
                    value = k.fma(value, affine[0][at], affine[1][at])
                elif affine:
                    value *= affine[0][at]
                block.write_result(target, at, value)


def _norm_backward(
    k: Builder,
    of_x: Matrix | None,
    partials: list[Pointer | None],
    gradient: Matrix,
    x: Matrix,
    weight: Pointer | None,
    eps: Value,
    sizes: list[Value],
    *,
    layout: Layout,
    centered: bool,
) -> None:
    width = sizes[1]
    of_weight, of_bias = (partial and partial + k.chunk * width for partial in partials)
    for partial in filter(None, (of_weight, of_bias)):
        for span in k.vectors(width, k.target.lanes(layout.dtype)):
            partial[span] = k.constant(0, layout.dtype)
    for block in blocks(k, sizes, layout):
        statistics = _statistics(block, x, eps, centered, gradient, weight)
        for row in block.rows():
            upstream, target = block.row(gradient, row), of_x and block.row(of_x, row)
            source = _silence_if_unused(block, row, statistics, block.row(x, row), upstream)
            pivot, scale, shift, drift, along = (values[row] for values in statistics if values)
            for at in block.columns(target):
                block.prefetch(x, row, at)
                block.prefetch(gradient, row, at)
                unit = k.fma(source[at] - pivot, scale, shift) if centered else source[at] * scale
                incoming = upstream[at]
                if target is not None:
                    weighted = incoming if weight is None else incoming * weight[at]
                    block.write_result(target, at, k.fma(unit, -along, weighted - drift) * scale)
                if of_weight is not None:
                    before = of_weight[at]
                    block.write(of_weight, at, at.update(before, k.fma(incoming, unit, before)))
                if of_bias is not None:
                    before = of_bias[at]
                    block.write(of_bias, at, at.update(before, before + incoming))


def _silence_if_unused(
    block: Block, row: Value, statistics: _Statistics, source: Pointer, upstream: Pointer
) -> Pointer:
    """The row to read for `source`: zeros, if it is not finite and its gradient is all zero.

    Such a row, padding for instance, must not put NaN into the gradients.
    """
    k, scale = block.k, statistics.scale[row]
    address = k.variable(source.address())
    with k.when(~((scale > 0) & (scale < float("inf")))):
        is_unused = k.variable(k.constant(True, bool_))
        for column in k.range(block.width):
            is_unused.value &= upstream[column] == 0
        with k.when(is_unused.value):
            address.value = upstream.address()
            for values in filter(None, statistics):
                values[row] = k.constant(0, scale.dtype)
    return k.pointer(address.value, source.dtype)


def _join_partials(
    k: Builder, result: Pointer, partials: Pointer, count: Value, width: Value, per_chunk: Value
) -> None:
    start, stop = k.share(width, per_chunk)
    lanes = k.target.lanes(partials.dtype)
    for at in k.vectors(stop, lanes, start):
        total = k.variable(k.constant(0, float64, lanes))
        for number in k.range(count):
            total.value += partials[at + number * width].to(float64)
        result[at] = total.value.to(partials.dtype)
