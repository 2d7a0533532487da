"""Adding a region's launch to a program: for a loop, for a batch of loops, and for plain work."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

from pullback.backends import launchers, portable
from pullback.compiler.control import stacks
from pullback.compiler.control.sites import Site
from pullback.compiler.regions import blocks, translation
from pullback.compiler.regions.draft import MOST_INSTRUCTIONS, Array, Region
from pullback.core.control import Body, Loop
from pullback.core.spec import Spec, StackSpec
from pullback.ir.control import Write
from pullback.ir.dtypes import int64
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.region import Batch
from pullback.ir.sizes import larger
from pullback.ir.views import Shape, View

_FEWEST_ROWS = 256
"""A while loop pauses for its stacks to grow after this many steps, and then after ever more."""

_MOST_DOUBLED = 800
"""A function with no more instructions than this can afford two vectors of a batch at a time."""


@lru_cache(256)
def region_of(
    held: Loop | Body, specs: tuple[Spec, ...] = (), constants: translation.Constants = ()
) -> Region | None:
    """The region for a body, or for a loop on operands of these `specs`, if there can be one."""
    try:
        if isinstance(held, Body):
            return translation.of_graph(blocks.plain(held))
        if held.length == 0 or (held.length == "while" and held.sliced):
            return None
        return translation.of_loop(held, specs, constants)
    except Unsupported:
        return None


def _launch(
    program: Program, region: Region, arrays: Sequence[View], batch: Batch | None = None
) -> None:
    launcher = launchers.find("region.launch", "cpu")
    launcher(program, arrays, region.block, region.dtype, region.errors, batch)


def _view_of(program: Program, array: Array, operands: Sequence[View], batch: Shape = ()) -> View:
    """An operand that is only read, a constant, or else new memory."""
    if array.data is not None:
        return program.constant(array.data)
    if array.symbol is not None:
        return portable.number_view(program, array.symbol, array.spec.dtype)
    if array.operand is not None and not array.is_written:
        view = operands[array.operand]
        return program.contiguous(view) if array.must_be_contiguous else view
    if isinstance(array.spec, StackSpec):
        return stacks.new(array.spec.row)
    return program.scratch((*batch, *array.spec.shape), array.spec.dtype)


def _views(region: Region, site: Site) -> list[View]:
    """Every array of a region. An operand that it writes is copied first, unless it is spare."""

    def of(array: Array) -> View:
        if array.operand is None or not array.is_written:
            return _view_of(site.program, array, site.operands)
        view = site.operands[array.operand]
        return view if site.is_spare(array.operand) else site.copied(view)

    views = {array: of(array) for array in region.arrays if array.within is None}
    return [stacks.inner_of(views[x.within]) if x.within else views[x] for x in region.arrays]


def lower_loop(loop: Loop, region: Region, site: Site) -> list[View]:
    program, makes_rows = site.program, len(loop.body.outputs) > loop.carried
    if loop.length == "while" and makes_rows:
        return _lower_pausing(loop, region, site)
    arrays = _views(region, site)
    results = [arrays[at] for at in region.outputs]
    rows = [*loop.parts(loop.body.inputs)[1], *loop.body.outputs[loop.carried :]]
    are_stacks = [isinstance(loop.stacked(row.spec), StackSpec) for row in rows]
    if any(are_stacks):
        length = loop.length
        count = length if isinstance(length, int) else larger(program.read(site.operands[-1]), 0)
        for sequence in compress(loop.parts(site.operands)[1], are_stacks):
            stacks.pad(program, sequence, count)
        for stack in compress(results[loop.carried :], are_stacks[loop.sliced :]):
            stacks.reserve(program, stack, count)
            stacks.set_rows(program, stack, count)
        for array, view in zip(region.arrays, arrays, strict=True):
            if array.within and array.is_written:
                stacks.set_rows(program, view, count * array.rows_each)
            if array.within:  # A row past the end is read in place of one that is missing.
                stacks.reserve(program, view, stacks.rows_of(view) + 1)
    pairs = zip(region.arrays, arrays, strict=True)
    _launch(program, region, [stacks.stored(x) if _is_stack(array) else x for array, x in pairs])
    return results


def _is_stack(array: Array) -> bool:
    return isinstance(array.spec, StackSpec)


def _lower_pausing(loop: Loop, region: Region, site: Site) -> list[View]:
    """A while loop that makes stacks. Each launch fills them, and leaves the carry for the next."""
    program, room = site.program, site.program.scratch((), int64)
    arrays = _views(region, site._replace(operands=[*site.operands, room]))
    *results, taken = (arrays[at] for at in region.outputs)
    for at, carried in enumerate(results[: loop.carried]):
        if region.outputs[at] != at:
            site.copy(carried, arrays[at])
            arrays[at] = carried
    rows = program.variable("rows", 0)
    for at in region.outputs[loop.carried : -1]:
        arrays[at] = arrays[at].narrow(0, rows, 0)
    with program.block("loop", repeats=True) as block:
        program.leave(block, unless=program.read(results[0]))
        more = rows // 2 + _FEWEST_ROWS
        program.steps.append(Write(room, more))
        for stack in results[loop.carried :]:
            stacks.reserve(program, stack, rows + more)
        _launch(program, region, arrays)
        program.assign(rows, rows + program.read(taken))
    for stack in results[loop.carried :]:
        stacks.set_rows(program, stack, rows)
    return results


def launch_plain(
    program: Program, region: Region, results: Sequence[View], operands: Sequence[View]
) -> None:
    """A region that writes none of its operands."""
    _launch(program, region, _with_results(program, region, results, operands))


def launch_batch(
    program: Program,
    region: Region,
    results: Sequence[View],
    operands: Sequence[View],
    batched: Sequence[bool],
) -> None:
    """A region for each member of a batch, along the first axis of the results."""
    size, length = results[0].shape[0], region.scalar_instructions
    arrays = _with_results(program, region, results, operands, (size,))
    for array, view in zip(region.arrays, arrays, strict=True):
        if array.is_written and array.operand is not None:
            if program.loops:
                raise Unsupported("a table would be copied at each step of the loop around")
            program.copy(view, operands[array.operand])
    has_axis = tuple(
        array.is_written or (array.operand is not None and batched[array.operand])
        for array in region.arrays
    )
    vectors = (length <= MOST_INSTRUCTIONS) + (length <= _MOST_DOUBLED)
    _launch(program, region, arrays, Batch(size, has_axis, region.work, vectors))


def _with_results(
    program: Program,
    region: Region,
    results: Sequence[View],
    operands: Sequence[View],
    batch: Shape = (),
) -> list[View]:
    given = dict(zip(region.outputs, results, strict=True))
    arrays = enumerate(region.arrays)
    return [given.get(at) or _view_of(program, array, operands, batch) for at, array in arrays]
