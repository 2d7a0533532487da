"""A graph as one table of native kernels, which one call runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from pullback.backends import Backend, Executable, settings
from pullback.compiler.fusion import groups_of
from pullback.compiler.lowering import Lowering, Order, Refused
from pullback.compiler.simplify import simplified
from pullback.core.calls import Call, bind
from pullback.core.graph import Graph
from pullback.core.handles import array_of
from pullback.core.modes import switched
from pullback.core.node import Node
from pullback.core.spec import Spec, StackSpec
from pullback.core.tensor import Tensor, constant, wrap
from pullback.ir.program import Unsupported
from pullback.ops.elementwise.base import Composite
from pullback.ops.shapes.movement import COPY

MOST_LAYOUTS = 8
"""A plan is made again for this many layouts of its inputs. Later ones are copied."""

_FEWEST_READ_IN_PLACE = 1 << 12
"""An input with fewer elements is copied in about a microsecond, which is not worth a plan."""

_Layout: TypeAlias = tuple[tuple[int, Order], ...]
"""The position of each input whose axes are permuted in memory, and their order there."""


class Plan:
    """`execute` takes contiguous arrays: the graph's inputs, and then one for each of `fresh`.

    `updates` maps outputs to the inputs that they overwrite. Any other output `i` is found in
    `fresh[slots[i]]`. Raises `Unsupported` if the graph cannot run as one program.
    """

    def __init__(self, graph: Graph, updates: Mapping[int, int] | None = None) -> None:
        self.backend, self._updates = _only_backend(graph), updates or {}
        lowering = self._lower(graph, ())
        self.graph, self.steps = lowering.graph, lowering.program.steps
        self.fresh, self.slots = lowering.fresh, lowering.slots
        self.origins = lowering.origins + [None] * (len(self.steps) - len(lowering.origins))
        self.execute = self.backend.finish(lowering.program)
        self._by_layout: dict[_Layout, Executable | None] = {(): self.execute}

    def _lower(self, graph: Graph, layout: _Layout) -> Lowering:
        apart: set[Call] = set()
        without_kernel: set[Call] = set()

        def inlines(call: Call) -> bool:
            primitive = call.primitive
            if primitive.has_twin or not primitive.has_composition:
                return False
            return (
                isinstance(primitive, Composite) or not primitive.kernel or call in without_kernel
            )

        while True:
            simple = simplified(graph, inlines)
            lowering, is_whole = Lowering(self.backend, simple, dict(layout)), True
            for group in groups_of(simple, apart):
                try:
                    lowering.add(group)
                except Refused as refusal:
                    (apart if group.members else without_kernel).update(refusal.calls)
                    is_whole = False
            if is_whole:
                lowering.place_outputs(self._updates)
                return lowering

    def execute_strided(self, arrays: Sequence[Any]) -> None:
        """`execute`, for any strides in the inputs that are not overwritten."""
        arrays, layout = list(arrays), []
        for at, node in enumerate(self.graph.inputs):
            if arrays[at].flags.c_contiguous:
                continue
            if node.spec.size >= _FEWEST_READ_IN_PLACE and (order := _order_of(arrays[at])):
                layout.append((at, order))
            else:
                arrays[at] = copied(arrays[at], node.spec)
        execute = self._reading(tuple(layout))
        for at, order in layout:
            spec = self.graph.inputs[at].spec
            arrays[at] = arrays[at].transpose(order) if execute else copied(arrays[at], spec)
        (execute or self.execute)(arrays)

    def _reading(self, layout: _Layout) -> Executable | None:
        """A program that reads the inputs where they lie, unless they are better copied."""
        if layout not in self._by_layout and len(self._by_layout) <= MOST_LAYOUTS:
            lowering = self._lower(self.graph, layout)
            # Kernels that need contiguous rows copy for themselves, each of them anew.
            is_cheaper = len(lowering.program.steps) <= len(self.steps) + len(layout)
            is_usable = is_cheaper and lowering.slots == self.slots
            self._by_layout[layout] = self.backend.finish(lowering.program) if is_usable else None
        return self._by_layout.get(layout)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs of a plan that has no updates, for inputs with any strides."""
        fresh = [self.backend.empty(spec.shape, spec.dtype) for spec in self.fresh]
        self.execute_strided([*arrays, *fresh])
        return [fresh[slot] for slot in self.slots.values()]


def _only_backend(graph: Graph) -> Backend:
    specs = [node.spec for node in (*graph.inputs, *graph.outputs)]
    specs += [spec for op in graph.ops for spec in (*op.call.operands, *op.call.results)]
    if any(isinstance(spec, StackSpec) for spec in specs):
        raise Unsupported("a plan's buffers have fixed sizes, and a stack has none")
    devices = {spec.device for spec in specs}
    if len(devices) != 1 or settings.kernels == "twin":
        raise Unsupported("a plan runs native kernels on one device")
    return devices.pop().backend


def copied(array: Any, spec: Spec) -> Any:
    """A contiguous copy in memory of our own."""
    return bind(COPY, [spec], {}).run([array])


def _order_of(array: Any) -> Order | None:
    """The order of the axes in which `array` is contiguous, if there is one."""
    order = tuple(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    return order if array.transpose(order).flags.c_contiguous else None


class Runner:
    """Computes a graph's outputs, without links: by a plan if it can, or else op by op."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        try:
            self.plan: Plan | None = Plan(graph)
        except Unsupported:
            self.plan = None

    def on_arrays(self, arrays: Sequence[Any]) -> list[Any]:
        if self.plan is not None:
            return self.plan(arrays)
        pairs = zip(self.graph.inputs, arrays, strict=True)
        with switched(recording=None):
            results = self.graph.replay([constant(Node(node.spec, array)) for node, array in pairs])
        return [array_of(result) for result in results]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arrays = self.on_arrays([array_of(tensor) for tensor in tensors])
        pairs = zip(self.graph.outputs, arrays, strict=True)
        return [wrap(Node(node.spec, array)) for node, array in pairs]


def compiled_graph(graph: Graph) -> Callable[[Sequence[Any]], list[Any]]:
    """The function from a graph's input arrays to its output arrays. Recent ones are kept."""
    return _runner(graph, settings.kernels).on_arrays


@lru_cache(64)
def _runner(graph: Graph, kernels: str) -> Runner:
    return Runner(graph)
