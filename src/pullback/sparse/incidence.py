"""Which elements of a primitive's operands each element of its results may depend on.

A value's *dependence* is a boolean SciPy matrix with a row for each of its elements, and a column
for each element of the argument. Rules look at shapes and at integer operands, never at floats, so
what they find holds at every point. They may find too much, but never too little.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from pullback.core.calls import Call
from pullback.ir.dtypes import INEXACT
from pullback.ir.views import Shape
from pullback.ir.windows import axes_of
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.networks.windows import taps_inside
from pullback.ops.reductions.basic import Reduction, kept_shape
from pullback.ops.shapes.slicing import SLICE, WRITE_SLICE
from pullback.ops.shapes.writes import IndexedWrite
from pullback.sparse import checks
from pullback.sparse.primitives.layout import rows_of_entries
from pullback.sparse.structure import Indices

Dependence: TypeAlias = Any
Integers: TypeAlias = Callable[[int], Indices]
"""The value of the operand at a position. It raises `UnknownIndices` if it cannot tell."""

MOST_ENTRIES = 100_000_000

_MOVERS = {
    "reshape", "transpose", "broadcast", "slice", "write_slice", "split", "concat", "gather",
    "scatter", "sparse_spread", "sparse_permute",
}  # fmt: skip
_COPIES = {"identity", "copy", "barrier", "transfer", "unused"}
_ALONG_LAST_AXIS = {"sort", "softmax"}
_ON_MATRICES = {"svd", "inv", "det", "slogdet", "eigh", "eig", "cholesky", "qr", "solve"}


class UnknownIndices(Exception):
    """An integer operand differs from point to point."""


def numbered(shape: Shape) -> Indices:
    return np.arange(prod(shape)).reshape(shape)


def linked(targets: Any, sources: Any, count: int, dependence: Dependence) -> Dependence:
    """The dependence of `count` elements, of which each of `targets` reads its one of `sources`."""
    targets, sources = (each.ravel() for each in np.broadcast_arrays(targets, sources))
    entries = int(np.diff(dependence.indptr)[sources].sum(dtype=np.int64))
    if entries > MOST_ENTRIES:
        raise OverflowError(entries)
    links = checks.scipy_module("jacobian", "sparse").csr_array(
        (np.ones(sources.size, bool), (targets, sources)), (count, dependence.shape[0])
    )
    return links @ dependence


def mixed(dependence: Dependence, shape: Shape, axes: Sequence[int], onto: Shape) -> Dependence:
    """For a result that broadcasts from `shape`, but reads all of the elements along `axes`."""
    lanes = numbered(kept_shape(shape, axes))
    if axes:
        dependence = linked(lanes, numbered(shape), lanes.size, dependence)
    if lanes.size == prod(onto):
        return dependence
    return linked(numbered(onto), lanes, prod(onto), dependence)


def through_all(call: Call, at: int, dependence: Dependence) -> list[Dependence]:
    """For a primitive of which nothing is known."""
    size = call.operands[at].size
    return [mixed(dependence, (size,), [0], (spec.size,)) for spec in call.results]


def through(
    call: Call, at: int, dependence: Dependence, integers: Integers
) -> list[Dependence] | None:
    """Each result's dependence through the operand at `at`, or None if there is no rule."""
    primitive, params, shape = call.primitive, call.params, call.operands[at].shape
    name, onto, ndim = primitive.name, call.results[0].shape, len(shape)
    if name in _COPIES:
        return [dependence]
    if isinstance(primitive, Pointwise):
        return [mixed(dependence, shape, [], spec.shape) for spec in call.results]
    if isinstance(primitive, IndexedWrite) and params.get("mode") == "add":
        if at == 0:
            return [dependence]
        if primitive is WRITE_SLICE:
            targets = SLICE.twin(np, numbered(onto), bounds=params["bounds"])
        else:
            targets = numbered(onto)[tuple(map(integers, range(2, len(call.operands))))]
        return [linked(targets, numbered(shape), prod(onto), dependence)]
    if name in _MOVERS:
        return _moved(call, at, dependence, integers)
    if isinstance(primitive, Reduction) or name.endswith("fftn"):
        return [mixed(dependence, shape, params["axes"], _with_axes(call))]
    if name in ("cumsum", "cumprod"):
        return [mixed(dependence, shape, [params["axis"]], onto)]
    if name in _ALONG_LAST_AXIS:
        return [mixed(dependence, shape, [ndim - 1], onto)]
    if name in ("matmul", "fast_matmul"):
        return [mixed(dependence, shape, [ndim - 1 - at], onto)]
    if name in _ON_MATRICES:
        return _by_matrix(call, at, dependence)
    if name in ("convolution", "convolution_transpose") and at == 0:
        return [_convolved(call, dependence)]
    if name in ("sparse_matmul", "sparse_sampled", "sparse_row_sum", "sparse_softmax"):
        return [_on_pattern(call, at, dependence, integers)]
    return None


