"""The pass that decides which values are stored, and gives each of those a group of its own.

Any other value is computed by those that read it. A value that several read is stored unless
computing it again costs less than the memory would. Fusion may yet keep it in registers.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pullback.codegen import formulas
from pullback.compiler.elements import range_length, start_of_piece
from pullback.compiler.groups import Group
from pullback.compiler.placement import Placement
from pullback.compiler.statements import Statements
from pullback.compiler.usage import (
    MOST_UNROLLED,
    Kind,
    Use,
    is_short_axis,
    kind_of,
    unrolled_axes,
    uses_of,
)
from pullback.compiler.writes import Writes
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.ir.dtypes import int64, working
from pullback.ir.nest import Load, Nest, Store
from pullback.ir.program import Program
from pullback.ir.views import Buffer, View
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.products.matmul import MATMUL
from pullback.ops.reductions.basic import Reduction, kept_shape
from pullback.ops.reductions.cumulative import Running
from pullback.ops.shapes.movement import BROADCAST, COPY, RESHAPE, inverse
from pullback.ops.shapes.slicing import CONCAT, SLICE, SPLIT

MOST_OPERATIONS = 96
"""Long chains are cut here, which bounds both a kernel's length and the depth of inlining."""

MOST_STREAMS = 14
"""How many arrays a nest may read: the processor prefetches only so many at a time."""

_CACHED_BYTES = 1 << 19
_MOST_RECOMPUTED = 3, 14
"""The work worth doing again for each element of a value that would stay in cache, or would not."""


class _Inlined(NamedTuple):
    """What it takes to compute one element of a value that is not stored."""

    operations: int
    work: int
    copies: int
    """How many times its innermost formula is written out, for short reductions and products."""
    sources: dict[Buffer, int]
    """How many bytes it reads of each buffer, for all of its elements."""


