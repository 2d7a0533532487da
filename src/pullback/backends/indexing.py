"""Launchers that read and write by index, as nests for any device.

A first nest checks the indices. The one that moves the data reads only what that one stored, so it
cannot leave its buffers.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.ir.dtypes import int64, scatter_total
from pullback.ir.nest import Checked, Fold, Load, Nest, Position, Store, Terms
from pullback.ir.program import Program
from pullback.ir.views import View, row_major


def gather(program: Program, results: Sequence[View], x: View, *indices: View) -> None:
    """Launches `x[indices]`, for index arrays of one shape along the leading axes."""
    nest = Nest(results[0].shape or (1,))
    element = nest.add(Load(*_looked_up(program, nest, x.as_bits(), indices)))
    nest.stores.append(Store(results[0].as_bits().broadcast(nest.shape), element))
    if x.size:  # Otherwise the check has failed, and no index is safe to follow.
        program.generate(nest.compacted())


def scatter(
    program: Program, results: Sequence[View], x: View, values: View, *indices: View, mode: str
) -> None:
    """Launches a copy of `x` with `values` set or added at `indices`. The last one set wins.

    With the mode `"max"`, each place keeps the largest of what it has and what it is given.
    """
    (result,), adds, combine = results, mode == "add", {"add": "sum", "max": "max"}.get(mode)
    wide = (
        scatter_total(x.dtype, indices[0].size, prod(x.shape[: len(indices)])) if adds else x.dtype
    )
    total = result if wide == x.dtype else program.scratch(x.shape, wide)
    if not indices[0].size:
        program.copy(result, x)
        return
    nest = Nest(indices[0].shape + x.shape[len(indices) :] or (1,))
    target, terms = _looked_up(program, nest, total if combine else total.as_bits(), indices)
    value = nest.add(Load((values if combine else values.as_bits()).broadcast(nest.shape)))
    nest.stores.append(Store(target, nest.cast(value, target.dtype), terms, combine, updates=True))
    program.copy(total, x)
    program.generate(nest.compacted())
    program.copy(result, total)


def iota(program: Program, results: Sequence[View], **_: Any) -> None:
    """Launches 0, 1, 2, ... in int64."""
    nest = Nest(results[0].shape)
    nest.stores.append(Store(results[0], nest.add(Position(0, (1,), (), is_test=False))))
    program.generate(nest.compacted())


def running(program: Program, results: Sequence[View], x: View, *, kind: str, axis: int) -> None:
    """Launches the running sum or product along an axis."""
    if x.shape[axis] == 1:
        program.copy(results[0], x)
        return
    order = [*(at for at in range(x.ndim) if at != axis), axis]
    rows, target = x.transpose(order), results[0].transpose(order)
    folded = target if target.is_contiguous else program.scratch(rows.shape, x.dtype)
    nest = Nest(rows.shape)
    value = nest.add(Fold(kind, x.dtype, (nest.add(Load(rows)),), is_running=True))
    nest.stores.append(Store(folded, value))
    program.generate(nest.compacted())
    program.copy(target, folded)


def _looked_up(
    program: Program, nest: Nest, x: View, indices: Sequence[View]
) -> tuple[View, Terms]:
    """Where `x[indices]` lies, for a nest of its shape."""
    rank, rest = indices[0].ndim, x.strides[len(indices) :]

    def over_nest(view: View, strides: Sequence[int]) -> View:
        return view.restride(nest.shape, strides or (0,))

    terms = []
    for index, size, stride in zip(indices, x.shape, x.strides, strict=False):
        checked = _checked(program, index, size)
        load = Load(over_nest(checked, (*checked.strides, *[0] * len(rest))))
        terms.append((nest.add(load), stride))
    return over_nest(x, (*[0] * rank, *rest)), tuple(terms)


def _checked(program: Program, index: View, size: int) -> View:
    """`index` counted from the start of an axis of `size`. What broadcasting repeats stays so."""
    shape = tuple(
        count if step else 1 for count, step in zip(index.shape, index.strides, strict=True)
    )
    checked, nest = program.scratch(shape, int64), Nest(shape or (1,))
    given = nest.add(Load(index.restride(nest.shape, index.strides or (0,))))
    nest.stores.append(
        Store(
            checked.restride(nest.shape, row_major(nest.shape)), nest.add(Checked((given,), size))
        )
    )
    program.generate(nest.compacted())
    return checked.broadcast(index.shape)
