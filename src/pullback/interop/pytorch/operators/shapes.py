"""Operators that move elements about."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.table import rule
from pullback.ir.dtypes import DType
from pullback.ops.shapes.matrices import diagonal as last_diagonal
from pullback.ops.values.conversion import cast

_TO_THE_END = 2**63 - 1

rule("view reshape _unsafe_view")(pb.reshape)
rule("view_as reshape_as")(lambda x, other: x.reshape(other.shape))
rule("expand_as")(lambda x, other: pb.broadcast_to(x, other.shape))
rule("permute")(pb.permute_dims)
rule("transpose.int swapaxes swapdims")(lambda x, a, b: x.swapaxes(a, b) if x.ndim else x)
rule("t numpy_T")(lambda x: pb.permute_dims(x, range(x.ndim)[::-1]))
rule("mT")(pb.matrix_transpose)
rule("movedim.int movedim.intlist")(pb.moveaxis)
rule("unsqueeze")(pb.expand_dims)
rule("flatten.using_ints")(lambda x, first, last: x.flatten(first, last) if x.ndim else x[None])
rule("flip")(lambda x, axes: pb.flip(x, tuple(axes)) if x.ndim else x)
rule("roll")(lambda x, shifts, axes: pb.roll(x, shifts, tuple(axes) or None))
rule("repeat")(pb.tile)
rule("tril")(pb.tril)
rule("triu")(pb.triu)
rule("unbind.int")(pb.unstack)
rule("view_as_real")(lambda x: pb.stack([x.real, x.imag], -1))
rule("view_as_complex")(lambda x: pb.complex(x[..., 0], x[..., 1]))


def along(x: Tensor, axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to one axis."""
    return (*[slice(None)] * (axis % x.ndim), index)


@rule("expand")
def expand(x: Tensor, shape: Sequence[int], implicit: bool = False) -> Tensor:
    old = (*[1] * (len(shape) - x.ndim), *x.shape)
    return pb.broadcast_to(x, [a if b == -1 else b for a, b in zip(old, shape, strict=True)])


@rule("unflatten.int")
def unflatten(x: Tensor, axis: int, sizes: Sequence[int]) -> Tensor:
    axis %= x.ndim
    return x.reshape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@rule("squeeze squeeze.dim squeeze.dims")
def squeeze(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    """An axis whose size is not 1 stays."""
    named = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return x.squeeze(tuple(axis for axis in named if x.ndim and x.shape[axis] == 1))


def _slice(start: int | None, stop: int | None, step: int) -> slice:
    return slice(start, None if type(stop) is int and stop == _TO_THE_END else stop, step)


@rule("slice.Tensor")
def sliced(x: Tensor, axis: int, start: int | None, stop: int | None, step: int) -> Tensor:
    return x[along(x, axis, _slice(start, stop, step))]


@rule("select.int")
def select(x: Tensor, axis: int, index: int) -> Tensor:
    return x[along(x, axis, index)]


@rule("select_scatter")
def with_selected(x: Tensor, values: Tensor, axis: int, index: Any) -> Tensor:
    result = x.copy()
    result[along(x, axis, index)] = cast(values, x.dtype)
    return result


@rule("slice_scatter")
def with_slice(
    x: Tensor, values: Tensor, axis: int, start: int | None, stop: int | None, step: int
) -> Tensor:
    return with_selected(x, values, axis, _slice(start, stop, step))


@rule("split_with_sizes")
def split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    return pb.split(x, list(accumulate(sizes[:-1])), axis)


@rule("split.Tensor")
def split_evenly(x: Tensor, size: int, axis: int) -> list[Tensor]:
    """The last piece may be shorter."""
    count = -(-x.shape[axis] // size) if size else 1
    return split(x, [size] * max(count, 1), axis)


@rule("chunk")
def chunk(x: Tensor, count: int, axis: int) -> list[Tensor]:
    length = x.shape[axis]
    return split_evenly(x, -(-length // count), axis) if length else [x] * count


@rule("cat concat")
def concat(parts: Sequence[Tensor], axis: int, *, dtype: DType) -> Tensor:
    """An empty vector may stand among tensors of any shape."""
    kept = [cast(part, dtype) for part in parts if part.shape != (0,)]
    return pb.concat(kept, axis) if kept else parts[0]


@rule("stack")
def stack(parts: Sequence[Tensor], axis: int, *, dtype: DType) -> Tensor:
    return pb.stack([cast(part, dtype) for part in parts], axis)


@rule("diagonal")
def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    return last_diagonal(pb.moveaxis(x, (first, second), (-2, -1)), offset)


@rule("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    starts = pb.arange((x.shape[axis] - size) // step + 1, device=x.device) * step
    windows = pb.take(x, starts[:, None] + pb.arange(size, device=x.device), axis)
    return pb.moveaxis(windows, axis + 1, -1)


@rule("pad")
def pad(x: Tensor, widths: Sequence[int], mode: Any, value: float | None = None) -> Tensor:
    """`widths` are pairs, from the last axis backwards. A negative one cuts."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2)
    pairs += zip(widths[-2::-2], widths[::-2], strict=True)
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    fill = pb.asarray(value or 0, x.dtype, device=x.device)
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)
    if mode == "circular":  # It alone wraps around what the cut leaves.
        return pb.pad(x[kept], added, "wrap")
    return pb.pad(x, added, "edge" if mode == "replicate" else mode, constant_values=fill)[kept]


rule("constant_pad_nd")(lambda x, widths, value: pad(x, widths, "constant", value))
for _rank in "123":
    rule(f"reflection_pad{_rank}d")(lambda x, widths: pad(x, widths, "reflect"))
    rule(f"replication_pad{_rank}d")(lambda x, widths: pad(x, widths, "replicate"))
