"""How the attention kernels find a head's rows, and which scores count."""

from typing import NamedTuple, TypeAlias

from pullback.codegen.language import Builder, Pointer, Value
from pullback.ir.dtypes import FLOAT
from pullback.ir.failures import Unsupported
from pullback.ir.views import View

Heads: TypeAlias = tuple[Pointer, Value, Value, Value]
"""The first element, and the strides of the batch, the heads and the rows. Rows are contiguous."""
Bias: TypeAlias = tuple[Pointer, Value, Value, Value, Value]
"""The first element, and the strides of all four axes."""

MOST_WIDTH = 1 << 10
"""Blocks of wider heads would crowd the workspace, and decoding would unroll too far."""
HIDDEN = float("-inf")


class Sizes(NamedTuple):
    """Query `i` sees the keys up to `i + reach`."""

    heads: int
    queries: int
    keys: int
    width: int
    value_width: int
    reach: int


def sizes_of(queries: View, values: View, *, causal: bool) -> Sizes:
    _, heads, count, width = queries.shape
    keys, value_width = values.shape[2:]
    return Sizes(heads, count, keys, width, value_width, keys - count if causal else keys)


def check(queries: View, keys: View, values: View) -> None:
    if queries.dtype not in FLOAT or 0 in (queries.size, keys.size, values.size):
        raise Unsupported(f"no attention kernel for {queries.dtype}, or for empty operands")
    if max(keys.shape[3], values.shape[3]) > MOST_WIDTH:
        raise Unsupported(f"no attention kernel for heads wider than {MOST_WIDTH}")
    if max(queries.shape[2], keys.shape[2]) >= 1 << 30:
        raise Unsupported("positions are compared in 32 bits")


def as_heads(view: View) -> tuple[View, int, int, int]:
    """The kernel argument for a view of four axes."""
    return view, view.strides[0], view.strides[1], view.strides[2]


def row_of(operand: Heads, head: Value, heads: Value, row: Value | int = 0) -> Pointer:
    """A row of the `head`-th head, counted through the whole batch."""
    first, batch_stride, head_stride, row_stride = operand
    return first + (head // heads * batch_stride + head % heads * head_stride + row * row_stride)


def biased(k: Builder, scores: Value, bias: Value) -> Value:
    """The sum, where a bias of minus infinity hides even a score that is not finite."""
    return k.select(bias == HIDDEN, bias, scores + bias)


def finite_peak(k: Builder, peak: Value) -> Value:
    """What to subtract from a query's scores: 0 if all of them are hidden."""
    return k.select(peak == HIDDEN, 0, peak)


def normaliser(k: Builder, total: Value) -> Value:
    """The reciprocal of a sum of exponentials, or 0 for a query that sees no key."""
    return k.select(total == 0, 0, 1 / total)
