"""The general kernel: any nest, with a thread for each tile, or a warp where rows are reduced."""

from math import gcd, prod

from pullback.backends import tiles
from pullback.backends.cuda.kernels import elementwise, reduce
from pullback.backends.cuda.kernels.nests.text import method_of
from pullback.backends.cuda.program import WARP, CudaProgram
from pullback.backends.cuda.source import Array
from pullback.codegen.recipes import recipe_of
from pullback.ir.dtypes import bool_, int32, int64
from pullback.ir.failures import out_of_range
from pullback.ir.formula import Instruction
from pullback.ir.nest import Checked, Load, Nest, Position, Store
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View, row_major

_THREADS = 128
_SHORTEST_SHARED_ROW = 16
_ROWS_PER_TILE = 32


def launch(program: CudaProgram, nest: Nest) -> None:
    """Launches a nest, and whatever must combine its partial results."""
    store = nest.stores[0]
    if reduction := nest.as_reduction():
        formula, result, operands, axes = reduction
        kind = store.combine or ""
        reduce.reduce(program, [result], *operands, kind=kind, axes=axes, formula=formula)
    elif nest.is_formula and not any(each.reduced_axes for each in nest.stores):
        formula, results, operands = nest.as_formula()
        elementwise.fused(program, results, *operands, formula=formula)
    elif store.combine is None and store.reduced_axes:
        _launch_last_writes(program, nest)
    else:
        _launch_with_wide_sums(program, nest)


def _launch_tiles(program: CudaProgram, nest: Nest, only_if: int | None = None) -> None:
    last = len(nest.shape) - 1
    reduced = {axis for store in nest.stores if not store.updates for axis in store.reduced_axes}
    walks_rows = nest.needs_whole_rows or last in reduced
    team = WARP if walks_rows and nest.shape[last] >= _SHORTEST_SHARED_ROW else 1
    cuts, rows = tiles.Tiles(nest.shape), _ROWS_PER_TILE
    for axis in reversed(range(last)):
        cuts.limit(axis, rows if axis in reduced else 1)
        rows //= cuts.sizes[axis]
    if not nest.needs_whole_rows:
        cuts.limit(last, tiles.MOST_ADDITIONS * team if walks_rows else 1)
    nest, tile_strides, finishers = tiles.kept_apart(program, nest, cuts.grid, has_atomics=True)
    recipe, numbers = recipe_of(nest, tile_strides)
    written = {write.place for write in recipe.writes}
    fields: dict[str, object] = {"shape": nest.shape, "sizes": cuts.sizes, "grid": cuts.grid}
    for at, (start, *others) in enumerate(numbers):
        fields[f"start{at}"] = (
            Array(start, None, at in written) if isinstance(start, View) else start
        )
        for name, number in zip(("step", "strides", "factors", "apart"), others, strict=True):
            if number not in (None, ()):
                fields[f"{name}{at}"] = number
    for value in nest.values:
        if type(value) is Checked:
            fields["failure"] = program.failure(*out_of_range((value.size,)))
    atomic = {
        at
        for at, each in enumerate(nest.stores)
        if each.updates and each.combine and each.reduced_axes
    }
    tiled = {recipe.writes[at].place for at in tile_strides}
    count = prod(cuts.grid)
    step = program.enqueue(
        "nest.nest", ceil_div(count * team, _THREADS), _THREADS, {"team": team},
        method_of(recipe, len(nest.shape), tiled, atomic, only_if), count=count, **fields,
    )  # fmt: skip
    step.leaves_views = True
    step.flops = nest.size * sum(type(value) is Instruction for value in nest.values)
    for finisher in finishers:
        launch(program, finisher)


def _launch_with_wide_sums(program: CudaProgram, nest: Nest) -> None:
    """Atomic additions need 32 bits, so narrower integers are added up in a wider copy."""
    copies: dict[View, View] = {}
    stores, nest = list(nest.stores), nest.mapped(nest.shape, lambda item: item)
    for at, store in enumerate(stores):
        view = store.view
        if store.updates and store.combine and store.reduced_axes and view.dtype.itemsize < 4:
            whole = View(
                view.buffer, view.dtype, (view.buffer.nbytes // view.dtype.itemsize,), (1,)
            )
            if whole not in copies:
                copies[whole] = program.contiguous(whole, int32)
            wide = copies[whole].restride(
                view.shape, view.strides, view.offset // view.dtype.itemsize
            )
            nest.stores[at] = store._replace(view=wide, value=nest.cast(store.value, int32))
    _launch_tiles(program, nest)
    for whole, wide in copies.items():
        program.copy(whole, wide)


def _launch_last_writes(program: CudaProgram, nest: Nest) -> None:
    """A scatter in which the last of several writes to one place must win.

    Each write leaves its number as a claim on the place, then the greatest number is kept, and
    then only the write that finds its own number there is made.
    """
    (store,) = nest.stores
    indices = [nest.values[at] for at, _ in store.terms]
    picks = [
        not stride or any(type(index) is Load and index.view.strides[axis] for index in indices)
        for axis, stride in enumerate(store.view.strides)
    ]
    shape = tuple(
        size if is_picked else 1 for size, is_picked in zip(nest.shape, picks, strict=True)
    )
    strides = [
        stride * is_picked for stride, is_picked in zip(store.view.strides, picks, strict=True)
    ]
    unit = gcd(*strides, *(factor for _, factor in store.terms)) or 1
    room = program.scratch(
        (store.view.buffer.nbytes // store.view.dtype.itemsize // unit + 1,), int64
    )
    claims = room.restride(nest.shape, [stride // unit for stride in strides])
    terms = tuple((at, factor // unit) for at, factor in store.terms)
    nest = nest.mapped(nest.shape, lambda item: item)
    numbering = tuple(
        step * is_picked for step, is_picked in zip(row_major(shape), picks, strict=True)
    )
    number = nest.add(Position(0, numbering, (), is_test=False))
    for combine in (None, "max"):
        claiming = nest.pruned([Store(claims, number, terms, combine, updates=True)])
        _launch_tiles(program, claiming.restrided(shape, lambda steps: steps))
    _launch_tiles(program, nest, nest.apply("equal", bool_, nest.add(Load(claims, terms)), number))
