"""Indexed writes that cost what they write: in the memory of their operand, when that is sound.

A write takes over a buffer if no later op reads the old value. Small values that still lie in the
buffer, or are yet to be computed from it, are first stored elsewhere.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from math import prod
from typing import TYPE_CHECKING

from pullback.compiler.groups import Group
from pullback.core.node import Node, Op
from pullback.ir.dtypes import DType, scatter_total
from pullback.ir.views import Buffer, View
from pullback.ops.indexing.gather import SCATTER

if TYPE_CHECKING:
    from pullback.compiler.nesting import Nesting


class Writes:
    """Buffers in `kept` are never written. Writes to those in `state` go into an undo log."""

    def __init__(
        self, nesting: Nesting, kept: Collection[Buffer], state: Collection[Buffer]
    ) -> None:
        self._nesting, self._kept, self._state = nesting, kept, state
        self._holders: dict[Buffer, list[Node]] = defaultdict(list)
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        self._lost: set[Node] = set()
        self._logged: Counter[Buffer] = Counter()

    def note_holder(self, node: Node, view: View) -> None:
        self._holders[view.buffer].append(node)

    def note_reader(self, inlined: Node, operands: Iterable[Node]) -> None:
        for operand in operands:
            self._readers[operand].append(inlined)

    def is_readable(self, node: Node) -> bool:
        """False for a value that no op had a use for any more, and that a write has destroyed."""
        return node not in self._lost

    def update(self, op: Op, result: Node, position: int) -> View:
        """Adds the groups of a write, and returns where its result lies."""
        nesting, (base, values, *_) = self._nesting, op.operands
        is_scatter, adds = op.call.primitive is SCATTER, op.call.params.get("mode") == "add"
        if _total_dtype(op) != base.spec.dtype:
            return self._add_widened(op, result)
        target = self._taken_over(op, position) or nesting.computed(base)
        if target.buffer in self._state:
            self._log(op, target)
        if is_scatter:
            nesting.emit(op, nesting.statements.scatter(target, op))
        else:
            window, combine = target.slice(op.call.params["bounds"]), "sum" if adds else None
            nesting.emit(
                op, nesting.statements.assign(window, values, combine=combine, updates=True)
            )
        return target

    def _add_widened(self, op: Op, result: Node) -> View:
        """A chain of such sums stays wide, and is rounded once, at its end."""
        nesting, spec, wide = self._nesting, result.spec, _total_dtype(op)
        total = nesting.view(op.operands[0])
        if total.dtype != wide:
            narrow, total = total, nesting.program.scratch(spec.shape, wide)
            nesting.groups.append(nesting.convert(total, narrow))
        nesting.emit(op, nesting.statements.scatter(total, op))
        use = nesting.uses[result]
        if use.readers == 1 and use.last < len(nesting.ops):
            reader = nesting.ops[use.last]
            if result not in reader.operands[1:] and _total_dtype(reader) == wide:
                return total
        rounded = nesting.program.scratch(spec.shape, spec.dtype)
        nesting.groups.append(nesting.convert(rounded, total))
        return rounded

    def _taken_over(self, op: Op, position: int) -> View | None:
        """The memory of the first operand, which nothing else needs any more, if it can be had."""
        nesting, (base, values, *_) = self._nesting, op.operands
        view = nesting.view(base)
        buffer = view.buffer
        if buffer.data is not None or buffer in self._kept or not view.fills_buffer:
            return None
        if buffer in self._state and self._logged[buffer] + values.spec.size > view.size:
            return None  # The log would outgrow one copy.
        needed, unneeded = self._depending_on(buffer, position, values)
        if 2 * sum(node.spec.size for node in needed) > view.size:
            return None
        for node in needed:
            nesting.settle(node, nesting.computed(node))
        self._lost.update(unneeded)
        del self._holders[buffer]
        return view

    def _depending_on(
        self, buffer: Buffer, position: int, values: Node
    ) -> tuple[list[Node], list[Node]]:
        """The values that would be lost with `buffer`: those still to be read, and the others."""
        views, uses = self._nesting.views, self._nesting.uses
        waiting = [node for node in self._holders[buffer] if views[node].buffer is buffer]
        found = dict.fromkeys(waiting)
        while waiting:
            for reader in self._readers[waiting.pop()]:
                if reader not in views and reader not in found:
                    found[reader] = None
                    waiting.append(reader)
        needed = {node: None for node in found if node is values or uses[node].last > position}
        return list(needed), [node for node in found if node not in needed]

    def _log(self, op: Op, target: View) -> None:
        nesting, spec = self._nesting, op.call.operands[1]
        log = nesting.program.scratch(spec.shape, spec.dtype)
        self._logged[target.buffer] += spec.size
        save: Group
        if op.call.primitive is SCATTER:
            save, restore = nesting.statements.undo_log(target, op, log)
        else:
            window = target.slice(op.call.params["bounds"])
            save, restore = nesting.convert(log, window), nesting.convert(window, log)
        restore.is_undo = True
        nesting.groups += [save, restore]


def _total_dtype(op: Op) -> DType:
    """The dtype in which an op changes its first operand."""
    table, indices = op.call.operands[0], op.call.operands[2:]
    if op.call.primitive is not SCATTER or op.call.params["mode"] != "add" or not indices[0].size:
        return table.dtype
    return scatter_total(table.dtype, indices[0].size, prod(table.shape[: len(indices)]))
