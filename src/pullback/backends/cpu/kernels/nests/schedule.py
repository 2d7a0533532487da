"""How the CPU walks a nest: the order of its axes, its tiles, and the style of its loops."""

from contextlib import nullcontext
from math import prod
from typing import Any, NamedTuple

from pullback.backends.cpu.kernels import transpose
from pullback.backends.cpu.kernels.strided import lanes_for
from pullback.backends.cpu.program import CpuProgram, split
from pullback.backends.tiles import MOST_ADDITIONS, Tiles
from pullback.codegen import formulas
from pullback.codegen.targets import LINE_BYTES, Target
from pullback.ir.dtypes import COMPLEX, INEXACT
from pullback.ir.formula import Instruction
from pullback.ir.nest import Checked, Fold, Load, Nest, Position, Store, Terms
from pullback.ir.sizes import ceil_div
from pullback.ir.symbols import guarded
from pullback.ir.views import Shape, View

TRANSPOSED_FROM = 1 << 12
"""From this many elements on, an operand that lies the other way is transposed first."""

WIDE = 4
"""How many vectors a cheap reduction takes at a time, to hide the latency of each addition."""

_STREAMED_BYTES = 8 << 20
"""A result this large would leave the cache before it is read, so it is written past the cache."""

_MOST_COLUMNS = 2048
"""How many running results a tile keeps for its columns, so that they stay in the first cache."""

_LONGEST_KEPT = 1 << 14
_INTERLEAVED_FROM = 1 << 11
_MOST_COPIES, _COPIED_BYTES = 8, 4 << 20
_SHORT_STRIDE = 24
_PER_BORDER = 16


class Style(NamedTuple):
    """What a kernel specialises on besides its recipe."""

    lanes: int
    has_long_rows: bool
    """Whether a pass that reduces may take `WIDE` vectors at a time."""
    is_blocked: bool
    """Whether a row is so long that its sums are made block by block."""
    keeps_rows: bool
    """Whether a row is short enough to wait in the workspace between passes."""
    streams: bool


def lanes_of(target: Target, nest: Nest) -> int:
    """Indices do not narrow the vectors: they are taken apart lane by lane anyway."""
    addressed: list[Load | Store] = [*nest.loads, *nest.stores]
    indices = {at for item in addressed for at, _ in item.terms}
    dtypes = {value.dtype for at, value in enumerate(nest.values) if at not in indices}
    return lanes_for(target, list(dtypes))


def vectors_at_once(nest: Nest, lanes: int, *, is_in_loop: bool) -> int:
    """A long formula is a chain that the processor cannot see past, so several go side by side."""
    names = [value.name for value in nest.values if type(value) is Instruction]
    chains = sum(formulas.instruction_cost(name) > 8 for name in names)
    is_plain = all(-1 <= steps[-1] <= 1 for steps in nest.all_strides()) and not any(
        type(item) is Position or getattr(item, "terms", ()) or getattr(item, "is_running", False)
        for item in (*nest.values, *nest.stores)
    )
    if not (chains and is_plain) or len(nest.values) > 64:
        return 1
    if nest.size < _INTERLEAVED_FROM or nest.shape[-1] < 8 * lanes:
        return 1
    repays_compiling = nest.size >= 32 * _INTERLEAVED_FROM or (is_in_loop and chains > 1)
    is_large = repays_compiling and nest.shape[-1] >= 32 * lanes
    return 4 if is_large and lanes <= 8 and not nest.needs_whole_rows else 2


def work_of(nest: Nest) -> int:
    """Roughly the time for one element, in units of loading, adding and storing one."""
    work = 0
    for value in nest.values:
        if type(value) is Instruction:
            work += formulas.instruction_cost(value.name)
        elif type(value) is Load and (abs(value.view.strides[-1]) > 1 or value.terms):
            work += 4
        else:
            work += 16 if type(value) is Fold and value.is_running else 1
    return 1 + work // 4 + sum(bool(store.terms) for store in nest.stores)


