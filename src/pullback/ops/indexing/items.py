"""`x[key]` and `x[key] = value`: directly where `core.elements` can, and else by primitives.

The two primitives here stand only on the tape, never in a graph. Their param is the key itself.
"""

from typing import Any

from pullback.core.elements import read, write
from pullback.core.handles import spec_of
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.indexing.assignment import set_item, written
from pullback.ops.indexing.subscripts import get_item, select
from pullback.ops.shapes.movement import Movement, filled
from pullback.ops.shapes.writes import apart_from


def get(x: Tensor, key: Any) -> Tensor:
    part = read(x, key, _READ)
    return get_item(x, key) if part is None else part


def assign(x: Tensor, key: Any, value: TensorLike) -> None:
    if not write(x, key, value, _WRITE):
        set_item(x, key, value)


class _Read(Movement):
    accumulates = True

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        key, total = step.params["key"], step.take_total(0)
        if total is None:
            total = filled(step.specs[0], 0)
            return [written(total, select(total, key), g)]
        part = read(total, key, self)
        if part is not None:
            part = part + g  # The view is let go, so that the write can be in place.
            if write(total, key, part, _WRITE):
                return [total]
        return [written(total, select(total, key), g, "add")]


class _Write(Movement):
    accumulates = True

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        key = step.params["key"]
        to_value = get(g, key) if step.needs[1] else None
        if not step.needs[0]:
            return [None, to_value]
        if to_value is not None and spec_of(to_value).ndim:
            to_value = apart_from(g, to_value)
        if write(g, key, 0, self):
            return [g, to_value]
        selection = select(g, key)
        zeros = filled(spec_of(g).like(selection.result_shape), 0)
        return [written(g, selection, zeros), to_value]


_READ = _Read("slice", register=False)
_WRITE = _Write("write_slice", register=False)