class Nesting:
    """The groups of a simplified graph in the order of its ops, and where its values lie.

    The inputs whose buffers are in `spare` may be written. So may those in `state`, but the writes
    must be undone if the program fails.
    """

    def __init__(
        self, graph: Graph, program: Program, inputs: Sequence[View],
        spare: Collection[Buffer] = (), state: Collection[Buffer] = (),
    ) -> None:  # fmt: skip
        self.program, self.ops, self.uses = program, graph.ops, uses_of(graph)
        self.groups: list[Group] = []
        self.views: dict[Node, View] = {}
        self.rolls: dict[Op, tuple[Node, list[int]]] = {}
        self.checked: dict[tuple[Op, int], View] = {}
        self.statements = Statements(self)
        kept = {view.buffer for view in inputs}.difference(spare, state)
        self._writes = Writes(self, kept, state)
        self._placement = Placement(graph, program)
        self._inlined: dict[Node, _Inlined] = {}
        self._checks: dict[tuple[Node, int], View] = {}
        self._results: dict[Op | None, list[Node]] = defaultdict(list)
        for node in self.uses:
            self._results[node.op].append(node)
        for node, view in zip(graph.inputs, inputs, strict=True):
            self.settle(node, view)
        for position, op in enumerate(graph.ops):
            self._visit(op, position)
        self.outputs = [self.view(node) for node in graph.outputs]

    def settle(self, node: Node, view: View) -> View:
        """Notes that `node` lies in `view` from now on."""
        self.views[node] = view
        self._writes.note_holder(node, view)
        return view

    def view(self, node: Node) -> View:
        """Where `node` lies. It is stored now if it was not."""
        op = node.op
        if node in self.views:
            return self.views[node]
        if op is None:
            data = node.data if node.data.flags.c_contiguous else node.data.copy(order="C")
            return self.settle(node, self.program.constant(data))
        if not op.call.primitive.is_view or op.call.primitive is SLICE:
            is_for_nests = not self.uses[node].needs_memory
            return self.settle(node, self._in_planes(node) if is_for_nests else self.computed(node))
        source = op.operands[0]
        found = _viewed(node, self.view(source))
        found = found or _viewed(node, self.settle(source, self.computed(source)))
        assert found is not None
        return self.settle(node, found)

    def computed(self, node: Node) -> View:
        """New, contiguous memory that holds `node`."""
        target = self.program.scratch(node.spec.shape, node.spec.dtype)
        if target.size:
            self.groups.append(self.statements.assign(target, node))
        return target

    def _in_planes(self, node: Node) -> View:
        """`computed`, but if its last axes are unrolled they come first, for contiguous rows."""
        shape, count = node.spec.shape, unrolled_axes(node.spec.shape)
        target = self.computed(node)
        if not count or not self.statements.is_unrolled(target):
            return target
        order = [*range(len(shape) - count, len(shape)), *range(len(shape) - count)]
        planes = self.program.scratch(tuple(shape[axis] for axis in order), node.spec.dtype)
        target = planes.transpose(inverse(order))
        self.groups[-1] = self.statements.assign(target, node)
        return target

    def emit(self, op: Op, group: Group) -> None:
        group.ops.append(op)
        self.groups.append(group)

    def convert(self, target: View, source: View) -> Group:
        """The nest that copies or casts one view to another."""
        nest = Nest(target.shape or (1,))
        value = nest.cast(nest.add(Load(source.broadcast(nest.shape))), target.dtype)
        nest.stores.append(Store(target.broadcast(nest.shape), value))
        return Group([], nest.compacted())

    def _visit(self, op: Op, position: int) -> None:
        kind, nodes = kind_of(op.call), self._results[op]
        for operand in op.operands:
            if operand.op is None:
                self.view(operand)
        if op.call.primitive in (GATHER, SCATTER) and kind is not Kind.OPAQUE:
            self._check_indices(op)
        if op.call.primitive is CONCAT and kind is not Kind.OPAQUE:
            kind = self._kind_of_join(op, kind)
        if kind is Kind.VIEW:
            for node in nodes:
                source = self.views.get(op.operands[0])
                if source is None or (view := _viewed(node, source)) is None:
                    self._inline(node, op)
                else:
                    self.settle(node, view)
        elif kind is Kind.INLINE:
            self._inline(nodes[0], op)
        elif kind is Kind.OPAQUE:
            self._launch(op)
        elif kind is Kind.UPDATE:
            self.settle(nodes[0], self._writes.update(op, nodes[0], position))
        else:
            store = {Kind.REDUCE: self._reduce, Kind.SCAN: self._scan, Kind.JOIN: self._join}[kind]
            self.settle(nodes[0], store(op))

    def _inline(self, node: Node, op: Op) -> None:
        """Leaves `node` to its readers, or stores it if that is cheaper."""
        operands = [self.rolls[op][0]] if op in self.rolls else list(dict.fromkeys(op.operands))
        copies = _elements_read(op)
        for operand in operands:
            if copies * self._cost(operand).copies > MOST_UNROLLED:
                self.view(operand)
        parts = list(map(self._cost, operands))
        cost = self._inlined[node] = _Inlined(
            1 + sum(part.operations for part in parts),
            copies * (_work_of(op) + sum(part.work for part in parts)),
            copies * max([part.copies for part in parts], default=1),
            {buffer: size for part in parts for buffer, size in part.sources.items()},
        )
        self._writes.note_reader(node, operands)
        if not _suits_inlining(node, cost, self.uses[node]):
            self.view(node)

    def _cost(self, node: Node) -> _Inlined:
        view = self.views.get(node)
        if view is None:
            return self._inlined[node]
        nbytes = view.distinct_size * view.dtype.itemsize
        return _Inlined(0, 0, 1, {view.buffer: nbytes} if nbytes > view.dtype.itemsize else {})

    def _launch(self, op: Op) -> None:
        operands = [self.view(operand) for operand in op.operands]
        results = [
            self._placement.views.get((op, at)) or self.program.scratch(spec.shape, spec.dtype)
            for at, spec in enumerate(op.call.results)
        ]
        self.groups.append(Group([op], None, op, operands, results))
        for node in self._results[op]:
            self.settle(node, results[node.index])

    def _reduce(self, op: Op) -> View:
        (x,), (spec,) = op.operands, op.call.results
        total = self.program.scratch(spec.shape, working(spec.dtype))
        kept = total.reshape(kept_shape(x.spec.shape, op.call.params["axes"]))
        assert kept is not None
        target = kept.broadcast(x.spec.shape)
        self.emit(op, self.statements.assign(target, x, combine=op.call.primitive.name))
        if total.dtype == spec.dtype:
            return total
        rounded = self.program.scratch(spec.shape, spec.dtype)
        self.groups.append(self.convert(rounded, total))
        return rounded

    def _scan(self, op: Op) -> View:
        (x,), axis = op.operands, op.call.params["axis"]
        if x.spec.shape[axis] == 1:
            return self.computed(x)
        order = [*(at for at in range(x.spec.ndim) if at != axis), axis]
        rows = self.program.scratch(tuple(x.spec.shape[at] for at in order), x.spec.dtype)
        target, primitive = rows.transpose(inverse(order)), op.call.primitive
        assert isinstance(primitive, Running)
        self.emit(op, self.statements.scan(target, x, primitive.kind, axis))
        return target

    def _kind_of_join(self, op: Op, kind: Kind) -> Kind:
        """Choosing a piece for each element computes them all, so they must be cheap."""
        pieces = [piece for piece in op.operands if piece.spec.size]
        axis = op.call.params["axis"]
        if kind is Kind.JOIN or len(self._placement.copies[op]) < len(pieces):
            return Kind.JOIN
        windows = [_window(piece, axis) for piece in pieces]
        source = windows[0][0]
        if all(each is source for each, _ in windows) and self._writes.is_readable(source):
            self.rolls[op] = source, [first for _, first in windows]
            return Kind.INLINE
        if is_short_axis(axis, op.call.results[0].shape):
            return Kind.INLINE
        is_cheap = sum(self._cost(piece).work > 0 for piece in pieces) <= 1
        return (
            Kind.INLINE
            if is_cheap and not self.uses[self._results[op][0]].needs_memory
            else Kind.JOIN
        )

    def _join(self, op: Op) -> View:
        for piece, slot in self._placement.copies[op]:
            self.emit(op, self.statements.assign(slot, piece))
        return self._placement.views[op, 0]

    def _check_indices(self, op: Op) -> None:
        indices = op.operands[1 + (op.call.primitive is SCATTER) :]
        for axis, (node, size) in enumerate(zip(indices, op.operands[0].spec.shape, strict=False)):
            length = range_length(node)
            if length is None or length > size:
                self.checked[op, axis] = self._checked(node, size)

    def _checked(self, node: Node, size: int) -> View:
        """Every element of `node` as an index in range. Each is checked once, read or not."""
        op = node.op
        if op is not None and op.call.primitive in (BROADCAST, RESHAPE):
            source = op.operands[0]
            if self._writes.is_readable(source) and (
                view := _viewed(node, self._checked(source, size))
            ):
                return view
        if (node, size) not in self._checks:
            target = self._checks[node, size] = self.program.scratch(node.spec.shape, int64)
            self.groups.append(self.statements.check(target, node, size))
        return self._checks[node, size]


