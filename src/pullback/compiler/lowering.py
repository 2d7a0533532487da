"""Turning groups of ops into a program's launches, and placing its outputs."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

from pullback.backends import Backend
from pullback.compiler import control
from pullback.compiler.control import stacks
from pullback.compiler.fusion import Group, groups_of
from pullback.compiler.placement import Placement
from pullback.compiler.regions import with_regions
from pullback.compiler.simplify import simplified
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.spec import Spec, StackSpec
from pullback.ir.epilogue import Epilogue
from pullback.ir.program import HostCall, Program, Unsupported
from pullback.ir.views import Buffer, View
from pullback.ops.elementwise.base import Composite
from pullback.ops.shapes.movement import COPY

Order: TypeAlias = tuple[int, ...]
"""An array's axes, from the one with the longest stride to the one with the shortest."""


class Refused(Exception):
    """A group has no kernel as it stands. Its `calls` must be run apart, or be inlined."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls


def lower_graph(
    backend: Backend,
    program: Program,
    graph: Graph,
    inputs: Sequence[View],
    wishes: Mapping[int, View] | None = None,
    spare: Collection[int] = (),
) -> "Lowering":
    """Adds the steps of `graph` to `program`. `control.sites.LowerGraph` explains the rest."""
    apart: set[Call] = set()
    without_kernel: set[Call] = set()

    def inlines(call: Call) -> bool:
        primitive = call.primitive
        if primitive.has_twin or not primitive.has_composition:
            return False
        return isinstance(primitive, Composite) or not primitive.kernel or call in without_kernel

    first = len(program.steps)
    while True:
        simple = with_regions(simplified(graph, inlines), is_in_loop=program.loops > 0)
        lowering, is_whole = Lowering(backend, program, simple, inputs, spare), True
        for group in groups_of(simple, apart):
            try:
                lowering.add(group)
            except Refused as refusal:
                (apart if group.members else without_kernel).update(refusal.calls)
                is_whole = False
        if is_whole:
            return lowering
        del program.steps[first:]


class Lowering:
    """Adds the steps of a graph to a program, given where its inputs lie."""

    def __init__(
        self,
        backend: Backend,
        program: Program,
        graph: Graph,
        inputs: Sequence[View],
        spare: Collection[int],
    ) -> None:
        self.backend, self.graph, self.program, self.inputs = backend, graph, program, inputs
        self.edge = stacks.Edge()
        self.fresh: list[Spec] = []
        self.slots: dict[int, int] = {}
        """For each output that overwrites no input, its position among the fresh ones."""
        self._views: dict[Node | Op, Sequence[View]] = {
            node: [view] for node, view in zip(graph.inputs, self.inputs, strict=True)
        }
        self._pointwise_operands: dict[int, Sequence[View]] = {}  # By the number of the step.
        self._placement = Placement(graph, self.program)
        self._contiguous: dict[View, View] = {}
        self._spare = {graph.inputs[at] for at in spare}
        self._unread = Counter([*graph.outputs, *(x for op in graph.ops for x in op.operands)])

    def view(self, node: Node) -> View:
        if node.op is not None:
            return self._views[node.op][node.index]
        if node not in self._views:
            data = node.data if node.data.flags.c_contiguous else node.data.copy(order="C")
            self._views[node] = [self.program.constant(data)]
        return self._views[node][0]

    def _results(self, op: Op) -> Sequence[View]:
        self._views[op] = [
            self._placement.views.get((op, at)) or self.program.scratch(spec.shape, spec.dtype)
            for at, spec in enumerate(op.call.results)
        ]
        return self._views[op]

    def _copy(self, source: View, result: View | None = None) -> View:
        result = result or self.program.scratch(source.shape, source.dtype)
        if source.size:
            COPY.launch(self.backend, self.program, [result], source)
        return result

    def add(self, group: Group) -> None:
        first = len(self.program.steps)
        if group.members:
            try:
                self._add_fused(group)
            except Unsupported:
                raise Refused([op.call for op in group.ops]) from None
        else:
            assert group.head is not None
            self._add_alone(group.head)
        for step in self.program.steps[first:]:
            self.program.origins.setdefault(step, group)
        reading = [op for op in group.ops if not op.call.primitive.is_view]
        self._unread.subtract(operand for op in reading for operand in op.operands)

    def outputs(self) -> list[View]:
        return list(map(self.view, self.graph.outputs))

    def _add_control(self, op: Op) -> None:
        def is_dead(node: Node) -> bool:
            is_own = node in self._spare if node.op is None else not node.op.call.primitive.is_view
            return is_own and self._unread[node] == 1

        site = control.Site(
            self.program,
            lambda *arguments: lower_graph(self.backend, self.program, *arguments).outputs(),
            operands=list(map(self.view, op.operands)),
            dead={at for at, node in enumerate(op.operands) if is_dead(node)},
            exported={node.index for node in self.graph.outputs if node.op is op},
        )
        self._views[op] = control.lower(op.call, site)

    def _launch(
        self, op: Op, results: Sequence[View], operands: Sequence[Node], **options: Any
    ) -> None:
        if any(result.size for result in results):
            views = map(self.view, operands)
            op.call.primitive.launch(
                self.backend, self.program, results, *views, **op.call.params, **options
            )

    def _add_fused(self, group: Group) -> None:
        formula, operands = group.formula()
        if group.tail:
            self._launch(group.tail, self._results(group.tail), operands, formula=formula)
            return
        results, views = (
            [self._results(op)[0] for op in group.kept],
            tuple(map(self.view, operands)),
        )
        if group.head:
            self._launch(
                group.head, results, group.head.operands, epilogue=Epilogue(formula, views)
            )
        elif results[0].size:
            first = len(self.program.steps)
            self.program.fused(results, *views, formula=formula)
            if len(self.program.steps) == first + 1:
                self._pointwise_operands[first] = views

    def _add_alone(self, op: Op) -> None:
        call, primitive = op.call, op.call.primitive
        if control.takes(call):
            self._add_control(op)
            return
        if primitive.is_view:
            source = self.view(op.operands[0])
            views = primitive.view(source, **call.params)
            if views is None:
                if source not in self._contiguous:
                    self._contiguous[source] = self._copy(source)
                views = primitive.view(self._contiguous[source], **call.params)
            assert views is not None
            self._views[op] = [views] if isinstance(views, View) else views
            return
        results, first = self._results(op), len(self.program.steps)
        if op in self._placement.copies:
            for piece, slot in self._placement.copies[op]:
                self._copy(self.view(piece), slot)
            return
        if primitive.kernel is not None:
            try:
                self._launch(op, results, op.operands)
                return
            except Unsupported:
                del self.program.steps[first:]
        if not primitive.has_twin:
            raise Refused([call])
        twin = call.twin
        function = (lambda arrays: [twin(arrays)]) if call.is_single else twin
        operands = [self.view(operand) for operand in op.operands]
        self.program.steps.append(HostCall(primitive.name, function, results, operands))

    def place_outputs(self, updates: Mapping[int, int]) -> None:
        """Has each output overwrite the input that `updates` maps it to, or makes it fresh."""
        outputs = self.graph.outputs
        slot_of: dict[Node, int] = {}
        for at, node in enumerate(outputs):
            if at in updates:
                continue
            if node not in slot_of:
                slot_of[node] = len(self.fresh)
                if isinstance(node.spec, StackSpec):
                    self.fresh.append(self.edge.give(self.program, self.view(node), node.spec))
                else:
                    self.program.export(self._own_buffer(self.view(node)).buffer)
                    self.fresh.append(node.spec)
            self.slots[at] = slot_of[node]
        self._overwrite({position: outputs[at] for at, position in updates.items()})

    def _own_buffer(self, view: View) -> View:
        """`view` if it fills a buffer that is nothing else yet, or else a copy that does."""
        fills = view.is_contiguous and view.size * view.dtype.itemsize == view.buffer.nbytes
        return view if fills and view.buffer.is_scratch else self._copy(view)

    def _overwrite(self, updates: Mapping[int, Node]) -> None:
        """Writes each node into the input at its position, after the last step that can fail.

        A value is computed straight into its place if the old one is no longer needed by then.
        """
        views = {position: self._own_buffer(self.view(node)) for position, node in updates.items()}
        steps = self.program.steps
        uses: dict[Buffer, list[tuple[int, View]]] = {}
        for number, step in enumerate(steps):
            for view in step.views:
                uses.setdefault(view.settled().buffer, []).append((number, view))
        risky = (at for at, step in enumerate(steps) if isinstance(step, HostCall) or step.error)
        last_risk = max(risky, default=-1)
        for position, view in views.items():
            old = self.inputs[position]
            written = uses.get(view.buffer, [(-1, view)])[0][0]
            is_free = all(
                number < written or (number == written and self._reads_in_step(number, read, old))
                for number, read in uses.get(old.buffer, ())
            )
            if is_free and written > last_risk and view.buffer.is_scratch:
                view.buffer.position = position
            else:
                self._copy(view, old)

    def _reads_in_step(self, number: int, read: View, whole: View) -> bool:
        """Whether a step reads each element of `whole` only to compute that same element."""
        is_pointwise = number in self._pointwise_operands
        group = self.program.origins[self.program.steps[number]] if is_pointwise else None
        if group is None or group.kept[0].call.results[0].size != whole.size:
            return False
        return all(
            view.is_contiguous and view.size == whole.size
            for view in self._pointwise_operands[number]
            if view.buffer is read.buffer
        )
