"""A branch as one block for each body, which all leave their results in the same places."""

from collections.abc import Sequence

from pullback.compiler.control.sites import Outputs, Site
from pullback.compiler.updates import updated_inputs
from pullback.core.control import Body
from pullback.ir.sizes import equal, less
from pullback.ir.views import View


def lower_branch(bodies: Sequence[Body], site: Site) -> list[View]:
    program, inputs = site.program, site.operands[1:]
    index = program.read(site.operands[0])
    spare = {at for at in range(len(inputs)) if site.is_spare(at + 1)}
    wishes: dict[int, View] = {}
    for at, result in updated_inputs(*bodies):
        if at in spare and inputs[at] not in wishes.values():
            wishes.setdefault(result, inputs[at])
    specs = [node.spec for node in bodies[0].outputs]
    results = [wishes.get(at) or program.scratch(x.shape, x.dtype) for at, x in enumerate(specs)]
    for number, body in enumerate(bodies):
        is_last = number == len(bodies) - 1
        is_taken = less(index, 0) + less(number - 1, index) if is_last else equal(index, number)
        with program.when(is_taken, f"branch {number}"):
            views = site.lower_graph(body, inputs, wishes, spare)
            outputs = Outputs(site, inputs)
            for at, view in enumerate(views):
                if at not in wishes:
                    outputs.deliver(view, results[at])
            # These overwrite operands, so every value is put in safety before the first is copied.
            moved = {at: outputs.claim(views[at]) for at in wishes if views[at] != wishes[at]}
            for at, view in moved.items():
                site.copy(wishes[at], view)
    return results
