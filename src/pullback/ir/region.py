"""Work on small tensors, with its loops and branches, as plain data for one function.

Values are numbered, and each is made by one step. A value is a *tensor*, whose elements live in
registers, or a *place*: an address and strides. A block sees the values of the blocks around it.

| Kind | Operands | Gives |
|---|---|---|
| `array` | | The place of one of the function's arrays |
| `view`, `row` | A place; for `row`, scalar indices | A place inside it |
| `load`, `store` | A place; for `store`, a tensor | Its tensor; nothing |
| `locate` | An index tensor and its axis's size | The indices from 0 up, or a failure |
| `gather`, `scatter` | A place, values to scatter, located indices | A tensor; nothing |
| `search` | A place with a sorted vector, values, and its length | Where they would go in it |
| `span` | A slice's first index and its length | A first index that is safe, or a failure |
| `literal`, `iota` | | A tensor |
| `integer` | The scalars of a sum | That sum |
| `sweep` | None: see `pullback.ir.sweep` | Nothing, or a scalar |
| `pick` | Tensors | Any arrangement of their elements |
| `map`, `reduce`, `running`, `matmul`, `matrices`, `philox` | Tensors | Tensors |
| `require` | A bool tensor | The same, or a failure |
| `loop` | The most steps, and the carry | The last carry, and the steps taken |
| `branch` | An index | The outputs of one block |
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple


class Step(NamedTuple):
    kind: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    params: tuple[tuple[str, Any], ...] = ()
    blocks: tuple[Block, ...] = ()


class Block(NamedTuple):
    """A loop's block takes the number of the row and then the carry, and gives the new carry."""

    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


def steps_within(block: Block) -> Iterator[Step]:
    """The steps of `block`, and of the blocks inside it."""
    for step in block.steps:
        yield step
        for inner in step.blocks:
            yield from steps_within(inner)


def varying(block: Block, batched: tuple[bool, ...]) -> set[int]:
    """The values that may differ within a batch, given which of the arrays do."""
    found: set[int] = set()
    steps, count = list(steps_within(block)), -1
    while count < len(found):
        count = len(found)
        for step in steps:
            found.update(_varying_after(step, found, batched))
    return found


def _varying_after(step: Step, found: set[int], batched: tuple[bool, ...]) -> Iterator[int]:
    params = dict(step.params)
    if step.kind == "loop":
        (block,), (most, *starts) = step.blocks, step.operands
        diverges = most in found or (params["is_while"] and block.inputs[1] in found)
        for chain in zip(starts, block.inputs[1:], block.outputs, step.results, strict=False):
            if diverges or not found.isdisjoint(chain):
                yield from (chain[1], chain[3])
    elif step.kind == "branch":
        for at, result in enumerate(step.results):
            if not found.isdisjoint([*step.operands, *(x.outputs[at] for x in step.blocks)]):
                yield result
    elif step.kind == "array":
        yield from step.results if batched[params["number"]] else ()
    elif step.kind == "philox" or not found.isdisjoint(step.operands):
        yield from step.results


class Batch(NamedTuple):
    """Running a region once for each of `size` members, along the first axis of some `arrays`."""

    size: int
    arrays: tuple[bool, ...]
    work: int
    """Roughly the instructions that one member runs."""
    most_vectors: int
    """How many vectors of members the code may hold. With none, it takes one member at a time."""
