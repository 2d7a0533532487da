"""Attention for a few queries, as when text is generated from a cache of keys and values.

The time goes into reading that cache, so each query reads it once, in place and in any dtype, with
its vectors along the width. The scores of a few queries take only linear memory.
"""

from collections.abc import Iterator, Sequence

from pullback.backends.cpu.kernels.attention.operands import (
    HIDDEN,
    Bias,
    Heads,
    as_heads,
    biased,
    finite_peak,
    normaliser,
    row_of,
    sizes_of,
)
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.formulas.real_numbers import exp_of_nonpositive
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.attention import SWAP_TIME_AND_HEADS
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View

_SUMS_IN_REGISTERS = 8
_KEYS_AHEAD = 8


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
    sizes, rows = sizes_of(queries, values, causal=causal), statistics.strides[0]
    operands = [
        as_heads(view if view.strides[3] == 1 else program.contiguous(view))
        for view in (queries, keys, values)
    ]
    if bias is not None:
        bias = bias.broadcast((*queries.shape[:3], sizes.keys))
    work = sizes.keys * (sizes.width + sizes.value_width)
    chunks, per_chunk = split(rows, work)
    lanes = program.target.lanes(statistics.dtype)
    scores = program.scratch((chunks, ceil_div(sizes.keys, lanes) * lanes), statistics.dtype)
    launch = program.launch(
        _decode, chunks, as_heads(output.transpose(SWAP_TIME_AND_HEADS)), statistics, *operands,
        bias and (*as_heads(bias), bias.strides[3]), scores, scores.strides[0], float(scale), sizes,
        rows, per_chunk, width=sizes.width, value_width=sizes.value_width,
    )  # fmt: skip
    launch.flops = 2 * work * rows


def _spans(k: Builder, start: int, stop: int, lanes: int) -> Iterator[Span]:
    for first in range(start, stop, lanes):
        yield Span(
            first, lanes, k.first_lanes(stop - first, lanes) if first + lanes > stop else None
        )


def _decode(
    k: Builder,
    output: Heads,
    statistics: Pointer,
    queries: Heads,
    keys: Heads,
    values: Heads,
    bias: Bias | None,
    scratch: Pointer,
    pitch: Value,
    scale: Value,
    sizes: list[Value],
    rows: Value,
    per_chunk: Value,
    *,
    width: int,
    value_width: int,
) -> None:
    heads, query_count, key_count, _, _, reach = sizes
    dtype, scores = statistics.dtype, scratch + k.chunk * pitch
    lanes = k.target.lanes(dtype)
    zero = k.constant(0, dtype, lanes)
    for row in k.plain_range(*k.share(rows, per_chunk)):
        head, number = row // query_count, row % query_count
        seen = k.smaller(number + reach + 1, key_count)
        query, first_key = row_of(queries, head, heads, number), row_of(keys, head, heads)
        biases = bias and row_of(bias[:4], head, heads, number)
        peak = k.variable(k.constant(HIDDEN, dtype))
        for key in k.range(seen):
            line, products = first_key + key * keys[3], zero
            for at in _spans(k, 0, width, lanes):
                (line + (_KEYS_AHEAD * keys[3] + at.start)).prefetch()
                products = k.fma(query[at], line[at], products)
            score = k.fold(products, Value.__add__) * scale.to(dtype)
            if bias is not None and biases is not None:
                score = biased(k, score, biases[key * bias[4]])
            scores[key] = score
            peak.value = k.larger(score, peak.value)
        baseline, total = finite_peak(k, peak.value), k.variable(zero)
        for key in k.range(0, seen, lanes):
            at = Span(key, lanes)
            distances = k.select(k.first_lanes(seen - key, lanes), scores[at] - baseline, HIDDEN)
            scores[at] = weights = exp_of_nonpositive(k, distances)
            total.value += weights
        reciprocal = normaliser(k, k.fold(total.value, Value.__add__))
        statistics[row], statistics[rows + row] = baseline, reciprocal
        first_value, target = row_of(values, head, heads), row_of(output, head, heads, number)
        for start in range(0, value_width, _SUMS_IN_REGISTERS * lanes):
            stop = min(start + _SUMS_IN_REGISTERS * lanes, value_width)
            sums = [(at, k.variable(zero)) for at in _spans(k, start, stop, lanes)]
            for key in k.range(seen):
                line, weight = first_value + key * values[3], scores[key]
                for at, summed in sums:
                    (line + (_KEYS_AHEAD * values[3] + at.start)).prefetch()
                    summed.value = k.fma(weight, line[at], summed.value)
            for at, summed in sums:
                target[at] = summed.value * reciprocal
