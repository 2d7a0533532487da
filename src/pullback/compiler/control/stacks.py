"""Stacks, whose number of rows is known only at run time: in a program, and at its edge."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pullback.backends import Backend, Executable
from pullback.core.control import Branching, Looping, bodies_of
from pullback.core.graph import Graph
from pullback.core.spec import Spec, StackSpec
from pullback.ir.control import Reserve, Write
from pullback.ir.dtypes import int64, uint8
from pullback.ir.program import Program, Unsupported
from pullback.ir.sizes import Size, less, smaller
from pullback.ir.views import Buffer, Stack, View, row_major

_MOST_BYTES = 1 << 62


def check(graph: Graph) -> None:
    """Raises `Unsupported` unless each stack is an input or a loop's rows, and has plain rows."""
    used = [*graph.outputs, *(operand for op in graph.ops for operand in op.operands)]
    if any(isinstance(node.spec, StackSpec) and node.data is not None for node in used):
        raise Unsupported("a plan cannot hold a constant stack")
    for call in (op.call for op in graph.ops):
        specs = [*call.operands, *call.results]
        if isinstance(call.primitive, Looping | Branching):
            specs = [node.spec for body in bodies_of(call) for node in body.outputs]
            specs += [spec.row for spec in call.operands if isinstance(spec, StackSpec)]
            for body in bodies_of(call):
                check(body)
        if any(isinstance(spec, StackSpec) for spec in specs):
            raise Unsupported(f"a plan cannot give {call.primitive.name} these stacks")


def new(row: Spec) -> View:
    shape = (0, *row.shape)
    return View(Stack(), row.dtype, shape, row_major(shape))


def _rows_of(stack: View) -> Size:
    assert isinstance(stack.buffer, Stack)
    return stack.buffer.rows


def set_rows(program: Program, stack: View, count: Size) -> None:
    assert isinstance(stack.buffer, Stack)
    program.assign(stack.buffer.rows, count)


def reserve(program: Program, stack: View, count: Size) -> None:
    """Makes room for `count` rows."""
    row_bytes = max(prod(stack.shape[1:]) * stack.dtype.itemsize, 1)
    nbytes = smaller(count, _MOST_BYTES // row_bytes) * row_bytes  # It must not overflow.
    program.steps.append(Reserve(stack.buffer, nbytes))


def pad(program: Program, stack: View, count: Size) -> None:
    """Makes the first `count` rows readable. Those past the end of the stack are zero."""
    rows = _rows_of(stack)
    if stack.row(0).size:
        with program.when(less(rows, count), "if the stack is too short"):
            reserve(program, stack, count)
            with program.counting(count - rows) as extra:
                program.copy(stack.row(rows + extra), program.constant(np.zeros((), stack.dtype)))


class Edge:
    """The stacks that a plan takes and gives. Their arguments hold their numbers of rows."""

    def __init__(self) -> None:
        self._taken: dict[int, Buffer] = {}
        self._given: dict[int, View] = {}

    def __bool__(self) -> bool:
        return bool(self._taken or self._given)

    def take(self, program: Program, spec: StackSpec) -> View:
        """Makes the program's next argument a stack."""
        stack = new(spec.row)
        self._taken[program.arguments] = stack.buffer
        set_rows(program, stack, program.read(program.argument((), int64)))
        reserve(program, stack, _rows_of(stack))
        return stack

    def give(self, program: Program, stack: View, spec: Spec) -> Spec:
        """Makes the program's next argument a stack's result, and says what to pass there."""
        self._given[program.arguments] = stack
        program.steps.append(Write(program.argument((), int64), _rows_of(stack)))
        return spec.like((), int64)

    def run(self, backend: Backend, execute: Executable, given: Sequence[Any]) -> list[Any]:
        """Runs the program, and returns its arguments with the stacks in their places."""
        arrays, blocks = list(given), {}
        for at, buffer in self._taken.items():
            rows = backend.xp.ascontiguousarray(arrays[at])
            blocks[buffer] = rows.reshape(-1).view(uint8)
            arrays[at] = backend.from_host(np.array(len(rows), int64))
        execute.with_stacks(arrays, blocks)
        for at, stack in self._given.items():
            shape = (int(backend.to_host(arrays[at])), *stack.shape[1:])
            if nbytes := prod(shape) * stack.dtype.itemsize:
                arrays[at] = blocks[stack.buffer][:nbytes].view(stack.dtype).reshape(shape)
            else:
                arrays[at] = backend.empty(shape, stack.dtype)
        return arrays
