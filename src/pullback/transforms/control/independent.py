"""A loop whose steps do not depend on each other, as operations on whole slices.

Each step's own index becomes a slice, and the rest of the body is batched. A nest of such loops
dissolves from the inside out, into operations on whole arrays. If the number of steps is known only
at run time, the slices are padded.
"""

from collections.abc import Sequence

from pullback.autodiff.batching import Mapped, Role, map_call
from pullback.core.control import Loop
from pullback.core.dispatch import apply
from pullback.core.graph import as_recorded
from pullback.core.handles import node_of
from pullback.core.node import Op
from pullback.core.tensor import Tensor, constant, resolve
from pullback.ir.failures import out_of_range
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import GATHER
from pullback.ops.indexing.windows import PADDED, WINDOW, Place, as_position, by_axis, place_of
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.shapes.writes import IndexedWrite
from pullback.ops.values.checks import checked
from pullback.ops.values.creation import positions
from pullback.transforms.control.dependence import Dependent, Steps


def all_at_once(
    loop: Loop, operands: Sequence[Tensor], count: Tensor | None
) -> list[Tensor] | None:
    """The results of a loop, if its steps are independent. `count` is that of a counted loop."""
    try:
        steps = Steps(loop, [node_of(resolve(operand)) for operand in operands])
    except Dependent:
        return None
    return _Batch(steps, operands, count).run(loop)


class _Batch:
    def __init__(self, steps: Steps, operands: Sequence[Tensor], count: Tensor | None) -> None:
        self._steps, self._operands = steps, operands
        self._bases: dict[Op | None, Tensor] = {}
        self._taken: Tensor | None = None
        """The number of steps, if it is known only at run time."""
        if count is not None:
            op, (axis, _) = next(iter(steps.own.items()))
            error, message = out_of_range(op.call.operands[0].shape[axis : axis + 1])
            self._taken = checked(count, count <= steps.count, message, error)

    def run(self, loop: Loop) -> list[Tensor]:
        operands = self._operands
        inputs = [Mapped(operand, Role.SHARED) for operand in operands]
        for at, step in self._steps.counters.items():
            turns = positions(self._steps.count, operands[at].device)
            inputs[at] = Mapped(operands[at] + turns * step, Role.BATCHED)

        def on_op(op: Op, given: list[Mapped]) -> list[Mapped]:
            with as_recorded(op):
                results = self._of_all_steps(op, given)
            self._bases[op] = results[0].tensor
            return results

        outputs = loop.body.walk(inputs, on_op, lambda x: Mapped(constant(x), Role.SHARED))
        return [
            last.tensor if at in self._steps.tables else self._after_last_step(last, operands[at])
            for at, last in enumerate(outputs)
        ]

    def _after_last_step(self, values: Mapped, start: Tensor) -> Tensor:
        (x, role), taken = values, self._taken
        if role is Role.BATCHED:
            x = x[-1 if taken is None else maximum(taken - 1, 0)]
        return x if taken is None or x is start else where(taken > 0, x, start)

    def _safe(self, index: Tensor) -> Tensor:
        """An index of a read that must not fail if the loop takes no step."""
        return index if self._taken is None else where(self._taken > 0, index, 0)

    def _of_all_steps(self, op: Op, given: list[Mapped]) -> list[Mapped]:
        call, count = op.call, self._steps.count
        if op in self._steps.own:
            return [self._at_own_index(op, given)]
        if call.primitive in (GATHER, WINDOW):
            given[1:] = [each._replace(tensor=self._safe(each.tensor)) for each in given[1:]]
        if call.primitive not in (PADDED, WINDOW) or given[0].role is Role.SHARED:
            return map_call(call, count, given)
        x, *scalars = (each.tensor for each in given)
        if call.primitive is PADDED:
            result = apply(PADDED, x, *scalars, axis=call.params["axis"] + 1)
        else:
            bounds, moves = place_of(call)
            result = Place(((0, count, 1), *bounds), ("none", *moves)).read(x, scalars)
        return [Mapped(result, Role.BATCHED)]

    def _place(self, op: Op, given: Sequence[Mapped]) -> tuple[Place, list[Tensor]]:
        """Where all steps read or write, given the indices of one."""
        (axis, index), (bounds, moves) = self._steps.own[op], place_of(op.call)
        scalars = {at: [self._safe(x) for x, _ in own] for at, _, own in by_axis(moves, given)}
        first, move, scalars[axis] = index.first, "none", []
        if self._taken is not None:
            start = self._bases[index.base] + first if index.base else first
            first, move, scalars[axis] = 0, "span", [as_position(start, self._taken), self._taken]
        place = Place(
            (*bounds[:axis], (first, self._steps.count, index.step), *bounds[axis + 1 :]),
            (*moves[:axis], move, *moves[axis + 1 :]),
        )
        return place, [scalar for own in scalars.values() for scalar in own]

    def _at_own_index(self, op: Op, given: list[Mapped]) -> Mapped:
        axis, count, table = self._steps.own[op].axis, self._steps.count, given[0].tensor
        is_write = isinstance(op.call.primitive, IndexedWrite)
        place, scalars = self._place(op, given[1 + is_write :])
        if not is_write:
            part = moveaxis(place.read(table, scalars), axis, 0)
            return Mapped(reshaped(part, (count, *op.call.results[0].shape)), Role.BATCHED)
        rest = [size for at, (_, size, _) in enumerate(place.bounds) if at != axis]
        values = moveaxis(reshaped(given[1].in_role(Role.BATCHED, count), (count, *rest)), 0, axis)
        return Mapped(place.write(table, values, scalars, op.call.params["mode"]), Role.SHARED)
