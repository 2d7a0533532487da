"""A graph as one table of native kernels, which one call runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from pullback.backends import Backend, Executable, settings
from pullback.compiler.control import stacks
from pullback.compiler.lowering import Lowering, lower_graph
from pullback.core import collector
from pullback.core.calls import Call, bind
from pullback.core.control import calls_within
from pullback.core.graph import Graph
from pullback.core.handles import array_of
from pullback.core.modes import switched
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec, StackSpec
from pullback.core.tensor import Tensor, constant, wrap
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.views import View
from pullback.ops.shapes.movement import COPY, inverse

MOST_LAYOUTS = 8
"""A plan is made again for this many layouts of its inputs. Later ones are copied."""

_FEWEST_READ_IN_PLACE = 1 << 12
"""An input with fewer elements is copied in about a microsecond, which is not worth a plan."""

Order: TypeAlias = tuple[int, ...]
"""An array's axes, from the one with the longest stride to the one with the shortest."""

Layout: TypeAlias = tuple[tuple[int, Order], ...]
"""The position of each input whose axes are permuted in memory, and their order there."""


class Plan:
    """`execute` takes contiguous arrays: the graph's inputs, and then one for each of `fresh`.

    `updates` maps outputs to the inputs that they overwrite. Any other output `i` is found in
    `fresh[slots[i]]`. Raises `Unsupported` if the graph cannot run as one program.
    """

    @collector.paused()
    def __init__(self, graph: Graph, updates: Mapping[int, int] | None = None) -> None:
        self.backend, self._updates = only_backend(graph), updates or {}
        lowering = lowered(self.backend, self.backend.program(), graph, self._updates, ())
        self.graph, self.steps = lowering.graph, lowering.program.steps
        self.fresh, self.slots = lowering.fresh, lowering.slots
        self.origins = [lowering.program.origins.get(step) for step in self.steps]
        self._edge = lowering.edge
        self.execute = self.backend.finish(lowering.program)
        self._by_layout: dict[Layout, Executable | None] = {(): self.execute}

    def execute_strided(self, arrays: Sequence[Any]) -> None:
        """`execute`, for any strides in the inputs that are not overwritten."""
        arrays, layout = list(arrays), []
        for at, node in enumerate(self.graph.inputs):
            if arrays[at].flags.c_contiguous:
                continue
            if arrays[at].size >= _FEWEST_READ_IN_PLACE and (order := _order_of(arrays[at])):
                layout.append((at, order))
            else:
                arrays[at] = copied(arrays[at], node.spec)
        execute = self._reading(tuple(layout))
        for at, order in layout:
            spec = self.graph.inputs[at].spec
            arrays[at] = arrays[at].transpose(order) if execute else copied(arrays[at], spec)
        (execute or self.execute)(arrays)

    def _reading(self, layout: Layout) -> Executable | None:
        """A program that reads the inputs where they lie, unless they are better copied."""
        if layout not in self._by_layout and len(self._by_layout) <= MOST_LAYOUTS:
            self._by_layout[layout] = self._in_layout(layout)
        return self._by_layout.get(layout)

    def _in_layout(self, layout: Layout) -> Executable | None:
        lowering = lowered(self.backend, self.backend.program(), self.graph, self._updates, layout)
        # Kernels that need contiguous rows copy for themselves, each of them anew.
        is_cheaper = len(lowering.program.steps) <= len(self.steps) + len(layout)
        is_usable = is_cheaper and lowering.slots == self.slots
        return self.backend.finish(lowering.program) if is_usable else None

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs, for any strides in the inputs that are not overwritten."""
        fresh = [self.backend.empty(spec.shape, spec.dtype) for spec in self.fresh]
        if self._edge:
            pairs = zip(arrays, self.graph.inputs, strict=True)
            arrays = [
                x if x.flags.c_contiguous or not x.size else copied(x, node.spec)
                for x, node in pairs
            ]
            fresh = self._edge.run(self.backend, self.execute, [*arrays, *fresh])[len(arrays) :]
        else:
            self.execute_strided([*arrays, *fresh])
        outputs = {at: arrays[position] for at, position in self._updates.items()}
        outputs |= {at: fresh[slot] for at, slot in self.slots.items()}
        return [outputs[at] for at in range(len(outputs))]


def lowered(
    backend: Backend, program: Program, graph: Graph, updates: Mapping[int, int], layout: Layout
) -> Lowering:
    """The whole program of a plan."""
    edge, orders = stacks.Edge(), dict(layout)

    def argument(spec: Spec, order: Order | None) -> View:
        if isinstance(spec, StackSpec):
            return edge.take(program, spec)
        shape = spec.shape if order is None else tuple(spec.shape[axis] for axis in order)
        view = program.argument(shape, spec.dtype)
        return view if order is None else view.transpose(inverse(order))

    inputs = [argument(node.spec, orders.get(at)) for at, node in enumerate(graph.inputs)]
    lowering = lower_graph(backend, program, graph, inputs, (), updates.values())
    lowering.edge = edge
    lowering.place_outputs(updates)
    return lowering


def only_backend(graph: Graph) -> Backend:
    specs = [node.spec for node in (*graph.inputs, *graph.outputs)]
    calls = calls_within([op.call for op in graph.ops])
    specs += [spec for call in calls for spec in (*call.operands, *call.results)]
    stacks.check(graph)
    devices = {spec.device for spec in specs}
    if len(devices) != 1 or settings.kernels == "twin":
        raise Unsupported("a plan runs native kernels on one device")
    return devices.pop().backend


def copied(array: Any, spec: Spec) -> Any:
    """A contiguous copy in memory of our own."""
    return bind(COPY, [spec.like(array.shape) if spec.is_sized else spec], {}).run([array])


def _order_of(array: Any) -> Order | None:
    """The order of the axes in which `array` is contiguous, if there is one."""
    order = tuple(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    return order if array.transpose(order).flags.c_contiguous else None


class Runner:
    """Computes a graph's outputs, without links: by a plan if it can, or else op by op."""

    def __init__(self, graph: Graph, updates: Mapping[int, int] | None = None) -> None:
        self.graph, self._specs = graph, [node.spec for node in graph.outputs]
        try:
            self.plan: Plan | None = Plan(graph, updates)
        except Unsupported:
            self.plan = None

    def at(self, sizes: tuple[int, ...]) -> "Runner":
        """Itself, since it has no symbols. See `SizedRunner`."""
        return self

    fixed = at

    def on_arrays(self, arrays: Sequence[Any]) -> list[Any]:
        if self.plan is not None:
            return self.plan(arrays)
        pairs = zip(self.graph.inputs, arrays, strict=True)
        with switched(recording=None):
            results = self.graph.replay([constant(Node(node.spec, array)) for node, array in pairs])
        return [array_of(result) for result in results]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arrays = self.on_arrays([array_of(tensor) for tensor in tensors])
        return [wrap(Node(*pair)) for pair in zip(self._specs, arrays, strict=True)]


def compiled_graph(graph: Graph) -> Callable[[Sequence[Any]], list[Any]]:
    """The function from a graph's input arrays to its output arrays. Recent ones are kept."""
    return _runner(graph, settings.kernels).on_arrays


def plan_of(call: Call) -> Plan | None:
    """The plan that does one call on its own, if there can be one. Recent ones are kept."""
    return _plan_of(call.primitive, tuple(call.operands), tuple(call.params.items()))


@lru_cache(64)
def _plan_of(primitive: Primitive, specs: tuple[Spec, ...], params: Any) -> Plan | None:
    inputs = [Node(spec) for spec in specs]
    op = Op(bind(primitive, specs, dict(params)), tuple(inputs))
    return Runner(Graph(inputs, op.results())).plan


@lru_cache(64)
def _runner(graph: Graph, kernels: str) -> Runner:
    return Runner(graph)
