"""`vmap` of loops and branches.

If the elements differ in their number of steps, the loop runs until the last has finished, and
the others are idle. If they differ in their branch, each body that some element takes runs on the
whole batch. `active` flags the elements that a loop or a branch around this one has left running.
"""

from collections.abc import Sequence
from functools import cache, partial, reduce
from operator import and_

from pullback.autodiff.batching import Mapped, Role, roles_after, with_roles
from pullback.core.control import Body, Loop
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.node import Node
from pullback.core.spec import StackSpec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import int64
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.elementwise.logic import where
from pullback.ops.shapes.reshaping import swapaxes
from pullback.ops.shapes.stacks import batch_spec, zeros
from pullback.ops.values.conversion import cast
from pullback.transforms.control.graphs import written_by_all, written_input
from pullback.transforms.control.masking import STAND_IN, factors_among, map_masked, selected
from pullback.transforms.control.staging import (
    FLAG,
    STEPS,
    Branch,
    Schedule,
    choose,
    integer,
    run_loop,
)
from pullback.transforms.control.streams import random_states


def _exchanged(sequence: Mapped) -> Mapped:
    """The batch axis and the axis of steps in the other order. A stack's rows keep the former."""
    x, role = sequence
    is_moved = role is Role.BATCHED and not isinstance(spec_of(x), StackSpec)
    return Mapped(swapaxes(x, 0, 1), role) if is_moved else sequence


def _in_roles(values: Sequence[Mapped], roles: Sequence[Role], size: int) -> list[Tensor]:
    return [value.in_role(role, size) for value, role in zip(values, roles, strict=True)]


class _BatchOfLoops:
    """`is_ragged` says whether the elements may take different numbers of steps."""

    def __init__(self, loop: Loop, size: int, operands: Sequence[Mapped]) -> None:
        self._loop, self._size = loop, size
        after = cache(lambda roles: roles_after(loop.body, size, roles))
        roles = loop.settled([role for _, role in operands], lambda given: after(tuple(given)))
        counted_apart = loop.length == "counted" and operands[-1].role is Role.BATCHED
        self.is_ragged = counted_apart or (loop.length == "while" and roles[FLAG] is Role.BATCHED)
        if self.is_ragged:  # A shared random state moves on at each step that any element takes.
            states = random_states(loop.body)
            for at in range(loop.carried):
                if at not in states or roles[at] is not Role.STATE:
                    roles[at] = Role.BATCHED
            roles = loop.settled(roles, lambda given: after(tuple(given)))
        self._carry_roles, self._row_roles, _ = loop.parts(roles)
        self.result_roles = self._carry_roles + after(tuple(roles))[loop.carried :]
        carry, sequences, self._fixed = loop.parts(operands)
        self._weights: set[Node] = set()
        self.carry = _in_roles(carry, self._carry_roles, size)
        self.sequences = [_exchanged(sequence).tensor for sequence in sequences]

    def prepare_weights(self, starts: Tensor) -> None:
        """Gives the elements that take no step the weights of one that `starts`, once for all."""
        factors, nodes = factors_among(self._loop.body), self._loop.parts(self._loop.body.inputs)[2]
        for at, (node, (x, role)) in enumerate(zip(nodes, self._fixed, strict=True)):
            if node in factors and role is Role.BATCHED and self._size:
                self._fixed[at] = Mapped(apply(STAND_IN, starts, x), role)
                self._weights.add(node)

    def step(
        self, active: Tensor | None, carry: Sequence[Tensor], rows: Sequence[Tensor]
    ) -> list[Tensor]:
        body = self._loop.body
        inputs = [*with_roles(carry, self._carry_roles), *with_roles(rows, self._row_roles)]
        results = map_masked(body, self._size, [*inputs, *self._fixed], active, self._weights)
        outputs = _in_roles(results, self.result_roles, self._size)
        if self.is_ragged and active is not None:
            for at, role in enumerate(self._carry_roles):
                if role is Role.BATCHED and written_input(body, at) != at:
                    outputs[at] = selected(active, outputs[at], carry[at])
        return outputs

    def finished(self, tensors: Sequence[Tensor]) -> list[Mapped]:
        results, count = with_roles(tensors, self.result_roles), self._loop.carried
        return [*results[:count], *map(_exchanged, results[count:])]


def result_roles(loop: Loop, size: int, operands: Sequence[Mapped]) -> list[Role]:
    return _BatchOfLoops(loop, size, operands).result_roles