def _with_axes(call: Call) -> Shape:
    """The result's shape, with the axes put back that a reduction dropped."""
    if isinstance(call.primitive, Reduction):
        return kept_shape(call.operands[0].shape, call.params["axes"])
    return call.results[0].shape


def _moved(call: Call, at: int, dependence: Dependence, integers: Integers) -> list[Dependence]:
    """The twin, run on the numbers of the elements, shows where each of them goes."""

    def stand_in(position: int) -> Indices:
        spec = call.operands[position]
        if spec.dtype not in INEXACT:
            return integers(position)
        return numbered(spec.shape) if position == at else np.full(spec.shape, -1)

    moved = call.primitive.twin(np, *map(stand_in, range(len(call.operands))), **call.params)
    results = []
    for sources in map(np.ravel, [moved] if call.is_single else moved):
        (targets,) = np.nonzero(sources >= 0)
        results.append(linked(targets, sources[targets], sources.size, dependence))
    return results


def _by_matrix(call: Call, at: int, dependence: Dependence) -> list[Dependence]:
    *batch, rows, columns = call.operands[at].shape
    ndim = max(spec.ndim for spec in call.operands) - 2
    return [
        mixed(
            dependence,
            (*batch, rows * columns),
            [len(batch)],
            (*spec.shape[:ndim], prod(spec.shape[ndim:])),
        )
        for spec in call.results
    ]


def _convolved(call: Call, dependence: Dependence) -> Dependence:
    shape, window, onto = call.operands[0].shape, call.operands[1].shape[:-2], call.results[0].shape
    pixels = (*onto[:-1], 1)
    by_pixel = mixed(dependence, shape, [len(shape) - 1], (*shape[:-1], 1))
    sources, targets = numbered((*shape[:-1], 1)), numbered(pixels)
    is_forward = call.primitive.name == "convolution"
    image, result = (shape, onto) if is_forward else (onto, shape)
    options = {name: call.params[name] for name in ("stride", "dilation", "padding")}
    total = linked(np.arange(0), np.arange(0), targets.size, by_pixel)
    for _, outputs, cells in taps_inside(axes_of(image, result, window, **options)):
        to, of = (outputs, cells) if is_forward else (cells, outputs)
        total = total + linked(targets[to], sources[of], targets.size, by_pixel)
    return mixed(total, pixels, [], onto)


def _on_pattern(call: Call, at: int, dependence: Dependence, integers: Integers) -> Dependence:
    name, shape, onto = call.primitive.name, call.operands[at].shape, call.results[0].shape
    first = 2 if name in ("sparse_matmul", "sparse_sampled") else 1
    indptr, columns = integers(first), integers(first + 1)
    rows, entries = rows_of_entries(np, indptr, columns.size), np.arange(columns.size)
    if name == "sparse_sampled":
        return linked(entries[:, None], numbered(shape)[(rows, columns)[at]], onto[0], dependence)
    if name == "sparse_matmul" and at == 1:
        return linked(numbered(onto)[rows], numbered(shape)[columns], prod(onto), dependence)
    by_row = linked(rows, entries, indptr.size - 1, dependence)
    if name == "sparse_softmax":
        return linked(entries, rows, entries.size, by_row)
    return mixed(by_row, (onto[0], 1), [], onto)
