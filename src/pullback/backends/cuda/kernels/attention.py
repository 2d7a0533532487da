"""Attention on cuBLAS, with one kernel between the products.

The operands are laid out as `pullback.ir.attention` says.
Queries are taken a block at a time,
so memory is linear in the length. Scores stay in float32 for half precision, and the weights are
rounded to it for the tensor cores. The backward pass finds the weights again.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pullback.backends.cuda.kernels import gemm, rows
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import Array, written
from pullback.ir.attention import SWAP_TIME_AND_HEADS
from pullback.ir.dtypes import FLOAT, DType, working
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

MOST_SCORES = 1 << 26
FEWEST_QUERIES = 64


def forward(
    program: CudaProgram,
    results: Sequence[View],
    queries: View,
    keys: View,
    values: View,
    bias: View | None = None,
    *,
    causal: bool,
    scale: float,
) -> None:
    """Launches the output and the statistics. `bias` broadcasts to the scores, and is added."""
    queries, keys, values = _stacked(program, queries, keys, values)
    output, statistics = results[0].transpose(SWAP_TIME_AND_HEADS), results[1]
    for first, count in _blocks(queries, keys):
        peaks, normalisers = (statistics.narrow(0, at, 1).narrow(3, first, count) for at in (0, 1))
        weights = _weights(
            program, queries, keys, bias, first, count, causal=causal, scale=scale,
            peaks=written(peaks, peaks.strides[1:]),
            normalisers=written(normalisers, normalisers.strides[1:]), of_products=None,
        )  # fmt: skip
        gemm.matmul(program, [output.narrow(2, first, count)], weights, values)


def backward(
    program: CudaProgram,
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
    """Launches the gradients of the queries, the keys and the values."""
    gradient = gradient.transpose(SWAP_TIME_AND_HEADS)
    queries, keys, values, gradient = _stacked(program, queries, keys, values, gradient)
    of_queries, *goals = (result.transpose(SWAP_TIME_AND_HEADS) for result in results)
    wide, totals = working(queries.dtype), list[View]()
    for first, count in _blocks(queries, keys):
        incoming = gradient.narrow(2, first, count)
        of_weights = _product(program, incoming, values.swapped(), wide)
        of_products = program.scratch(of_weights.shape, queries.dtype)
        weights = _weights(
            program, queries, keys, bias, first, count, causal=causal, scale=scale, peaks=None,
            of_weights=rows.reading(rows.as_matrix(program, of_weights)),
            of_products=rows.writing(rows.as_matrix(program, of_products)),
        )  # fmt: skip
        gemm.matmul(program, [of_queries.narrow(2, first, count)], of_products, keys)
        factors = (of_products, queries.narrow(2, first, count)), (weights, incoming)
        shares = [_product(program, a.swapped(), b, wide) for a, b in factors]
        for total, share in zip(totals, shares, strict=False):
            program.single([total], total, share, name="add")
        totals = totals or shares
    for goal, total in zip(goals, totals, strict=True):
        program.copy(goal, total)


def _stacked(program: CudaProgram, *operands: View) -> list[View]:
    """The operands in a form that cuBLAS takes, so that no product copies them again."""
    if any(view.dtype not in FLOAT or view.size == 0 for view in operands):
        raise Unsupported(f"no attention kernel for {operands[0].dtype}, or for empty operands")
    return [gemm.readable(program, view) for view in operands]


def _blocks(queries: View, keys: View) -> Iterator[tuple[int, int]]:
    """The first query of each block, and how many it has."""
    batch, heads, count, _ = queries.shape
    most = max(MOST_SCORES // (batch * heads * keys.shape[2]) // FEWEST_QUERIES, 1) * FEWEST_QUERIES
    return ((first, min(most, count - first)) for first in range(0, count, most))


def _product(program: CudaProgram, a: View, b: View, dtype: DType) -> View:
    result = program.scratch((*a.shape[:-1], b.shape[-1]), dtype)
    gemm.matmul(program, [result], a, b)
    return result


def _weights(
    program: CudaProgram,
    queries: View,
    keys: View,
    bias: View | None,
    first: int,
    count: int,
    *,
    causal: bool,
    scale: float,
    **more: Any,
) -> View:
    """Launches the weights of a block of queries, and what the fields in `more` ask for."""
    block, length = queries.narrow(2, first, count), keys.shape[2]
    products = _product(program, block, keys.swapped(), working(queries.dtype))
    weights = program.scratch(products.shape, queries.dtype)
    source, target = rows.as_matrix(program, products), rows.as_matrix(program, weights)
    bias = bias and bias.broadcast((*queries.shape[:3], length)).narrow(2, first, count)
    blocks, threads, constants, sizes = rows.plan(source, target, most_elements=16)
    launch = program.enqueue(
        "attention.attention_weights", blocks, threads, constants,
        weights=rows.writing(target), products=rows.reading(source), queries=block.shape[:3],
        bias=bias and Array(bias, bias.strides[:3]), bias_stride=bias and bias.strides[3],
        reach=first + length - queries.shape[2] if causal else length, scale=float(scale),
        **sizes, **more,
    )  # fmt: skip
    launch.flops = 6 * products.size
    return weights