def _is_ordered(nest: Nest) -> bool:
    return any(store.combine is None and store.reduced_axes for store in nest.stores)


def arranged(nest: Nest, lanes: int) -> Nest:
    """`nest` with the axis last along which it is cheapest to run vectors."""
    rank = len(nest.shape)
    if rank == 1 or nest.needs_whole_rows or _is_ordered(nest):
        return nest
    strides = nest.all_strides()
    if nest.shape[-1] >= 2 * lanes and all(-1 <= steps[-1] <= 1 for steps in strides):
        return nest
    inner = min(reversed(range(rank)), key=lambda axis: _cost_along(nest, axis, lanes))
    spans = [max(abs(steps[axis]) for steps in strides) for axis in range(rank)]
    outer = sorted((axis for axis in range(rank) if axis != inner), key=lambda axis: -spans[axis])
    return nest.permuted([*outer, inner]).compacted()


def _cost_along(nest: Nest, axis: int, lanes: int) -> float:
    """Cycles for each element, with vectors along `axis`."""

    def strides_of(register: int) -> Shape:
        value: Any = nest.values[register]
        found: Shape = (
            value.view.strides if type(value) is Load else getattr(value, "strides", nest.shape)
        )
        return found

    def cost(view: View, terms: Terms, lane_cost: int) -> int:
        is_looked_up = any(
            strides_of(at)[axis] and type(nest.values[at]) is not Position for at, _ in terms
        )
        return lanes * lane_cost if is_looked_up or abs(view.strides[axis]) > 1 else 1

    length = nest.shape[axis]
    per_vector, per_row = 2, 8 + (12 if length % lanes else 0)
    for value in nest.values:
        if type(value) is Load:
            per_vector, per_row = per_vector + cost(value.view, value.terms, 1), per_row + 1
        elif type(value) is Instruction:
            per_vector += formulas.instruction_cost(value.name)
        elif type(value) is Position and value.is_test and value.strides[axis]:
            per_row += _PER_BORDER
    for store in nest.stores:
        per_vector += cost(store.view, store.terms, 2)
        per_row += 1 if store.view.strides[axis] else 8
    return (ceil_div(length, lanes) * per_vector + per_row) / length


def with_packed_operands(program: CpuProgram, nest: Nest) -> Nest:
    """Copies each operand with strided rows that is read many times, or is large and transposed."""

    def packed(item: Any) -> Any:
        if type(item) is not Load or item.operands or abs(item.view.strides[-1]) <= 1:
            return item
        view = item.view
        shape = tuple(
            size if step else 1 for size, step in zip(view.shape, view.strides, strict=True)
        )
        source, copy = view.restride(shape, view.strides), program.scratch(shape, view.dtype)
        is_far = abs(view.strides[-1]) > _SHORT_STRIDE and source.size >= TRANSPOSED_FROM
        is_reused = 8 * source.size <= nest.size and nest.size >= TRANSPOSED_FROM
        if not (is_reused or (is_far and transpose.suits(copy, source))):
            return item
        with program.ahead_of_loop() if program.is_fixed(source) else nullcontext():
            program.copy(copy, source)
        return Load(copy.broadcast(nest.shape))

    is_strided = any(abs(load.view.strides[-1]) > 1 for load in nest.loads)
    return nest.mapped(nest.shape, packed) if is_strided else nest


