"""The description of a loop, and the calls that run it."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pullback.autodiff.trace import Trace
from pullback.core.modes import switched
from pullback.core.primitive import NATIVE_FROM
from pullback.core.tensor import Tensor
from pullback.ops.shapes.slicing import stack, unstack
from pullback.transforms.body import ArrayFunction, Body, plans_are_on

T = TypeVar("T")

_STEPS_PER_CALL = 16
_LONG = 256
_MOST_OPERATIONS = 64


class Loop(NamedTuple):
    """A body's inputs are `carried` values, then `sliced` ones, then fixed ones. Its outputs are
    the new carried values, and then those that are stacked."""

    body: Body
    carried: int
    sliced: int
    length: int
    reverse: bool

    def parts(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The carry, the sequences and the fixed operands."""
        items, fixed = list(operands), self.carried + self.sliced
        return items[: self.carried], items[self.carried : fixed], items[fixed:]

    def settled(self, flags: Sequence[Any], after: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """A flag for each input, raised for the carry until one more step raises none."""
        current = list(flags)
        while True:
            raised = list(map(max, current[: self.carried], after(current)))
            if raised == current[: self.carried]:
                return current
            current[: self.carried] = raised

    def histories(self) -> list[int | None]:
        """For each carried value, the result that stacks it as each step found it, if any does."""
        stacked = {node: at for at, node in enumerate(self.body.outputs) if at >= self.carried}
        return [stacked.get(node) for node in self.body.inputs[: self.carried]]


def schedule(loop: Loop) -> Iterator[tuple[int | slice, ArrayFunction]]:
    """In order, a step or a run of steps, and the function that takes its slices and does it.

    A call from Python costs more than a small body does, so a long loop makes many steps in each.
    """
    is_small = len(loop.body.ops) <= _MOST_OPERATIONS and all(
        node.spec.size < NATIVE_FROM for node in loop.body.outputs
    )
    stages: list[tuple[Body, Sequence[int | slice]]] = []
    done = 0
    if is_small and loop.length >= _LONG and plans_are_on():
        done = loop.length - loop.length % _STEPS_PER_CALL
        runs = [slice(at, at + _STEPS_PER_CALL) for at in range(0, done, _STEPS_PER_CALL)]
        stages.append((_repeated(loop._replace(length=_STEPS_PER_CALL)), runs))
    if done < loop.length:
        stages.append((loop.body, range(done, loop.length)))
    direction = -1 if loop.reverse else 1
    for body, places in stages[::direction]:
        run = body.on_arrays()
        for place in places[::direction]:
            yield place, run


@lru_cache(64)
def _repeated(loop: Loop) -> Body:
    """A short loop, written out."""

    def written_out(*inputs: Tensor) -> list[Tensor]:
        carry, sequences, fixed = loop.parts(inputs)
        slices, outputs = list(map(unstack, sequences)), {}
        for at in range(loop.length)[:: -1 if loop.reverse else 1]:
            results = loop.body.replay([*carry, *(each[at] for each in slices), *fixed])
            carry, outputs[at] = results[: loop.carried], results[loop.carried :]
        in_order = [outputs[at] for at in range(loop.length)]
        return carry + [stack(column) for column in zip(*in_order, strict=True)]

    carry, slices, fixed = loop.parts([node.spec for node in loop.body.inputs])
    sequences = [spec.like((loop.length, *spec.shape)) for spec in slices]
    with switched(recording=None):
        trace = Trace("scan", written_out, [*carry, *sequences, *fixed])
    return Body(trace.inputs, trace.outputs)
