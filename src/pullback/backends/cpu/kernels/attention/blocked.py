"""Attention for a block of queries at a time, against a block of keys at a time.

Each query keeps its greatest score so far, the sum of its exponentials, and the values weighted by
those. When a later block of keys raises the greatest score, both sums shrink to match.
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.attention.operands import (
    HIDDEN,
    Bias,
    Heads,
    as_heads,
    finite_peak,
    normaliser,
    sizes_of,
)
from pullback.backends.cpu.kernels.attention.products import (
    KEYS_PER_BLOCK,
    Products,
    QueryBlock,
    queries_per_block,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.formulas.real_numbers import exp_of_nonpositive
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Callee
from pullback.ir.attention import SWAP_TIME_AND_HEADS
from pullback.ir.dtypes import int64
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View


def forward(
    program: CpuProgram,
    results: Sequence[View],
    queries: View,
    keys: View,
    values: View,
    bias: View | None,
    *,
    causal: bool,
    scale: float,
) -> None:
    output, statistics = results
    sizes, products = sizes_of(queries, values, causal=causal), Products(program, queries.dtype)
    queries, keys, values = map(products.readable, (queries, keys, values))
    blocks = queries.shape[0] * sizes.heads * ceil_div(sizes.queries, products.block)
    work = sizes.keys * (sizes.width + sizes.value_width)
    chunks, per_chunk = split(blocks, 4 * work)
    launch = program.launch(
        _attention, chunks, as_heads(output.transpose(SWAP_TIME_AND_HEADS)),
        statistics, statistics.strides[0], *map(as_heads, (queries, keys, values)),
        products.bias(bias, queries.shape[:2], sizes), float(scale), sizes, blocks, per_chunk,
        products.transposer(queries), products.scoring(keys), products.over_keys(values),
    )  # fmt: skip
    launch.flops = 2 * work * statistics.strides[0]


def _attention(
    k: Builder,
    output: Heads,
    statistics: Pointer,
    statistics_stride: Value,
    queries: Heads,
    keys: Heads,
    values: Heads,
    bias: Bias | None,
    scale: Value,
    sizes: list[Value],
    blocks: Value,
    per_chunk: Value,
    transpose: Callee,
    multiply_keys: Callee,
    weigh_values: Callee,
) -> None:
    _, query_count, _, width, value_width, _ = sizes
    dtype = statistics.dtype
    lanes, row_lanes = queries_per_block(dtype), k.target.lanes(dtype)
    pitch = (value_width + (row_lanes - 1)) & -row_lanes
    factors = k.workspace.cast(dtype)
    scores = factors + lanes
    transposed = scores + KEYS_PER_BLOCK * lanes
    sums = transposed + width * lanes
    blocks_per_head = (query_count + (lanes - 1)) // lanes
    for number in k.plain_range(*k.share(blocks, per_chunk)):
        head, first = number // blocks_per_head, number % blocks_per_head * lanes
        block = QueryBlock(k, head, first, sizes, scale.to(dtype), bias)
        transpose(transposed, block.row(queries, first), 0, block.count, 0, width)
        peak, total = (k.variable(k.constant(start, dtype, lanes)) for start in (HIDDEN, 0))
        for start in k.plain_range(0, block.keys, KEYS_PER_BLOCK):
            count, earlier_peak = k.smaller(block.keys - start, KEYS_PER_BLOCK), peak.value
            multiply_keys(scores, lanes, block.row(keys, start), transposed, count, lanes, width, 0)
            for key in k.range(count):
                at = Span(key * lanes, lanes)
                scores[at] = score = block.score(scores[at], start + key)
                peak.value = k.larger(score, peak.value)
            baseline, added = finite_peak(k, peak.value), k.variable(k.constant(0, dtype, lanes))
            for key in k.range(count):
                at = Span(key * lanes, lanes)
                scores[at] = weight = exp_of_nonpositive(k, scores[at] - baseline)
                added.value += weight
            with k.when(start > 0):
                shrinkage = exp_of_nonpositive(k, earlier_peak - baseline)
                total.value *= shrinkage
                factors.store(shrinkage, lanes)
                for row in k.plain_range(block.count):
                    for column in k.range(0, pitch, row_lanes):
                        sums[Span(row * pitch + column, row_lanes)] *= factors[row]
            total.value += added.value
            weighed = block.row(values, start)
            is_later = (start > 0).to(int64)
            weigh_values(sums, pitch, scores, weighed, block.count, value_width, count, is_later)
        at = Span(head * query_count + first, lanes, k.first_lanes(block.count, lanes))
        statistics[at] = finite_peak(k, peak.value)
        statistics[at + statistics_stride] = reciprocal = normaliser(k, total.value)
        factors.store(reciprocal, lanes)
        rows = block.row(output, first)
        for row in k.plain_range(block.count):
            for at in k.vectors(value_width, row_lanes):
                rows[at + row * output[3]] = sums[at + row * pitch] * factors[row]