def tiles_of(nest: Nest, lanes: int) -> tuple[Tiles, int]:
    """The tiles, and how many chunks they are worth."""
    tiles, last, work = Tiles(nest.shape), len(nest.shape) - 1, work_of(nest)
    wanted = split(nest.size, work)[0]
    reduced = {axis for store in nest.stores for axis in store.reduced_axes}
    updated = {axis for store in nest.stores if store.updates for axis in store.reduced_axes}
    cuts_rows = not nest.needs_whole_rows and last not in updated
    if reduced:
        tiles.bound_sums(nest, MOST_ADDITIONS * MOST_ADDITIONS * lanes)
    if last and cuts_rows and not updated:
        if any(store.reduced_axes and store.view.strides[-1] for store in nest.stores):
            tiles.limit(last, _MOST_COLUMNS, 64)
        if any(abs(steps[-1]) > abs(steps[-2]) > 0 for steps in nest.all_strides()):
            tiles.limit(last, 512, 64)  # The next row reads the same cache lines.
    if wanted == 1:
        return tiles, 1
    for axis in range(last):
        if axis not in reduced:
            tiles.spread(axis, wanted)
    if cuts_rows and last not in reduced:
        tiles.spread(last, wanted, 1024, 64)
    for axis in sorted(reduced - updated - {last}):
        tiles.spread(axis, wanted, 16)
    if cuts_rows:
        tiles.spread(last, wanted, 512 if last in reduced else 64, 64)
    if updated and not _is_ordered(nest) and prod(tiles.grid) == 1:
        copies = min(wanted, _copies_for(nest, work))
        axis = min(updated)
        if axis < last or not nest.needs_whole_rows:
            tiles.spread(axis, 1 << (copies.bit_length() - 1))
    return tiles, wanted


def divided(nest: Nest, grid: Shape) -> list[Nest]:
    """A nest's scatters and then its other stores, if they must run apart. Otherwise nothing.

    A long sum needs many tiles, and a scatter beside it would take a copy of its table for each.
    """
    updates = [store for store in nest.stores if store.updates]
    others = [store for store in nest.stores if not store.updates]
    copies = prod(grid[axis] for axis in {at for store in updates for at in store.reduced_axes})
    if not others or copies == 1 or copies <= _copies_for(nest, work_of(nest)):
        return []
    # The others go last, since one of them may overwrite what both parts read.
    return [nest.pruned(stores).compacted() for stores in (updates, others)]


def _copies_for(nest: Nest, work: int) -> int:
    """How many tiles of a scatter pay for the copy of the whole table that each adds into."""
    views = [store.view for store in nest.stores if store.updates]
    nbytes = max(view.buffer.nbytes for view in views)
    return guarded(_copies_repaid, nest.size * work * views[0].dtype.itemsize, nbytes)


def _copies_repaid(work: int, nbytes: int) -> int:
    repaid = work // (8 * nbytes)
    return max(min(repaid, _MOST_COPIES, max(_COPIED_BYTES // nbytes, 2)), 1)


def style_of(nest: Nest, tiles: Tiles, lanes: int) -> Style:
    length = tiles.sizes[-1]
    folds = [
        (value.kind, value.dtype)
        for value in nest.values
        if type(value) is Fold and not value.is_running
    ]
    folds += [
        (store.combine, store.view.dtype)
        for store in nest.stores
        if store.combine and not store.view.strides[-1] and not store.per_row
    ]
    rounds = any(kind == "sum" and dtype in INEXACT for kind, dtype in folds)
    return Style(
        lanes,
        has_long_rows=bool(folds) and length >= 2 * WIDE * lanes,
        is_blocked=rounds and length > MOST_ADDITIONS * lanes,
        keeps_rows=nest.needs_whole_rows and length <= _LONGEST_KEPT,
        streams=nest.size * 16 >= _STREAMED_BYTES and _can_stream(nest, lanes),
    )


def _can_stream(nest: Nest, lanes: int) -> bool:
    read = {load.view.buffer for load in nest.loads}
    return (len(nest.shape) == 1 or nest.shape[-1] % lanes == 0) and all(
        store.view.size * store.view.dtype.itemsize >= _STREAMED_BYTES
        and store.view.is_contiguous
        and store.view.dtype not in COMPLEX
        and lanes * store.view.dtype.itemsize % LINE_BYTES == 0
        and store.view.buffer not in read
        and not store.combine
        and Checked not in map(type, nest.values)
        for store in nest.stores
    )
