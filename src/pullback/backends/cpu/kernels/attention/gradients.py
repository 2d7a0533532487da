"""The gradients of attention, from weights that are found again a block at a time.

With `P` for the weights and `G` for the output's gradient, the scores' gradient is
`P * (G·Vᵀ - sum(G * output))`. Every block of queries adds to the gradients of the keys and
values, so a thread takes a whole head. It starts from the last block, which sees every key, and so
those gradients need no zeroing. If there are few heads and many queries, each head's blocks are
dealt out to several *parts*, which add to zeroed gradients of their own.
"""

from collections.abc import Sequence

import numpy as np

from pullback.backends.cpu.kernels.attention.operands import (
    Bias,
    Heads,
    as_heads,
    check,
    sizes_of,
)
from pullback.backends.cpu.kernels.attention.products import (
    KEYS_PER_BLOCK,
    Products,
    QueryBlock,
    queries_per_block,
)
from pullback.backends.cpu.kernels.reduce import reduce
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.formulas.real_numbers import exp_of_nonpositive
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Callee
from pullback.ir.attention import SWAP_TIME_AND_HEADS
from pullback.ir.dtypes import int64, working
from pullback.ir.views import View

_JOBS_WANTED = 8
_FEWEST_QUERIES_PER_PART = 256


def backward(
    program: CpuProgram,
    results: Sequence[View],
    gradient: View,
    output: View,
    statistics: View,
    queries: View,
    keys: View,
    values: View,
    bias: View | None = None,
    *,
    causal: bool,
    scale: float,
) -> None:
    """Launches the gradients of the queries, the keys and the values.

    The results may have any strides, so long as their rows are contiguous.
    """
    check(queries, keys, values)
    sizes, products = sizes_of(queries, values, causal=causal), Products(program, queries.dtype)
    heads = queries.shape[0] * sizes.heads
    parts = max(min(_JOBS_WANTED // heads, sizes.queries // _FEWEST_QUERIES_PER_PART), 1)
    sums = [_sums(program, *pair) for pair in zip(results, (1, parts, parts), strict=True)]
    gradient = gradient.transpose(SWAP_TIME_AND_HEADS)
    output = program.contiguous(output).transpose(SWAP_TIME_AND_HEADS)
    statistics = program.contiguous(statistics)
    gradient, queries, keys, values = map(products.readable, (gradient, queries, keys, values))
    work = sizes.queries * sizes.keys * (3 * sizes.width + 2 * sizes.value_width)
    chunks, per_chunk = split(heads * parts, work // parts // 8)
    routines = (
        products.transposer(queries), products.transposer(gradient),
        products.scoring(keys), products.scoring(values),
        products.over_keys(keys), products.over_queries(queries), products.over_queries(gradient),
    )  # fmt: skip
    targets = [(view, view.strides[1], view.strides[3], view.strides[2]) for view in sums]
    launch = program.launch(
        _attention_backward, chunks, targets, [view.strides[0] for view in sums[1:]],
        [as_heads(view) for view in (gradient, output, queries, keys, values)],
        statistics, statistics.size // 2, products.bias(bias, queries.shape[:2], sizes),
        float(scale), sizes, parts, heads * parts, per_chunk, routines,
    )  # fmt: skip
    launch.flops = 2 * work * heads
    for result, summed in zip(results, sums, strict=True):
        if summed.shape[0] > 1:
            by_part, summed = summed, program.scratch((1, *result.shape), summed.dtype)
            reduce(program, [summed], by_part, kind="sum", axes=(0,))
        if summed.buffer is not result.buffer:
            program.copy(result.broadcast(summed.shape), summed)


def _sums(program: CpuProgram, result: View, parts: int) -> View:
    """Where a gradient is added up, with a first axis for the parts."""
    dtype, shape = working(result.dtype), (parts, *result.shape)
    if parts == 1 and dtype == result.dtype:
        return result.broadcast(shape)
    sums = program.scratch(shape, dtype)
    if parts > 1:
        program.copy(sums, program.constant(np.zeros((), dtype)))
    return sums


def _attention_backward(
    k: Builder,
    results: list[Heads],
    part_strides: list[Value],
    operands: list[Heads],
    statistics: Pointer,
    statistics_stride: Value,
    bias: Bias | None,
    scale: Value,
    sizes: list[Value],
    parts: Value,
    jobs: Value,
    per_chunk: Value,
    routines: list[Callee],
) -> None:
    of_queries, of_keys, of_values = results
    gradient, output, queries, keys, values = operands
    transpose_queries, transpose_gradient, multiply_keys, multiply_values = routines[:4]
    weigh_keys, weigh_queries, weigh_gradient = routines[4:]
    _, query_count, _, width, value_width, _ = sizes
    dtype = statistics.dtype
    lanes, scale = queries_per_block(dtype), scale.to(dtype)
    by_query = k.workspace.cast(dtype)
    weights = by_query + lanes
    changes = weights + KEYS_PER_BLOCK * lanes
    transposed_queries = changes + KEYS_PER_BLOCK * lanes
    transposed_gradient = transposed_queries + width * lanes
    last_block = (query_count - 1) & -lanes
    for job in k.plain_range(*k.share(jobs, per_chunk)):
        head, part = job // parts, job % parts
        for done in k.plain_range(part * lanes, query_count, parts * lanes):
            first, adds = last_block - done, ((done > 0) | (parts > 1)).to(int64)
            block = QueryBlock(k, head, first, sizes, scale, bias)
            asking, upstream = block.row(queries, first), block.row(gradient, first)
            rows = block.count
            transpose_queries(transposed_queries, asking, 0, rows, 0, width)
            transpose_gradient(transposed_gradient, upstream, 0, rows, 0, value_width)
            drift = _row_products(k, block, by_query, gradient, output, value_width)
            at = Span(head * query_count + first, lanes, k.first_lanes(rows, lanes))
            peak, reciprocal = statistics[at], statistics[at + statistics_stride]
            for start in k.plain_range(0, block.keys, KEYS_PER_BLOCK):
                count = k.smaller(block.keys - start, KEYS_PER_BLOCK)
                asked, answers = block.row(keys, start), block.row(values, start)
                multiply_keys(weights, lanes, asked, transposed_queries, count, lanes, width, 0)
                multiply_values(
                    changes, lanes, answers, transposed_gradient, count, lanes, value_width, 0
                )
                for key in k.range(count):
                    at = Span(key * lanes, lanes)
                    distance = block.score(weights[at], start + key) - peak
                    weights[at] = weight = exp_of_nonpositive(k, distance) * reciprocal
                    changes[at] = weight * (changes[at] - drift) * scale
                target = block.row(of_values, start) + part * part_strides[1], of_values[3]
                weigh_gradient(*target, weights, upstream, count, value_width, rows, adds)
                target = block.row(of_keys, start) + part * part_strides[0], of_keys[3]
                weigh_queries(*target, changes, asking, count, width, rows, adds)
                target = block.row(of_queries, first), of_queries[3]
                weigh_keys(*target, changes, asked, rows, width, count, (start > 0).to(int64))


def _row_products(
    k: Builder, block: QueryBlock, room: Pointer, left: Heads, right: Heads, width: Value
) -> Value:
    """For each query of the block, the dot product of its rows in two operands."""
    lanes = k.target.lanes(room.dtype)
    left_rows, right_rows = block.row(left, block.first), block.row(right, block.first)
    for row in k.plain_range(block.count):
        total = k.variable(k.constant(0, room.dtype, lanes))
        for at in k.vectors(width, lanes):
            pair = left_rows[at + row * left[3]], right_rows[at + row * right[3]]
            total.value = k.fma(*pair, total.value)
        room[row] = k.fold(total.value, Value.__add__)
    products: Value = room.load(block.lanes)
    return products
