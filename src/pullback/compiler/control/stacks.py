"""Stacks, whose number of rows is known only at run time: in a program, and at its edge."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback.backends import Backend, Executable
from pullback.core.control import Branching, Looping, bodies_of
from pullback.core.graph import Graph
from pullback.core.spec import Spec, StackSpec
from pullback.ir.control import Reserve, Write
from pullback.ir.dtypes import int64, uint8
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.sizes import Size, ceil_div, less, smaller
from pullback.ir.views import Buffer, Stack, View, row_major

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution

_MOST_BYTES = 1 << 62
_PIECE_BYTES = 1024


def _depth(spec: Spec) -> int:
    return 1 + _depth(spec.row) if isinstance(spec, StackSpec) else 0


def check(graph: Graph) -> None:
    """Raises `Unsupported` unless a plan can hold every stack, and pass on those it must."""
    if any(_depth(node.spec) > 1 for node in (*graph.inputs, *graph.outputs)):
        raise Unsupported("a plan cannot take or give a stack of stacks")
    _check_within(graph)


def _check_within(graph: Graph) -> None:
    used = [*graph.outputs, *(operand for op in graph.ops for operand in op.operands)]
    if any(_depth(node.spec) > (2 if node.data is None else 0) for node in used):
        raise Unsupported("a plan cannot hold a constant stack, or stacks three deep")
    for call in (op.call for op in graph.ops):
        specs = [*call.operands, *call.results]
        if isinstance(call.primitive, Looping | Branching):
            count = call.params["loop"].carried if isinstance(call.primitive, Looping) else None
            specs = list(call.results[:count])
            for body in bodies_of(call):
                _check_within(body)
        if any(map(_depth, specs)):
            raise Unsupported(f"a plan cannot give {call.primitive.name} these stacks")


def new(row: Spec) -> View:
    stack, shape = Stack(), (0, *row.shape)
    stack.inner = new(row.row) if isinstance(row, StackSpec) else None
    return View(stack, row.dtype, shape, row_major(shape))


def _buffer(stack: View) -> Stack:
    assert isinstance(stack.buffer, Stack)
    return stack.buffer


def stored(stack: View) -> View:
    """What the stack's own buffer holds."""
    return stack if _buffer(stack).inner is None else View(stack.buffer, int64, (0, 2), (2, 1))


def inner_of(stack: View) -> View:
    """The rows of all the stacks in a stack of stacks."""
    inner = _buffer(stack).inner
    assert inner is not None
    return inner


def rows_of(stack: View) -> Size:
    return _buffer(stack).rows


def set_rows(program: Program, stack: View, count: Size) -> None:
    program.assign(_buffer(stack).rows, count)


def clear(program: Program, stack: View) -> None:
    """Readies a stack of stacks for `push`."""
    if inner := _buffer(stack).inner:
        set_rows(program, inner, 0)


def _row_bytes(stack: View) -> int:
    return prod(stack.shape[1:]) * stack.dtype.itemsize


def reserve(program: Program, stack: View, count: Size) -> None:
    """Makes room for `count` rows."""
    row_bytes = max(_row_bytes(stored(stack)), 1)
    nbytes = smaller(count, _MOST_BYTES // row_bytes) * row_bytes  # It must not overflow.
    program.steps.append(Reserve(stack.buffer, nbytes))


def pad(program: Program, stack: View, count: Size) -> None:
    """Makes the first `count` rows readable. Those past the end of the stack are zero, or empty."""
    rows, own = _buffer(stack).rows, stored(stack)
    if _row_bytes(own):
        with program.when(less(rows, count), "if the stack is too short"):
            reserve(program, stack, count)
            with program.counting(count - rows) as extra:
                program.copy(own.row(rows + extra), program.constant(np.zeros((), own.dtype)))


def row_at(program: Program, sequence: View, index: Size) -> View:
    """A row of a tensor or of a stack. One that is itself a stack is copied out."""
    inner = sequence.buffer.inner if isinstance(sequence.buffer, Stack) else None
    if inner is None:
        return sequence.row(index)
    start, count = (program.read(stored(sequence).row(index).row(at)) for at in (0, 1))
    row = View(Stack(), inner.dtype, inner.shape, inner.strides)
    _copy_rows(program, (row, 0), (inner, start), count)
    set_rows(program, row, count)
    return row


def push(program: Program, stack: View, index: Size, row: View) -> None:
    """Makes the stack `row` a row of `stack`."""
    inner, count = _buffer(stack).inner, _buffer(row).rows
    assert inner is not None
    start, place = _buffer(inner).rows, stored(stack).row(index)
    program.steps += [Write(place.row(0), start), Write(place.row(1), count)]
    _copy_rows(program, (inner, start), (row, 0), count)
    set_rows(program, inner, start + count)


def _copy_rows(
    program: Program, target: tuple[View, Size], source: tuple[View, Size], count: Size
) -> None:
    """Copies between two stacks from these rows on. It goes by whole pieces, so it overshoots."""
    if row_bytes := _row_bytes(target[0]):
        rows = ceil_div(_PIECE_BYTES, row_bytes)
        for stack, first in (target, source):
            reserve(program, stack, first + count + rows)
        with program.counting(ceil_div(count, rows)) as piece:
            to, since = (x.narrow(0, first + piece * rows, rows) for x, first in (target, source))
            program.copy(to, since)


class Edge:
    """The stacks that a plan takes and gives. Their arguments hold their numbers of rows."""

    def __init__(self) -> None:
        self._taken: dict[int, Buffer] = {}
        self._given: dict[int, View] = {}

    def __bool__(self) -> bool:
        return bool(self._taken or self._given)

    def substituted(self, substitute: "Substitution") -> "Edge":
        return substitute.attributes(self)

    def take(self, program: Program, spec: StackSpec) -> View:
        """Makes the program's next argument a stack."""
        stack = new(spec.row)
        self._taken[program.arguments] = stack.buffer
        set_rows(program, stack, program.read(program.argument((), int64)))
        reserve(program, stack, _buffer(stack).rows)
        return stack

    def give(self, program: Program, stack: View, spec: Spec) -> Spec:
        """Makes the program's next argument a stack's result, and says what to pass there."""
        self._given[program.arguments] = stack
        program.steps.append(Write(program.argument((), int64), _buffer(stack).rows))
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