def _viewed(node: Node, source: View) -> View | None:
    """Where the result of a view primitive lies, unless its operand must be contiguous for that."""
    assert node.op is not None
    call = node.op.call
    if call.primitive is SPLIT:  # Its own rule makes every piece, which would take quadratic time.
        axis = call.params["axis"]
        return source.narrow(axis, start_of_piece(node), node.spec.shape[axis])
    found = call.primitive.view(source, **call.params)
    assert found is None or isinstance(found, View)
    return found


def _window(piece: Node, axis: int) -> tuple[Node, int]:
    """The value that `piece` is a run of along `axis`, and where it starts. That may be itself."""
    op = piece.op
    if op is not None and op.call.primitive is SPLIT and op.call.params["axis"] == axis:
        return op.operands[0], start_of_piece(piece)
    if op is not None and op.call.primitive is SLICE:
        bounds, shape = op.call.params["bounds"], op.operands[0].spec.shape
        others = (bounds[at] == (0, size, 1) for at, size in enumerate(shape) if at != axis)
        if bounds[axis][2] == 1 and all(others):
            return op.operands[0], bounds[axis][0]
    return piece, 0


def _elements_read(op: Op) -> int:
    """How many elements of an operand make one of the result."""
    if isinstance(op.call.primitive, Reduction):
        return op.call.operands[0].size // op.call.results[0].size
    return op.call.operands[0].shape[-1] if op.call.primitive is MATMUL else 1


def _work_of(op: Op) -> int:
    primitive = op.call.primitive
    is_free = primitive.is_view or primitive is COPY or not op.operands
    return 0 if is_free else formulas.instruction_cost(primitive.name)


def _suits_inlining(node: Node, cost: _Inlined, use: Use) -> bool:
    is_long = 2 * cost.operations >= MOST_OPERATIONS or 2 * len(cost.sources) > MOST_STREAMS
    if use.needs_memory or is_long or (use.is_repeated and cost.work):
        return False
    if use.readers <= 1:
        return True
    nbytes = node.spec.nbytes
    cached, uncached = _MOST_RECOMPUTED
    is_cheap = cost.work <= cached or (cost.work <= uncached and nbytes > _CACHED_BYTES)
    return is_cheap and sum(cost.sources.values()) <= nbytes + nbytes // 4
