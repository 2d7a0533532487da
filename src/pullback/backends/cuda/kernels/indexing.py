"""Reading and writing by index arrays."""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.backends.cuda.kernels import packs
from pullback.backends.cuda.kernels.elementwise import THREADS
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import Array, written
from pullback.ir.dtypes import INEXACT, SIGNED, DType, int64, scatter_total, uint32, uint64
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, merge_axes


def gather(program: CudaProgram, results: Sequence[View], x: View, *indices: View) -> None:
    """Launches `x[indices]`, for index arrays of one shape along the leading axes."""
    places, x, axes = _locate(program, x, indices), x.as_bits(), len(indices)
    extents, (leading,) = merge_axes(x.shape[:axes], [x.strides[:axes]])
    sizes, (rest,) = merge_axes(x.shape[axes:], [x.strides[axes:]])
    lanes = packs.lanes_along_rows(x.restride(extents + sizes, leading + rest))
    _over_packs(
        program, "gather", places, prod(sizes), {"lanes": lanes},
        result=written(results[0].as_bits()), x=Array(x, leading), extents=extents,
        rest=Array(x, rest), rest_sizes=sizes,
    )  # fmt: skip


def scatter(
    program: CudaProgram, results: Sequence[View], x: View, values: View, *indices: View, mode: str
) -> None:
    """Launches a copy of `x` with `values` set or added at `indices`.

    The last of several values that are set wins. Those that are added arrive in any order.
    """
    result, rest = results[0], x.shape[len(indices) :]
    places, width = _locate(program, x, indices), prod(rest)
    if places.size == 0:
        program.copy(result, x)
        return
    values = program.reshaped(values.broadcast(places.shape + rest), (places.size, width))
    if mode == "set":
        program.copy(result, x)
        _set(program, result.as_bits(), values.as_bits(), places)
        return
    wide = _summed_as(result.dtype, places.size, prod(x.shape[: len(indices)]))
    sums = result if wide == result.dtype else program.scratch(result.shape, wide)
    program.copy(sums, x)
    _over_packs(
        program, "scatter_add", places, width, {"lanes": 1, "Sum": wide},
        result=written(sums), values=Array(values, values.strides),
    )  # fmt: skip
    program.copy(result, sums)


def _summed_as(dtype: DType, count: int, rows: int) -> DType:
    """A dtype with an atomic addition, whose sums give those of `dtype` when they are cast."""
    if dtype in INEXACT:
        return scatter_total(dtype, count, rows)
    return uint64 if dtype.itemsize == 8 else uint32


def _set(program: CudaProgram, result: View, values: View, places: View) -> None:
    width = values.shape[1]
    claims = program.scratch((result.size // width,), uint64)
    for clears in (True, False):
        constants = {"lanes": 1, "clears": clears}
        _over_packs(program, "claim", places, 1, constants, claims=written(claims))
    lanes = packs.lanes_along_rows(values, result.restride((claims.size, width), (width, 1)))
    _over_packs(
        program, "scatter_set", places, width, {"lanes": lanes},
        result=written(result), values=Array(values, values.strides), claims=claims,
    )  # fmt: skip


def iota(program: CudaProgram, results: Sequence[View], **_: Any) -> None:
    """Launches 0, 1, 2, ... in int64."""
    size = results[0].size
    blocks = ceil_div(size, THREADS)
    program.enqueue("elementwise.iota", blocks, THREADS, {}, result=written(results[0]), size=size)


def _locate(program: CudaProgram, x: View, indices: Sequence[View]) -> View:
    """The row that each position of the index arrays names, counted through the indexed axes."""
    places, extents = program.scratch(indices[0].shape, int64), x.shape[: len(indices)]
    axes = f"an axis of size {extents[0]}" if len(extents) == 1 else f"axes of sizes {extents}"
    failure = program.failure(IndexError, f"index: an index is out of range for {axes}")
    for axis, (index, extent) in enumerate(zip(indices, extents, strict=True)):
        sizes, (strides,) = merge_axes(index.shape, [index.strides])
        program.enqueue(
            "indexing.locate", ceil_div(places.size, THREADS), THREADS,
            {"is_first": axis == 0, "is_signed": index.dtype in SIGNED},
            places=written(places), index=Array(index, strides), sizes=sizes, count=places.size,
            extent=extent, failure=failure,
        )  # fmt: skip
    return places


def _over_packs(
    program: CudaProgram,
    function: str,
    places: View,
    width: int,
    constants: dict[str, Any],
    **fields: Any,
) -> None:
    size = places.size * width
    program.enqueue(
        f"indexing.{function}", ceil_div(size, constants["lanes"] * THREADS), THREADS,
        constants | {"Index": packs.index_type(size)},
        places=places, count=places.size, width=width, **fields,
    )  # fmt: skip
