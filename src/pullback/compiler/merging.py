"""Whether two nests can share their loops, and the nest that they then make."""

from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from pullback.codegen import formulas
from pullback.ir.formula import Instruction
from pullback.ir.nest import Fold, Load, Nest, Store
from pullback.ir.views import Shape

LONGEST_FOLDED_ROW = 1 << 14
"""A row that is reduced and then read again must stay in cache."""

_FEWEST_FOLDED_ROWS = 4
"""Threads cannot share a row that is folded, so fewer long rows are better read twice."""

_LONGEST_LONE_ROW = 1 << 11
"""Past this, two kernels are quicker, since they can update a carry in place."""

_SHORT_ROW = 16
_LONG_STRIDE = 24


def merged(first: Nest, second: Nest) -> Nest | None:
    """One nest that does the work of both, if there is one. It may be `first`, changed.

    `second` may load what `first` stores at the same indices, or a row's reduction anywhere in that
    row. It then takes the value from a register.
    """
    written = {store.view.buffer for store in first.stores}
    is_dependent = any(load.view.buffer in written for load in second.loads)
    if second.size < first.size:
        if not (is_dependent and _suits_rows(first, second)):
            return None
        second = _for_each_row(second, first.shape[-1])
    shape = _common_loops(first, second)
    if shape is None:
        return None
    first, second = first.refined(shape), second.refined(shape)
    places = {store.view: at for at, store in enumerate(first.stores) if not store.updates}
    sources = {}
    for register, value in enumerate(second.values):
        if type(value) is Load and value.view.buffer in written:
            if value.operands or value.view not in places:
                return None
            sources[register] = places[value.view]
    reductions = {at for at in sources.values() if first.stores[at].combine}
    if not all(_can_fold(first, first.stores[at]) for at in reductions):
        return None
    for at in reductions:
        store = first.stores[at]
        total = first.add(Fold(store.combine or "", store.view.dtype, (store.value,)))
        first.stores[at] = Store(store.view, total, per_row=True)
    first.include(second, {register: first.stores[at].value for register, at in sources.items()})
    return first


def _suits_rows(nest: Nest, rows: Nest) -> bool:
    """Whether `rows` has an element for each row of `nest`, and is cheap enough without vectors."""
    names = (value.name for value in rows.values if type(value) is Instruction)
    is_cheap = sum(map(formulas.instruction_cost, names)) <= 4 + nest.shape[-1] // 4
    is_plain = not rows.needs_whole_rows and not any(store.updates for store in rows.stores)
    return rows.size * nest.shape[-1] == nest.size and is_cheap and is_plain


def _for_each_row(nest: Nest, length: int) -> Nest:
    """`nest` with a last axis along which nothing changes."""

    def once(item: Any) -> Any:
        return item._replace(per_row=True) if type(item) is Store else item

    kept = len(nest.shape) if nest.size > 1 else 0
    shape = (*nest.shape[:kept], length)
    return nest.restrided(shape, lambda strides: (*strides[:kept], 0)).mapped(shape, once)


def _common_loops(first: Nest, second: Nest) -> Shape | None:
    """The fewest loops that walk both domains, unless that would cut rows that should stay."""
    if first.shape == second.shape:
        return first.shape
    if first.size != second.size:
        return None
    counts = sorted({1, *accumulate(first.shape, mul), *accumulate(second.shape, mul)})
    if any(later % earlier for earlier, later in pairwise(counts)):
        return None
    shape = tuple([later // earlier for earlier, later in pairwise(counts)])
    for nest in (first, second):
        is_cut = shape[-1] < nest.shape[-1]
        if is_cut and (nest.needs_whole_rows or (shape[-1] < _SHORT_ROW and nest.size > 256)):
            return None
    return shape


def _can_fold(nest: Nest, store: Store) -> bool:
    """Whether a store reduces each row by itself, and whole rows are a good way to walk."""
    if store.per_row or store.reduced_axes != [len(nest.shape) - 1]:
        return False
    length = nest.shape[-1]
    has_enough_rows = nest.size >= _FEWEST_FOLDED_ROWS * length or nest.size <= _LONGEST_LONE_ROW
    lies_across = any(abs(load.view.strides[-1]) > _LONG_STRIDE for load in nest.loads)
    return length <= LONGEST_FOLDED_ROW and has_enough_rows and not lies_across
