"""Putting ops into groups that each run as one kernel.

Ops are visited in order. A group stays *open*, and is not yet scheduled, for as long as nothing
outside it has asked for one of its values. Nothing depends on an open group, so any two can merge
without making a cycle, and the whole pass takes linear time.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

from pullback.codegen import formulas
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.ir.formula import Formula, Instruction, single
from pullback.ir.program import Unsupported
from pullback.ir.views import Shape
from pullback.ops.elementwise.base import Elementwise
from pullback.ops.reductions.basic import Reduction

MOST_INSTRUCTIONS = 96
"""Compile time grows faster than a kernel's length, so long chains are cut."""

MOST_STREAMS = 14
"""How many arrays a group may read: the processor prefetches only so many at a time."""


@dataclass(eq=False)
class Group:
    """Elementwise ops of one shape, after a product (`head`) or before a reduction (`tail`).

    A head with no members is any op that runs alone.
    """

    shape: Shape
    head: Op | None = None
    members: list[Op] = field(default_factory=list)
    tail: Op | None = None
    streams: set[Node] = field(default_factory=set)
    kept: list[Op] = field(default_factory=list)
    """The head and the members whose values something outside reads."""

    @property
    def ops(self) -> list[Op]:
        return [op for op in (self.head, *self.members, self.tail) if op is not None]

    def formula(self) -> tuple[Formula, list[Node]]:
        """The members as a formula, and its operands. A head's result is input 0, before them."""
        inside = {self.head, *self.members} - {None}
        used = [operand for op in self.members for operand in op.operands]
        operands = list(dict.fromkeys(node for node in used if node.op not in inside))
        dtypes = [self.head.call.results[0].dtype] if self.head else []
        registers: dict[Node | Op | None, int] = {self.head: 0} if self.head else {}
        registers |= {node: at for at, node in enumerate(operands, len(dtypes))}
        dtypes += [node.spec.dtype for node in operands]
        instructions = []
        for register, op in enumerate(self.members, len(dtypes)):
            reads = tuple(registers[node.op if node.op in inside else node] for node in op.operands)
            instructions.append(
                Instruction(op.call.primitive.name, op.call.results[0].dtype, reads)
            )
            registers[op] = register
        results = [self.tail.operands[0].op] if self.tail else self.kept
        outputs = tuple(registers[op] for op in results)
        return Formula(tuple(dtypes), tuple(instructions), outputs), operands


@lru_cache(1024)
def _is_instruction(call: Call) -> bool:
    if not isinstance(call.primitive, Elementwise):
        return False
    dtypes = tuple(spec.dtype for spec in call.operands)
    try:
        formulas.check(single(call.primitive.name, dtypes, call.results[0].dtype))
    except Unsupported:
        return False
    return True


def groups_of(graph: Graph, apart: set[Call]) -> list[Group]:
    """The groups of a simplified graph, in the order to run them. Calls in `apart` stay alone."""
    return _Fuser(graph, apart).run()


