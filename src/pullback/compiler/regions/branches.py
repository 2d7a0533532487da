"""The step for a branch in a region."""

from collections.abc import Collection, Sequence

from pullback.compiler.regions import blocks
from pullback.compiler.regions.draft import Array, Draft, Held
from pullback.compiler.updates import updated_inputs
from pullback.core.control import Body
from pullback.ir.region import Block


def written_by_some(bodies: Sequence[Body]) -> list[int]:
    graphs = list(map(blocks.plain, bodies))
    changed = {
        at for x in graphs for at, to in updated_inputs(x) if x.outputs[to] is not x.inputs[at]
    }
    return sorted(changed)


def add(
    draft: Draft,
    translate: blocks.Translate,
    bodies: Sequence[Body],
    operands: Sequence[Held],
    free: Collection[Array | None],
) -> list[Held]:
    index, inputs = draft.tensor(operands[0]), operands[1:]
    translated = []
    for body in bodies:
        with draft.inside([]) as steps:
            own = [blocks.inner(draft, value) for value in inputs]
            translated.append((steps, translate(draft, blocks.plain(body), own, free, ())))
    choices = list(zip(*(outputs for _, outputs in translated), strict=True))
    results = _homes(draft, choices, free)
    moving = [at for at in range(len(choices)) if at not in results]
    made = []
    for steps, outputs in translated:
        with draft.inside(steps):
            ends = tuple(draft.tensor(outputs[at]) for at in moving)
            blocks.deliver(draft, [(home, outputs[at]) for at, home in results.items()])
        made.append(Block((), tuple(steps), ends))
    draft.charge(8 * len(bodies))
    values = [results.get(at, each[0]) for at, each in enumerate(choices)]
    specs = blocks.specs_of([values[at] for at in moving])
    numbers = draft.add("branch", [index], len(moving), tuple(made), specs=specs)
    return blocks.with_tensors(draft, values, dict(zip(moving, numbers, strict=True)))


def _homes(
    draft: Draft, choices: Sequence[Sequence[Held]], free: Collection[Array | None]
) -> dict[int, Held]:
    """Where the results of a branch that stay in memory lie, given each body's values for them."""
    homes = {
        at: x[0] for at, x in enumerate(choices) if all(blocks.lies_at(each, x[0]) for each in x)
    }
    for at, values in enumerate(choices):
        if at not in homes and not draft.fits(values[0].spec):
            taken = {home.array for home in homes.values()}
            spare = (x for x in values if x.is_whole and x.array in free and x.array not in taken)
            homes[at] = next(spare, None) or draft.whole(Array(values[0].spec))
            blocks.writable(draft, homes[at], [homes[at].array])
    return homes
