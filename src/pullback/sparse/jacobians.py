"""Sparse Jacobians, from one batched sweep with an element for each colour."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.autodiff.batching import Mapped, Role, map_first_axis
from pullback.autodiff.forward import pushforward
from pullback.autodiff.reverse import Evaluation
from pullback.autodiff.trace import Trace
from pullback.autodiff.trees import leaf_tensor
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.indexing.gather import GATHER
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.slicing import concat
from pullback.ops.values.creation import positions
from pullback.sparse import checks
from pullback.sparse.colouring import colour_columns
from pullback.sparse.completeness import direction_like, if_complete
from pullback.sparse.dependence import dependence_of
from pullback.sparse.pattern import Pattern, index_tensor
from pullback.sparse.primitives.layout import rows_of_entries
from pullback.sparse.tensor import SparseTensor
from pullback.transforms.jacobians import goes_forward


def jacobian(
    f: Callable[[Tensor], Any],
    x: TensorLike,
    *,
    pattern: SparseTensor | None = None,
    holomorphic: bool = False,
    check_pattern: bool = True,
) -> SparseTensor:
    """The Jacobian of `f` at `x`, as a differentiable sparse matrix of shape `(f(x).size, x.size)`.

    The pattern is found from the operations that `f` runs, and holds at every `x`. Columns that
    share no row are computed together, or rows that share no column if that takes fewer passes.

    Finding the pattern costs more than the passes. To do it once, compile the caller, or give an
    earlier result as `pattern`, which must include every entry that is not zero. One more pass, in
    a random direction, raises `ValueError` if it does not, unless `check_pattern` is false.

    >>> pb.sparse.jacobian(lambda x: x[1:] * x[:-1], pb.tensor([1.0, 2.0, 3.0])).to_dense()
    tensor([[2., 1., 0.],
            [0., 3., 2.]])
    """
    x = as_tensor(x)

    def function(point: Tensor) -> Tensor:
        result = f(point)
        if isinstance(result, tuple | dict | SparseTensor):
            raise TypeError(
                f"jacobian: the function must return one dense tensor, got a "
                f"{type(result).__name__}. Join the parts with pb.concat"
            )
        return leaf_tensor("jacobian", result)

    if pattern is None:
        trace = Trace("jacobian", lambda point: [function(point)], [spec_of(x)])
        found, graph = _pattern_of(trace, x), trace.graph()
        evaluation = Evaluation(
            "jacobian", lambda x: trace.finish(graph.replay([x, *trace.captured]))[0], [x], False
        )
    else:
        found = checks.as_sparse("jacobian", pattern)._pattern
        evaluation = Evaluation("jacobian", function, [x], False)
    (y,) = evaluation.outputs
    if found.shape != (y.size, x.size):
        raise ValueError(f"jacobian: needs a pattern of shape {y.size, x.size}, got {found.shape}")
    is_checked = check_pattern and pattern is not None
    return SparseTensor(found, _values(evaluation, found, holomorphic, is_checked))


def _pattern_of(trace: Trace, x: Tensor) -> Pattern:
    dependence = dependence_of(trace)
    dependence.sum_duplicates()
    return Pattern.from_host(dependence.shape, [dependence.indptr, dependence.indices], x.device)


def _values(
    evaluation: Evaluation, pattern: Pattern, holomorphic: bool, is_checked: bool
) -> Tensor:
    (x,), (y,) = evaluation.inputs, evaluation.outputs
    # A row's entries all need different colours, so the longest one bounds the passes from below.
    bounds = [
        int(np.diff(each.on_host()[0]).max(initial=0)) for each in (pattern, pattern.transposed)
    ]
    by_columns = goes_forward(evaluation, holomorphic, bounds[0], bounds[1] + 1)
    count, colours, places = pattern.derive(_compression, pattern, by_columns)
    seeded = x if by_columns else y
    seeds = (positions(count, x.device)[:, None] == colours).astype(seeded.dtype)
    if is_checked:
        seeds, count = concat([seeds, direction_like(seeded)[None]]), count + 1
    basis = [Mapped(seeds.reshape(count, *seeded.shape), Role.BATCHED)]
    if by_columns:
        push = pushforward("jacobian", evaluation.inputs, evaluation.outputs, evaluation.pullback)
        (passes,) = map_first_axis("jacobian", push, count, basis)
    else:
        (passes,) = map_first_axis("jacobian", lambda g: evaluation.pullback([g]), count, basis)
    values = apply(GATHER, passes.flatten(), places)
    if is_checked:
        values = if_complete(pattern, values, seeds[-1], passes[-1].flatten(), by_columns)
    return conjugated(values) if holomorphic and not by_columns else values


def _compression(pattern: Pattern, _: Pattern, by_columns: bool) -> tuple[int, Tensor, Tensor]:
    """The number of passes, each column's or row's pass, and each entry's place in them."""
    indptr, columns = pattern.on_host()
    rows = rows_of_entries(np, indptr, columns.size)
    colours = colour_columns(pattern if by_columns else pattern.transposed)
    if by_columns:
        places = colours[columns] * pattern.rows + rows
    else:
        places = colours[rows] * pattern.columns + columns
    tensors = [index_tensor(array, pattern.device, int64) for array in (colours, places)]
    return int(colours.max(initial=-1)) + 1, tensors[0], tensors[1]
