"""Stacks: the rows that a loop makes if their number is known only when it runs.

Loops make and read them. The few primitives here serve batches and higher derivatives. A stack is
taken to go on with zeros for ever, so the empty one is a zero gradient. A batch of stacks is one
stack, whose rows have the batch axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.core.arrays import literal
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive
from pullback.core.spec import MOST_AXES, Spec, StackSpec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.views import Shape
from pullback.ops.shapes.movement import expanded, filled


def new_stack(xp: Any, row: Spec, length: int) -> Any:
    """An array for this many rows. Rows that are stacks differ in length, so it holds objects."""
    if isinstance(row, StackSpec):
        return np.empty(length, object)
    return xp.empty((length, *row.shape), row.dtype)


def row_of(xp: Any, stack: Any, row: Spec, at: int) -> Any:
    """One row of the array of a stack."""
    if isinstance(row, StackSpec):
        return stack[at] if at < len(stack) else new_stack(xp, row.row, 0)
    return stack[at, ...] if at < len(stack) else xp.zeros(row.shape, row.dtype)


def layout_of(spec: Spec) -> tuple[Shape, int]:
    """The shape of the tensors that a value is made of, and how many stacks lie around them."""
    depth = 0
    while isinstance(spec, StackSpec):
        spec, depth = spec.row, depth + 1
    return spec.shape, depth


def stacked(spec: Spec, depth: int) -> Spec:
    for _ in range(depth):
        spec = StackSpec(spec)
    return spec


class _OnStacks(Primitive):
    """Its twin needs the specs, since an empty array does not say what its rows would be."""

    moves_data = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.has_twin = True


class EmptyStack(_OnStacks):
    """No rows of `shape`, with the dtype and the device of the operand."""

    def infer(self, like: Spec, *, shape: Shape, depth: int) -> Spec:
        if not 0 < depth <= MOST_AXES:
            raise ValueError(f"empty_stack: stacks cannot nest {depth} deep")
        return stacked(like.like(shape), depth)

    def bind_twin(self, call: Any) -> Callable[..., Any]:
        return lambda like: new_stack(call.backend.xp, call.results[0].row, 0)


class _OnRows(_OnStacks):
    """A linear function of stacks, which treats each row alone."""

    def on_rows(self, *arguments: Any, **params: Any) -> Any:
        """`on_rows(xp, *rows, **params)`: the result's row, from a row of each stack."""
        raise NotImplementedError

    def bind_twin(self, call: Any) -> Callable[..., Any]:
        xp = call.backend.xp

        def mapped(result: Any, specs: Sequence[Any], arrays: Sequence[Any]) -> Any:
            if not isinstance(result, StackSpec):
                return self.on_rows(xp, *arrays, **call.params)
            pairs = list(zip(arrays, specs, strict=True))
            length = max(len(x) for x, spec in pairs if isinstance(spec, StackSpec))
            rows = [spec.row if isinstance(spec, StackSpec) else spec for spec in specs]
            stack = new_stack(xp, result.row, length)
            for at in range(length):
                given = [
                    row_of(xp, x, spec.row, at) if isinstance(spec, StackSpec) else x
                    for x, spec in pairs
                ]
                stack[at] = mapped(result.row, rows, given)
            return stack

        return lambda *arrays: mapped(call.results[0], call.operands, arrays)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()

    def batch(
        self, size: int, batched: Sequence[bool], /, *operands: Tensor, **params: Any
    ) -> Tensor:
        pairs = zip(operands, batched, strict=True)
        return apply(self, *(x if has_axis else spread(x, size) for x, has_axis in pairs))


class AddStacks(_OnRows):
    def infer(self, x: Spec, y: Spec) -> Spec:
        if x != y or not isinstance(x, StackSpec):
            raise TypeError(f"add_stacks: needs two stacks of one kind, got {x} and {y}")
        return x

    def on_rows(self, xp: Any, x: Any, y: Any) -> Any:
        return x + y

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [g, g]


class SpreadRows(_OnRows):
    """Repeats each row along a new `axis`, or if `sums`, sums it along that one."""

    def infer(self, x: Spec, *, axis: int, size: int, sums: bool) -> Spec:
        shape, depth = layout_of(x)
        rest = shape[axis + 1 :] if sums else (size, *shape[axis:])
        return stacked(x.like((*shape[:axis], *rest)), depth)

    def on_rows(self, xp: Any, x: Any, *, axis: int, size: int, sums: bool) -> Any:
        return x.sum(axis) if sums else xp.expand_dims(x, axis)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [apply(self, g, **{**step.params, "sums": not step.params["sums"]})]

    def batch(
        self, count: int, batched: Sequence[bool], /, *operands: Tensor, **params: Any
    ) -> Tensor:
        return apply(self, *operands, **{**params, "axis": params["axis"] + 1})


class MaskRows(_OnRows):
    """Zeroes each row where a mask over its first axes is false."""

    def infer(self, x: Spec, mask: Spec) -> Spec:
        if not isinstance(x, StackSpec) or layout_of(x)[0][: mask.ndim] != mask.shape:
            raise TypeError(f"mask_rows: {mask} does not fit {x}")
        return x

    def on_rows(self, xp: Any, x: Any, mask: Any) -> Any:
        aligned = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
        return xp.where(aligned, x, xp.zeros_like(x))

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (1,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        return [apply(self, g, step.operands[1]), None]


class ReadRow(_OnStacks):
    """The row of a stack at an index, which is the same for a whole batch."""

    def infer(self, stack: Spec, index: Spec) -> Spec:
        if not isinstance(stack, StackSpec) or index.ndim:
            raise TypeError(f"read_row: needs a stack and one index, got {stack} and {index}")
        return stack.row

    def bind_twin(self, call: Any) -> Callable[..., Any]:
        return lambda stack, index: row_of(call.backend.xp, stack, call.results[0], int(index))

    def batch(self, size: int, batched: Sequence[bool], stack: Tensor, index: Tensor) -> Tensor:
        assert not batched[1]
        return apply(self, stack, index)


EMPTY_STACK = EmptyStack("empty_stack")
ADD_STACKS = AddStacks("add_stacks")
SPREAD_ROWS = SpreadRows("spread_rows")
MASK_ROWS = MaskRows("mask_rows")
READ_ROW = ReadRow("read_row")


# These take tensors and stacks alike.


def zeros(spec: Spec) -> Tensor:
    if isinstance(spec, StackSpec):
        shape, depth = layout_of(spec)
        return apply(EMPTY_STACK, literal(0, spec.dtype, spec.device), shape=shape, depth=depth)
    return filled(spec, 0)


def batch_spec(spec: Spec, size: int) -> Spec:
    """The spec of a batch of such values."""
    shape, depth = layout_of(spec)
    return stacked(spec.like((size, *shape)), depth)


def spread(x: Tensor, size: int) -> Tensor:
    """A batch whose elements are all `x`."""
    if isinstance(spec_of(x), StackSpec):
        return apply(SPREAD_ROWS, x, axis=0, size=size, sums=False)
    return expanded(x, (size, *x.shape))
