"""Packing a model's weights once, for all the calls in which they stay the same.

A product's kernel copies its right operand into the order in which it reads it. With few rows that
is a third of its time. So in a graph that takes no gradient, a product or a convolution of data
with a weight gets the packed weight as one more operand, which is one more input of the graph.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from pullback.compiler.plan import copied
from pullback.core.calls import bind
from pullback.core.dispatch import apply
from pullback.core.graph import Graph
from pullback.core.handles import array_of, node_of, spec_of
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant
from pullback.ir.dtypes import float32, float64
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.symbols import estimate, first_symbol
from pullback.ir.views import View
from pullback.ops.shapes.movement import TRANSPOSE

_FEWEST_ELEMENTS = 1 << 12

_PATIENCE = 16
"""A weight that keeps changing is watched again after this many calls."""


class Packed(Primitive):
    """The primitive `plain`, with the packed form of its second operand as a third."""

    takes_epilogue = True

    def __init__(self, name: str, kernel: str, packer: str) -> None:
        self.kernel, self.packer = kernel, packer
        super().__init__(name, register=False)

    def infer(self, *operands: Spec, plain: Primitive, **params: Any) -> Any:
        return plain.infer(*operands[:2], **params)

    def composition(self, *operands: Tensor, plain: Primitive, **params: Any) -> Tensor:
        return apply(plain, *operands[:2], **params)

    def launch(self, *arguments: Any, **params: Any) -> None:
        super().launch(*arguments, **_for_launcher(params))


def _for_launcher(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in ("plain", "transposes")}


_PACKED = {
    "gemm.matmul": Packed(
        "packed_matmul", "gemm.product.packed_matmul", "gemm.product.pack_matrix"
    ),
    "convolution.launchers.forward": Packed(
        "packed_convolution",
        "convolution.launchers.packed_forward",
        "convolution.launchers.pack_kernel",
    ),
}
"""By the kernel of the plain primitive. A packer adds its result to a list, unless it declines."""


class Packer:
    """Calling it gives the packed form of a weight's present value.

    It holds the node that it packed. So nothing can write to that node's memory, and a weight that
    has changed has another node. That costs the next write a copy, so it lets go of a weight that
    changes before every call.
    """

    def __init__(self, weight: Tensor, program: Program, packed: View) -> None:
        self.spec = spec_of(weight).like(packed.shape)
        if not packed.fills_buffer:
            packed = program.contiguous(packed)
        program.export(packed.buffer)
        self._pack = weight.device.backend.finish(program)
        self._latest: tuple[Node, Tensor] | None = None
        self._misses = 0

    def __call__(self, weight: Tensor) -> Tensor:
        node, latest, backend = node_of(weight), self._latest, self.spec.device.backend
        if latest is not None and latest[0] is node:
            self._misses = 0
            return latest[1]
        self._latest, array = None, backend.empty(self.spec.shape, self.spec.dtype)
        is_ours = backend.is_ours(node.data)  # The owner of borrowed memory might write to it.
        self._pack([node.data if is_ours else copied(node.data, node.spec), array])
        packed = constant(Node(self.spec, array))
        if is_ours and self._misses % _PATIENCE < 2:
            self._latest = node, packed
        self._misses += 1
        return packed


_packers: WeakValueDictionary[Any, Packer] = WeakValueDictionary()
"""Recordings of one model share its packed weights."""


def with_packed_weights(
    graph: Graph, weights: Mapping[int, Tensor]
) -> tuple[Graph, list[tuple[int, Packer]]]:
    """The new graph, and for each input that was added: its weight's position, and its packer.

    `weights` has the inputs that are likely to be the same in the next call.
    """
    positions = {graph.inputs[at]: at for at, x in weights.items() if _may_be_packed(x)}
    if not positions or any(op.in_reverse for op in graph.ops):
        return graph, []
    varying: set[Op | Node] = {x for at, x in enumerate(graph.inputs) if at not in weights}
    inputs: dict[Packer, tuple[int, Node]] = {}

    def on_op(op: Op, operands: list[Node]) -> Sequence[Node]:
        call, varies = op.call, [(x.op or x) in varying for x in op.operands]
        if any(varies):
            varying.add(op)
        packed = _PACKED.get(call.primitive.kernel or "")
        if packed and varies[0] and first_symbol(call.params.values()) is None:
            source, order = _behind_transposes(op.operands[1])
            at = positions.get(source)
            if at is not None and (packer := _packer(packed, op, weights[at], order)):
                operands.append(inputs.setdefault(packer, (at, Node(packer.spec)))[1])
                params = {**call.params, "plain": call.primitive}
                call = bind(packed, [x.spec for x in operands], params)
        return Op(call, tuple(operands), op.passes_gradients, op.in_reverse, op.site).results()

    outputs = graph.walk(graph.inputs, on_op, lambda node: node)
    if not inputs:
        return graph, []
    packers = [(at, packer) for packer, (at, _) in inputs.items()]
    return Graph([*graph.inputs, *(node for _, node in inputs.values())], outputs), packers


def _may_be_packed(weight: Tensor) -> bool:
    is_large = weight.ndim > 1 and weight.size >= _FEWEST_ELEMENTS
    if not is_large or weight.dtype not in (float32, float64) or array_of(weight) is None:
        return False
    return weight.device.backend.is_ours(array_of(weight))


def _behind_transposes(node: Node) -> tuple[Node, tuple[int, ...]]:
    """The value that `node` is a transpose of, and the order of its axes in `node`."""
    order = tuple(range(node.spec.ndim))
    while (op := node.op) and (op.call.primitive is TRANSPOSE or op.call.primitive.is_identity):
        if op.call.primitive is TRANSPOSE:
            order = tuple(op.call.params["order"][axis] for axis in order)
        node = op.operands[0]
    return node, order


def _packer(packed: Packed, op: Op, weight: Tensor, order: tuple[int, ...]) -> Packer | None:
    backend, call = weight.device.backend, op.call
    # Where sizes are symbols, the first ones choose the form. It is right for any others.
    other, output = (tuple(map(estimate, x.shape)) for x in (call.operands[0], call.results[0]))
    shapes = {"other": other, "output": output}
    results: list[View] = []
    try:
        program = backend.program()
        view = program.argument(weight.shape, weight.dtype).transpose(order)
        backend.launcher(packed.packer)(
            program, results, view, **shapes, **_for_launcher(call.params)
        )
    except Unsupported:
        return None
    if not results:
        return None
    key = id(weight), spec_of(weight), order, results[0].shape
    return _packers.get(key) or _packers.setdefault(key, Packer(weight, program, results[0]))