def map_loop(
    loop: Loop, size: int, operands: Sequence[Mapped], active: Tensor | None = None
) -> list[Mapped]:
    batch = _BatchOfLoops(loop, size, operands)
    schedule = Schedule.of(loop, [x for x, _ in operands])
    if not batch.is_ragged:
        results = run_loop(partial(batch.step, active), batch.carry, batch.sequences, schedule)
    elif schedule.steps is None:
        results = _while_any(batch, schedule, active)
    else:
        counts = schedule.steps if active is None else where(active, schedule.steps, 0)
        results = _for_longest(batch, schedule, counts)
    return batch.finished(results)


def _while_any(batch: _BatchOfLoops, schedule: Schedule, active: Tensor | None) -> list[Tensor]:
    def going_on(carry: Sequence[Tensor]) -> Tensor:
        return carry[FLAG] if active is None else carry[FLAG] & active

    def step(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        outputs = batch.step(going_on(running[2:]), running[2:], rows)
        return [going_on(outputs).any(), running[STEPS] + 1, *outputs]

    batch.prepare_weights(going_on(batch.carry))
    flag = going_on(batch.carry).any()
    return run_loop(step, [flag, integer(0, flag), *batch.carry], batch.sequences, schedule)[2:]


def _for_longest(batch: _BatchOfLoops, schedule: Schedule, counts: Tensor) -> list[Tensor]:
    """All elements are at one row of the stacks, so in reverse the shorter ones start later."""

    def step(running: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
        row, *carry = running
        return [row + (-1 if schedule.reverse else 1), *batch.step(row < counts, carry, rows)]

    batch.prepare_weights(counts > 0)
    longest = counts.max() if counts.size else integer(0, counts)
    first = longest - 1 if schedule.reverse else integer(0, counts)
    carry = [first, *batch.carry]
    return run_loop(step, carry, batch.sequences, schedule._replace(steps=longest))[1:]


def map_branch(
    bodies: Sequence[Body], size: int, operands: Sequence[Mapped], active: Tensor | None = None
) -> list[Mapped]:
    (index, index_role), *others = operands
    found = [roles_after(body, size, [role for _, role in others]) for body in bodies]
    roles = [max(each) for each in zip(*found, strict=True)]
    if index_role is Role.BATCHED:
        masks = [index == at for at in range(len(bodies) - 1)]
        masks.append(reduce(and_, (~mask for mask in masks), index == index))
        masks = masks if active is None else [mask & active for mask in masks]
        return _each_in_turn(bodies, size, others, masks, roles)

    def mapped(body: Body) -> list[Tensor]:
        return _in_roles(map_masked(body, size, others, active), roles, size)

    return with_roles(choose(index, [partial(mapped, body) for body in bodies]), roles)


def _each_in_turn(
    bodies: Sequence[Body],
    size: int,
    operands: Sequence[Mapped],
    masks: Sequence[Tensor],
    roles: Sequence[Role],
) -> list[Mapped]:
    """Each body fills in its own elements of the results. Tables pass from one to the next."""
    specs = [node.spec for node in bodies[0].outputs]
    states = {at: source for body in bodies for at, source in random_states(body).items()}
    states = {at: source for at, source in states.items() if roles[at] is Role.STATE}
    sources = {at: written_by_all(bodies, at) for at in range(len(specs)) if at not in states}
    written = {at: source for at, source in sources.items() if source is not None}
    untouched = {
        at: source
        for at, source in written.items()
        if all(body.outputs[at] is body.inputs[source] for body in bodies)
    }
    # Two results that come from one operand cannot both be handed on in its place.
    owners = {source: at for at, source in written.items() if at not in untouched}
    tables = {at: source for source, at in owners.items()}
    roles = [x if at in states or at in untouched else Role.BATCHED for at, x in enumerate(roles)]
    results = [zeros(batch_spec(spec, size)) for spec in specs]
    for at, source in (states | written).items():
        results[at] = operands[source].in_role(roles[at], size)

    def taken(body: Body, mask: Tensor, earlier: Sequence[Tensor]) -> list[Tensor]:
        inputs = list(operands)
        for at, source in tables.items():
            inputs[source] = Mapped(earlier[at], Role.BATCHED)
        outputs = list(earlier)
        for at, result in enumerate(map_masked(body, size, inputs, mask)):
            if at in untouched or (at in states and body.outputs[at] is body.inputs[states[at]]):
                continue
            new = result.in_role(roles[at], size)
            if at in states:
                outputs[at] = maximum(new, earlier[at])  # Past the draws of every body.
            else:
                outputs[at] = new if at in tables else selected(mask, new, earlier[at])
        return outputs

    for body, mask in zip(bodies, masks, strict=True):
        skipped: Branch = partial(list, results)
        results = choose(cast(mask.any(), int64), [skipped, partial(taken, body, mask, results)])
    return with_roles(results, roles)