class _Fuser:
    def __init__(self, graph: Graph, apart: set[Call]) -> None:
        self._graph, self._apart = graph, apart
        self._readers: dict[Op | None, list[Op | None]] = defaultdict(list)
        for op in graph.ops:
            for operand in op.operands:
                self._readers[operand.op].append(op)
        for node in graph.outputs:
            self._readers[node.op].append(None)
        self._open: dict[Op | None, Group] = {}
        self._scalars: list[Op] = []
        self._schedule: list[Group] = []

    def run(self) -> list[Group]:
        for op in self._graph.ops:
            sources = self._groups(operand.op for operand in op.operands)
            if self._is_fusable(op):
                self._add_member(op, sources)
            elif not (sources and self._add_tail(op, sources[0])):
                for source in sources:
                    self._close(source)
                group = Group(op.call.results[0].shape if op.call.results else (), head=op)
                self._open[op] = group
                if not self._may_grow(group, op):
                    self._close(group)
        self._close_the_rest()
        return self._schedule

    def _groups(self, ops: Iterable[Op | None]) -> list[Group]:
        return list(dict.fromkeys(self._open[op] for op in ops if op in self._open))

    def _is_fusable(self, op: Op) -> bool:
        return _is_instruction(op.call) and op.call not in self._apart

    def _suits(self, group: Group, op: Op) -> bool:
        # A product is not held back from one phase to the next: its operands are in cache now.
        is_near = group.head is None or group.head.in_reverse == op.in_reverse
        return is_near and op.call.results[0].shape == group.shape

    def _may_grow(self, group: Group, now: Op) -> bool:
        """Whether an op after `now` could join the epilogue of a group that has a head."""
        assert group.head is not None
        if not group.head.call.primitive.takes_epilogue or group.head.call in self._apart:
            return False
        readers = (reader for op in group.ops for reader in self._readers[op])
        later = (reader for reader in readers if reader and reader.order > now.order)
        return any(self._is_fusable(reader) and self._suits(group, reader) for reader in later)

    def _add_member(self, op: Op, sources: list[Group]) -> None:
        group = Group(op.call.results[0].shape, members=[op])
        self._open[op] = group
        if not group.shape:
            self._scalars.append(op)
        strangers = []
        for source in sorted(sources, key=lambda source: -source.ops[-1].order):
            if not (self._suits(source, op) and self._merge(group, source)):
                strangers.append(source)
        inside = set(group.ops)
        group.streams |= {x for x in op.operands if x.spec.size > 1 and x.op not in inside}
        for stranger in reversed(strangers):
            self._close(stranger, sparing=group)
        if group.head and not self._may_grow(group, op):
            self._close(group)

    def _merge(self, group: Group, other: Group) -> bool:
        """Moves `other` into `group`, if one kernel can do both."""
        too_long = len(group.members) + len(other.members) > MOST_INSTRUCTIONS
        if (
            too_long
            or (group.head and other.head)
            or len(group.streams | other.streams) > MOST_STREAMS
        ):
            return False
        group.head = group.head or other.head
        group.members = other.members + group.members
        group.streams |= other.streams
        self._open.update(dict.fromkeys(other.ops, group))
        return True

    def _add_tail(self, op: Op, group: Group) -> bool:
        """Lets a reduction compute its own operand, if nothing else reads any part of that."""
        if not isinstance(op.call.primitive, Reduction) or group.head or op.call in self._apart:
            return False
        inside = {op, *group.members}
        if any(
            reader not in inside for member in group.members for reader in self._readers[member]
        ):
            return False
        group.tail = op
        self._finish(group)
        return True

    def _close(self, group: Group, sparing: Group | None = None) -> None:
        if self._open.get(group.ops[0]) is not group:
            return
        if not group.shape and not group.head:  # Scalars that are ready all go in one kernel.
            others = [each for each in self._groups(self._scalars) if each not in (group, sparing)]
            self._scalars = []
            for other in others:
                if not other.head:
                    self._merge(group, other)
        self._finish(group)

    def _finish(self, group: Group) -> None:
        group.members.sort(key=attrgetter("order"))
        inside = set(group.ops)
        for op in group.ops:
            self._open.pop(op, None)
        group.kept = [op for op in group.ops if not inside.issuperset(self._readers[op])]
        self._schedule.append(group)

    def _close_the_rest(self) -> None:
        """Groups that only make outputs share a kernel if they share an operand."""
        reading: dict[tuple[Node, Shape], Op] = {}
        for group in self._groups(list(self._open)):
            keys = [] if group.head else [(node, group.shape) for node in group.streams]
            for other in sorted(
                self._groups(map(reading.get, keys)), key=lambda each: each.ops[0].order
            ):
                self._merge(group, other)
            reading |= dict.fromkeys(keys, group.ops[0])
        for group in self._groups(list(self._open)):
            self._close(group)
