"""Turning a graph into a program's launches, and placing its outputs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from pullback.backends import Backend
from pullback.compiler import control
from pullback.compiler.control import stacks
from pullback.compiler.fusion import fused
from pullback.compiler.groups import Group
from pullback.compiler.nesting import Nesting
from pullback.compiler.ordering import reads_first
from pullback.compiler.regions import with_regions
from pullback.compiler.reuse import Reuse
from pullback.compiler.simplify import simplified
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec, StackSpec
from pullback.ir.epilogue import Epilogue
from pullback.ir.failures import Unsupported
from pullback.ir.nest import Load, Nest, Store
from pullback.ir.program import HostCall, Program
from pullback.ir.views import Buffer, View


def lower_graph(
    backend: Backend,
    program: Program,
    graph: Graph,
    inputs: Sequence[View],
    spare: Collection[int] = (),
    state: Collection[int] = (),
) -> "Lowering":
    """Adds the steps of `graph` to `program`. `Lowering` explains the rest."""
    without_kernel: set[Call] = set()

    def inlines(call: Call) -> bool:
        primitive = call.primitive
        if not primitive.has_composition or (primitive.has_twin and not primitive.is_inlined):
            return False
        return primitive.is_inlined or not primitive.kernel or call in without_kernel

    first, undo = len(program.steps), list(program.undo)
    while True:
        simple = with_regions(simplified(graph, inlines), is_in_loop=bool(program.loops))
        lowering = Lowering(backend, program, simple, inputs, spare, state)
        if not lowering.refused:
            return lowering
        without_kernel |= lowering.refused
        del program.steps[first:]
        program.undo = list(undo)


def _launch(
    program: Program,
    primitive: Primitive,
    backend: Backend,
    results: Sequence[View],
    operands: Sequence[View],
    params: Iterable[tuple[str, Any]],
) -> None:
    primitive.launch(backend, program, results, *operands, **dict(params))


class _Twin:
    """A call as the function of a step in Python."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def substituted(self, substitute: Callable[[Call], Call]) -> "_Twin":
        return _Twin(substitute(self.call))

    def __call__(self, arrays: list[Any]) -> Sequence[Any]:
        results = self.call.twin(arrays)
        return [results] if self.call.is_single else results


