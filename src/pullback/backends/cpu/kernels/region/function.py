"""Emits a region's steps: its loops and branches, and whatever touches memory or can fail.

In a batch, masks stand in for branches. A block runs while any member needs it, and only the
`active` members store, fail or change a carry.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from operator import mul
from typing import Any

import numpy as np

from pullback.backends.cpu.kernels.region import algebra, arithmetic, places, sweeps
from pullback.backends.cpu.kernels.region.elements import Elements, located
from pullback.backends.cpu.kernels.region.places import Place
from pullback.backends.cpu.kernels.region.registers import Registers, Slots, Tensor, literal, tensor
from pullback.codegen import formulas
from pullback.codegen.language import Value
from pullback.ir.dtypes import DType, bool_, uint64
from pullback.ir.region import Block, Step
from pullback.ir.sweep import Affine, Sweep, scalars_of
from pullback.ir.views import Shape

Specs = Sequence[tuple[Shape, DType]]

_ELEMENTS_OF_A_TURN = 1 << 12
_MOST_SELECTED_WORK = 8


class Function:
    """`arrays` are the region's. In a batch, `member` says which one each lane holds, and the
    values in `varying` differ between the lanes.

    `on_turns` emits what must be done after some turns of a loop, or after work worth as much.
    """

    def __init__(
        self,
        registers: Registers,
        arrays: Sequence[Place],
        member: Value | None,
        varying: set[int],
        on_turns: Callable[[Value | int], None],
    ) -> None:
        self.k, self.registers, self._arrays = registers.k, registers, arrays
        self._member, self._varying, self._on_turns = member, varying, on_turns
        self._values: dict[int, Any] = {}
        self._active: Value | None = None

    def emit(self, block: Block, inputs: Sequence[Tensor] = ()) -> list[Tensor]:
        self._values.update(zip(block.inputs, inputs, strict=True))
        for step in block.steps:
            operands = [self._values[number] for number in step.operands]
            if step.kind in arithmetic.STEPS:
                method = partial(arithmetic.STEPS[step.kind], self.registers)
            else:
                method = getattr(self, f"_{step.kind}")
            found = method(*[step] * bool(step.blocks), *operands, **dict(step.params))
            results = found if isinstance(found, list) else [found]
            self._values.update(zip(step.results, results, strict=False))
        return [self._values[number] for number in block.outputs]

    def _scalar(self, x: Tensor) -> Value:
        value: Value = self.registers.scalar(x.flat[0])
        return value

    def _only_active(self, condition: Value) -> Value:
        return condition if self._active is None else condition & self._active

    def _fail(self, condition: Value, *, error: int) -> None:
        with self.k.when(self.k.any(self._only_active(condition)), is_rare=True):
            self.k.leave(error)

    def _array(self, *, number: int) -> Place:
        return self._arrays[number]

    def _view(self, place: Place, *, strides: Shape, skip: int) -> Place:
        return Place(place.pointer + skip, strides, place.offsets)

    def _row(self, place: Place, *indices: Tensor) -> Place:
        return place.row(*map(self._scalar, indices))

    def _load(self, place: Place, *, shape: Shape) -> Tensor:
        return places.load(self.registers, place, shape)

    def _store(self, place: Place, x: Tensor) -> None:
        places.store(self.registers, place, x, self._active)

    def _locate(self, indices: Tensor, size: Tensor, *, error: int) -> Tensor:
        extent = self._scalar(size)

        def checked(element: Any) -> Value:
            index, is_outside = located(self.k, self.registers.scalar(element), extent)
            self._fail(is_outside, error=error)
            # Members that are not active still load, so their indices must be safe too.
            return index if self._active is None else self.k.select(is_outside, 0, index)

        once = partial(self.registers.once, ("locate", extent.text))
        return tensor([once([x], partial(checked, x)) for x in indices.flat], indices.shape)

    def _span(self, start: Tensor, count: Tensor, *, step: int, size: int, error: int) -> Tensor:
        first, length = self._scalar(start), self._scalar(count)
        ends = (first, first + (length - 1) * step)
        is_outside = (ends[0].bits_as(uint64) >= size) | (ends[1].bits_as(uint64) >= size)
        self._fail(is_outside & (length > 0), error=error)
        return tensor([self.k.select(is_outside, max(-step, 0) * (length - 1), first)], ())

    def _elements(self) -> Elements:
        values = self._values
        return Elements(
            self.k, lambda at: self._scalar(values[at]), lambda at: values[at].pointer, self._fail
        )

    def _integer(self, *_: Tensor, form: Affine) -> Tensor:
        return tensor([self.k.index(self._elements().integer(form))], ())

    def _sweep(self, *, sweep: Sweep) -> Tensor:
        elements = self._elements()
        for number in scalars_of(sweep):  # Any that lies in a vector is taken out before the loops.
            elements.scalar(number)
        total = sweeps.emit(elements, sweep)
        if prod(sweep.shape) >= _ELEMENTS_OF_A_TURN:
            extents = (self.k.larger(self.k.index(elements.integer(x)), 0) for x in sweep.extents)
            self._on_turns(reduce(mul, extents) // _ELEMENTS_OF_A_TURN)
        return tensor([total], ())

    def _rows(self, place: Place, indices: Sequence[Tensor]) -> list[Place]:
        return [place.row(*each) for each in zip(*(x.flat for x in indices), strict=True)]

    def _gather(self, place: Place, *indices: Tensor, shape: Shape) -> Tensor:
        rest = shape[indices[0].ndim :]
        rows = [self._load(row, shape=rest) for row in self._rows(place, indices)]
        return np.stack(rows).reshape(shape)

    def _search(self, place: Place, values: Tensor, length: Tensor, *, is_right: bool) -> Tensor:
        from pullback.backends.cpu.kernels.sorting.searching import place_of

        def element(index: Value) -> Value:
            return self._scalar(self._load(place.row(index), shape=()))

        found, count = [], self._scalar(length)
        for sought in map(self.registers.scalar, values.flat):
            lanes = sought.lanes if place.offsets is None else place.offsets.lanes
            with self.registers.scope():
                found.append(place_of(self.k, sought, element, count, lanes, is_right=is_right))
        return tensor(found, values.shape)

    def _scatter(self, place: Place, values: Tensor, *indices: Tensor, adds: bool) -> None:
        rest, dtype = values.shape[indices[0].ndim :], place.pointer.dtype
        for at, row in enumerate(self._rows(place, indices)):
            new = values.reshape(-1, *rest)[at, ...]
            if adds:
                old = self._load(row, shape=rest)
                new = arithmetic.elementwise(self.registers, old, new, name="add", dtype=dtype)
            self._store(row, new)

    def _matrices(
        self, *operands: Tensor, name: str, upper: bool | None, specs: Specs, error: int
    ) -> list[Tensor]:
        fail = partial(self._fail, error=error)
        return algebra.evaluate(self.registers, operands, fail, name, upper, specs)

    def _philox(self, state: Tensor, *, shape: Shape) -> Tensor:
        return arithmetic.random_words(self.registers, state, shape, self._member)

    def _require(self, holds: Tensor, *, error: int) -> Tensor:
        for element in holds.flat:
            self._fail(~self.registers.scalar(element), error=error)
        if self._active is not None:  # It need not hold for idle members, which still compute.
            return holds
        return tensor([literal(self.k, True, bool_)] * holds.size, holds.shape)

    def _slots(self, numbers: Sequence[int], specs: Specs) -> list[Slots]:
        lanes = 1 if self._member is None else self._member.lanes
        return [
            Slots(self.registers, *spec, lanes if number in self._varying else 1)
            for number, spec in zip(numbers, specs, strict=False)
        ]

    def _enter_where(self, condition: Value) -> Value:
        """Whether to run a block. If members differ on that, only some stay active."""
        if condition.lanes > 1:
            condition = self._active = self._only_active(condition)
        return self.k.any(condition)

    def _run(self, block: Block, inputs: Sequence[Tensor], slots: list[Slots], outer: Any) -> None:
        """Emits a block into `slots`. `outer` is what was active before it."""
        mask = None if self._active is outer else self._active
        for slot, output in zip(slots, self.emit(block, inputs), strict=True):
            slot.set(output, mask)
        self._active = outer

    def _loop(
        self, step: Step, most: Tensor, *starts: Tensor, specs: Specs, is_while: bool,
        reverse: bool, copies: int, is_brief: bool,
    ) -> list[Tensor]:  # fmt: skip
        if copies:
            carry = list(starts)
            for number in range(copies)[:: -1 if reverse else 1]:
                carry = self.emit(step.blocks[0], [tensor([self.k.index(number)], ()), *carry])
            return [*carry, most]
        k, outer, count = self.k, self._active, self._scalar(most)
        slots, turn = self._slots(step.results, specs), k.variable(0)
        for slot, start in zip(slots, starts, strict=True):
            slot.set(start)

        def goes_on() -> Value:
            going = turn.value < count
            return self._enter_where(going & self._scalar(slots[0].get()) if is_while else going)

        with self.registers.scope(), k.repeat_while(goes_on):
            row = count - 1 - turn.value if reverse else turn.value
            inputs = [tensor([row], ()), *(slot.get() for slot in slots)]
            self._run(step.blocks[0], inputs, slots, outer)
            turn.value += 1
            if not is_brief:
                self._on_turns(1)
        if is_brief:
            self._on_turns(turn.value)
        return [*(slot.get() for slot in slots), tensor([turn.value], ())]

    def _branch(self, step: Step, index: Tensor, *, specs: Specs) -> list[Tensor]:
        slots, outer = self._slots(step.results, specs), self._active
        if len(step.blocks) == 2 and self._scalar(index).lanes == 1:
            condition = self._scalar(index) != 0
            if _is_better_selected(step, specs):
                for block, mask in zip(step.blocks, (None, condition), strict=True):
                    for slot, output in zip(slots, self.emit(block), strict=True):
                        slot.set(output, mask)
            else:
                for is_second in self.k.either(condition):
                    with self.registers.scope():
                        self._run(step.blocks[is_second], [], slots, outer)
            return [slot.get() for slot in slots]
        chosen = self.k.smaller(self._scalar(index).bits_as(uint64), len(step.blocks) - 1)
        for number, block in enumerate(step.blocks):
            with self.registers.scope(), self.k.when(self._enter_where(chosen == number)):
                self._run(block, [], slots, outer)
        return [slot.get() for slot in slots]


def _is_better_selected(branch: Step, specs: Specs) -> bool:
    """Whether both sides have no effects, and together cost less than a mispredicted jump."""
    steps = [step for block in branch.blocks for step in block.steps]
    if any(step.kind not in ("literal", "pick", "map") for step in steps):
        return False
    names = [dict(step.params)["name"] for step in steps if step.kind == "map"]
    work = sum(map(formulas.instruction_cost, names)) + sum(prod(shape) for shape, _ in specs)
    return work <= _MOST_SELECTED_WORK