class Lowering:
    """Adds the steps of a simplified graph to a program, given where its inputs lie.

    The inputs at the positions in `spare` may be overwritten. So may those in `state`, but only if
    the whole program succeeds.
    """

    def __init__(
        self,
        backend: Backend,
        program: Program,
        graph: Graph,
        inputs: Sequence[View],
        spare: Collection[int],
        state: Collection[int],
    ) -> None:
        self.backend, self.graph, self.program, self.inputs = backend, graph, program, inputs
        self.edge = stacks.Edge()
        self.fresh: list[Spec] = []
        self.slots: dict[int, int] = {}
        """For each output that overwrites no input, its position among the fresh ones."""
        self.refused: set[Call] = set()
        """The calls whose kernels turned them down, which must be inlined instead."""
        spares, states = ({inputs[at].buffer for at in each} for each in (spare, state))
        nesting = Nesting(graph, program, inputs, spares, states)
        self._outputs = nesting.outputs
        self.groups = fused(nesting.groups, nesting.uses, [view.buffer for view in self._outputs])
        self._reuse = Reuse(self.groups, inputs, self._outputs, spares)
        self._moved: dict[Buffer, View] = {}
        """Where the results of loops and branches turned out to lie."""
        self._last_risk = -1
        """The last group that can fail."""
        for number, group in enumerate(self.groups):
            first = len(program.steps)
            self._add(group, number)
            for step in program.steps[first:]:
                program.origins.setdefault(step, group)
                if isinstance(step, HostCall) or step.error:
                    self._last_risk = number

    def _view(self, view: View) -> View:
        """Where a view of the groups really lies."""
        base = self._moved.get(view.buffer)
        if base is None:
            return view
        return View(base.buffer, view.dtype, view.shape, view.strides, base.offset + view.offset)

    def _nest(self, nest: Nest) -> Nest:
        def moved(item: Any) -> Any:
            has_view = type(item) is Load or type(item) is Store
            return item._replace(view=self._view(item.view)) if has_view else item

        return nest.mapped(nest.shape, moved) if self._moved else nest

    def _add(self, group: Group, number: int) -> None:
        op, nest = group.head, group.nest and self._nest(group.nest)
        operands = list(map(self._view, group.operands))
        if op is not None and control.takes(op.call):
            self._add_control(op, group, operands, number)
        elif (
            op is not None
            and nest is not None
            and self._add_with_epilogue(op, nest, group, operands)
        ):
            return
        elif op is not None:
            self._add_alone(op, group.results, operands)
        if nest is not None and group.is_undo:
            with self.program.undoing():
                self.program.generate(nest)
        elif nest is not None:
            self.program.generate(nest)

    def _add_control(self, op: Op, group: Group, operands: Sequence[View], number: int) -> None:
        def lower_body(
            graph: Graph, inputs: Sequence[View], wishes: Mapping[int, View], spare: Collection[int]
        ) -> list[View]:
            graph = reads_first(graph)
            return lower_graph(self.backend, self.program, graph, inputs, spare).outputs(wishes)

        dead = {at for at, view in enumerate(group.operands) if self._reuse.is_spare(view, number)}
        exported = {node.index for node in self.graph.outputs if node.op is op}
        site = control.Site(self.program, lower_body, operands, dead, exported)
        for planned, real in zip(group.results, control.lower(op.call, site), strict=True):
            self._moved[planned.buffer] = real
            self._reuse.note_move(planned.buffer, real.buffer)

    def _launch(
        self, op: Op, results: Sequence[View], operands: Sequence[View], **more: Any
    ) -> bool:
        """Whether the op's own kernel took it."""
        first, call = len(self.program.steps), op.call
        try:
            if any(result.size for result in results):
                params = (*call.params.items(), *more.items())
                given = call.primitive, self.backend, tuple(results), tuple(operands), params
                if call.primitive.is_remembered and not call.primitive.holds_function:
                    self.program.delegate(_launch, *given)
                else:  # It may hold symbols of its own.
                    _launch(self.program, *given)
        except Unsupported:
            del self.program.steps[first:]
            return False
        return True

    def _add_with_epilogue(
        self, op: Op, nest: Nest, group: Group, operands: Sequence[View]
    ) -> bool:
        (product,) = group.results
        block = Load(self.program.reshaped(product, nest.shape))
        block = next((load for load in nest.loads if load.view.buffer is product.buffer), block)
        formula, results, others = nest.as_formula(block)
        if group.keeps_product:
            formula, results = formula._replace(outputs=(0, *formula.outputs)), [product, *results]
        results, others = (
            [self.program.reshaped(view, product.shape) for view in views]
            for views in (results, others[1:])
        )
        return self._launch(op, results, operands, epilogue=Epilogue(formula, tuple(others)))

    def _add_alone(self, op: Op, results: Sequence[View], operands: Sequence[View]) -> None:
        call, primitive = op.call, op.call.primitive
        is_empty = primitive.is_view and not any(result.size for result in results)
        if is_empty or (primitive.kernel is not None and self._launch(op, results, operands)):
            return
        if primitive.has_twin:
            self.program.steps.append(HostCall(primitive.name, _Twin(call), results, operands))
        else:
            self.refused.add(call)

    def outputs(self, wishes: Mapping[int, View]) -> list[View]:
        """Where each output lies: over the spare input that `wishes` gives it, if that is free."""
        views = list(map(self._view, self._outputs))
        for at, old in wishes.items():
            if self._reuse.first_writer(self._outputs[at], old) is not None:
                views[at].buffer.home, views[at] = old, old
        return views

    def place_outputs(self, updates: Mapping[int, int]) -> None:
        """Has each output overwrite the input that `updates` maps it to, or makes it fresh."""
        views = list(map(self._view, self._outputs))
        slot_of: dict[Node, int] = {}
        for at, node in enumerate(self.graph.outputs):
            if at in updates:
                continue
            if node not in slot_of:
                slot_of[node] = len(self.fresh)
                if isinstance(node.spec, StackSpec):
                    self.fresh.append(self.edge.give(self.program, views[at], node.spec))
                else:
                    self.program.export(self._own_buffer(views[at]).buffer)
                    self.fresh.append(node.spec)
            self.slots[at] = slot_of[node]
        self._overwrite(
            {at: position for at, position in updates.items() if views[at] != self.inputs[position]}
        )

    def _own_buffer(self, view: View) -> View:
        """`view` if it fills a buffer that is nothing else yet, or else a copy that does."""
        if view.fills_buffer and view.buffer.is_scratch:
            return view
        copy = self.program.scratch(view.shape, view.dtype)
        self.program.copy(copy, view)
        return copy

    def _overwrite(self, updates: Mapping[int, int]) -> None:
        """Writes outputs into the inputs at these positions, after the last step that can fail.

        A value is computed straight into its place if the old one is no longer needed by then.
        """
        views = {at: self._own_buffer(self._view(self._outputs[at])) for at in updates}
        for at, position in updates.items():
            view, old = views[at], self.inputs[position]
            writer = self._reuse.first_writer(view, old)
            if writer is not None and writer > self._last_risk:
                view.buffer.position = position
            else:
                self.program.copy(old, view)
